"""Notices: late messages from a tool or its background job, which the model gets at its next step or run.

A notice cannot be appended to the timeline at once, because it might land between a call and its result. So it waits
in a note of the outermost conversation, and the loop moves it to the timeline before the next model call. A notice
for a child that has finished goes to the nearest ancestor that has not.
A notice from a call that a rewind has taken back is dropped.
"""

import asyncio
import contextlib
import logging

from adk_core import limits
from adk_core.conversation import Conversation, Message, ToolCall
from adk_core.conversation.entries import KIT, new_key
from adk_core.conversation.notes import NOTICE_PREFIX
from adk_core.errors import ConflictError, ConversationError
from adk_core.values.request import Request, key_in_timeline

_log = logging.getLogger("adk_core")
_RETRY_SECONDS = 0.25

_saves: set["asyncio.Task[None]"] = set()  # An event loop holds its tasks only weakly.


def is_call_stored(request: Request, call: ToolCall) -> bool:
    """Return whether the outermost conversation has `call`, or the call to the child or the program that made it."""
    outermost, path = _locate(request)
    return (path[0] if path else key_in_timeline(request, call)) in outermost.timeline


def post_notice(
    request: Request, call: ToolCall, text: str, loop: asyncio.AbstractEventLoop | None, *, was_stored: bool
) -> None:
    """Add a notice to the conversation of `request`, and save it. `loop` is the event loop on which the tool ran.

    `was_stored` is what `is_call_stored` returned when the tool began. A call that a plugin made up is never stored.
    """
    if not isinstance(text, str):
        raise ConversationError(f"The text of a notice must be a string, not {type(text).__name__}.")
    if len(text) > limits.NOTICE_CHARACTERS:
        raise ConversationError(f"A notice may have {limits.NOTICE_CHARACTERS:,} characters, not {len(text):,}.")
    if was_stored and not is_call_stored(request, call):
        return
    outermost, path = _locate(request)
    name = NOTICE_PREFIX + new_key()
    call_key = path[0] if path else key_in_timeline(request, call)
    outermost.notes[name] = {"tool": call.name, "text": text, "path": path, "call": call_key}
    if outermost.id is None:
        return

    def start_saving() -> None:
        _saves.add(task := asyncio.create_task(_save(outermost, name)))
        task.add_done_callback(_saves.discard)

    # A run may be changing the conversation on `loop`, so the save is made there for as long as that loop runs.
    with contextlib.suppress(RuntimeError):
        (loop if loop and loop.is_running() else asyncio.get_running_loop()).call_soon_threadsafe(start_saving)
        return
    asyncio.run(_save(outermost, name))


async def _save(conversation: Conversation, name: str) -> None:
    """Save a notice. If the conversation has gone on in another copy, add the notice to what the store now has."""
    notice = conversation.notes.get(name)
    was_stored = notice is not None and notice["call"] in conversation.timeline
    try:
        while True:
            with contextlib.suppress(ConflictError):
                return await conversation.save()
            await asyncio.sleep(_RETRY_SECONDS)
            conversation = await conversation.reopen()
            if notice is None or not conversation.entries:  # It has been delivered, or the conversation was deleted.
                return None
            if was_stored and await _is_rewound(conversation, notice["call"]):
                return None
            conversation.notes[name] = notice
    except Exception as error:
        _log.warning("A tool's notice could not be saved: %s", type(error).__name__)


async def _is_rewound(conversation: Conversation, call_key: str) -> bool:
    """Return whether a call that was stored is gone. A recent copy may merely have omitted it."""
    if call_key not in conversation.timeline:
        await conversation.load_omitted_entries()
    return call_key not in conversation.timeline


def due_notices(request: Request) -> list[Message]:
    """Return the notices for the conversation of `request`, oldest first, as messages from a peer."""
    outermost, path = _locate(request)
    ledger = request.conversation.timeline.ledger
    messages = []
    for name in [name for name in outermost.notes if name.startswith(NOTICE_PREFIX)]:
        notice = outermost.notes[name]
        is_for_working_child = any(map(ledger.state, notice["path"][len(path) : len(path) + 1]))
        if notice["path"][: len(path)] == path and not is_for_working_child:
            key, author = name.removeprefix(NOTICE_PREFIX), f"tool {notice['tool']}"
            data = {KIT: {"notice": True}}
            messages.append(Message("assistant", notice["text"], identity=author, key=key, provider_data=data))
    return messages


def remove_notice(request: Request, message: Message) -> None:
    """Remove a notice from those that wait. The caller stores `message` in the same save."""
    del _locate(request)[0].notes[NOTICE_PREFIX + message.key]


def _locate(request: Request) -> tuple[Conversation, list[str]]:
    """Return the outermost conversation, and the keys of the calls that lead from it to that of `request`."""
    if request.parent is None:
        return request.conversation, []
    outermost, path = _locate(request.parent)
    key = request.conversation.call_key
    return outermost, path if key is None else [*path, *(call.key for call in request.parent.outer_calls), key]
