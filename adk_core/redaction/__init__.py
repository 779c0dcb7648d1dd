"""Keeps secrets out of errors, whether a provider, a tool or an MCP server wrote them.

- `secret_settings.py` collects the secrets that the kit was given, and `redactor.py` removes them.
- `secret_patterns.py` recognises unknown secrets by their appearance.
- `exception_text.py` removes both kinds from any text or exception, such as a tool's error.
- `stored_text.py` finds secrets in text that must otherwise stay exactly as it is.
"""
