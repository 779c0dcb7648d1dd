import pytest

from tests.teams.trials import try_seeds


@pytest.mark.slow
async def test_random_teams_send_nothing_that_is_refused_lose_no_message_and_repeat_no_tool():
    faults, seen = await try_seeds(range(16))
    assert faults == {}
    assert all(seen[kind] for kind in ("agent", "transfer_to_agent", "edit", "decisions", "sent", "left", "ran"))
