"""Measure what clearing old results and code mode save, beside the other libraries' own forms of them.

The bill is counted as this package's docstring says. The command fails if adk-core is billed over 0.5 times the
hand-written loop with clearing, or over 0.2 times in code mode.

- After every 20 pages, the model needs the whole text of a page from the first half of those so far, and checks it. If
  the page is cleared, the model reads the artifact or, with a peer, calls the tool again.
- On `anthropic`, the loopback server clears for adk-core and litellm, by the rules that litellm reports for Anthropic.
- pydantic-ai has `ClearToolResults` and `CodeMode` of pydantic-ai-harness. A batch must free half the threshold.
- litellm has the hand-written loop with the edit `clear_tool_uses_20250919` and the same minimum, and no code mode.
- openai-agents has `ToolOutputTrimmer`, which spares the latest two user turns, and so all of this run. Its code mode
  runs on OpenAI's servers, and is not measured.
- Each record has about 110 tokens, and the model adds up one field. By single calls, it fetches one record in each
  step. Its program is right the first time.
"""

import argparse
import asyncio
import sys
from functools import partial
from importlib import metadata

from tests.benchmarks import page
from tests.benchmarks.bill import clients
from tests.benchmarks.bill.__main__ import parse_and_isolate, play
from tests.benchmarks.bill.scripts import Recalling, Records, mixed_sizes
from tests.benchmarks.bill.wires import MODELS
from tests.benchmarks.tokenising import counter

MAX_CLEARING_RATIO = 0.5
MAX_CODE_RATIO = 0.2

CLEARING = partial(clients.with_adk_core, clears=True)
CODE_MODE = partial(clients.with_adk_core, code_mode=True)
_PACKAGES = ("pydantic-ai-slim", "pydantic-ai-harness", "openai-agents", "litellm")
_THRESHOLDS = (100_000, 20_000, 10_000)  # The first is that of both peers' examples.

# Each row has a label, the package that it needs, a client, and the wires on which it runs.
_CLEARING_ROWS = [
    ("by hand", None, clients.by_hand, MODELS),
    ("adk-core, no clearing", None, clients.with_adk_core, MODELS),
    ("**adk-core**", None, CLEARING, MODELS),
    *(
        (f"{name}, from {tokens:,} tokens", package, partial(client, clears_at=tokens), MODELS)
        for name, package, client in [
            ("pydantic-ai", "pydantic-ai-harness", clients.with_pydantic_ai),
            ("litellm", "litellm", clients.with_litellm),
        ]
        for tokens in _THRESHOLDS
    ),
    ("openai-agents", "openai-agents", partial(clients.with_openai_agents, clears=True), ["openai"]),
]
_CODE_ROWS = [
    ("by hand, single calls", None, clients.by_hand, MODELS),
    ("adk-core, single calls", None, clients.with_adk_core, MODELS),
    ("**adk-core**", None, CODE_MODE, MODELS),
    ("pydantic-ai", "pydantic-ai-harness", partial(clients.with_pydantic_ai, code_mode=True), MODELS),
]


async def _compare(rows, script, count, versions):
    """Return each client's requests, bill and ratio to the first client's bill, and adk-core's highest ratio."""
    table, baselines, own = [], {}, []
    for label, package, client, wires in rows:
        if package is None or package in versions:
            table.append([label])
            for wire in MODELS:
                if wire not in wires:
                    table[-1] += ["", "", ""]
                    continue
                meter = await play(label, wire, script, count, client)
                ratio = meter.bill / baselines.setdefault(wire, meter.bill)
                table[-1] += [str(meter.requests), f"{meter.bill:,.0f}", f"{ratio:.3f}"]
                own += [ratio] if client in (CLEARING, CODE_MODE) else []
    head = [title for wire in MODELS for title in (f"`{wire}`: requests", "Bill", "Against by hand")]
    page.show_details(["Client", *head], table, labels=1)
    return table, max(own)


def summarise(clearing, code):
    """Return a table of ratios for clearing, and one for code mode. Both leave out the hand-written loop."""
    return "\n\n".join(
        page.summary_table([title, "Bill"], [[row[0], ratio] for row in rows[1:] for ratio in row[3::3]])
        for title, rows in (("200 steps, with clearing", clearing), ("50 records, in code mode", code))
    )


def _installed():
    names = {each.name: each.version for each in metadata.distributions()}
    return {name: names[name] for name in _PACKAGES if name in names}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parse_and_isolate(parser)
    count = counter(arguments.tokeniser)
    versions = {} if arguments.no_peers else _installed()
    clearing, cleared = asyncio.run(_compare(_CLEARING_ROWS, Recalling(mixed_sizes(200), count), count, versions))
    code, coded = asyncio.run(_compare(_CODE_ROWS, Records(50, count), count, versions))
    notes = f"Tokeniser: `{arguments.tokeniser}`."
    if versions:
        notes += f" Peers: {', '.join(f'{name} {version}' for name, version in versions.items())}."
    page.publish("savings", f"{summarise(clearing, code)}\n\n{notes}", arguments.write)
    if cleared > MAX_CLEARING_RATIO or coded > MAX_CODE_RATIO:
        sys.exit(f"adk-core is over {MAX_CLEARING_RATIO} with clearing, or over {MAX_CODE_RATIO} in code mode.")


if __name__ == "__main__":
    main()
