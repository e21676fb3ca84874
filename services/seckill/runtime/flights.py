"""Single flight: callers who want the same thing at the same time share one piece of work."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Flights(Generic[Key, Value]):
    """The work goes on when its callers leave, so it must have a deadline of its own."""

    def __init__(self) -> None:
        self._flying: dict[Key, asyncio.Task[Value]] = {}

    async def share(self, key: Key, work: Callable[[], Coroutine[Any, Any, Value]]) -> Value:
        def land(task: asyncio.Task[Value]) -> None:
            del self._flying[key]
            if not task.cancelled():
                task.exception()  # nobody may be left to hear of it

        if key not in self._flying:
            self._flying[key] = asyncio.create_task(work())
            self._flying[key].add_done_callback(land)
        return await asyncio.shield(self._flying[key])
