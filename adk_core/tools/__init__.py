"""Defines tools from functions, validates their arguments, runs calls and converts their results.

- `define.py` has `@tool`, and `type_schemas.py` makes schemas from type hints.
- `validate.py` checks arguments against a JSON Schema, and `parameters.py` binds them to the function.
- `approval.py` decides whether a call needs approval, and that an approval holds only for the stored call.
- `effective_arguments.py` computes the arguments that approval rules judge.
- `standing_approvals.py` implements `Allow(always=True)`.
- `untrusted_input.py` decides whether a call follows untrusted content.
- `execute.py` runs a call, and turns a failure or timeout into an error result.
- `return_values.py` converts what a tool returns.
- `answers.py` validates the answer to a paused tool's question.
- `typed_output.py` parses and validates an `output_type`.
"""
