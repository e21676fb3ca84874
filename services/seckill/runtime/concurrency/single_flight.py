"""Single flight: callers who want the same thing at the same time share one piece of work."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class SingleFlight(Generic[Key, Value]):
    """The work goes on when its callers leave, so it must have a deadline of its own."""

    def __init__(self) -> None:
        self.running: dict[Key, asyncio.Task[Value]] = {}
        """Removing a key lets its work finish for those who wait, while later callers start anew."""

    async def share(self, key: Key, work: Callable[[], Coroutine[Any, Any, Value]]) -> Value:
        def finished(task: asyncio.Task[Value]) -> None:
            if self.running.get(key) is task:
                del self.running[key]
            if not task.cancelled():
                task.exception()  # nobody may be left to hear of it

        if key not in self.running:
            self.running[key] = asyncio.create_task(work())
            self.running[key].add_done_callback(finished)
        return await asyncio.shield(self.running[key])
