"""General helpers that know nothing about agents.

- `aliases.py` makes tool names and call ids valid for every provider.
- `converters.py` checks the types of options and stored data. `validation.py` checks ranges and finds misspelt names.
- `lookalikes.py` sees through disguised characters.
- `protected_paths.py` lists the files that define agents or hold their data, which a workspace must protect.
- `words.py` counts a request's words, as a lower limit on its tokens.
"""
