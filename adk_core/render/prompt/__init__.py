"""The text that is the same on every wire: envelopes, escaping, buckets and thoughts.

- `buckets.py` renders the system prompt, standing instructions, memories and retrievables.
- `envelopes.py` writes the trust tags.
- `escape.py` escapes forged tags and special tokens. `plain_messages.py` applies it outside envelopes, and
  `json_strings.py` applies it to schemas and arguments.
- `thoughts.py` chooses the thoughts to send back.
- `identities.py` decides which entries are the agent's own.
"""
