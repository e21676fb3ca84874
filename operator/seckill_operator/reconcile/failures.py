"""Which steps of an event's reconcile are failing and since when, and what its conditions should say."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic

from seckill.runtime.telemetry.failure_log import FailureLog
from seckill.sale.refusals import Refusal, Unavailable
from seckill_operator.desired.status import Problem

log = logging.getLogger(__name__)

RETRY_AFTER_S = 2
# A replica that restarts, or a rebuild of the gate, should not turn a GitOps dashboard red.
TOLERATED_S = 5
STALLED_AFTER_S = 60


@dataclass
class _StepFailure:
    message: str
    transient: bool
    since: float
    last_at: float
    log: FailureLog


class StepFailures:
    """Each step is named by the reason that its failure gives the conditions."""

    def __init__(self, event: str, clock: Callable[[], float] = monotonic) -> None:
        self._event, self._clock = event, clock
        self._failures: dict[str, _StepFailure] = {}

    def __contains__(self, reason: str) -> bool:
        return reason in self._failures

    def __len__(self) -> int:
        return len(self._failures)

    def is_due(self, reason: str) -> bool:
        return reason not in self or self._clock() - self._failures[reason].last_at >= RETRY_AFTER_S

    @contextmanager
    def step(self, reason: str, *, logged_elsewhere: bool = False) -> Iterator[None]:
        """Records how the block ends, and swallows its error, so that the steps after it still run."""
        try:
            yield
        except Exception as error:
            message = error.detail if isinstance(error, Refusal) else f"The operator failed: {error!r}"
            before, now = self._failures.get(reason), self._clock()
            since, failure_log = (before.since, before.log) if before else (now, FailureLog(log, self._event))
            self._failures[reason] = _StepFailure(message, isinstance(error, Unavailable), since, now, failure_log)
            if not logged_elsewhere:
                failure_log.failed(error, event=self._event, reason=reason)
        else:
            self.forget(reason)

    def forget(self, *reasons: str) -> None:
        for reason in reasons:
            self._failures.pop(reason, None)

    def problem(self, *, was_ready: bool) -> Problem | None:
        """A failure that needs a person, or else the oldest, which is the likeliest cause of the others."""
        if not self._failures:
            return None
        reason, failure = min(self._failures.items(), key=lambda each: (each[1].transient, each[1].since))
        age_s = self._clock() - failure.since
        if was_ready and failure.transient and age_s < TOLERATED_S:
            return None
        return Problem(reason, failure.message, stalled=not failure.transient or age_s >= STALLED_AFTER_S)
