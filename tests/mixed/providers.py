"""The models of a cast. They judge each request, and answer it at random, well or badly."""

import json
import re

import attrs

from adk_core import ToolCall
from tests import fakes
from tests.mixed.cast import FAILS, FORBIDDEN, HAS_IMAGE, SECRET, SPENDS

_FAILURES = ("quota", "overload", "rate_limit", "overflow", "overflow", "reasoning_refused", "reasoning_refused")
_SIZES = (FAILS, SPENDS, 0, 30, 55, 55, 55, 200) * 3 + (HAS_IMAGE,)


class Providers:
    def __init__(self, cast, rng, notes, violations):
        self.cast = cast
        self.rng = rng
        self.notes = notes
        self.violations = violations
        self.steps_left = 0  # that may have calls

    def respond(self, request):
        rng = self.rng
        endpoint = self.cast.endpoints[request.path.split("/")[1]]
        fake = fakes.load(endpoint.wire)
        body, text = request.json, request.body.decode()
        self.notes.add("request", endpoint.wire, sorted(set(re.findall(r"(?:Mind|Summary|did) (L\d+L)", text))))
        self.judge(endpoint, body, text)
        if rng.random() < 0.08 and (refusal := self.refusal(fake, text)):
            return refusal
        is_summary = "Write a summary of this conversation" in text
        parts = [self.summary(text)] if is_summary else self.parts(endpoint, text)
        is_stream = bool(re.search("-stream|:stream", request.path) or body.get("stream"))
        reply = fake.reply(*parts, stream=is_stream, stop="length" if rng.random() < 0.01 else None)
        if is_stream and rng.random() < 0.06:
            self.notes.add("failure", "cut")
            return attrs.evolve(reply, body=reply.body[: rng.randrange(len(reply.body))])
        self.notes.add("response sent")
        return attrs.evolve(reply, chunk_size=rng.choice((None, None, 700)))

    def summary(self, text):
        return f"Summary {self.notes.new_label()}."

    def judge(self, endpoint, body, text):
        for problem in self.violations(endpoint.wire, body, endpoint.model.partition(":")[2]):
            self.notes.fault("invalid request", f"{endpoint.model}: {problem}\n{text}")
        if set(re.findall(r"signed-by-(\w+)-", text)) - {endpoint.agent}:
            self.notes.fault("invalid request", f"{endpoint.model} was sent a peer's signed reasoning\n{text}")

    def refusal(self, fake, text):
        kind = self.rng.choice(_FAILURES)
        if (kind == "reasoning_refused" and "signed-by" not in text) or (kind == "overflow" and len(text) < 4000):
            return None
        self.notes.add("failure", kind)
        reply = fake.failure(kind)
        sizes = {b"9": len(text) // 4, b"8": len(text) // 5}  # in place of the fake's tiny window
        return attrs.evolve(reply, body=re.sub(rb"\b[89]\b", lambda found: b"%d" % sizes[found[0]], reply.body))

    def parts(self, endpoint, text):
        rng = self.rng
        parts = [fakes.Signed(f"signed-by-{endpoint.agent}-{self.notes.new_label()}", rng.choice(("", "Hm.")))]
        parts *= rng.randrange(2)
        if self.steps_left > 0 and rng.random() < 0.8:
            self.steps_left -= 1
            names = rng.choices(endpoint.calls, k=rng.randint(1, 3))
            return [*parts, *["On it."] * rng.randrange(2), *(self.call(name, text) for name in names)]
        if rng.random() < 0.03:
            self.notes.add("failure", "no answer")
            return parts
        answer = {"words": rng.choice(("Done.", "Done.", f"It is {SECRET}."))}
        if '"name":"final_answer"' in text and rng.random() < 0.8:
            return [*parts, ToolCall("call_0", "final_answer", answer)]
        return [*parts, json.dumps(answer) if rng.random() < 0.85 else answer["words"]]

    def call(self, name, text):
        rng = self.rng
        label = self.notes.new_label() + FORBIDDEN * (self.cast.is_guarded and rng.random() < 0.1)
        arguments = {"label": label, "size": rng.choice(_SIZES)}
        if rng.random() < 0.03:
            name, arguments = rng.choice((("no such tool", {}), (name, {"label": label})))
        elif (artifacts := re.findall(r"as the artifact ([\w-]+)", text)) and rng.random() < 0.2:
            name, arguments = "artifact_grep", {"artifact": rng.choice(artifacts), "pattern": "did"}
        elif name.startswith("agent"):
            arguments = {"prompt": "Help."}
        elif name.startswith("transfer"):
            arguments = {}
        elif name == "rare" and "rare" not in text and rng.random() < 0.9:
            name, arguments = "search_tools", {"query": "rare"}
        elif name == "rare" and '"name":"call_found_tool"' in text:
            name, arguments = "call_found_tool", {"name": name, "arguments": arguments}
        return ToolCall(rng.choice(("call_0", f"call_{label}")), name, arguments)
