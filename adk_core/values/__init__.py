"""The values that hooks exchange, such as options, requests, events, tools and results.

- `options.py` declares and validates the options that every battery has.
- `wire.py` defines `Battery`, and `provider.py` holds what `Battery.derive` is given.
- `tool.py` defines `Tool` and `Allow`.
- `results.py` defines `RunResult`, `Generation` and `Repair`.
- `notices.py` holds the messages that a tool sends after it has returned.
- `state_keys.py` has the keys with which a hook's default reaches the core's state.
"""
