"""The search index under `Knowledge` and `Memories`. It is no public API.

- `index.py` embeds what is missing, and fuses the rankings by keywords and by vectors.
- `words.py` splits texts and queries into words, and `embedder.py` tells one embedder from another.
- `sqlite.py` and `postgres.py` implement the protocol in `backend.py`. `matrix.py` holds SQLite's vectors in memory.
"""

from adk_plugins._search.embedder import Embedder
from adk_plugins._search.index import SearchIndex
from adk_plugins._search.records import Change, Hit, Record

__all__ = ["Change", "Embedder", "Hit", "Record", "SearchIndex"]
