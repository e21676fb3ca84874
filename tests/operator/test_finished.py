"""Finished events on a whole stack: what they cost, how they wake, and what a restored database does to them."""

import json
import re

import pytest

from seckill_operator.desired.status import condition, is_ready
from tests.operator.harness import has_topics
from tests.support.losses import back_up_database, restore_database
from tests.support.stack import from_now
from tests.support.waiting import eventually

PAST = {"startsAt": "2020-01-01T00:00:00Z", "endsAt": "2020-01-02T00:00:00Z"}


def status(stack, event):
    return stack.event(event)["status"]


def operator_total(stack, metric):
    return sum(map(float, re.findall(rf"^{metric}\S* (\S+)$", stack.metrics("operator"), re.MULTILINE)))


def paid_order(stack, event, buyer):
    id = eventually(lambda: stack.buy(event, buyer).json().get("id"))
    eventually(lambda: stack.shop("POST", f"/v1/events/{event}/orders/{id}/pay", json={"reference": id}).status == 200)
    return id


def recoveries(stack, event):
    selector = f"--field-selector=involvedObject.name={event},reason=Recovered,type=Warning"
    return json.loads(stack.kubectl("get", "events", selector, "-o", "json"))["items"]


def restart_operator(stack):
    stack.kill("operator")
    stack.wait_ready("operator")


def test_a_finished_event_has_no_topics_series_or_polls_and_wakes_on_demand(
    make_stack, redis_url, kafka_url, mysql, prefix
):
    stores = {"redis_url": redis_url, "broker_url": kafka_url, "database_url": mysql.create_database(prefix)}
    stack = make_stack(env={"SECKILL_PREFIX": prefix}, **stores)
    event, deleted = stack.apply_event(workers={"min": 0}), stack.apply_event(**PAST)
    order = paid_order(stack, event, "ann")
    stack.apply_event(event, workers={"min": 0}, **PAST)

    eventually(lambda: not has_topics(stack, event) and not has_topics(stack, deleted))
    eventually(lambda: not [name for name in ("operator", "inventory", "order") if event in stack.metrics(name)])
    eventually(lambda: operator_total(stack, "seckill_operator_awake_events") == 0)
    assert is_ready(stack.event(event)) and status(stack, event)["sold"] == 1

    with stack.held("operator"):
        stack.delete_event(deleted)
    stack.wait_ready("operator")
    eventually(lambda: f"{deleted}: its resource is gone" in stack.log("operator"))
    refund = stack.shop("POST", f"/v1/events/{event}/orders/{order}/refund", json={"restock": True})
    assert refund.status == 200, refund.data
    eventually(lambda: status(stack, event)["sold"] == 0)
    assert "created again" not in stack.log("operator")
    assert not has_topics(stack, event) and not has_topics(stack, deleted)

    for name in (event, deleted):
        stack.apply_event(name, workers={"min": 0})
        assert has_topics(stack, name)
        assert eventually(lambda name=name: stack.buy(name, "bob").status == 202)
        assert name in stack.metrics("operator")


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("stores", [{}, {"broker": "rabbitmq", "database": "postgresql"}], ids=["kafka", "rabbitmq"])
def test_a_restored_database_brings_topics_back_and_each_recovery_is_reported_once(make_stack, stores):
    stack = make_stack(**stores)
    spec = {"payment": {"holdFor": "1h"}, "workers": {"min": 0}}
    ended, deleted, reopened = stack.apply_event(**spec), stack.apply_event(**spec), stack.apply_event(**spec, **PAST)
    eventually(lambda: not has_topics(stack, reopened))
    backup = back_up_database(stack)
    lacking = stack.apply_event(**spec)
    stack.apply_event(reopened, **spec)
    for event in (ended, reopened, lacking):
        paid_order(stack, event, "ann")
    stack.apply_event(ended, **spec, startsAt=from_now(minutes=-2), endsAt=from_now(seconds=-1))
    stack.delete_event(deleted)
    eventually(lambda: not has_topics(stack, ended) and not has_topics(stack, deleted))

    restore_database(stack, backup)
    for event in (ended, reopened, lacking):
        eventually(
            lambda e=event: condition(status(stack, e), "Recovered").get("reason") == "AwaitingConfirmation", 120
        )
        assert stack.drained(event)["items"][0]["paid"] == 1
    eventually(lambda: stack.log("operator").count(f"{deleted}: its resource is gone") == 2, 120)
    eventually(lambda: not has_topics(stack, ended) and not has_topics(stack, deleted))

    restart_operator(stack)
    for event in (ended, reopened, lacking):
        stack.run("seckill", "confirm", event)
        eventually(lambda e=event: condition(status(stack, e), "Recovered")["reason"] == "DatabaseLostData")
        assert len(recoveries(stack, event)) == 1
    paid_order(stack, reopened, "bob")
