"""Names the file of each test's recording, and replaces it in one step."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from pathlib import Path

import pytest

_NAME_CHARACTERS = 80


def recording_path(item: pytest.Item) -> Path:
    """Return `recordings/MODULE/TEST.jsonl` beside the test's module.

    A name that some file system would refuse, or take for another's, is simplified and gets a digest of the whole.
    """
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, item.name])
    if not re.fullmatch(f"[a-z0-9_]{{1,{_NAME_CHARACTERS}}}", name):
        readable = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:_NAME_CHARACTERS].strip("-")
        name = f"{readable}-{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:10]}"
    return item.path.parent / "recordings" / item.path.stem / f"{name}.jsonl"


def replace_recording(path: Path, draft: Path) -> None:
    """Put the contents of `draft` at `path`. If there is no draft, the test called no model and needs no file."""
    if not draft.exists():
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    beside = path.with_suffix(f".{os.getpid()}.tmp")  # A rename is atomic only within one file system.
    try:
        shutil.copy(draft, beside)  # It copies the permissions too.
        beside.replace(path)
    finally:
        beside.unlink(missing_ok=True)
