"""The stored form of a conversation, and the code that saves each change to a store.

- `codec.py` reads and writes the JSON form.
- `diff.py` decides what a save writes. `journal.py` writes it and detects other writers.
- `merge.py` merges unsaved changes with those of another writer.
- `loading.py` chooses the records to read, `stored_media.py` reads their media, and `replay.py` adds the records up.
- `rewinds.py` computes the earlier state for both a rewind and a fork.
- `child_journal.py` saves a child's conversation inside its parent's.
- `protocol.py` defines a store, and has the argument checks that all stores share.
"""
