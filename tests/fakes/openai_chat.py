import json
import re

from adk_core import ToolCall
from adk_core.testing import ServerReply
from tests.fakes import USAGE, Signed, pieces

MODEL = "openai-chat:gpt-4.1"
OPTIONS = {}

_FAILURES = {
    "rate_limit": (429, {"code": "rate_limit_exceeded", "message": "Too many requests this minute."}),
    "quota": (429, {"code": "insufficient_quota", "message": "The account has no credit."}),
    "overflow": (400, {"code": "context_length_exceeded", "message": "The messages do not fit."}),
    "overload": (503, {"type": "server_error", "message": "Try later."}),
    "reasoning_refused": (
        400,
        {"code": 400, "message": "The upstream failed", "metadata": {"raw": "Corrupted thought signature."}},
    ),
}


def _usage():
    return {"prompt_tokens": USAGE["input_tokens"], "completion_tokens": USAGE["output_tokens"]}


def completion(message, finish_reason="stop", **fields):
    """An unstreamed reply with these fields in its message."""
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    return ServerReply({"id": "chatcmpl-fake", "choices": [choice], "usage": _usage(), **fields})


def chunk(finish_reason=None, **delta):
    return {"id": "chatcmpl-fake", "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def wire_call(call):
    function = {"name": call.name, "arguments": call.raw_arguments or json.dumps(call.arguments)}
    return {"id": call.id, "type": "function", "function": function}


def _chunks(details, text, calls):
    yield chunk(role="assistant", content="")
    for detail in details:
        for piece in pieces(detail["text"]):
            yield chunk(reasoning_details=[detail | {"text": piece, "signature": ""}])
        yield chunk(reasoning_details=[detail | {"text": ""}])
    for piece in pieces(text):
        yield chunk(content=piece)
    for index, call in enumerate(calls):
        yield chunk(tool_calls=[call | {"index": index, "function": call["function"] | {"arguments": ""}}])
        for piece in pieces(call["function"]["arguments"]):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])


def reply(*parts, stream=False, stop=None):
    """The wire has one message for all the parts, so they come back as reasoning, then text, then calls."""
    details = [
        {"type": "reasoning.text", "index": index, "text": part.text, "signature": part.secret}
        for index, part in enumerate(part for part in parts if isinstance(part, Signed))
    ]
    text = "".join(part for part in parts if isinstance(part, str))
    calls = [wire_call(part) for part in parts if isinstance(part, ToolCall)]
    reason = stop or ("tool_calls" if calls else "stop")
    if stream:
        usage = {"id": "chatcmpl-fake", "choices": [], "usage": _usage()}
        return ServerReply.sse([*_chunks(details, text, calls), chunk(reason), usage, "[DONE]"])
    return completion({"content": text or None, "reasoning_details": details, "tool_calls": calls or None}, reason)


def failure(kind):
    status, error = _FAILURES[kind]
    return ServerReply({"error": error}, status=status)


def _calls(body):
    return [call for message in body["messages"] for call in message.get("tool_calls", ())]


def exchanges(body):
    results = {each["tool_call_id"]: each["content"] for each in body["messages"] if each["role"] == "tool"}
    return [
        (call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]), str(results.get(call["id"])))
        for call in _calls(body)
    ]


def problems(body, model=MODEL):
    json.dumps(body, ensure_ascii=False).encode()  # fails on a lone surrogate
    messages, functions = body["messages"], [tool["function"] for tool in body.get("tools", [])]
    # One letter for each message, but a "c" for each call of one that has calls.
    shape = " ".join("c" * len(each.get("tool_calls", ())) or each["role"][0] for each in messages)
    ids = [call["id"] for call in _calls(body)]
    names = [each["name"] for each in functions + [call["function"] for call in _calls(body)]]
    lists = [each["content"] for each in messages if each["role"] != "user" and isinstance(each.get("content"), list)]
    roots = [function["parameters"] for function in functions]
    rules = {
        "the last message asks for an answer": shape.endswith(("u", "t")),
        "only the first message instructs": not re.search(" [sd]", shape),
        "results follow their calls": all(
            turn.count("c") == turn.count("t") for turn in re.findall("c+(?: t)*|t", shape)
        ),
        "results match calls": ids == [each["tool_call_id"] for each in messages if each["role"] == "tool"],
        "call ids are unique and short": len(set(ids)) == len(ids) and all(0 < len(each) <= 40 for each in ids),
        "names are valid": all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in names),
        "arguments are objects": all(isinstance(exchange[2], dict) for exchange in exchanges(body)),
        "messages have content": all(each.get("content") is not None or each.get("tool_calls") for each in messages),
        "media is the user's": all(part["type"] in ("text", "thinking") for parts in lists for part in parts),
        "schemas are objects": all(root["type"] == "object" and not {"anyOf", "oneOf"} & set(root) for root in roots),
        "tool options need tools": bool(functions) or not {"tools", "tool_choice", "parallel_tool_calls"} & set(body),
    }
    if "mistral" in model:
        rules["ids are nine characters"] = all(re.fullmatch("[A-Za-z0-9]{9}", each) for each in ids)
        rules["roles alternate"] = not re.search("^(s )?[ac]|[ut] u|a [ac]", shape)
    return [rule for rule, holds in rules.items() if not holds]
