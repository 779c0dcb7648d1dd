"""The recordings of a chat app: one file for each conversation, so that no answer can hold another chat's data."""

import asyncio
import contextlib
import hashlib
import time
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from pathlib import Path

from adk_core import ConversationStore, Json
from adk_plugins.replay.inspection.timeline import Cost, Timeline
from adk_plugins.replay.plugin import Recording
from adk_plugins.replay.reader import read_recording

_OPEN_RECORDINGS = 128
_FILE_PATTERN = "[0-9a-f]" * 32 + ".jsonl"
_NEW_FILE_SECONDS = 60  # A file this new may belong to a chat that is about to be saved for the first time.


class ChatRecordings:
    """Records each conversation in a file of its own in `folder`, for `ChatApp(inspector=)`.

    Pass `adk_plugins.budget.cost` as `cost` to show prices. The app serves the view at `GET /ai-sdk/<id>/inspect`,
    which takes `?step=2.3` or `?request=2.3`. A file also keeps the turns that were edited away. Call `delete` when you
    delete a chat, or call `prune` from time to time. Give each store a folder of its own.
    """

    def __init__(self, folder: str | Path, cost: Cost | None = None) -> None:
        self._folder = Path(folder)
        self._cost = cost
        self._recordings: OrderedDict[str, Recording] = OrderedDict()

    def _path(self, conversation_id: str) -> Path:
        """Return the conversation's file. A browser chooses the id, so the id itself is no part of the name."""
        return self._folder / f"{hashlib.sha256(conversation_id.encode(errors='surrogatepass')).hexdigest()[:32]}.jsonl"

    def plugin_for(self, conversation_id: str) -> Recording:
        """Return the plugin that records the conversation's next run."""
        recording = self._recordings.pop(conversation_id, None)
        if recording is None or recording.is_outdated():  # Another worker may have run the previous turn.
            recording = Recording(self._path(conversation_id), mode="append")
        self._recordings[conversation_id] = recording
        if len(self._recordings) > _OPEN_RECORDINGS:
            self._recordings.popitem(last=False)
        return recording

    async def delete(self, conversation_id: str) -> None:
        """Remove the conversation's recording, if it has one."""
        self._recordings.pop(conversation_id, None)
        await asyncio.to_thread(self._path(conversation_id).unlink, missing_ok=True)

    async def prune(self, store: ConversationStore) -> None:
        """Remove the recordings of all conversations that `store` does not have, unless written in the last minute."""
        written_before = time.time() - _NEW_FILE_SECONDS
        await asyncio.to_thread(self._remove_others, await store.list(), written_before)

    def _remove_others(self, conversation_ids: Iterable[str], written_before: float) -> None:
        for path in set(self._folder.glob(_FILE_PATTERN)).difference(map(self._path, conversation_ids)):
            with contextlib.suppress(FileNotFoundError):  # Another worker has removed it.
                if path.stat().st_mtime < written_before:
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
