"""Logging a failure that repeats."""

import logging
from time import monotonic

from seckill.sale.refusals import Refusal


class FailureLog:
    """Logs a failure when it starts and when its cause changes, but never twice within `quiet_s`."""

    def __init__(self, log: logging.Logger, failure: str, recovery: str = "", *, quiet_s: float = 0) -> None:
        """`failure` comes before the cause, and may name {fields}. `recovery` is the line for the next success."""
        self._log, self._failure, self._recovery, self._quiet_s = log, failure, recovery, quiet_s
        self._quiet_until = 0.0
        self.cause = ""
        """The cause that was logged last, until a success."""

    def failed(self, error: Exception | str, **fields: object) -> None:
        expected = isinstance(error, Refusal | str)
        cause = str(error) if expected else repr(error)
        if cause != self.cause and monotonic() >= self._quiet_until:
            self.cause, self._quiet_until = cause, monotonic() + self._quiet_s
            trace = error if isinstance(error, Exception) and not expected else None
            self._log.warning(
                "%s: %s", self._failure.format(**fields), cause, exc_info=trace, extra=fields, stacklevel=2
            )

    def succeeded(self) -> None:
        if self.cause and self._recovery:
            self._log.info("%s", self._recovery, stacklevel=2)
        self.cause = ""
