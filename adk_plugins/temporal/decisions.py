"""Carries decisions from a client to a worker.

An external tool's result may be large or private, so it stays out of Temporal. The client stores it as a temporary
conversation of one entry, and sends only that conversation's id. The worker deletes it after use.
"""

import contextlib
import os
from collections.abc import Iterable, Mapping

from adk_core import Allow, ApprovalError, Conversation, ConversationStore, Denial, ToolResult
from adk_core.battery import read_answer
from adk_plugins.temporal.payloads import Decision

UserDecision = bool | Allow | Denial | ToolResult

_REASON_CHARACTER_LIMIT = 2000


def fits(decision: UserDecision, *, awaits_result: bool) -> bool:
    """Return whether a decision suits its call, which waits either for an external result or for approval."""
    return decision is False or isinstance(decision, Denial) or isinstance(decision, ToolResult) == awaits_result


async def check_decisions(chat: Conversation, decisions: Mapping[str, UserDecision]) -> None:
    """Raise `ApprovalError` for a decision that is malformed or does not suit its call. The workflow checks keys."""
    external = {call.key for call in chat.external_calls}
    for key, decision in decisions.items():
        reason = decision.reason if isinstance(decision, Denial) else ""
        if not (isinstance(decision, UserDecision) and isinstance(reason, str)):
            raise ApprovalError(
                "A decision must be True, False, Allow(), a Denial with text or a ToolResult, "
                f"not {type(decision).__name__}."
            )
        if len(reason) > _REASON_CHARACTER_LIMIT:
            raise ApprovalError(f"A denial's reason may have {_REASON_CHARACTER_LIMIT} characters, not {len(reason)}.")
        if not fits(decision, awaits_result=key in external):
            state = "waits for a ToolResult, not for approval" if key in external else "does not wait for a ToolResult"
            raise ApprovalError(f"The call with the key {key!r:.80} {state}.")
    for call in chat.external_calls:
        await read_answer(call, decisions.get(call.key))


async def to_payload(store: ConversationStore, decision: UserDecision) -> Decision:
    """Return a decision in the form that Temporal carries. A result is written to `store`."""
    if isinstance(decision, ToolResult):
        holder = await Conversation.open(store, f"adk-core:result:{os.urandom(12).hex()}")
        holder.append(decision)
        await holder.save()
        return Decision(False, result_id=holder.id)
    if isinstance(decision, Denial):
        return Decision(False, decision.reason)
    return Decision(True, always=decision.always) if isinstance(decision, Allow) else Decision(decision)


async def from_payloads(store: ConversationStore, payloads: Mapping[str, Decision]) -> dict[str, UserDecision]:
    """Return the decisions as the user gave them. A result that an earlier delivery has deleted is left out."""
    decisions: dict[str, UserDecision] = {}
    for key, payload in payloads.items():
        if payload.result_id is not None:
            holder = await Conversation.open(store, payload.result_id)
            if holder.entries and isinstance(result := holder.entries[0], ToolResult):
                decisions[key] = result
        elif payload.is_approved:
            decisions[key] = Allow(always=payload.always)
        else:
            decisions[key] = payload.reason is not None and Denial(payload.reason)
    return decisions


async def delete_results(store: ConversationStore, payloads: Iterable[Decision]) -> None:
    """Delete the temporary conversations of these decisions, if the store has `delete`."""
    delete = getattr(store, "delete", None)
    for payload in payloads:
        if delete is not None and payload.result_id is not None:
            with contextlib.suppress(Exception):  # A leftover copy is no reason to fail the run.
                await delete(payload.result_id)
