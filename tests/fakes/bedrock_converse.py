import base64
import functools
import itertools
import json
import re
import struct
from zlib import crc32

from adk_core.testing import ServerReply
from tests.fakes import USAGE, Signed, pieces

MODEL = "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0"
OPTIONS = {"region": "us-east-1"}

_FAILURES = {
    "rate_limit": (429, "ThrottlingException", "Too many tokens this minute."),
    "quota": (400, "ServiceQuotaExceededException", "The account is over its quota."),
    "overflow": (400, "ValidationException", "The input is too long for this model."),
    "overload": (503, "ServiceUnavailableException", "Try later."),
    "reasoning_refused": (400, "ValidationException", "messages.1.content.0: Invalid `signature` in `thinking` block"),
}


def block(part):
    """A dict is taken to be a block already."""
    match part:
        case dict():
            return part
        case str():
            return {"text": part}
        case Signed(secret, text):
            return {"reasoningContent": {"reasoningText": {"text": text, "signature": secret}}}
    return {"toolUse": {"toolUseId": part.id, "name": part.name, "input": part.raw_arguments or part.arguments}}


def raw_frame(headers, payload):
    head = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    lengths = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    start = lengths + crc32(lengths).to_bytes(4) + head + payload
    return start + crc32(start).to_bytes(4)


def frame(name, **fields):
    kind = "exception" if name.endswith("Exception") else "event"
    return raw_frame({f":{kind}-type": name, ":message-type": kind}, json.dumps(fields).encode())


def delta(index, **fields):
    return frame("contentBlockDelta", contentBlockIndex=index, delta=fields)


def stream_of(*frames):
    return ServerReply(b"".join(frames), content_type="application/vnd.amazon.eventstream")


def _block_frames(index, whole):
    [(kind, value)] = whole.items()
    if kind == "text":
        yield from (delta(index, text=piece) for piece in pieces(value))
    elif kind == "reasoningContent" and "redactedContent" in value:
        yield delta(index, reasoningContent=value)
    elif kind == "reasoningContent":
        said = value["reasoningText"]
        yield from (delta(index, reasoningContent={"text": piece}) for piece in pieces(said["text"]))
        if "signature" in said:
            yield delta(index, reasoningContent={"signature": said["signature"]})
    else:
        start = {name: field for name, field in value.items() if name not in ("input", "content")}
        yield frame("contentBlockStart", contentBlockIndex=index, start={kind: start})
        if kind == "toolResult":
            yield delta(index, toolResult=value["content"])
        else:
            text = value["input"] if isinstance(value["input"], str) else json.dumps(value["input"])
            yield from (delta(index, toolUse={"input": piece}) for piece in pieces(text))
    yield frame("contentBlockStop", contentBlockIndex=index)


def reply(*parts, stream=False, stop=None, usage=None):
    blocks = [block(part) for part in parts]
    usual = "tool_use" if any("toolUse" in each for each in blocks) else "end_turn"
    stop = "max_tokens" if stop == "length" else stop or usual
    usage = usage or {"inputTokens": USAGE["input_tokens"], "outputTokens": USAGE["output_tokens"]}
    if not stream:
        message = {"role": "assistant", "content": blocks}
        return ServerReply({"output": {"message": message}, "stopReason": stop, "usage": usage})
    middle = [each for index, whole in enumerate(blocks) for each in _block_frames(index, whole)]
    ending = frame("messageStop", stopReason=stop), frame("metadata", usage=usage)
    return stream_of(frame("messageStart", role="assistant"), *middle, *ending)


def failure(kind):
    status, code, message = _FAILURES[kind]
    return ServerReply({"message": message}, status=status, headers={"x-amzn-ErrorType": f"{code}:a-namespace"})


def _values(blocks, kind):
    return [each[kind] for each in blocks if kind in each]


def find(body, kind):
    """The blocks of a kind in all turns, and in their results, in order."""
    blocks = [each for turn in body["messages"] for each in turn["content"]]
    return _values([part for each in blocks for part in (each, *each.get("toolResult", {}).get("content", ()))], kind)


def exchanges(body):
    results = {each["toolUseId"]: "\n".join(_values(each["content"], "text")) for each in find(body, "toolResult")}
    return [
        (use["toolUseId"], use["name"], use["input"], str(results.get(use["toolUseId"])))
        for use in find(body, "toolUse")
    ]


@functools.cache
def _shape(name):
    import botocore.session

    return botocore.session.get_session().get_service_model("bedrock-runtime").shape_for(name)


def _invalid_parameters(body, model):
    from botocore.validate import ParamValidator

    is_stream = "streamProcessingMode" in body.get("guardrailConfig", ())
    shape = _shape("ConverseStreamRequest" if is_stream else "ConverseRequest")
    return ParamValidator().validate({"modelId": model, **body}, shape).generate_report().splitlines()


def _asked(turn):
    return [use["toolUseId"] for use in _values(turn["content"], "toolUse") if "type" not in use]


def _answered(turn):
    opening = itertools.takewhile(lambda each: "toolResult" in each, turn["content"])
    return [each["toolResult"]["toolUseId"] for each in opening]


def problems(body, model=MODEL):
    json.dumps(body, ensure_ascii=False).encode()  # fails on a lone surrogate
    if invalid := _invalid_parameters(body, model):
        return invalid
    claude, nova = "claude" in model, "nova" in model
    turns, config = body["messages"], body.get("toolConfig", {})
    kinds = [(turn["role"], {kind for each in turn["content"] for kind in each} - {"cachePoint"}) for turn in turns]
    beside = {kind for role, held in kinds if role == "user" and "toolResult" in held for kind in held} - {"toolResult"}
    uses, results, images, documents = (find(body, kind) for kind in ("toolUse", "toolResult", "image", "document"))
    inside = {kind for result in results for each in result["content"] for kind in each}
    specs = _values(config.get("tools", []), "toolSpec")
    roots = [spec["inputSchema"]["json"] for spec in specs]
    ids, names = [use["toolUseId"] for use in uses], [document["name"] for document in documents]
    sizes = [len(base64.b64decode(image["source"].get("bytes", ""))) for image in images]
    tool_points = _values(config.get("tools", []), "cachePoint")
    points = find(body, "cachePoint") + _values(body.get("system", []), "cachePoint") + tool_points
    is_thinking = body.get("additionalModelRequestFields", {}).get("thinking", {}).get("type", "disabled") != "disabled"
    nothing = {"content": []}
    rules = {
        "the user's turns are first, last and every other": re.fullmatch("u(au)*", "".join(r[0] for r, _ in kinds)),
        "no turn or result is empty": all(held for _, held in kinds) and all(each["content"] for each in results),
        "no text is blank": all(map(str.strip, find(body, "text") + _values(body.get("system", []), "text"))),
        "results open the turn after their calls": all(
            _asked(turn) == _answered(after) for turn, after in itertools.pairwise([nothing, *turns, nothing])
        ),
        "every result has its call": sorted(ids) == sorted(result["toolUseId"] for result in results),
        "ids are unique": len(set(ids)) == len(ids),
        "ids and names are valid": all(
            re.fullmatch(r"[\w-]{1,64}", text, re.ASCII) for text in ids + [each["name"] for each in uses + specs]
        ),
        "arguments and JSON results are objects": all(
            isinstance(each, dict) for each in [use["input"] for use in uses] + find(body, "json")
        ),
        "tool blocks have a toolConfig": config or not uses,
        "results have the company they may": nova or ("document" not in beside if claude else not beside),
        "results hold images where they may": "image" not in inside or re.search("claude|nova|llama", model),
        "results hold documents where they may": "document" not in inside or re.search("claude|llama|mistral", model),
        "status is for Claude and Nova": claude or nova or not any("status" in result for result in results),
        "a forced tool is for Claude and Nova": "toolChoice" not in config or nova or (claude and not is_thinking),
        "reasoning is for Claude": claude or not find(body, "reasoningContent"),
        "no turn ends in reasoning": not any("reasoningContent" in b for turn in turns for b in turn["content"][-1:]),
        "media is the user's": not any(held & {"image", "document", "video"} for r, held in kinds if r != "user"),
        "a document has text in its turn": all("text" in held for _, held in kinds if "document" in held),
        "document names are unique and plain": len(set(names)) == len(names)
        and all(re.fullmatch(r"[A-Za-z0-9()\[\]-]+( [A-Za-z0-9()\[\]-]+)*", name) for name in names),
        "media is within the limits": len(documents) <= 5
        and len(images + documents) <= 20
        and max(sizes, default=0) <= 3_750_000,
        "cache points are few and in their places": len(points) <= (4 if claude or nova else 0)
        and not (nova and tool_points),
        "schemas are objects": all(root["type"] == "object" and not {"anyOf", "oneOf"} & set(root) for root in roots),
        "Nova's roots are plain": not nova or all(set(root) <= {"type", "properties", "required"} for root in roots),
    }
    return [rule for rule, holds in rules.items() if not holds]
