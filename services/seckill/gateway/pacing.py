"""When an event's waiting purchases leave. A call costs as much for one as for twenty, so a rush makes few calls."""

import asyncio
from collections.abc import AsyncIterator, Sized
from contextlib import asynccontextmanager

RUSH_BATCH = 8
MAX_GATHER_MS = 4
CALLS_AT_ONCE = 3
MAX_TURN_S = 0.02


async def let_gather(waiting: Sized, previous: int) -> None:
    """After a large batch, the first few of the next wave wait for more."""
    for _ in range(MAX_GATHER_MS if previous >= RUSH_BATCH else 0):
        if len(waiting) >= previous // 2:
            return
        await asyncio.sleep(0.001)


class Turns:
    """Events take turns at inventory. A batch that waits here keeps growing, where in inventory it would not."""

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(CALLS_AT_ONCE)

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        """A slow call goes on after its turn, and so holds up no other event."""
        await self._turns.acquire()
        held = [True]

        def pass_on() -> None:
            if held and held.pop():
                self._turns.release()

        overdue = asyncio.get_running_loop().call_later(MAX_TURN_S, pass_on)
        try:
            yield
        finally:
            overdue.cancel()
            pass_on()
