"""Sends a model request and reads its reply.

- `retry.py` makes the attempts. `http.py` sends each one over a session from `pool.py`, and follows no redirect.
- `reply_reader.py` turns the reply into a response or deltas, within the limits on size.
- `endpoints.py` chooses the URL and the key. `key_scope.py` decides where a key from the environment may go.
- `provider_errors.py` chooses an error's class, and `overflow_errors.py` recognises "the prompt is too long".
- `attempt_charges.py` computes the charges of each attempt, including one that failed.
"""
