import itertools
import json
import re

from adk_core.testing import ServerReply
from tests.fakes import USAGE, Signed, pieces

MODEL = "gemini:gemini-3-flash-preview"
OPTIONS = {}
SIGNATURE = "c2lnbmVk"

_DAILY = {"violations": [{"quotaId": "RequestsPerDayPerProject"}]}
_FAILURES = {
    "rate_limit": (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota, see your billing details.", []),
    "quota": (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.", [_DAILY]),
    "overflow": (400, "INVALID_ARGUMENT", "The input token count (9) exceeds the maximum number of tokens (8).", []),
    "overload": (503, "UNAVAILABLE", "Try later.", []),
    "reasoning_refused": (400, "INVALID_ARGUMENT", "Thought signature is not valid.", []),
}
_DATA = (
    "text inlineData fileData functionCall functionResponse executableCode codeExecutionResult toolCall toolResponse"
)


def _parts(said):
    """A dict is taken to be a part already. A signature goes on the next part, and the first call always has one."""
    built, signature = [], None
    for each in said:
        match each:
            case Signed(secret, text):
                built += [{"text": "", "thoughtSignature": signature}] if signature else []
                built += [{"text": text, "thought": True}] if text else []
                signature = secret
                continue
            case dict():
                part = each
            case str():
                part = {"text": each}
            case _:
                part = {
                    "functionCall": {"id": each.id, "name": each.name, "args": each.raw_arguments or each.arguments}
                }
                if not any("functionCall" in before for before in built):
                    signature = signature or SIGNATURE
        built.append(part | {"thoughtSignature": signature} if signature else part)
        signature = None
    return [*built, {"text": "", "thoughtSignature": signature}] if signature else built


def _streamed(part):
    if not part.get("text"):
        return [part]
    first, *rest = pieces(part["text"])
    unsigned = {name: value for name, value in part.items() if name != "thoughtSignature"}
    return [part | {"text": first}, *(unsigned | {"text": piece} for piece in rest)]


def chunk(*parts, **ending):
    candidate = {"content": {"role": "model", "parts": list(parts)}, "index": 0, **ending}
    usage = {"promptTokenCount": USAGE["input_tokens"]}
    usage |= {"candidatesTokenCount": USAGE["output_tokens"]} if ending else {}
    return {"candidates": [candidate], "usageMetadata": usage, "responseId": "resp_fake"}


def reply(*said, stream=False, stop=None, **ending):
    """`stop` may also be one of the wire's own reasons. `ending` holds further fields of the candidate."""
    ending["finishReason"] = "MAX_TOKENS" if stop == "length" else stop or "STOP"
    if not stream:
        return ServerReply(chunk(*_parts(said), **ending))
    chunks = [chunk(piece) for part in _parts(said) for piece in _streamed(part)]
    return ServerReply.sse([*chunks, chunk({"text": ""}, **ending)])


def failure(kind):
    code, status, message, details = _FAILURES[kind]
    return ServerReply({"error": {"code": code, "message": message, "status": status, "details": details}}, status=code)


def held(turns, kind):
    return [part[kind] for turn in turns for part in turn["parts"] if kind in part]


def exchanges(body):
    said = {each["id"]: "".join(each["response"].values()) for each in held(body["contents"], "functionResponse")}
    calls = held(body["contents"], "functionCall")
    return [(call["id"], call["name"], call["args"], said.get(call["id"], "")) for call in calls]


def _answers(before, turn):
    asked = [(each["id"], each["name"]) for each in held([before], "functionCall")]
    answered = [(each["id"], each["name"]) for each in held([turn], "functionResponse")]
    return asked == answered and len(answered) in (0, len(turn["parts"]))


def problems(body, model=MODEL):
    json.dumps(body, ensure_ascii=False).encode()  # fails on a lone surrogate
    turns, nothing = body["contents"], {"parts": []}
    is_old = re.search(r"gemini-[12]\.", model)
    parts = [part for turn in turns for part in turn["parts"]]
    calls, results = held(turns, "functionCall"), held(turns, "functionResponse")
    declared = [each for tool in body.get("tools", []) for each in tool.get("functionDeclarations", [])]
    steps = [[part for part in turn["parts"] if "functionCall" in part] for turn in turns]
    rules = {
        "the user's turns are first and last": re.fullmatch("u(m?u)*", "".join(turn["role"][0] for turn in turns)),
        "no turn is empty": all(turn["parts"] for turn in turns),
        "a part holds one kind of data": all(
            len(kinds := part.keys() - {"thought", "thoughtSignature"}) == 1 and kinds <= set(_DATA.split())
            for part in parts
        ),
        "only signed text is empty": all(part.get("text") != "" or "thoughtSignature" in part for part in parts),
        "results fill the next turn": all(itertools.starmap(_answers, itertools.pairwise([nothing, *turns, nothing]))),
        "call ids are unique": len({each["id"] for each in calls}) == len(calls),
        "names are valid": all(
            re.fullmatch(r"[A-Za-z_][\w.:-]{0,127}", each["name"], re.ASCII) for each in calls + declared
        ),
        "arguments are objects": all(isinstance(each["args"], dict) for each in calls),
        "each step's first call is signed": is_old or all(step[0].get("thoughtSignature") for step in steps if step),
        "an old model's results hold no media": not (is_old and any("parts" in each for each in results)),
        "no tool is empty": body.get("tools") != [] and {"functionDeclarations": []} not in body.get("tools", []),
        "schemas are objects": all(each["parametersJsonSchema"]["type"] == "object" for each in declared),
    }
    return [rule for rule, holds in rules.items() if not holds]
