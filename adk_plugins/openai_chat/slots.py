"""Merges the chunks of a stream into one completion, and passes their text on as it arrives.

Every text is kept as a list of its pieces and joined once.
"""

from collections.abc import Sequence

from adk_core import (
    ArgumentsDelta,
    Delta,
    Json,
    ReasoningDelta,
    RefusalDelta,
    Request,
    SlotMachine,
    StreamError,
    TextDelta,
    hookimpl,
)
from adk_core.battery import json_text, provider_error
from adk_plugins.openai_chat.wire import REASONING_TEXTS, signature_fields, text_of, text_of_details, thinking_blocks


class _Call:
    __slots__ = (
        "_closed",
        "_escape",
        "_in_string",
        "_opened",
        "_scanned",
        "echo",
        "id",
        "name",
        "pieces",
        "signatures",
    )

    def __init__(self) -> None:
        self.id = self.name = ""
        self.pieces: list[str] = []
        self.signatures: Json = {}
        # Its name came again after its arguments were whole. That is the next call only if arguments follow.
        self.echo: _Call | None = None
        self._scanned = self._opened = self._closed = 0
        self._in_string = False
        self._escape = ""  # a backslash whose character is in the next piece

    def is_whole(self) -> bool:
        """Whether the arguments are an object that has closed. Each piece is scanned once."""
        text = (self._escape + "".join(self.pieces[self._scanned :])).replace("\\\\", "")
        self._scanned, self._escape = len(self.pieces), "\\" * text.endswith("\\")
        parts = text.replace('\\"', "").split('"')
        outside = "".join(parts[self._in_string :: 2])
        self._in_string ^= len(parts) % 2 == 0
        self._opened += outside.count("{")
        self._closed += outside.count("}")
        return 0 < self._opened == self._closed and not self._in_string

    def is_another(self, name: str) -> bool:
        """Whether a delta with this name is another tool's. A call with an id may get its name in pieces, at first."""
        return bool(name and self.name and name != self.name and (self.pieces or not self.id))

    def built(self) -> Json:
        function = {"name": self.name, "arguments": "".join(self.pieces)}
        signatures = self.signatures | self.echo.signatures if self.echo else self.signatures
        return {"id": self.id, "type": "function", "function": function, **signatures}


class _Calls:
    """Tells calls apart by id first, since servers give every call the index 0, or none."""

    def __init__(self) -> None:
        self.all: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}  # the latest at each; under None, the latest of all
        self._by_id: dict[str | tuple[int | None, str], _Call] = {}

    def _find(self, index: int | None, call_id: str, name: str) -> _Call | None:
        call = self._by_index.get(index)
        if not call_id:
            return call
        # A known id that comes with a name at a new index is a second call with that id.
        known = self._by_id.get((index, call_id)) or (None if name and index is not None else self._by_id.get(call_id))
        return known or (call if call and not call.id and not (name and call.name) else None)

    def feed(self, piece: Json) -> Sequence[Delta]:
        function, index, call_id = piece.get("function") or {}, piece.get("index"), piece.get("id") or ""
        name, arguments = function.get("name") or "", function.get("arguments")
        if type(arguments) is not str:
            arguments = "" if arguments is None else json_text(arguments)
        call = self._find(index, call_id, name)
        if call is None or call.is_another(name):
            self.all.append(call := _Call())
        elif ((name and call.name) or call.echo) and call.is_whole():
            echo = call.echo = call.echo or _Call()
            if name:
                echo.id, echo.name = call_id, name
            if not arguments.strip():
                echo.signatures |= signature_fields(piece)
                self._by_index[index] = self._by_index[None] = call
                return ()
            if arguments.lstrip().startswith("{"):
                call.echo = None
                self.all.append(call := echo)
        self._by_index[index] = self._by_index[None] = call
        if call_id := call_id or call.id:
            call.id = call_id
            self._by_id[index, call_id] = self._by_id[call_id] = call
        if name and name != call.name:
            call.name += name
        call.signatures |= signature_fields(piece)
        if not arguments:
            return ()
        call.pieces.append(arguments)
        return (ArgumentsDelta(arguments, call_id=call.id, name=call.name),)


class _Details:
    """`reasoning_details`. A block's text comes in pieces and its signature last; ciphertext comes whole."""

    def __init__(self) -> None:
        self._blocks: list[tuple[Json, list[str]]] = []

    def _goes_on(self, piece: Json) -> bool:
        last, signature = self._blocks[-1][0], piece.get("signature")
        if piece.get("data") or last.get("data"):
            return False
        if last.get("signature") and signature != last["signature"] and (signature or piece.get("text")):
            return False
        return all(piece[key] == last[key] for key in ("type", "index", "id") if _has(piece, key) and _has(last, key))

    def feed(self, piece: Json) -> None:
        if not self._blocks or not self._goes_on(piece):
            self._blocks.append(({}, []))
        block, texts = self._blocks[-1]
        block |= {key: value for key, value in piece.items() if value or key not in block}
        texts.append(text_of_details((piece,)))

    def built(self) -> list[Json]:
        return [
            block | {key: "".join(texts) for key in ("text", "summary") if block.get(key)}
            for block, texts in self._blocks
        ]


def _has(block: Json, key: str) -> bool:
    return block.get(key) not in (None, "")


class ChatSlotMachine:
    def __init__(self) -> None:
        self._response: Json = {}
        self._choice: Json | None = None
        self._is_complete = False
        self._content: list[str] = []
        self._texts: dict[str, list[str]] = {}  # the refusal and plain reasoning, by field
        self._thinking: Json = {}  # Mistral's block, whose text is in `_thinking_texts`
        self._thinking_texts: list[str] = []
        self._details = _Details()
        self._calls = _Calls()
        self._others: Json = {}

    def feed(self, event: Json) -> Sequence[Delta]:
        choices = event.get("choices")
        if event.get("error") or (not choices and event.get("object") == "error"):
            raise provider_error(event)
        if "id" not in self._response and event.get("id"):
            self._response = event | self._response
        if "x_groq" in event:
            self._read_groq(event["x_groq"] or {})
        if usage := event.get("usage"):
            self._response["usage"] = usage
        if not choices:
            self._is_complete |= event.get("type") == "[DONE]"
            return ()
        choice = choices[0]
        if choice.get("error"):
            raise provider_error({"error": choice["error"]})
        if "usage" in choice:
            self._response["usage"] = choice["usage"] or self._response.get("usage")
        if choice.get("finish_reason"):
            self._choice, self._is_complete = choice, True
        elif self._choice is None:
            self._choice = choice
        delta = choice.get("delta") or {}
        if len(delta) == 1 and type(text := delta.get("content")) is str and text:  # nearly every chunk
            self._content.append(text)
            return (TextDelta(text),)
        return self._read(delta)

    def _read_groq(self, extra: Json) -> None:
        if extra.get("error"):
            raise provider_error(extra, code="server_error")
        if extra.get("usage"):
            self._response["usage"] = extra["usage"]

    def _read(self, delta: Json) -> Sequence[Delta]:
        deltas: list[Delta] = []
        reasoning = ""  # A chunk may say it in several fields.
        for field, value in delta.items():
            if not value or field == "role":
                continue
            if field == "content":
                for block in thinking_blocks(value):
                    self._thinking |= {key: each for key, each in block.items() if each is not None}
                    self._thinking_texts.append(text := text_of(block.get("thinking")))
                    reasoning += text
                if text := text_of(value):
                    self._content.append(text)
                    deltas.append(TextDelta(text))
            elif field == "tool_calls":
                for piece in value:
                    deltas += self._calls.feed(piece)
            elif field == "reasoning_details":
                for piece in value:
                    self._details.feed(piece)
                reasoning = reasoning or text_of_details(value)
            elif type(value) is str and (field == "refusal" or field in REASONING_TEXTS):
                self._texts.setdefault(field, []).append(value)
                if field == "refusal":
                    deltas.append(RefusalDelta(value))
                else:
                    reasoning = value
            elif type(value) is list:  # such as citations, for `on_generation`
                self._others.setdefault(field, []).extend(value)
            elif field not in signature_fields(self._others) or field in signature_fields(delta):
                self._others[field] = value
        return [ReasoningDelta(reasoning), *deltas] if reasoning else deltas

    def finish(self) -> Json:
        if not self._is_complete:
            raise StreamError("The stream ended before the response was complete.")
        text = "".join(self._content)
        message = {"role": "assistant", "content": text or None, **self._others}
        message |= {field: "".join(pieces) for field, pieces in self._texts.items()}
        if self._thinking:
            block = self._thinking | {"thinking": [{"type": "text", "text": "".join(self._thinking_texts)}]}
            message["content"] = [block, {"type": "text", "text": text}] if text else [block]
        if details := self._details.built():
            message["reasoning_details"] = details
        if self._calls.all:
            message["tool_calls"] = [call.built() for call in self._calls.all]
        choices = []
        if self._choice is not None:
            choices.append({"index": 0, "message": message, "finish_reason": self._choice.get("finish_reason")})
        return self._response | {"object": "chat.completion", "choices": choices}


@hookimpl
async def create_slot_machine(request: Request) -> SlotMachine:
    return ChatSlotMachine()
