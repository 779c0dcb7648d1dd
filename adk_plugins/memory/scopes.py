"""Decides whose memories a request may use.

A scope's memories are one collection of the search index. The collection is named by a hash, because a scope may be an
address or a token. Whenever it is unclear who the user is, there is no scope.
"""

import hashlib
import inspect
from collections.abc import Awaitable, Callable
from uuid import UUID

from adk_core import Conversation, Message, OptionsError, Request

ScopeName = str | int | UUID
ScopeFunction = Callable[[Request], ScopeName | Awaitable[ScopeName | None] | None]

SINGLE_USER = "memories/single-user"

_CHAT_USER_NOTE = "chat_ui.user"


class NoScopeError(Exception):
    """Raised when a request has no scope. The message says why, and holds nothing of the user's."""


def name_collection(scope: object) -> str:
    """Return the collection of the scope with this name. Raise `OptionsError` if `scope` is not a name."""
    if not _is_name(scope):
        given = "a blank string" if isinstance(scope, str) else type(scope).__name__
        raise OptionsError(f"`scope` must be a non-empty string, an integer or a UUID, not {given}.")
    return "memories/" + hashlib.sha256(str(scope).encode(errors="surrogatepass")).hexdigest()[:32]


async def find_collection(request: Request, scope: ScopeFunction | ScopeName | None) -> str:
    """Return the collection that `request` may use, or raise `NoScopeError`."""
    if scope is None:
        return _find_default_collection(request)
    if not callable(scope):
        return name_collection(scope)
    try:
        answer = scope(request)
        name = await answer if inspect.isawaitable(answer) else answer
    except Exception as error:
        raise NoScopeError(f"`scope` raised {type(error).__name__}") from None
    if not _is_name(name):
        raise NoScopeError(f"`scope` returned no name, but {'a blank' if name == '' else type(name).__name__}")
    return name_collection(name)


def _find_default_collection(request: Request) -> str:
    """Return the collection of the user whom the outermost run names, or the single user's if it names nobody."""
    request = request.outermost
    if (user := request.conversation.notes.get(_CHAT_USER_NOTE)) is not None:
        if not _is_name(user["name"]):
            raise NoScopeError("the chat's `Access` has no `user`. Set that, or give Memories a `scope`")
        return name_collection(user["name"])
    prompt = find_latest_prompt(request.conversation)
    match [each for each in (request.deps, prompt and prompt.identity) if each is not None]:
        case []:
            return SINGLE_USER
        case [name] if _is_name(name):
            return name_collection(name)
    raise NoScopeError("the run's `deps` may stand for any user. Give Memories a `scope` that names the user")


def find_latest_prompt(chat: Conversation) -> Message | None:
    """Return the newest message that a user wrote."""
    messages = (entry for entry in reversed(chat.entries) if isinstance(entry, Message))
    return next((each for each in messages if each.role == "user" and each.kind != "correction"), None)


def _is_name(value: object) -> bool:
    return isinstance(value, ScopeName) and not isinstance(value, bool) and bool(str(value).strip())
