"""The command `adk-core run --batch`: checks that it is safe to start or go on, and sets the exit status.

A batch is an output file and the SQLite store beside it. The store has a conversation for each prompt, and one more,
the *header*, whose metadata says which input and agent the batch belongs to.
"""

import argparse
import contextlib
import functools
import os
import secrets
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from adk_core._util.protected_paths import protect_path
from adk_core.cli.batch import results_file
from adk_core.cli.batch.agent_digests import digest_agent
from adk_core.cli.batch.progress_bar import ProgressBar
from adk_core.cli.batch.prompt_run import ALL_CALLS
from adk_core.cli.batch.prompts_file import read_prompts
from adk_core.cli.batch.scheduler import PROMPT_PREFIX, Batch, Scheduler
from adk_core.cli.bundled_plugins import load_bundled
from adk_core.cli.run_commands import build_unrecorded_agent, create_recording
from adk_core.conversation import Charge, Conversation
from adk_core.errors import AdkError, BudgetError, ConflictError, OptionsError, StoreError
from adk_core.loop.agent import Agent
from adk_core.loop.agent_file import read_agent_files
from adk_core.stores.sqlite import SQLiteStore

VERSION = 1
_HEADER = "batch/header"
_LOCK = "batch/lock"
_DEFAULT_CONCURRENCY = 8
_PAGE_SIZE = 500


async def run_batch(arguments: argparse.Namespace) -> None:
    """Answer the prompts that have no result yet. Raise `AdkError` unless all of them are done afterwards."""
    output = _choose_output(arguments)
    decisions = _read_decisions(arguments)
    async with contextlib.AsyncExitStack() as stack:
        prompts = stack.enter_context(read_prompts(arguments.batch))
        agent = await stack.enter_async_context(build_unrecorded_agent(arguments))
        digests = digest_agent(agent, read_agent_files(Path(arguments.file)) if arguments.file else {})
        prices = _own_prices(agent)
        budget = _create_budget(arguments, prices)
        price = functools.partial(_price_or_none, load_bundled("cost"), prices)
        store = await stack.enter_async_context(_lock_store(output))
        header = await _open_header(store, output, arguments.batch)
        progress = ProgressBar(prompts.count)
        has_spent, undecided = False, decisions.keys() - {ALL_CALLS}
        async for chat in _stored_prompts(store):
            progress.add_spending(chat.charges, price(chat.charges))
            has_spent = has_spent or bool(chat.charges) or any(entry.response_key for entry in chat.entries)
            undecided -= {call.key for call in chat.pending}
            if budget:
                await budget.add_earlier(chat.charges)
        if has_spent and not arguments.keep_answers:
            _check_same_agent(header.metadata["agent"], digests, output)
        for key in sorted(undecided):
            progress.print_notice(f"No call with the key {key:.80} is waiting: it is unknown or already decided.")
        # A batch that replayed what it had recorded itself would give a new row the answer of an old one.
        recording = create_recording(arguments, "append" if header.metadata.get("has_recorded") else "auto")
        if recording is not None:
            agent = agent.with_plugins([recording])
            header.metadata["has_recorded"] = not recording.is_replaying or header.metadata.get("has_recorded", False)
        header.metadata["agent"] = digests
        await header.save()
        results = stack.enter_context(results_file.open_results(output, header.metadata["salt"], prompts.count))
        batch = Batch(
            agent=agent,
            store=store,
            results=results,
            progress=progress,
            budget=budget,
            price=price,
            decisions=decisions,
            concurrency=arguments.concurrency or _DEFAULT_CONCURRENCY,
        )
        progress.show()
        try:
            reason = await Scheduler(batch).run(prompts)
        finally:
            progress.print_notice(f"{progress.describe()}. The results are in {output}.")
    if reason is not None:
        raise BatchError(f"The batch stopped early. {reason}")
    if progress.statuses["waiting"]:
        raise BatchError("Calls are waiting. Run the command again with --approve or --deny, and a call's key or all.")
    if progress.statuses["failed"]:
        raise BatchError("Some prompts failed. Run the command again to retry them.")


class BatchError(AdkError):
    """Some prompts of a batch have no answer."""


def _choose_output(arguments: argparse.Namespace) -> Path:
    if arguments.prompt is not None or arguments.store is not None or arguments.conversation is not None:
        raise OptionsError("--batch takes no prompt, --store or --conversation. Its store is beside its --output.")
    if arguments.output == "-" or (arguments.output is None and arguments.batch == "-"):
        raise OptionsError("The results need a file, so that the batch can go on later: give --output FILE.")
    output = Path(arguments.output or f"{os.path.splitext(arguments.batch)[0]}.results.jsonl")
    protect_path(output, private=True)
    return output


def _read_decisions(arguments: argparse.Namespace) -> dict[str, bool]:
    approved, denied = arguments.approve or (), arguments.deny or ()
    for key in set(approved) & set(denied):
        raise OptionsError(f"--approve and --deny cannot both name {key:.80}.")
    return dict.fromkeys(approved, True) | dict.fromkeys(denied, False)


def _own_prices(agent: Agent[Any]) -> dict[str, Any]:
    """Return the prices that the agent's own budgets were given."""
    budgets = [plugin for plugin in agent.plugins if isinstance(plugin, load_bundled("budget"))]
    return {model: price for budget in budgets for model, price in budget.prices.items()}


def _create_budget(arguments: argparse.Namespace, prices: Mapping[str, Any]) -> Any:
    if arguments.budget_tokens is None and arguments.budget_dollars is None:
        return None
    return load_bundled("shared-budget")(
        tokens=arguments.budget_tokens, dollars=arguments.budget_dollars, prices=prices
    )


def _price_or_none(cost: Callable[..., float], prices: Mapping[str, Any], charges: Sequence[Charge]) -> float | None:
    try:
        return round(cost(charges, prices=prices), 12)
    except BudgetError:
        return None


@contextlib.asynccontextmanager
async def _lock_store(output: Path) -> AsyncIterator[SQLiteStore]:
    """Open the store beside `output`, and keep every other process out of the batch."""
    path = f"{os.path.realpath(output)}.db"
    if results_file.has_content(output) and not os.path.exists(path):
        raise results_file.foreign_file_error(output)
    async with SQLiteStore(path) as store, contextlib.AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(store.claim(_LOCK))
        except ConflictError:
            raise ConflictError(f"Another process is running the batch that writes {output}.") from None
        yield store


async def _open_header(store: SQLiteStore, output: Path, source: str) -> Conversation:
    """Return the batch's header. Raise if writing `output` anew would destroy anything but this input's results."""
    header = await Conversation.open(store, _HEADER)
    if source != "-":
        with contextlib.suppress(ValueError):  # On Windows, the two files may be on different drives.
            source = os.path.relpath(os.path.realpath(source), os.path.dirname(os.path.realpath(output)))
    stored = header.metadata or {"version": VERSION, "salt": secrets.token_hex(8), "input": source, "agent": {}}
    if stored.get("version") != VERSION:
        raise StoreError(
            f"The batch in {store!r} has format version {stored.get('version')!r:.20}, and this adk-core reads "
            f"version {VERSION}. A later one needs a newer adk-core."
        )
    if results_file.has_content(output):
        results_file.check_is_own(output, stored["salt"])
        if stored["input"] != source:
            raise OptionsError(
                f"{output} has the results of {stored['input']}, not of {source}. Name another file with --output. "
                "If the input was only renamed, delete the results: their answers are stored, and are used again."
            )
    header.metadata = stored | {"input": source}
    return header


async def _stored_prompts(store: SQLiteStore) -> AsyncIterator[Conversation]:
    """Yield the conversation of every prompt that the batch has begun, even if the input no longer has its row."""
    after = None
    while ids := await store.list(prefix=PROMPT_PREFIX, after=after, limit=_PAGE_SIZE):
        for after in ids:
            yield await Conversation.open(store, after, media=False)


def _check_same_agent(stored: Mapping[str, str], digests: Mapping[str, str], output: Path) -> None:
    if changed := [part for part, digest in digests.items() if stored.get(part, digest) != digest]:
        raise OptionsError(
            f"The answers for {output} came from an agent that differs in its {' and '.join(changed)}. "
            "To ask every prompt again, name another file with --output. To keep them and go on, add --keep-answers."
        )
