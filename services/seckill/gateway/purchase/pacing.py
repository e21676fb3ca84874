"""When an event's waiting purchases leave. A call costs as much for one as for twenty, so a rush makes few calls."""

import asyncio
from collections.abc import Sized

RUSH_BATCH = 8
MAX_GATHER_MS = 4


async def let_gather(waiting: Sized, previous: int) -> None:
    """After a large batch, the first few of the next wave wait for more."""
    for _ in range(MAX_GATHER_MS if previous >= RUSH_BATCH else 0):
        if len(waiting) >= previous // 2:
            return
        await asyncio.sleep(0.001)
