"""Each battery for a self-hosted server passes the conformance suite."""

import pytest

from adk_core.testing import BatteryConformance
from tests.testing import suites


def chat_suite(battery):
    members = {"model": f"{battery}:smol", "request_problems": BatteryConformance.request_problems}
    return type(battery, (suites.Chat,), members | {"features": ("call_ids", "tool_choice", "output_schema")})


@pytest.mark.slow
@pytest.mark.parametrize(
    "suite", [suites.Ollama, *map(chat_suite, ("llamacpp", "vllm", "lmstudio"))], ids=lambda suite: suite.model
)
def test_the_battery_conforms(suite):
    found = {check: suites.outcome(suite, check) for check in suites.CHECKS}
    assert {check: str(raised) for check, raised in found.items() if isinstance(raised, AssertionError)} == {}
