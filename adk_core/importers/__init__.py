"""Reads a provider's request body into a conversation.

Each battery parses its own wire in `parse_input`, and passes what it finds to an `Importer`.

- `importer.py` builds the conversation, turns a system prompt into a memory, and limits trust by role.
- `envelope_parser.py` reads the kit's own envelopes back.
- `system_prompt.py` removes the agent's own prompt, and reads the buckets back.
- `input_body.py` limits the size and depth of the input.
"""
