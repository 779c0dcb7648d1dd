"""`adk-core run --batch`, which answers a file of prompts and can be stopped and started again.

- `batch_command.py` decides whether a batch may go on, and `agent_digests.py` decides whether the agent has changed.
- `prompts_file.py` decides which rows are the same, and `results_file.py` decides which files may be replaced.
- `scheduler.py` runs the prompts, and may stop early. `prompt_run.py` runs or resumes one prompt.
"""
