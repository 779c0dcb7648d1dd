"""Conversations and artifacts in PostgreSQL. See `docs/stores.md#postgres`.

- `leases.py` takes and renews claims, and `schema.py` has the SQL that enforces them.
- `changes.py` notifies the watchers of a conversation.
"""

try:
    import asyncpg  # noqa: F401
except ImportError as error:
    from adk_core import PluginError

    raise PluginError(
        "adk_plugins.postgres needs asyncpg. Install adk-core with the extra 'postgres': "
        'pip install ".[postgres]" in its source folder.'
    ) from error

from adk_plugins.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
