"""Records an agent's model calls in a file, and replays them with no network.

- `plugin.py` chooses between `recorder.py` and `player.py`. The player matches requests to the recorded ones.
- `reader.py` describes the file. `writer.py` redacts each record, and `event_log.py` redacts a stream's events.
- `edits.py` stores a request as changes to an earlier one, and `difference.py` describes a mismatch. Both use
  `comparison.py`, which decides whether two JSON values are the same.
- `trace.py` records plugins' changes. It conceals the words that the model never saw, in the spans that `word_diff.py`
  finds.
"""

from adk_plugins.replay.errors import ReplayError
from adk_plugins.replay.inspection.chats import ChatRecordings
from adk_plugins.replay.plugin import Recording

__all__ = ["ChatRecordings", "Recording", "ReplayError"]
