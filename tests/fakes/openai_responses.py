import itertools
import json
import re

from adk_core.testing import ServerReply
from tests.fakes import USAGE, Signed, pieces

MODEL = "openai:gpt-5"
OPTIONS = {"reasoning_replay": "encrypted"}

_serial = itertools.count()
_FAILURES = {
    "rate_limit": (429, "rate_limit_exceeded", "Too many requests this minute."),
    "quota": (429, "insufficient_quota", "The account has no credit."),
    "overflow": (400, "context_length_exceeded", "The input does not fit."),
    "overload": (503, "server_error", "Try later."),
    "reasoning_refused": (400, "invalid_encrypted_content", "It does not verify."),
}


def item(part):
    """A dict is taken to be an item already."""
    number = next(_serial)
    match part:
        case dict():
            return part
        case str():
            block = {"type": "output_text", "text": part, "annotations": []}
            return {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": [block]}
        case Signed(secret, text):
            summary = [{"type": "summary_text", "text": text}] * bool(text)
            return {"id": f"rs_{number}", "type": "reasoning", "encrypted_content": secret, "summary": summary}
    arguments = part.raw_arguments or json.dumps(part.arguments)
    return {
        "id": f"fc_{number}",
        "type": "function_call",
        "call_id": part.id,
        "name": part.name,
        "arguments": arguments,
    }


def event(name, **fields):
    return {"type": f"response.{name}", **fields}


def _item_events(index, whole):
    name, emptied, text = None, {}, ""
    if whole["type"] == "message":
        name, emptied, text = "output_text", {"content": []}, whole["content"][0].get("text", "")
    elif whole["type"] == "reasoning":
        name, emptied = "reasoning_summary_text", {"summary": [], "encrypted_content": None}
        text = "".join(part["text"] for part in whole["summary"])
    elif whole["type"] == "function_call":
        name, emptied, text = "function_call_arguments", {"arguments": ""}, whole["arguments"]
    yield event("output_item.added", output_index=index, item=whole | emptied)
    for piece in pieces(text):
        yield event(f"{name}.delta", output_index=index, item_id=whole.get("id"), delta=piece)
    yield event("output_item.done", output_index=index, item=whole)


def reply(*parts, stream=False, stop=None):
    response = {"id": "resp_fake", "status": "completed", "output": [item(part) for part in parts], "usage": USAGE}
    if stop == "length":
        response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    if not stream:
        return ServerReply(response)
    middle = [each for index, whole in enumerate(response["output"]) for each in _item_events(index, whole)]
    opening = event("created", response={"id": "resp_fake", "status": "in_progress"})
    return ServerReply.sse([opening, *middle, event(response["status"], response=response)])


def failure(kind):
    status, code, message = _FAILURES[kind]
    return ServerReply({"error": {"code": code, "message": message}}, status=status)


def _of_type(body, kind):
    return [each for each in body["input"] if each["type"] == kind]


def exchanges(body):
    outputs = {each["call_id"]: each["output"] for each in _of_type(body, "function_call_output")}
    return [
        (call["call_id"], call["name"], json.loads(call["arguments"]), str(outputs.get(call["call_id"])))
        for call in _of_type(body, "function_call")
    ]


def problems(body, model=MODEL):
    json.dumps(body, ensure_ascii=False).encode()  # fails on a lone surrogate
    # One letter for each item: a request is user messages and responses, and a response's results end it.
    letters = {"reasoning": "r", "function_call": "c", "function_call_output": "o"}
    shape = "".join(letters.get(each["type"]) or each.get("role", "hosted")[0] for each in body["input"])
    ids = [each["call_id"] for each in _of_type(body, "function_call")]
    names = [each["name"] for each in _of_type(body, "function_call") + body.get("tools", []) if "name" in each]
    followers = [after for each, after in itertools.pairwise(body["input"]) if each["type"] == "reasoning"]
    said = [block for each in _of_type(body, "message") if each["role"] == "assistant" for block in each["content"]]
    roots = [tool["parameters"] for tool in body.get("tools", []) if tool["type"] == "function"]
    rules = {
        "there is input": bool(shape),
        "results end their response": all(
            turn.count("c") == turn.count("o") for turn in re.findall("[rcah]+o*|o+", shape)
        ),
        "results match calls": ids == [each["call_id"] for each in _of_type(body, "function_call_output")],
        "call ids are unique and short": len(set(ids)) == len(ids) and all(0 < len(each) <= 64 for each in ids),
        "names are valid": all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in names),
        "arguments are objects": all(isinstance(exchange[2], dict) for exchange in exchanges(body)),
        "reasoning has its follower": not re.search("r([uso]|$)", shape) and all("id" in each for each in followers),
        "assistant content is output": all(block["type"] in ("output_text", "refusal") for block in said),
        "schemas are objects": all(root["type"] == "object" and not {"anyOf", "oneOf"} & set(root) for root in roots),
    }
    return [rule for rule, holds in rules.items() if not holds]
