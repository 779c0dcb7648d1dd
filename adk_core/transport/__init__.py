"""Sending a request and reading its reply: the pool, timeouts, retries and failures."""
