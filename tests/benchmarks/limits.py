"""Go past limits on input at their real values, and measure the time and memory that each refusal takes.

Each input goes to a fresh process that is capped at 2 GiB of address space and 20 s of CPU. Seconds are wall time with
the default retries. Memory is the rise of the resident peak, once the input is built. It leaves out child processes,
such as the one that parses documents. The command fails unless each refusal names its limit: in an `AdkError`, in an
error result for what the model asked for, or in a report, which is a repair, an `IngestReport` or an HTTP response.
"""

import contextlib
import resource
import sys
import tempfile
import time
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from adk_core import AdkError
from tests.benchmarks import page
from tests.benchmarks.limit_cases import CASES
from tests.benchmarks.processes import in_a_fresh_process, megabytes, provider

MOST_ADDRESS_SPACE = 2 * 2**30
MOST_CPU_SECONDS = 20


async def attempt(index, url):
    """How the input was refused and in what words, the seconds until then, and the rise of peak resident memory."""
    for kind, cap in (("AS", MOST_ADDRESS_SPACE), ("CPU", MOST_CPU_SECONDS), ("CORE", 0)):
        resource.setrlimit(getattr(resource, f"RLIMIT_{kind}"), (cap, cap))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return await _measure(CASES[index], url)


async def _measure(case, url):
    act = case.prepare(url)
    Path("/proc/self/clear_refs").write_text("5")  # Forget the peak of building the input.
    before, started = megabytes("VmRSS"), time.perf_counter()
    try:
        results = await act()
    except AdkError as error:
        refusal, words = f"`{type(error).__name__}`", "" if case.is_for_the_model else str(error)
    else:
        refusal, words = _read_refusal(case, results)
    return refusal, words, time.perf_counter() - started, max(megabytes("VmHWM") - before, 0)


def _read_refusal(case, results):
    if results and isinstance(results, str):
        return "a report", results
    errors = [result.content for result in results or () if result.is_error and case.is_for_the_model]
    return "an error result" if errors else "none", "".join(errors)


def summarise(rows):
    """Return a table with one row for each kind of refusal."""
    return page.summary_table(["Outcome", "Seconds", "Added memory, MB"], [[row[1], *row[3:]] for row in rows])


def main():
    parser = page.new_parser(__doc__)
    parser.add_argument("--only", default="", metavar="WORDS", help="run the cases whose titles hold these words")
    arguments, rows, faults = parser.parse_args(), [], []
    chosen = {index: case for index, case in enumerate(CASES) if arguments.only in case.title}
    if not chosen:
        parser.error(f"no title holds {arguments.only!r}")
    with provider() as url:
        for index, case in chosen.items():
            try:
                refusal, words, seconds, added = in_a_fresh_process(attempt, index, url)
                figures = [f"{seconds:.2f}", f"{added:,.0f}"]
            except (BrokenProcessPool, MemoryError):
                refusal, words, figures = "none within the caps", "", ["", ""]
            if case.limit not in words:
                faults.append(f"{case.title}: expected {case.limit!r}. The refusal was {refusal}: {words:.300}")
            rows.append([case.title, refusal, case.limit if case.limit in words else "**no limit**", *figures])
    head = ["Input", "Outcome", "It says", "Seconds", "Added memory, MB"]
    page.show_details(head, rows, labels=3)
    page.publish("limits", summarise(rows), arguments.write)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
