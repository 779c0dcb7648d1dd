"""`DiskSpool`, which stores the bodies of artifacts as files in a folder.

In version 1 of the layout, `<folder>/v1/<artifact id>/body` holds the text as UTF-8. The file `checksums` beside it has
the big-endian CRC-32 of each 64 KiB block. Artifacts that release 0.1 wrote have no such file.

Both files are written in a temporary folder, which is then renamed into place. Renaming a folder is atomic and, unlike
renaming a file, never replaces an existing artifact. A temporary folder's name starts with a dot, as no id does.
"""

import contextlib
import filecmp
import math
import os
import shutil
import tempfile
import zlib
from pathlib import Path

import anyio
import attrs

from adk_core._util.private_files import open_private
from adk_core._util.protected_paths import protect_path
from adk_core.conversation import Artifact
from adk_core.errors import StoreError

_BLOCK = 2**16
_CHECKSUMS = "checksums"
_CHECKSUM_BYTES = 4


class DiskSpool:
    """Stores artifacts in `folder`, so that a conversation holds only references to them.

    Only the current user can read the files. Processes may share a folder. Nothing in it is ever changed or deleted.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).absolute()
        protect_path(folder, private=True)

    def __repr__(self) -> str:
        return f"DiskSpool({str(self._folder)!r})"

    async def put(self, artifact: Artifact) -> Artifact:
        if artifact.data is None:
            return artifact
        try:
            await anyio.to_thread.run_sync(self._write, artifact, artifact.data)
        except OSError as error:
            raise StoreError(f"Cannot write artifact {artifact.id} to the spool: {error.strerror}.") from error
        return attrs.evolve(artifact, size=len(artifact.data), data=None)

    async def read(self, artifact: Artifact, offset: int, size: int) -> bytes:
        if artifact.data is not None:
            return artifact.data[offset : offset + size]
        try:
            return await anyio.to_thread.run_sync(self._read, artifact, offset, size)
        except OSError as error:
            raise StoreError(f"Cannot read artifact {artifact.id} from the spool: {error.strerror}.") from error

    def _body_path(self, artifact: Artifact) -> Path:
        return self._folder / "v1" / artifact.id / "body"  # `Artifact` allows no dot or separator in an id.

    def _write(self, artifact: Artifact, data: bytes) -> None:
        body = self._body_path(artifact)
        version = body.parent.parent
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        version.mkdir(mode=0o700, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".", dir=version))
        try:
            _write_new_file(draft / body.name, data)
            _write_new_file(draft / _CHECKSUMS, _compute_checksums(data))
            _sync_folder(draft)
            try:
                draft.rename(body.parent)
            except OSError:
                if not body.exists():
                    raise
                # Replacing the body would show this text to the conversation that already uses the id.
                if not filecmp.cmp(draft / body.name, body, shallow=False):
                    raise StoreError(f"The spool already has another text under the id {artifact.id}.") from None
            _sync_folder(version)
            _sync_folder(self._folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _read(self, artifact: Artifact, offset: int, size: int) -> bytes:
        with self._body_path(artifact).open("rb") as file:
            found = os.fstat(file.fileno()).st_size
            if found != artifact.size:
                raise StoreError(f"Artifact {artifact.id} is damaged: it has {found} bytes, not {artifact.size}.")
            end = min(offset + size, found)
            if end <= offset:
                return b""
            first_block, skipped = divmod(offset, _BLOCK)
            file.seek(first_block * _BLOCK)
            blocks = file.read(math.ceil(end / _BLOCK) * _BLOCK - file.tell())
        with contextlib.suppress(FileNotFoundError), self._body_path(artifact).with_name(_CHECKSUMS).open("rb") as file:
            file.seek(first_block * _CHECKSUM_BYTES)
            computed = _compute_checksums(blocks)
            if file.read(len(computed)) != computed:
                raise StoreError(f"Artifact {artifact.id} is damaged between bytes {offset} and {end}.")
        return blocks[skipped : skipped + size]


def _compute_checksums(data: bytes) -> bytes:
    view = memoryview(data)
    starts = range(0, len(data), _BLOCK)
    return b"".join(zlib.crc32(view[start : start + _BLOCK]).to_bytes(_CHECKSUM_BYTES) for start in starts)


def _write_new_file(path: Path, data: bytes) -> None:
    with open(path, "xb", opener=open_private) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
