"""`TemporalAgent`, through which clients start runs, read results and decide calls, and which builds the workers.

A client never calls the model. It stores the prompt at the start of a run, and builds the result from the store.
"""

import asyncio
import contextlib
import math
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Generic

import attrs
from temporalio.client import (
    Client,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowQueryRejectedError,
    WorkflowUpdateFailedError,
)
from temporalio.common import QueryRejectCondition
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker
from typing_extensions import TypeVar

from adk_core import (
    Agent,
    ApprovalError,
    ConflictError,
    Conversation,
    ConversationError,
    ConversationStore,
    Message,
    OptionsError,
    PluginError,
    Progress,
    RunResult,
)
from adk_plugins.temporal.activities import DEFAULT_CACHE_LIMIT, Activities
from adk_plugins.temporal.decisions import UserDecision, check_decisions, delete_results, to_payload
from adk_plugins.temporal.failures import from_temporal
from adk_plugins.temporal.payloads import WORKFLOW, Run
from adk_plugins.temporal.progress import stored_progress
from adk_plugins.temporal.workflow import AgentWorkflow

_Output = TypeVar("_Output", default=str)
_ID_CHARACTER_LIMIT = 200


class TemporalAgent(Generic[_Output]):
    """Runs `agent` on the workers of `task_queue`. Clients and workers build it alike, on one shared `store`.

    `deps` belongs to this process and is never sent. A worker that is silent for `heartbeat_timeout` seconds counts as
    lost. A worker caches up to `max_cached_conversations` in memory between their steps. Lower that number for long
    conversations with media, because the cache has no limit in bytes. A client needs no credentials for the model.

    `wrap_run` is called in `start`, around storing the prompt, and in `result`, on a copy of the conversation. It may
    change the prompt or the result, and must call `proceed` once. `on_entry` is not called for an entry whose worker
    died just after storing it.
    """

    def __init__(
        self,
        agent: Agent[_Output],
        *,
        client: Client,
        store: ConversationStore,
        task_queue: str,
        deps: Any = None,
        heartbeat_timeout: float = 30,
        max_cached_conversations: int = DEFAULT_CACHE_LIMIT,
    ) -> None:
        if not (isinstance(heartbeat_timeout, int | float) and 1 <= heartbeat_timeout < math.inf):
            raise OptionsError(f"heartbeat_timeout must be a number of seconds from 1, not {heartbeat_timeout!r:.40}.")
        if not (isinstance(task_queue, str) and task_queue):
            raise OptionsError(f"task_queue must be a non-empty string, not {task_queue!r:.40}.")
        if type(max_cached_conversations) is not int or max_cached_conversations < 0:
            raise OptionsError(
                f"max_cached_conversations must be a whole number from 0, not {max_cached_conversations!r:.40}."
            )
        self._agent = agent
        self._cache_limit = max_cached_conversations
        self._client = client
        self._store = store
        self._task_queue = task_queue
        self._deps = deps
        self._heartbeat_timeout = heartbeat_timeout

    def worker(self, **options: Any) -> Worker:
        """Return a `Worker` for this agent, built with `options`. Use it with `async with`, or await its `run()`.

        On shutdown, activities get 30 seconds to finish, unless you set `graceful_shutdown_timeout`.
        """
        activities = Activities(self._agent, self._store, self._deps, self._cache_limit)
        defaults: dict[str, Any] = {
            "graceful_shutdown_timeout": timedelta(seconds=30),
            "max_heartbeat_throttle_interval": timedelta(seconds=self._heartbeat_timeout / 4),
        }
        return Worker(
            self._client,
            task_queue=self._task_queue,
            workflows=[AgentWorkflow],
            activities=[activities.call_model, activities.call_tool, activities.call_tools],
            **defaults | options,
        )

    async def start(self, conversation_id: str, prompt: str | Message | None = None) -> None:
        """Store `prompt` and hand the run to the workers. Without a prompt, the conversation continues.

        Raise `ConversationError` if the conversation is already in a run, even one that waits for a decision. The id
        must be unique in the Temporal namespace.
        """
        run = Run(conversation_id, os.urandom(12).hex(), self._heartbeat_timeout)
        try:
            handle = await self._client.start_workflow(
                WORKFLOW, run, id=_workflow_id(conversation_id), task_queue=self._task_queue
            )
        except WorkflowAlreadyStartedError:
            raise ConversationError(
                f"The conversation {conversation_id!r} is already in a run. Wait for its result, or decide its calls."
            ) from None
        try:
            chat = await Conversation.open(self._store, conversation_id)
            if prompt is None and not chat.entries:
                raise ConversationError(f"The conversation {conversation_id!r} is new, so it needs a prompt.")
            progress = Progress(run_id=run.token)
            await self._agent.run_without_model(prompt, conversation=chat, progress=progress, deps=self._deps)
            if Progress.stored_in(chat, run_id=run.token) is None:
                raise PluginError("A wrap_run override answered in place of the loop, so there is nothing to run.")
            await handle.signal(AgentWorkflow.begin)
        except BaseException:
            with contextlib.suppress(RPCError):  # The workflow then ends by itself.
                await handle.terminate(reason="The run could not begin.")
            raise

    async def result(self, conversation_id: str) -> RunResult[_Output]:
        """Return the latest run's result once it ends or needs a decision. Cancelling this leaves the run going.

        Any process may call this, for as long as Temporal retains the workflow. It polls with a query, so a worker may
        log "Query not found when attempting to respond to it", which is harmless.
        """
        handle = self._handle(conversation_id)
        run = await _wait_until_done_or_blocked(handle)
        chat = await Conversation.open(self._store, conversation_id)
        while not run.is_done and not any(call.key in run.calls for call in chat.pending):
            # The calls were decided in the meantime. If that was done through the workflow, the run has moved on.
            stored_progress(chat, run)  # This raises if the real cause is that the client has another store.
            before = run
            run = await _wait_until_done_or_blocked(handle)
            if run == before:
                raise ConflictError(f"Another writer has answered the calls that the run {handle.id!r} waits for.")
            chat = await Conversation.open(self._store, conversation_id)
        progress = stored_progress(chat, run)
        copy = Conversation.from_json(chat.to_json())  # A reader must neither claim the stored one nor write to it.
        result = await self._agent.run_without_model(conversation=copy, progress=progress, deps=self._deps)
        if not run.is_done and copy.pending != chat.pending:
            raise PluginError("A wrap_run override went on with a run that waits. Only its workflow may do that.")
        return attrs.evolve(result, conversation=chat)

    async def decide(self, conversation_id: str, decisions: Mapping[str, UserDecision]) -> None:
        """Decide calls that wait, by key. If any decision is invalid, raise `ApprovalError` and decide nothing.

        This needs a running worker. The workflow's query `pending` returns the keys of the calls that wait.
        """
        if not isinstance(decisions, Mapping) or not all(isinstance(key, str) for key in decisions):
            raise ApprovalError("`decisions` must be a mapping with the keys of calls, as in {call.key: True}.")
        handle = self._handle(conversation_id)
        await check_decisions(await Conversation.open(self._store, conversation_id), decisions)
        payloads = {key: await to_payload(self._store, decision) for key, decision in decisions.items()}
        try:
            await handle.execute_update(AgentWorkflow.decide, payloads)
        except WorkflowUpdateFailedError as error:
            await delete_results(self._store, payloads.values())
            raise from_temporal(error.cause) from None
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            await delete_results(self._store, payloads.values())
            raise ApprovalError(f"The conversation {conversation_id!r} is in no run, so no call waits.") from None

    def _handle(self, conversation_id: str) -> WorkflowHandle[Any, Run]:
        return self._client.get_workflow_handle(_workflow_id(conversation_id), result_type=Run)


def _workflow_id(conversation_id: str) -> str:
    if not (isinstance(conversation_id, str) and 0 < len(conversation_id) <= _ID_CHARACTER_LIMIT):
        raise ConversationError(
            f"A conversation's id must be text of 1 to {_ID_CHARACTER_LIMIT} characters, not {conversation_id!r:.40}."
        )
    return f"adk-core:{conversation_id}"


async def _wait_until_done_or_blocked(handle: WorkflowHandle[Any, Run]) -> Run:
    ending, blocking = tasks = [asyncio.create_task(handle.result()), asyncio.create_task(_poll_until_blocked(handle))]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return (ending if ending.done() else blocking).result()
    except WorkflowFailureError as error:
        raise from_temporal(error.cause) from None
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        raise ConversationError(f"Temporal has no run {handle.id!r}: it never started, or has expired.") from None
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _poll_until_blocked(handle: WorkflowHandle[Any, Run]) -> Run:
    """Return the run once it can do nothing more without a decision.

    This polls with a query, because abandoned updates would use up the few that a workflow may have open.
    """
    pause = 0.05
    while True:
        # A query fails while there is no worker. A failure of the run itself is reported by its result.
        with contextlib.suppress(RPCError, WorkflowQueryRejectedError):
            if run := await handle.query(AgentWorkflow.blocked, reject_condition=QueryRejectCondition.NOT_OPEN):
                return run
        await asyncio.sleep(pause)
        pause = min(pause * 1.25, 3)  # The delay that this adds is about a quarter of the time waited, at most.
