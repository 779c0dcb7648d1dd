"""The agent loop.

- `agent.py` has `Agent`, and `config.py` checks its arguments.
- `lifecycle.py` claims the conversation for a call, and attaches the usage to errors.
- `loop.py` carries out the actions that `state.py` chooses, and raises `StepLimitError`.
- `account.py` adds up charges, and `prompt_limits.py` says from where the limits count.
- `step_tools.py` chooses a step's tools, and `provided.py` collects the tools and instructions of plugins.
- `step.py` gets a response and stores it. `model_call.py` asks again after a rejection, with a remedy from
  `rejections.py`, or after an empty response, which `no_answer.py` detects.
- `tool_calls.py` runs a response's calls, and decides what a cancel leaves of them. `call_order.py` implements
  `sequential`.
- `approvals.py` checks the caller's decisions, and applies all of them or none.
- `pauses.py` stores a paused tool's question. `inner_calls.py` stores and replays the calls that a tool makes.
- `review.py` checks an answer and applies `output_retries`. `result.py` builds the run's text and result.
- `summary_call.py` has the model write a summary.
- `inherited_options.py` says which options reach another model.
"""
