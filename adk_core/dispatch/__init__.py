"""Finds plugins, validates and orders their hook implementations, and calls them.

- `discovery.py` finds installed plugins and disables them. `plugins.py` reads a plugin that the user passed.
- `implementations.py` validates and orders a plugin's functions.
- `callers.py` calls a chain, and so has the rules of `None` and `proceed`.
- `scope.py` decides which plugins reach children and hand-offs.
- `lifetimes.py` enters and exits plugins, and `registry.py` calls `on_close`.
- `chains.py` decides whether the render cache may be on.
- `call_block.py` forbids real model calls in tests.
- `change_tracking.py` watches implementations for `on_change`. `differences.py` compares their values and hides
  credentials.
- `fitted_context.py` names the plugin in the repair `context_fitted`.
"""
