"""Turns a conversation into the parts of a request, repairing a copy of the history on the way.

- `assemble.py` renders all the parts of a request, and is the place to start reading.
- `history.py` repairs the history. `foreign_entries.py` converts the entries of a peer or of another wire.
- `message_content.py` chooses the envelope of each message and result.
- `media_blocks.py` sends a file, replaces it or raises. `withheld.py` identifies input that a provider has rejected.
- `portable_options.py` fits the portable options to a model, for each battery to send.
- `output_format.py` decides whether typed output uses the wire's own format.
- `tool_declarations.py` handles `tool_choice` and forces `final_answer`. `tool_schemas.py` applies dialects and strict
  mode.
- `text_tools.py` writes tools as text for a model that takes none. `as_text.py` writes calls as text for transcripts
  and peers.
- `reasoning.py` decides in which form a thought is replayed.
- `prompt_caching.py` explains a miss of the provider's cache. `cache.py` is the kit's own render cache.
- `trailing_buckets.py` places the buckets that follow the history, and never puts them after a paused turn.
- `turn_shape.py` makes roles alternate and adds filler turns.
"""
