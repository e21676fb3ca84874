"""A limit on calls in flight that a slow call cannot use up."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class LapsingSemaphore:
    """A holder gives its slot back when it finishes or after `lapse_s`, and in the second case carries on."""

    def __init__(self, slots: int, *, lapse_s: float) -> None:
        self._slots, self._lapse_s = asyncio.Semaphore(slots), lapse_s

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        await self._slots.acquire()
        held = True

        def release() -> None:
            nonlocal held
            if held:
                held = False
                self._slots.release()

        timer = asyncio.get_running_loop().call_later(self._lapse_s, release)
        try:
            yield
        finally:
            timer.cancel()
            release()
