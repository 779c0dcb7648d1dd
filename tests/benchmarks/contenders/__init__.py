"""Each module has a `Client(wire, url)`, which offers the system prompt and the tool of `workloads`.

- `await connect()`, if the client has it, is called once before the workloads.
- `history(messages)` turns `(role, text)` pairs into the form in which that library keeps a conversation.
- `await ask(prompt, history)` runs the tool loop over streamed replies, and gives the text deltas joined.
"""
