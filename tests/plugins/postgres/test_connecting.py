"""Cancelling while a connection opens."""

import asyncio
import gc

from adk_plugins._postgres.pool import connect


async def test_a_cancel_at_any_moment_of_connecting_logs_no_error(dsn, caplog):
    for turns in range(10):
        connecting = asyncio.ensure_future(connect(dsn))
        for _ in range(turns):
            await asyncio.sleep(0)
        was_cancelled = connecting.cancel()
        await asyncio.wait([connecting])
        assert connecting.cancelled() == was_cancelled
        if not was_cancelled:
            connecting.result().terminate()
    del connecting
    gc.collect()
    assert caplog.messages == []
