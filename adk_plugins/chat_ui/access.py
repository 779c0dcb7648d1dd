"""Authorization: the application's `authorize` function decides what each request may do, and to which conversation."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

import attrs

from adk_core import OptionsError
from adk_plugins.chat_ui.asgi import HttpError
from adk_plugins.chat_ui.plans import Plan
from adk_plugins.chat_ui.posted import ChatInput

USER_NOTE = "chat_ui.user"

Action = Literal["read", "send", "approve", "list"]


@attrs.frozen(kw_only=True)
class ChatRequest:
    """What `authorize` is asked about."""

    chat_id: str
    """The chat's id, which the browser chooses and which may contain `/`. It is empty for the action `"list"`."""
    action: Action
    """What the request needs to do. `authorize` is called once for each action.

    Every request about a chat needs `"read"`, even if the chat is new. A message, an edit, a regeneration, a browser
    tool's result and a stop also need `"send"`, and a decision needs `"approve"`. `"list"` is for `/chats`.
    """
    scope: Mapping[str, Any] = attrs.field(repr=False)
    """The ASGI scope, with whatever your middleware has put in it."""

    @property
    def headers(self) -> Mapping[str, str]:
        """The request's headers, with their names in lower case."""
        return {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in self.scope["headers"]}


@attrs.frozen
class Access:
    """What `authorize` returns to allow a request."""

    conversation_id: str = attrs.field(validator=attrs.validators.instance_of(str))
    """The id of the stored conversation that the request may use."""
    deps: Any = attrs.field(default=None, kw_only=True, repr=False)
    """The `deps` of a run that the request starts. The run may outlive the request."""
    prefix: str | None = attrs.field(
        default=None, kw_only=True, validator=attrs.validators.optional(attrs.validators.instance_of(str))
    )
    """The text before the chat id in this user's conversation ids. Without it, `/chats` responds with 403."""
    user: str | None = attrs.field(
        default=None, kw_only=True, validator=attrs.validators.optional(attrs.validators.instance_of(str))
    )
    """Who sent the request. Plugins such as `Memories` read it from `notes["chat_ui.user"]["name"]`."""


Authorize = Callable[[ChatRequest], Access | Awaitable[Access | None] | None]


class Authorization:
    """The application's answers for one request. `authorize` is called at most once for each action."""

    def __init__(self, authorize: Authorize, scope: Mapping[str, Any], chat_id: str) -> None:
        self._authorize = authorize
        self._scope = scope
        self._chat_id = chat_id
        self._answers: dict[Action, Access | None] = {}

    async def require(self, action: Action) -> Access:
        """Return the access for `action`. Raise an `HttpError` with the status 403 if the action is not allowed."""
        access = await self.check(action)
        if access is None:
            raise HttpError(403, "This is not allowed.")
        return access

    async def access_to_run(self, chat_input: ChatInput, plan: Plan) -> Access | None:
        """Return the access under which `plan` runs, or `None` if the request only watches the turn.

        A request that would retry an unfinished turn, and is not allowed to, only watches.
        """
        if plan.retries:
            return await self.check("approve" if chat_input.approvals else "send")
        approver = await self.require("approve") if plan.approvals else None
        return await self.require("send") if plan.prompt or plan.results else approver

    async def may_read(self, chat_id: str, conversation_id: str) -> bool:
        """Return whether the same user may read another chat, and that chat is the conversation `conversation_id`."""
        access = await Authorization(self._authorize, self._scope, chat_id).check("read")
        return access is not None and access.conversation_id == conversation_id

    async def check(self, action: Action) -> Access | None:
        """Return the access for `action`, or `None` if the action is not allowed."""
        if action not in self._answers:
            answer = self._authorize(ChatRequest(chat_id=self._chat_id, action=action, scope=self._scope))
            access = await answer if inspect.isawaitable(answer) else answer
            if access and not isinstance(access, Access):
                raise OptionsError(f"authorize must return an Access or None, not {type(access).__name__}.")
            self._answers[action] = access or None
        if len({access.conversation_id for access in self._answers.values() if access}) > 1:
            raise OptionsError("authorize must return the same conversation_id for all actions of one request.")
        return self._answers[action]
