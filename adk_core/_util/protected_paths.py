"""The files from which this process's agents are made, and those in which they store data.

A plugin that lets a model work on files reads this list, so that the model cannot change its own agent or read other
conversations. The list belongs to the process, because one agent must not reach another's files either.
"""

import os
from pathlib import Path

_paths: dict[Path, bool] = {}


def protect_path(path: str | os.PathLike[str], *, private: bool = False) -> None:
    """Record a file or folder that a model must not change unasked. A `private` one must not be read either.

    The path need not exist yet. A private path also stands for the files that SQLite puts beside it.
    """
    absolute = Path(path).absolute()
    _paths[absolute] = private or _paths.get(absolute, False)


def protected_paths() -> dict[Path, bool]:
    """Return each path that was passed to `protect_path`, and whether it is private."""
    return _paths.copy()
