from contextlib import suppress

import pytest

from seckill.runtime.concurrency.breaker import Breaker, BreakerOpen
from seckill.sale.refusals import Code, Refusal, Unavailable


class Clock:
    now = 100.0

    def __call__(self):
        return self.now


def call(breaker, error=None):
    with suppress(Refusal), breaker:
        if error:
            raise error


def test_it_opens_on_the_error_rate_and_names_the_cause():
    breaker = Breaker("x", clock=Clock())
    for _ in range(3):
        call(breaker)
        call(breaker, Unavailable("down"))
    with pytest.raises(BreakerOpen, match="down"), breaker:
        pass


def test_refusals_and_old_failures_do_not_count():
    clock = Clock()
    breaker = Breaker("x", clock=clock)
    for _ in range(10):
        call(breaker, Unavailable("down"))
        call(breaker, Refusal(Code.NOT_FOUND, "no"))
        clock.now += 6
    assert not breaker.is_open


def test_a_run_of_failures_outweighs_earlier_successes():
    breaker = Breaker("x", clock=Clock(), max_run=2)
    for error in [None] * 1000 + [Unavailable("slow")] * 2:
        call(breaker, error)
    assert breaker.is_open


def test_one_probe_at_a_time_decides_whether_it_closes():
    clock = Clock()
    breaker = Breaker("x", clock=clock, max_run=1)
    call(breaker, Unavailable("down"))
    clock.now += 1
    assert [breaker.admits(), breaker.admits()] == [True, False]
    clock.now += 2
    breaker.record(Unavailable("still down"))
    assert not breaker.admits()
    clock.now += 1
    call(breaker)
    assert not breaker.is_open
