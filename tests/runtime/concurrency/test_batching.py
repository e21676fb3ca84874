import asyncio
from contextvars import ContextVar

import pytest

from seckill.runtime.concurrency.batching import Batcher
from seckill.sale.refusals import Unavailable


async def test_what_arrives_during_a_call_forms_the_next_batch():
    batches, started, finish = [], asyncio.Event(), asyncio.Event()

    async def double(key, numbers):
        batches.append(numbers)
        started.set()
        await finish.wait()
        return [ValueError() if n < 0 else 2 * n for n in numbers]

    batcher = Batcher(double, max_batch=3, max_waiting=5)
    results = [batcher.submit("k", 1)]
    await started.wait()
    results += [batcher.submit("k", n) for n in (2, -1, 4, 5)]
    with pytest.raises(Unavailable):
        batcher.submit("k", 6)
    results[3].cancel()
    finish.set()
    one, two, failed, _, five = await asyncio.gather(*results, return_exceptions=True)
    assert batches == [[1], [2, -1, 4], [5]]
    assert (one, two, type(failed), five) == (2, 4, ValueError, 10)


async def test_a_batch_runs_outside_its_first_callers_context():
    caller = ContextVar("caller", default="nobody")

    async def call(key, items):
        return [caller.get()]

    caller.set("first")
    assert await Batcher(call).submit("k", 1) == "nobody"


async def test_a_stuck_or_failing_key_holds_up_no_other():
    async def call(key, items):
        if key == "stuck":
            await asyncio.Event().wait()
        if key == "failing":
            raise Unavailable("down")
        return items

    batcher = Batcher(call)
    batcher.submit("stuck", 1)
    with pytest.raises(Unavailable):
        await batcher.submit("failing", 1)
    assert await batcher.submit("fine", 1) == 1
