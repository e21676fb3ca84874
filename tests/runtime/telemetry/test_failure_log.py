import logging

from seckill.runtime.telemetry.failure_log import FailureLog
from seckill.sale.refusals import Unavailable

log = logging.getLogger("test")


def test_a_failure_is_logged_once_for_each_cause_and_its_end_once(caplog):
    caplog.set_level(logging.INFO)
    failures = FailureLog(log, "Polling failed", "Polling works again")
    failures.succeeded()
    for error in (Unavailable("down"), Unavailable("down"), KeyError("bug"), KeyError("bug")):
        failures.failed(error)
    failures.succeeded()
    failures.succeeded()
    assert caplog.messages == ["Polling failed: down", "Polling failed: KeyError('bug')", "Polling works again"]
    assert [bool(record.exc_info) for record in caplog.records] == [False, True, False]


def test_a_failure_that_comes_and_goes_stays_quiet_for_a_while(caplog):
    failures = FailureLog(log, "Posting failed", quiet_s=3600)
    for attempt in range(3):
        failures.failed(f"attempt {attempt}")
        failures.succeeded()
    assert caplog.messages == ["Posting failed: attempt 0"]
