"""Counts the coding errands that a real model finishes, and the input tokens that it takes.

    python -m tests.benchmarks.coding http://127.0.0.1:11434 MODEL RESULTS [--peer PYTHON]

The address is an Ollama server's, whose model has a context of 8,192 tokens. The agent has `Workspace`, or with
`--peer` it is pydantic-ai-harness's `Coder`. The folder RESULTS gets each errand's outcome and transcript, and errands
that are already there are not run again. docs/performance.md gives the figures.

Both agents get temperature 0, at most 8 requests of 350 output tokens, and the same reminder to use tools. The input
tokens are Ollama's own count. The peer uses Ollama's OpenAI API, so its model needs two changes in the Modelfile to be
on equal terms: `PARAMETER repeat_penalty 1`, and a template that prints each tool with `{{ json .Function }}`.
"""

import argparse
import asyncio
import functools
import tempfile
from pathlib import Path

from tests.benchmarks.coding.contenders import run_coder, run_workspace
from tests.benchmarks.coding.errands import fetch_package, load_errands, verify_errand
from tests.benchmarks.coding.runner import REMINDER, run_errands, summarize

# The peer's prompt names the project's folder. One path for every errand keeps the server's prefix cache valid.
SCRATCH = Path(tempfile.gettempdir(), "coding-errands")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("address")
    parser.add_argument("model")
    parser.add_argument("results", type=Path)
    parser.add_argument("--peer", metavar="PYTHON", help="the Python of a venv that has pydantic-ai-harness[coder]")
    parser.add_argument("--set", choices=("scored", "practice"), default="scored")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run only these errands")
    parser.add_argument("--bare", action="store_true", help="do not end each prompt with the reminder to use tools")
    parser.add_argument("--lock", type=Path, default=SCRATCH / "lock", help="a file to lock during each errand")
    arguments = parser.parse_args()

    errand_set = load_errands(arguments.set)
    errands = [errand for errand in errand_set.errands if not arguments.only or errand.name in arguments.only]
    if unknown := set(arguments.only or ()) - {errand.name for errand in errands}:
        parser.error(f"The {arguments.set} set has no errand named {', '.join(sorted(unknown))}.")
    package = fetch_package(errand_set, SCRATCH / "packages")
    with tempfile.TemporaryDirectory() as folder:
        for errand in errands:
            verify_errand(errand, package, Path(folder, "project"))

    contender = functools.partial(run_coder, python=arguments.peer) if arguments.peer else run_workspace
    run = run_errands(
        errands,
        functools.partial(contender, model=arguments.model),
        package=package,
        project=SCRATCH / "project",
        address=arguments.address,
        results=arguments.results,
        lock=arguments.lock,
        reminder="" if arguments.bare else REMINDER,
    )
    print(summarize(asyncio.run(run)))


if __name__ == "__main__":
    main()
