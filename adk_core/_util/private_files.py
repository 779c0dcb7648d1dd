"""Creates the files in which the kit stores users' data, so that only their owner can read them.

A file that already exists keeps its permissions, since its owner may have chosen to share it.
"""

import os


def open_private(path: str | os.PathLike[str], flags: int) -> int:
    """Open a file as `os.open` does, but let only its owner read it if it is new. Pass this to `open` as `opener`.

    With `os.O_EXCL`, a link whose target is missing counts as that target, and not as a file that exists.
    """
    return os.open(os.path.realpath(path), flags, 0o600)
