"""Markdown tables, and their places in `docs/performance.md`.

A benchmark prints every figure to standard error. Standard output and the page get a summary, in which a cell has the
lowest and the highest figure among the wires or stores that were measured.
"""

import argparse
import os
import platform
import re
import sys
from pathlib import Path

from tests.benchmarks.processes import ROOT

PAGE = ROOT / "docs" / "performance.md"
_NUMBER = re.compile(r"[\d,.]+")


def new_parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--write", nargs="?", const=PAGE, type=Path, metavar="PAGE", help="replace the table in docs/performance.md"
    )
    return parser


def table(head, rows, *, labels):
    """The first `labels` columns hold words, and the rest figures."""
    rule = ["---"] * labels + ["--:"] * (len(head) - labels)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))


def figure(value):
    """At least two significant digits, and no exponent."""
    return f"{value:,.{0 if value >= 10 else 1 if value >= 2 else 2 if value >= 0.1 else 3}f}"


def show_details(head, rows, *, labels):
    """Print a table of every figure to standard error."""
    print(f"{table(head, rows, labels=labels)}\n", file=sys.stderr)


def span(cells):
    """Return the lowest and the highest of some formatted figures, with their unit once. Empty cells do not count."""
    figures = sorted(filter(None, cells), key=lambda cell: float(_NUMBER.match(cell)[0].replace(",", "")))
    if len(set(figures)) < 2:
        return figures[0] if figures else ""
    return f"{_NUMBER.match(figures[0])[0]}\N{EN DASH}{figures[-1]}"


def summary_table(head, rows):
    """Return a table with one row for each label. Each of `rows` is a label and its figures."""
    groups = {}
    for label, *figures in rows:
        groups.setdefault(label, []).append(figures)
    return table(head, [[label, *map(span, zip(*each, strict=True))] for label, each in groups.items()], labels=1)


def _machine():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    processor = named[1] if named else platform.machine()
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}"


def publish(name, text, page):
    """Print `text`, and put it between the marks `<!-- name -->` and `<!-- /name -->` of `page`, if one is given."""
    text = f"{text}\n\nMeasured on {_machine()}."
    print(text)
    if page:
        before, opening, rest = page.read_text(encoding="utf-8").partition(f"<!-- {name} -->")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        if not closing:
            raise SystemExit(f"{page} has no marks for the table {name!r}.")
        page.write_text(f"{before}{opening}\n\n{text}\n\n{closing}{after}", encoding="utf-8")
