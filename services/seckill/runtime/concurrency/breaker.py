"""A circuit breaker: it opens on the error rate over a window, and closes when a probe succeeds.

A run of failures opens it too. Calls that hang until their deadline are too few to outweigh the quick successes
that came before them.
"""

import logging
import time
from collections import deque
from collections.abc import Callable
from types import TracebackType

from prometheus_client import Gauge

from seckill.sale.refusals import Unavailable

log = logging.getLogger(__name__)
OPEN = Gauge("seckill_breaker_open", "1 while calls to a downstream are refused.", ["downstream"])


class BreakerOpen(Unavailable):
    pass


class Breaker:
    """Guards the block of a `with` statement. Only Unavailable counts as a failure: any other answer shows life."""

    def __init__(
        self,
        downstream: str,
        *,
        window_s: int = 5,
        min_calls: int = 5,
        error_rate: float = 0.5,
        max_run: int = 5,
        probe_every_s: float = 0.5,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._downstream = downstream
        self._window_s, self._min_calls, self._error_rate = window_s, min_calls, error_rate
        self._probe_every_s, self._clock = probe_every_s, clock
        self._max_run, self._run = max_run, 0
        self._seconds: deque[list[int]] = deque()  # [second, calls, failures]
        self._next_probe: float | None = None
        self._gauge = OPEN.labels(downstream)
        self.last_error = ""

    @property
    def is_open(self) -> bool:
        return self._next_probe is not None

    def admits(self) -> bool:
        """Whether a call may go ahead. While open, a yes uses up the next probe."""
        if self._next_probe is None:
            return True
        now = self._clock()
        if now < self._next_probe:
            return False
        self._next_probe = now + self._probe_every_s
        return True

    def record(self, error: Unavailable | None) -> None:
        if error:
            self.last_error = error.detail
        self._run = self._run + 1 if error else 0
        if self.is_open:
            if error:  # from the probe's end, or slow probes would follow each other without a gap
                self._next_probe = self._clock() + self._probe_every_s
            else:
                self._close()
            return
        second = int(self._clock())
        while self._seconds and self._seconds[0][0] <= second - self._window_s:
            self._seconds.popleft()
        if not self._seconds or self._seconds[-1][0] != second:
            self._seconds.append([second, 0, 0])
        self._seconds[-1][1] += 1
        if error:
            self._seconds[-1][2] += 1
            calls, failures = sum(s[1] for s in self._seconds), sum(s[2] for s in self._seconds)
            if self._run >= self._max_run or (calls >= self._min_calls and failures >= calls * self._error_rate):
                self._open()

    def discard(self) -> None:
        """For a downstream that is gone for good."""
        OPEN.remove(self._downstream)

    def _open(self) -> None:
        self._next_probe = self._clock() + self._probe_every_s
        self._gauge.set(1)
        log.warning("The breaker on %s opened: %s", self._downstream, self.last_error)

    def _close(self) -> None:
        self._next_probe = None
        self._seconds.clear()
        self._gauge.set(0)
        log.info("The breaker on %s closed", self._downstream)

    def __enter__(self) -> None:
        if not self.admits():
            raise BreakerOpen(self.last_error)

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if isinstance(error, Unavailable):
            self.record(error)
        elif error is None or isinstance(error, Exception):  # a cancelled call says nothing either way
            self.record(None)
