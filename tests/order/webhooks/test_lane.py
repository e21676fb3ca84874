import asyncio
from collections import Counter
from contextlib import AsyncExitStack

from seckill.order.webhooks.lane import Lane
from seckill.order.webhooks.outbox import PendingWebhook


def fill(lane, event, count):
    for id in range(count):
        lane.put(PendingWebhook(event, id, None, 0, ""))


async def test_events_alternate_whatever_was_queued_first():
    lane, served = Lane(1), []
    fill(lane, 1, 10)
    fill(lane, 2, 2)
    for _ in range(6):
        async with lane.take() as webhook:
            served.append(webhook.queue)
    assert served == [1, 2, 1, 2, 1, 1]


async def test_events_that_hang_share_the_connections_and_leave_one_for_another():
    lane = Lane(7)
    fill(lane, 1, 10)
    fill(lane, 2, 10)
    async with AsyncExitStack() as hanging:
        assert Counter([(await hanging.enter_async_context(lane.take())).queue for _ in range(6)]) == {1: 3, 2: 3}
        spare = asyncio.create_task(hanging.enter_async_context(lane.take()))
        await asyncio.sleep(0)
        assert not spare.done()
        fill(lane, 3, 1)
        assert (await spare).queue == 3
