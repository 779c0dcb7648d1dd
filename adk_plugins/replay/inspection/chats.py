"""The recordings of a chat app: one file for each conversation, so that no answer can hold another chat's data."""

import asyncio
import contextlib
import hashlib
import itertools
import time
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from pathlib import Path

from adk_core import ConversationStore, Json
from adk_plugins.replay.inspection.timeline import Cost, Timeline
from adk_plugins.replay.plugin import Recording
from adk_plugins.replay.reader import MAX_FILE_BYTES, read_recording

_OPEN_RECORDINGS = 128
_NAME_LENGTH = 32
_FILE_PATTERNS = ("[0-9a-f]" * _NAME_LENGTH + ".jsonl", "[0-9a-f]" * _NAME_LENGTH + ".part-*.jsonl")
_ROTATION_BYTES = MAX_FILE_BYTES // 2  # The other half is left for the run that begins.
_NEW_FILE_SECONDS = 60  # A file this new may belong to a chat that is about to be saved for the first time.


class ChatRecordings:
    """Records each conversation in a file of its own in `folder`, for `ChatApp(inspector=)`.

    Pass `adk_plugins.budget.cost` as `cost` to show prices. The app serves the view at `GET /ai-sdk/<id>/inspect`,
    which takes `?step=2.3` or `?request=2.3`. A file also keeps the turns that were edited away. Call `delete` when you
    delete a chat, or call `prune` from time to time. Give each store a folder of its own.

    Once a file has over 512 MiB, the chat's next run renames it to `NAME.part-NUMBER.jsonl` and starts a new one. The
    view then shows the new file, and `adk-core inspect` reads either.
    """

    def __init__(self, folder: str | Path, cost: Cost | None = None) -> None:
        self._folder = Path(folder)
        self._cost = cost
        self._recordings: OrderedDict[str, Recording] = OrderedDict()

    def _path(self, conversation_id: str) -> Path:
        """Return the conversation's file. A browser chooses the id, so the id itself is no part of the name."""
        digest = hashlib.sha256(conversation_id.encode(errors="surrogatepass")).hexdigest()
        return self._folder / f"{digest[:_NAME_LENGTH]}.jsonl"

    def plugin_for(self, conversation_id: str) -> Recording:
        """Return the plugin that records the conversation's next run."""
        was_rotated = _rotate_if_large(self._path(conversation_id))
        recording = self._recordings.pop(conversation_id, None)
        if recording is None or was_rotated or recording.is_outdated():  # Another worker may have run a turn.
            recording = Recording(self._path(conversation_id), mode="append")
        self._recordings[conversation_id] = recording
        if len(self._recordings) > _OPEN_RECORDINGS:
            self._recordings.popitem(last=False)
        return recording

    async def delete(self, conversation_id: str) -> None:
        """Remove the conversation's recordings, if it has any."""
        self._recordings.pop(conversation_id, None)
        await asyncio.to_thread(self._remove, self._path(conversation_id))

    def _remove(self, path: Path) -> None:
        for each in reversed(_list_parts(path)):
            each.unlink(missing_ok=True)
        path.unlink(missing_ok=True)

    async def prune(self, store: ConversationStore) -> None:
        """Remove the recordings of all conversations that `store` does not have, unless written in the last minute."""
        written_before = time.time() - _NEW_FILE_SECONDS
        await asyncio.to_thread(self._remove_others, await store.list(), written_before)

    def _remove_others(self, conversation_ids: Iterable[str], written_before: float) -> None:
        wanted = {self._path(each).stem for each in conversation_ids}
        for path in [each for pattern in _FILE_PATTERNS for each in self._folder.glob(pattern)]:
            with contextlib.suppress(FileNotFoundError):  # Another worker has removed it.
                if path.name[:_NAME_LENGTH] not in wanted and path.stat().st_mtime < written_before:
                    path.unlink()

    async def describe(self, conversation_id: str, query: Mapping[str, str]) -> Json | None:
        """Return the conversation's overview, or the `step` or `request` that `query` names. `None` means no runs."""
        return await asyncio.to_thread(self._describe, self._path(conversation_id), query)

    def _describe(self, path: Path, query: Mapping[str, str]) -> Json | None:
        if not path.exists():
            return None
        timeline = Timeline(read_recording(path), self._cost)
        if "request" in query:
            return timeline.request(query["request"])
        return timeline.step(query["step"]) if "step" in query else timeline.overview() | {"file": path.name}


def _part_path(path: Path, number: int) -> Path:
    return path.with_suffix(f".part-{number}.jsonl")


def _list_parts(path: Path) -> list[Path]:
    """Return the files that hold a chat's earlier runs, oldest first, without listing the folder."""
    return list(itertools.takewhile(Path.exists, (_part_path(path, number) for number in itertools.count(1))))


def _rotate_if_large(path: Path) -> bool:
    """Rename a chat's file if it has little room for another run, and return whether it was renamed."""
    with contextlib.suppress(OSError):  # The chat has no file yet. If the folder is unusable, the writer says so.
        if path.stat().st_size > _ROTATION_BYTES:
            path.rename(_part_path(path, len(_list_parts(path)) + 1))
            return True
    return False
