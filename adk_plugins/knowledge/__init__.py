"""Answers from your documents, with citations. See `docs/knowledge.md`.

- `plugin.py` has the search tool, and fills the bucket of retrievables.
- `files.py` decides which files are read, `readers.py` parses them, and `passages.py` cuts them into passages.
- `parser_process.py` limits the time and the memory that parsing takes.
- `ingestion.py` finds what has changed since the last ingestion.
- `citations.py` labels passages, and reads the labels in answers.
"""

from adk_plugins.knowledge.ingestion import IngestReport
from adk_plugins.knowledge.plugin import Knowledge

__all__ = ["IngestReport", "Knowledge"]
