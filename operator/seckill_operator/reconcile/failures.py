"""What is going wrong for one event, step by step and since when, and what its conditions should say of it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from seckill.sale.refusals import Refusal, Unavailable
from seckill_operator.desired.status import Problem

log = logging.getLogger(__name__)

RETRY_AFTER_S = 2
# A replica that restarts, or a rebuild of the gate, should not turn a GitOps dashboard red.
TOLERATED_S = 5
STALLED_AFTER_S = 60


@dataclass
class _Trouble:
    message: str
    passing: bool
    since: float
    last_at: float


class Troubles:
    """Each step is named by the reason that its failure gives the conditions."""

    def __init__(self, event: str, clock: Callable[[], float]) -> None:
        self._event, self._clock = event, clock
        self._troubles: dict[str, _Trouble] = {}

    def __contains__(self, reason: str) -> bool:
        return reason in self._troubles

    def may_try(self, reason: str) -> bool:
        return reason not in self or self._clock() - self._troubles[reason].last_at >= RETRY_AFTER_S

    @contextmanager
    def step(self, reason: str, *, logged_elsewhere: bool = False) -> Iterator[None]:
        """Records how the block ends, and lets nothing out, so that the steps after it still run."""
        try:
            yield
        except Exception as error:
            message = error.detail if isinstance(error, Refusal) else f"The operator failed: {error!r}"
            before, now = self._troubles.get(reason), self._clock()
            if not logged_elsewhere and (not before or before.message != message):
                extra = {"event": self._event, "reason": reason}
                log.warning("%s: %s", self._event, message, extra=extra, exc_info=not isinstance(error, Refusal))
            self._troubles[reason] = _Trouble(
                message, isinstance(error, Unavailable), before.since if before else now, now
            )
        else:
            self.forget(reason)

    def forget(self, *reasons: str) -> None:
        for reason in reasons:
            self._troubles.pop(reason, None)

    def worst(self, *, was_ready: bool) -> Problem | None:
        """One that needs a person, or else the oldest, which is the likeliest cause of the others."""
        if not self._troubles:
            return None
        reason, trouble = min(self._troubles.items(), key=lambda each: (each[1].passing, each[1].since))
        age_s = self._clock() - trouble.since
        if was_ready and trouble.passing and age_s < TOLERATED_S:
            return None
        return Problem(reason, trouble.message, stalled=not trouble.passing or age_s >= STALLED_AFTER_S)
