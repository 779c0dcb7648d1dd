"""The built-in storage: `SQLiteStore` in `sqlite.py` with its helper modules, and `DiskSpool` in `disk_spool.py`.

- `claims.py` keeps two runs from writing one conversation.
- `sqlite_schema.py` checks and upgrades a file, and `wal.py` detects a damaged write-ahead log.
- `sqlite_thread.py` runs the queries, and waits while the file is busy.
- `sqlite_recent.py` lists conversations by their last save.
- `deletion.py` deletes a conversation so that none of its text stays in the file.
- `watching.py` tells a follower when a conversation changes, in any store.
"""
