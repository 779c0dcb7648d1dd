"""Replays the example of `docs/testing.md`, which was recorded from a real model."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"
EXAMPLE = DOCS / "examples" / "evals"


def replay(folder):
    command = [sys.executable, folder / "score_prompts.py", "--base-url", "http://127.0.0.1:1/v1"]
    return subprocess.run(command, env=os.environ | {"ADK_BLOCK_MODEL_CALLS": "1"}, capture_output=True, text=True)


@pytest.mark.slow
def test_both_scores_replay_offline_as_the_manual_shows_them():
    [shown] = re.findall(r"```text\n(.*?)```", (DOCS / "testing.md").read_text(encoding="utf-8"), re.DOTALL)
    assert re.fullmatch(r"short: \d+%\ndefined: \d+%\n", shown)
    process = replay(EXAMPLE)
    assert (process.stdout, process.stderr) == (shown, "")


def test_an_edited_case_fails_the_replay_instead_of_changing_a_score(tmp_path):
    tickets = shutil.copytree(EXAMPLE, tmp_path / "evals") / "tickets.yaml"
    tickets.write_text(tickets.read_text().replace("two-step verification", "a passkey"))
    process = replay(tickets.parent)
    assert (process.returncode, process.stdout) == (1, "")
    assert "1 cases raised. The first: ReplayError" in process.stderr
