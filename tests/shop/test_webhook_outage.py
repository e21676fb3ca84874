import time
from functools import partial
from itertools import groupby

import pytest

from tests.shop.apis import Http, accepted
from tests.shop.receiver import SECRET
from tests.support.waiting import eventually

OUTAGE_S = 60


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_every_change_arrives_after_a_minute_without_the_receiver_and_kills_of_the_order_service(
    make_stack, absent_receiver
):
    receiver = absent_receiver
    stack = make_stack(env={"SECKILL_WEBHOOK_URL": receiver.url, "SECKILL_WEBHOOK_SECRET": SECRET})
    event = stack.apply_event(stock=1000)
    api, lives, back_at = Http(stack, event), {}, time.monotonic() + OUTAGE_S

    def kill(name):
        stack.kill(name)
        stack.wait_ready("order")

    def trade():
        for _ in range(40):
            id = eventually(partial(accepted, stack, event, f"buyer-{len(lives)}"))
            if len(lives) % 2:
                lives[id], steps = (
                    ["reserved", "cancelled", "refund_due"],
                    [api.cancel, partial(api.pay, reference="r")],
                )
            else:
                steps = [partial(api.pay, reference="r"), partial(api.refund, restock=True)]
                lives[id] = ["reserved", "paid", "refunded"]
            for step in steps:
                eventually(partial(step, id))

    for victim in ("order", "redis", "order"):
        trade()
        kill(victim)
    time.sleep(max(0, back_at - time.monotonic()))
    assert "seckill_webhooks_pending 360.0" in stack.metrics("order")

    receiver.start()
    trade()
    eventually(lambda: receiver.taken)
    kill("order")

    def without_repeats():
        """Only an order's latest webhook may come again."""
        return {id: [kind for kind, _ in groupby(kinds)] for id, kinds in receiver.histories().items()}

    eventually(lambda: without_repeats() == lives, timeout_s=300)
    assert len({webhook.headers["webhook-id"] for webhook in receiver.taken}) == 3 * len(lives)

    id = accepted(stack, event, "traced")
    trace_id = stack.shop("POST", f"/v1/events/{event}/orders/{id}/pay", json={"reference": "r"}).headers["X-Trace-ID"]
    eventually(lambda: receiver.histories()[id] == ["reserved", "paid"])
    assert receiver.taken[-1].headers["traceparent"].split("-")[1] == trace_id
