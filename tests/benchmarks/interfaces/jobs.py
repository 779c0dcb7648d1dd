"""One job for each feature: an agent file, its folder, and the script of the user's prompts and the model's replies.

A job's function fills `folder` and returns a `Job`. `scale` multiplies the size of the feature's own data. A script
repeats itself every `CYCLE` steps, so every length that is a multiple of `CYCLE` has the same mix of work.
"""

import asyncio
import itertools
import json
import random
import re
import shutil
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from adk_plugins.memory import Memories
from tests.benchmarks.interfaces import tools
from tests.benchmarks.interfaces.tools import excerpt
from tests.benchmarks.workloads import MODELS

WIRE = "openai-chat"
CYCLE = 4
SUMMARY = "So far the assistant has read many pages."


@dataclass(frozen=True)
class Step:
    """One reply of the model, which either calls `tool` or `says` something."""

    tool: str = ""
    arguments: dict | None = None
    returns: str = ""  # The call's result must contain this.
    says: str = ""
    prompt: str = ""  # The user sends this before the step.
    is_edit: bool = False  # The prompt replaces the previous one.
    needs: str = ""  # The step's request must contain this.
    lacks: str = ""  # The step's request must not contain this.


@dataclass(frozen=True)
class Job:
    step: Callable[[int], Step]  # It returns the step with the given number.
    tools: tuple[str, ...] = ()
    tables: str = ""  # The end of the agent file, which begins inside `[options]`.
    prompt: str = "Work through the manual."
    shows: str = ""  # Some request must contain this, or the feature did nothing.
    writes: str = ""  # This file must contain the last answer.
    waits: bool = False  # The job's calls wait for the user. In any other job, a call that waits is a failure.
    child: "Job | None" = None


@dataclass(frozen=True)
class Turn:
    """What an interface needs to know of a prompt and the steps that follow it."""

    prompt: str
    is_edit: bool
    answer: str


def write_agent_file(path, job, url):
    """Write the job's agent file, and its child's beside it."""
    names = [f"{tools.__name__}:{name}" for name in job.tools]
    if job.child:
        write_agent_file(path.with_name("helper.toml"), job.child, url)
        names.append("helper.toml")
    path.write_text(
        f'model = "{WIRE}:{MODELS[WIRE]}"\ndescription = "Reads the manual."\nmax_steps = 10_000\n'
        f'tools = {json.dumps(names)}\n[options]\nbase_url = "{url}"\napi_key = {{ env = "BENCHMARK_KEY" }}\n'
        f"{job.tables}\n"
    )


def write_script(job, length):
    """Return `length` steps and a last answer, and the turns that they make up."""
    steps = [*map(job.step, range(length))]
    steps.append(Step(says="All done.", prompt="Thank you." if steps[0].prompt else ""))
    starts = [place for place, step in enumerate(steps) if step.prompt] or [0]
    spans = [steps[start:end] for start, end in itertools.pairwise([*starts, None])]
    return steps, [Turn(each[0].prompt or job.prompt, each[0].is_edit, each[-1].says) for each in spans]


def _copy_modules(folder, count, suffix):
    """Copy `count` modules of the standard library, and return the paths of the copies."""
    library = Path(sysconfig.get_path("stdlib"))
    found = [path for pattern in ("*.py", "*/*.py") for path in sorted(library.glob(pattern))]
    usable = [
        path for path in found if path.parent.name not in ("test", "site-packages") and path.stat().st_size > 2_000
    ]
    copies = []
    for number, source in zip(range(count), itertools.cycle(usable)):
        copies.append(folder / f"part{number // 20}" / f"{source.stem}{number}{suffix}")
        copies[-1].parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copies[-1])
    return copies


def _words(text, count):
    return " ".join(re.findall(r"\b[a-z]{4,}\b", text)[:count])


def _page(number, size, tool="read_page"):
    return Step(tool, {"number": number, "size": size}, f"Page {number}:")


def loop(folder, scale):
    return Job(lambda number: _page(number, 1_000 * scale), ("read_page",))


def files(folder, scale):
    paths = _copy_modules(folder / "project", 60 * scale, ".py")
    for index, path in enumerate(paths):
        path.write_bytes(b"# Copy %d.\n" % index + path.read_bytes())

    def step(number):
        index = number // CYCLE * 7 % len(paths)
        path, mark = str(paths[index].relative_to(folder / "project")), f"Copy {index}."
        return [
            Step("search_files", {"pattern": rf"Copy {index}\."}, path),
            Step("read_file", {"path": path}, mark),
            Step("edit_file", {"path": path, "old": mark, "new": f"{mark} Edit {number}."}),
            Step("read_file", {"path": path, "end_line": 20}, f"Edit {number - 1}."),
        ][number % CYCLE]

    return Job(step, tables='[plugins.workspace]\nroot = "project"')


def commands(folder, scale):
    paths = _copy_modules(folder / "project", 60 * scale, ".py")

    def step(number):
        path = paths[number % len(paths)].relative_to(folder / "project")
        command = f"head -c {1_000 * scale} {path} | tee copy.txt && echo Ran $(({number} + 1))."
        return Step("shell", {"command": command}, f"Ran {number + 1}.")

    return Job(step, tables='[plugins.workspace]\nroot = "project"')


def skills(folder, scale):
    count = 20 * scale
    for index in range(count):
        (skill := folder / "skills" / f"topic-{index}").mkdir(parents=True)
        head = f"name: topic-{index}\ndescription: Use for {_words(excerpt(index, 1_000), 20)}."
        (skill / "SKILL.md").write_text(f"---\n{head}\n---\n{tools.page_text(index, 2_000)}", encoding="utf-8")
    return Job(
        lambda number: Step("load_skill", {"name": f"topic-{number % count}"}, f"Page {number % count}:"),
        tables='[plugins.skills]\nfolders = ["skills"]',
    )


def memories(folder, scale):
    count = 80 * scale

    async def fill():
        async with Memories(folder / "memories.db") as stored:
            for index in range(count):
                await stored.add(f"The locker{index} holds {_words(excerpt(index, 500), 10)}.")

    def step(number):
        if number % 2:
            return Step(says=f"Answer {number}.")
        locker, fact = f"locker{number * 7 % count}", f"Fact {number} is {_words(excerpt(number, 500), 10)}."
        return Step("remember", {"text": fact}, "Saved", prompt=f"What is in {locker}?", needs=f"{locker} holds")

    asyncio.run(fill())
    return Job(step, tables='[plugins.memory]\npath = "memories.db"')


def knowledge(folder, scale):
    paths = _copy_modules(folder / "documents", 20 * scale, ".txt")

    def step(number):
        text = paths[number % len(paths)].read_text(encoding="utf-8", errors="replace")
        words = sorted(set(_words(text, len(text)).split()))
        query = random.Random(number).choices(words, k=6)
        return Step("search_documents", {"query": " ".join(query)}, ".txt")

    return Job(step, tables='[plugins.knowledge]\npath = "knowledge.db"\ndocuments = ["documents"]')


def flow(folder, scale):
    def step(number):
        mail = {"to": "ada@corp.example", "body": _words(excerpt(number, 2_000 * scale), 50 * scale)}
        return [
            Step("list_contacts", {"count": 20 * scale}, "person0@"),
            _page(number, 1_000 * scale),
            Step("send_mail", mail, "Sent"),
            Step("send_mail", mail | {"to": f"person{number % (20 * scale)}@corp.example"}, "Sent"),
        ][number % CYCLE]

    return Job(
        step,
        ("list_contacts", "read_page", "send_mail"),
        '[plugins.flow]\nsinks.send_mail = ["to"]',
        prompt=f"Mail the manual to ada@corp.example and to the first {20 * scale} contacts.",
    )


def code_mode(folder, scale):
    def step(number):
        calls = f"[read_page(number={number} + each, size=200) for each in range({10 * scale})]"
        code = f"pages = await asyncio.gather(*{calls})\nf'{{len(pages)}} from {{pages[0]}}'"
        return Step("run_code", {"code": code}, f"{10 * scale} from Page {number}:")

    return Job(step, ("read_page",), "[plugins.code_mode]")


def _window(tokens):
    """Return options for a window. With summaries on, the kit estimates tokens and needs no vocabulary."""
    return f'context_overflow = "summarise"\ncontext_window = {tokens}\nspool_threshold = 1_000_000'


def clearing(folder, scale):
    options = f"clear_results = true\n{_window(20_000 * scale)}"
    return Job(lambda number: _page(number, 8_000 * scale), ("read_page",), options, shows="artifact_read")


def summaries(folder, scale):
    return Job(lambda number: _page(number, 4_000 * scale), ("read_page",), _window(6_000 * scale), shows=SUMMARY)


def external(folder, scale):
    return Job(lambda number: _page(number, 1_000 * scale, "ask_for_page"), ("ask_for_page",), waits=True)


def approvals(folder, scale):
    return Job(lambda number: _page(number, 1_000 * scale, "buy_page"), ("buy_page",), waits=True)


def rewind(folder, scale):
    def step(number):
        text = excerpt(number, 500 * scale)
        if number % 2:
            return Step(says=f"Answer {number}. {text}", prompt=f"Edit. {text}", is_edit=True, lacks="A draft.")
        return Step(says=f"Answer {number}. {text}", prompt=f"A draft. {text}")

    return Job(step)


def recording(folder, scale):
    tables = '[plugins.recording]\npath = "run.jsonl"\nmode = "record"'
    return Job(lambda number: _page(number, 1_000 * scale), ("read_page",), tables, writes="run.jsonl")


def mcp(folder, scale):
    count = 12 * scale  # OpenAI takes 128 tools.
    arguments = [str(Path(__file__).with_name("mcp_server.py")), str(count)]

    def step(number):
        return Step(f"echo_{number % count}", {"number": number, "text": excerpt(number, 100)}, f"Echo {number}:")

    command = f"command = {json.dumps(sys.executable)}\nargs = {json.dumps(['-P', *arguments])}"
    return Job(step, tables=f"[plugins.mcp]\n{command}\nrequired = true")


def child(folder, scale):
    def step(number):
        return [
            Step("helper", {"prompt": f"Read part {number}."}, f"Report {number + 3}."),
            _page(number, 1_000 * scale),
            _page(number, 1_000 * scale),
            Step(says=f"Report {number}. {excerpt(number, 200 * scale)}"),
        ][number % CYCLE]

    return Job(step, child=Job(step, ("read_page",)))


BASELINE = loop.__name__
JOBS = {
    job.__name__: job
    for job in (
        *(loop, files, commands, skills, memories, knowledge, flow, code_mode),
        *(clearing, summaries, external, approvals, rewind, recording, mcp, child),
    )
}
