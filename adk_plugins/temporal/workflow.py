"""The workflow. It only schedules activities: the agent's own loop, in the model activity, decides what comes next.

Open workflows replay this code, so a change must schedule the same activities for every history that exists.
"""

import asyncio
import dataclasses
from datetime import timedelta
from typing import TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError

with workflow.unsafe.imports_passed_through():
    from adk_plugins.temporal.payloads import (
        MODEL_ACTIVITY,
        STEP_ACTIVITY,
        TOOL_ACTIVITY,
        VERSION,
        WORKFLOW,
        Call,
        Decision,
        Run,
        Step,
    )

_T = TypeVar("_T")

# An attempt is spent only when a worker is lost, or when a plugin's database fails.
_ATTEMPTS = 10
_PARALLEL_CALL_LIMIT = 32
_HISTORY_EVENT_LIMIT = 500
_SECONDS_TO_BEGIN = 300
_NO_TIMEOUT = timedelta(days=365)  # Temporal requires a value, but the agent and its tools set the timeouts.


@workflow.defn(name=WORKFLOW)
class AgentWorkflow:
    """One run of an agent. It alternates between a model activity and the activities of the response's calls."""

    @workflow.init
    def __init__(self, run: Run) -> None:
        self._run = run
        self._has_begun = run.steps > 0
        self._slots = asyncio.Semaphore(_PARALLEL_CALL_LIMIT)
        self._unfinished: set[str] = set()
        self._waiting: set[str] = set()
        self._decisions: dict[str, Decision] = {}
        self._failure: ActivityError | None = None  # It ends the run once the calls beside it have finished.
        self._is_in_joint_activity = False  # During that activity, calls with unknown keys may begin to wait.

    @workflow.run
    async def run(self, run: Run) -> Run:
        if run.version != VERSION:
            raise ApplicationError(
                f"The run has format version {run.version}, and this worker reads version {VERSION}.", type="AdkError"
            )
        try:
            await workflow.wait_condition(lambda: self._has_begun, timeout=_SECONDS_TO_BEGIN)
        except TimeoutError:
            raise ApplicationError("The process that started the run never handed it over.", type="AdkError") from None
        while True:
            self._run = await self._execute(MODEL_ACTIVITY, self._run, Run)
            if self._run.is_done:
                return self._run
            self._decisions = {}
            if self._run.is_joint:
                await self._complete_joint_step()
            else:
                self._unfinished = set(self._run.calls)
                await asyncio.gather(*map(self._complete_call, self._run.calls))
                if self._failure is not None:
                    raise self._failure
            info = workflow.info()
            is_long = info.get_current_history_length() > _HISTORY_EVENT_LIMIT or info.is_continue_as_new_suggested()
            if is_long and self._run.steps:
                workflow.continue_as_new(self._run)

    async def _complete_call(self, key: str) -> None:
        """Run one call in activities of its own, and wait for each decision that it needs."""
        call = Call(self._run.conversation_id, key, run=dataclasses.replace(self._run, calls=[]))
        try:
            while await self._execute(TOOL_ACTIVITY, call, bool):
                if call.decision is not None:  # An external call waits again after its approval, for its result.
                    del self._decisions[key]
                self._waiting.add(key)
                await workflow.wait_condition(lambda: key in self._decisions or self._failure is not None)
                if key not in self._decisions:
                    break
                call = dataclasses.replace(call, decision=self._decisions[key])
        except ActivityError as error:
            if isinstance(error.cause, CancelledError):
                raise
            self._failure = self._failure or error
        self._waiting.discard(key)
        self._unfinished.remove(key)

    async def _complete_joint_step(self) -> None:
        """Run all the calls of a step in one activity, and repeat it after each decision until no call waits."""
        step = Step(dataclasses.replace(self._run, calls=[]))
        while True:
            self._is_in_joint_activity = True
            keys = await self._execute(STEP_ACTIVITY, step, list[str])
            self._is_in_joint_activity = False
            self._run = dataclasses.replace(self._run, calls=keys)
            self._unfinished = set(keys)
            for key in step.decisions.keys() & keys:  # An external call waits again after its approval.
                del self._decisions[key]
            self._waiting = self._undecided()
            if not keys:
                return
            await workflow.wait_condition(lambda: self._waiting != self._unfinished)
            step = Step(step.run, {key: self._decisions[key] for key in keys if key in self._decisions})

    async def _execute(self, name: str, argument: Run | Call | Step, result_type: type[_T]) -> _T:
        async with self._slots:
            result: _T = await workflow.execute_activity(
                name,
                argument,
                result_type=result_type,
                start_to_close_timeout=_NO_TIMEOUT,
                heartbeat_timeout=timedelta(seconds=self._run.heartbeat_timeout),
                retry_policy=RetryPolicy(maximum_attempts=_ATTEMPTS),
            )
        return result

    @workflow.signal
    def begin(self) -> None:
        """Signal that the prompt is stored. The workflow starts before that, since its id locks the conversation."""
        self._has_begun = True

    @workflow.query
    def pending(self) -> list[str]:
        """Return the keys of the calls that wait for a decision."""
        return [key for key in self._run.calls if key in self._waiting]

    @workflow.query
    def blocked(self) -> Run | None:
        """Return the run if nothing more can happen without a decision, and otherwise `None`."""
        is_blocked = self._waiting and self._waiting == self._unfinished and self._failure is None
        return self._run if is_blocked else None

    @workflow.update
    async def decide(self, decisions: dict[str, Decision]) -> None:
        # After a restart, an update can be handled before the activity result which says that its call waits.
        await workflow.wait_condition(lambda: not self._may_come_to_wait(decisions))
        self._check(decisions)
        self._waiting -= decisions.keys()
        self._decisions.update(decisions)

    @decide.validator
    def _check(self, decisions: dict[str, Decision]) -> None:
        if wrong := sorted(decisions.keys() - self._undecided() - self._may_come_to_wait(decisions)):
            raise ApplicationError(
                f"The key {wrong[0]!r:.80} is unknown or already decided. These wait: {self.pending()}.",
                type="ApprovalError",
            )

    def _may_come_to_wait(self, decisions: dict[str, Decision]) -> set[str]:
        """Return the keys in `decisions` whose calls do not wait now, but may once a running activity has ended."""
        approved = {key for key, decision in self._decisions.items() if decision.is_approved}
        results = {key for key, decision in decisions.items() if decision.result_id is not None}
        open_keys = decisions.keys() - self._waiting - (self._decisions.keys() - (approved & results))
        return open_keys if self._is_in_joint_activity else open_keys & self._unfinished

    def _undecided(self) -> set[str]:
        return self._unfinished - self._decisions.keys()
