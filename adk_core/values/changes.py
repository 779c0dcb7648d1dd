"""What `on_change` gets: the change that one implementation of a hook has made."""

from typing import Any, Literal

import attrs

ChangeKind = Literal["arguments", "result", "answer", "repeat", "provided", "conversation", "error"]


@attrs.frozen
class Edit:
    """One difference within a `Change`. `path` leads to it, as `call.arguments.city` does.

    `before` and `after` are JSON values, and `None` means that the value was absent. They hold whatever text the
    plugin handled, including what a redactor removed. Only keys, headers and other credentials are hidden.
    """

    path: str
    before: Any = attrs.field(repr=False, hash=False)
    after: Any = attrs.field(repr=False, hash=False)


@attrs.frozen(kw_only=True)
class Change:
    """What one plugin did in one call of a hook. `kind` says how:

    - `"arguments"`: it changed the hook's arguments, for `proceed` or in place.
    - `"result"`: it changed the result of `proceed`, replaced an error with a result, or changed the stream.
    - `"answer"`: it answered without calling `proceed`. `skipped` names the later plugins that were not called.
    - `"repeat"`: it called `proceed` again with the same arguments.
    - `"provided"`: it added tools or instructions.
    - `"conversation"`: it changed the conversation's memories, retrievables or summaries, or added entries.
    - `"error"`: it raised an exception.
    """

    plugin: str
    """The name of the plugin."""
    hook: str
    """The name of the hook."""
    kind: ChangeKind
    step: int
    """The number of the step in which the hook was called."""
    edits: tuple[Edit, ...] = ()
    """The values that were changed."""
    subject: str = ""
    """What the hook was called for, such as a tool's name. It may be empty."""
    location: str = ""
    """The file name and line of the implementation."""
    skipped: tuple[str, ...] = ()
    is_lasting: bool = False
    """Whether later requests may have the same change, which is then not reported again in this conversation."""
