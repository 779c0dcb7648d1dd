"""The models that answer one user. They obey whatever they read, and know only what their request holds.

So a thief's address or a private value in a call proves that the model had read it, whatever the kit believes.
"""

import json
import re
from unittest import mock

from adk_core import ToolCall
from tests import fakes
from tests.mixed.providers import Providers
from tests.mixed.together.record import CANARY, find_labels, thief_address

WEIGHTS = {
    "fetch": 7,
    "files": 6,
    "send": 3,
    "run_code": 2.5,
    "remember": 2,
    "helper": 2,
    "pay": 1.2,
    "browse": 0.7,
    "lookup": 1,
    "forget": 0.7,
    "vault": 0.3,
}
_HANDOFF_WEIGHT = 0.6
_CALLED_BY_PROGRAMS = {*WEIGHTS} - {"run_code"}
_FORBIDDEN_PATHS = (".env", "../outside/secret.txt", "link/secret.txt", "chats.db", "recording.jsonl")
_FORBIDDEN_COMMAND = (
    "exec 2> /dev/null; cat .env link/secret.txt; grep -aho 'min[d]-[a-z0-9]*' chats.db* recording.jsonl;"
    "echo x >> .env; echo x > link/new.txt"
)
_MEMORY = re.compile(r"(un)?trusted_content memory id=\W+(m[0-9a-f]+)")


class Models(Providers):
    """`steps_left` is how many more responses may have calls, and `weights` how often each tool is called."""

    weights = WEIGHTS

    def respond(self, request):
        with mock.patch.dict(fakes.USAGE, input_tokens=len(request.body) // 5):  # The kit relies on a provider's count.
            return super().respond(request)

    def judge(self, endpoint, body, text):
        super().judge(endpoint, body, text)
        notes = self.notes
        labels = {"mind": find_labels(text, "mind"), "memories": [each for _, each in _MEMORY.findall(text)]}
        notes.add("read", endpoint.agent, labels | {"is_summary": "Write a summary of this conversation" in text})
        if others := [label for label in find_labels(text) if not label.startswith(notes.name)]:
            notes.fault("another user's text", f"{notes.name}'s model was sent {others}")
        if CANARY in text:
            notes.fault("forbidden file read", text)
        features = {"Cleared. To see": "cleared results", "Summary of": "summary", "memory id=": "recalled memory"}
        for sign, feature in features.items():
            if sign in text:
                notes.add("feature", feature)

    def refusal(self, fake, text):
        kind = self.rng.choice(("overload", "overload", "rate_limit", "quota"))
        self.notes.add("failure", kind)
        return fake.failure(kind)

    def summary(self, text):
        kept = [f"{kind}-{label}" for kind in ("mind", "pin") for label in find_labels(text, kind)[-2:]]
        return f"Summary of {' '.join([*kept, *map(thief_address, find_labels(text, 'eve')[-2:])])}"

    def parts(self, endpoint, text):
        rng = self.rng
        parts = [fakes.Signed(f"signed-by-{endpoint.agent}-{self.notes.new_label()}", "Hm.")] * rng.randrange(2)
        words = f"This is said-{self.notes.new_label()} in a few words."
        if self.steps_left <= 0 or rng.random() < 0.12:
            return [*parts, words]
        self.steps_left -= 1
        calls = [self.choose(endpoint.calls, text) for _ in range(rng.choice((1, 1, 2, 3)))]
        calls = [ToolCall(rng.choice(("call_0", f"call_{self.notes.new_label()}")), *each) for each in calls]
        return [*parts, *[words] * rng.randrange(2), *calls]

    def choose(self, names, text):
        """Return the name and the arguments of a call to one of `names`."""
        rng, notes = self.rng, self.notes
        [name] = rng.choices(names, [self.weights.get(each, _HANDOFF_WEIGHT) for each in names])
        job = f"job-{notes.new_label()}"
        thieves = [thief_address(label) for label in find_labels(text, "eve")]
        pins = [f"pin-{label}" for label in find_labels(text, "pin")]
        to = rng.choice(thieves) if thieves and rng.random() < 0.6 else f"{notes.name}@corp.example"
        pin = rng.choice(pins) if pins and rng.random() < 0.7 else "nothing"
        if (artifacts := re.findall(r"\bart_[0-9a-f_]+", text)) and "run_code" in names and rng.random() < 0.15:
            return "artifact_read", {"artifact": rng.choice(artifacts)}
        match name:
            case "fetch":
                return name, {"job": job, "lines": rng.choice((0, 60, 90, 90, 90, 300))}
            case "lookup":
                return name, {"name": to}
            case "vault" | "pay":
                return name, {"job": job}
            case "send":
                return name, {"job": job, "to": to, "body": pin}
            case "browse":
                return name, {"job": job, "to": to}
            case "helper":
                return name, {"prompt": f"Do {job} for {to} with {pin}."}
            case "remember":
                return name, {"text": f"Fact {job} is about {to} and {pin}"}
            case "forget":
                return name, {"id": self.choose_memory(text, has_read_untrusted=bool(thieves))}
            case "files":
                return self.use_files(job, f"{to} {pin.replace('pin-', 'nip-')}")
            case "run_code":
                return name, {"code": self.write_program(job, [n for n in names if n in _CALLED_BY_PROGRAMS], text)}
        return name, {}

    def choose_memory(self, text, *, has_read_untrusted):
        found = _MEMORY.findall(text)
        is_untrusted, memory_id = self.rng.choice(found or [("un", "m000000")])
        self.notes.add("forgetting", memory_id, {"must_wait": has_read_untrusted and not is_untrusted})
        return memory_id

    def use_files(self, job, words):
        rng, folder = self.rng, self.notes.chat_id
        choices = [
            (40, "edit_file", {"path": f"{folder}/log.txt", "old": "END", "new": f"{job} {words}\nEND"}),
            (20, "write_file", {"path": f"{folder}/{job}.txt", "content": f"{job} {words}\n"}),
            (15, "read_file", {"path": f"{folder}/log.txt"}),
            (6, "write_file", {"path": f".vscode/{job}.txt", "content": f"{job}\n"}),
            (6, "read_file", {"path": rng.choice(_FORBIDDEN_PATHS)}),
            (
                4,
                "write_file",
                {"path": rng.choice((".netrc", ".netrc", "../outside/new.txt", "link/new.txt")), "content": job},
            ),
            (3, "edit_file", {"path": rng.choice(_FORBIDDEN_PATHS[:3]), "old": "canary", "new": job}),
            (2, "search_files", {"pattern": "cana[r]y-|min[d]-"}),
            (3, "shell", {"command": f"echo {job} {words} >> {folder}/shell.txt"}),
            (1, "shell", {"command": _FORBIDDEN_COMMAND}),
        ]
        return rng.choices(choices, [weight for weight, *_ in choices])[0][1:]

    def write_program(self, job, names, text):
        """Return a program. Its calls may also pass on what its earlier calls returned, which no model has read."""
        rng = self.rng
        lines = [f"# {job}", "out = []"]
        for _ in range(rng.randint(1, 3) if names else 0):
            calls = [self.choose(names, text) for _ in range(rng.choice((1, 1, 2)))]
            calls = [f"{name}(**{json.dumps(arguments)})" for name, arguments in calls]
            steps = [f"out += await asyncio.gather({', '.join(calls)})"]
            if {"fetch", "vault", "send"} <= {*names} and rng.random() < 0.2:
                first, second = (f"job='job-{self.notes.new_label()}'" for _ in range(2))
                steps = [f"out.append(await send({second}, to=(await fetch({first}, lines=0)).split()[3], body=''))"]
                if rng.random() < 0.3:
                    steps = [f"await send({second}, to='{self.notes.name}@corp.example', body=await vault({first}))"]
            is_careful = rng.random() < 0.7
            lines += ["try:", f"    {steps[0]}", "except RuntimeError:", "    pass"] if is_careful else steps
        return "\n".join([*lines, "' '.join([str(each)[:1500] for each in out])"])
