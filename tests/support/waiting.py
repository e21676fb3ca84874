"""Waiting for a condition, rather than for a length of time."""

import asyncio
import inspect
import time


def eventually(check, timeout_s=60, interval_s=0.1, retry=(AssertionError, OSError)):
    """Calls `check` until it returns something true, and returns that. The errors in `retry` mean "not yet"."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            result = check()
            assert result, f"Still {result!r} after {timeout_s} s"
            return result
        except (AssertionError, *retry):
            if time.monotonic() > deadline:
                raise
        time.sleep(interval_s)


async def eventually_async(check, timeout_s=60, interval_s=0.1, retry=(AssertionError, OSError)):
    """As `eventually`, for async tests. `check` may return an awaitable."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            if inspect.isawaitable(result := check()):
                result = await result
            assert result, f"Still {result!r} after {timeout_s} s"
            return result
        except (AssertionError, *retry):
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(interval_s)
