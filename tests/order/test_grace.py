"""When holds may expire, by the gateways' heartbeats."""

import time
import uuid
from contextlib import closing

import pytest

from seckill.v1.ledger_pb2 import HeartbeatRequest
from tests.support.backend import Backend, now_ms, state_name, stopped, succeeds
from tests.support.waiting import eventually


@pytest.fixture(scope="module", params=["mysql", "postgresql"])
def backend(request, module_servers, redis_url, kafka_url):
    database_url = request.getfixturevalue(request.param).create_database(f"test_{uuid.uuid4().hex}")
    database_url = module_servers.migrate(database_url)
    with closing(Backend(module_servers, redis_url, kafka_url, database_url, outage_grace_s=3600)) as backend:
        yield backend


def state(sale, id):
    """After a heartbeat that follows no outage, however slow this machine is."""
    sale.backend.sql("UPDATE uptime SET heartbeat_ms = :now", now=now_ms())
    return state_name(sale.get(id))


@pytest.mark.parametrize(("silence_ms", "interrupted"), [(10_000, False), (0, True)])
def test_an_outage_spares_the_orders_that_existed_until_the_grace_ends(backend, silence_ms, interrupted):
    backend.sql("UPDATE uptime SET heartbeat_ms = :then, grace_ends_ms = 0", then=now_ms() - silence_ms)
    sale = backend.sale(hold_ms=1)
    [before] = sale.win("before")
    expires_ms = sale.get(before).expires_ms
    time.sleep(0.6)
    assert state_name(sale.get(before)) == "reserved"

    backend.ledger.Heartbeat(HeartbeatRequest(interrupted=interrupted))
    time.sleep(0.01)
    [after] = sale.win("after")
    eventually(lambda: state(sale, after) == "expired")
    assert (state(sale, before), sale.get(before).expires_ms) == ("reserved", expires_ms)

    backend.sql("UPDATE uptime SET grace_ends_ms = grace_ends_ms - 3600000")
    backend.sql("UPDATE holds SET due_ms = due_ms - 3600000")
    eventually(lambda: state(sale, before) == "expired")


def test_a_refused_payment_spares_the_orders_of_its_event_and_of_no_other(backend):
    backend.sql("UPDATE uptime SET heartbeat_ms = 1, grace_ends_ms = 0")
    stuck, other = backend.sale(hold_ms=1), backend.sale(hold_ms=1)
    [spared], [due] = stuck.win("a"), other.win("a")
    stuck.drain()
    with stopped(backend.inventory_process):
        stuck.back_up()()
        assert not succeeds(lambda: stuck.pay(spared))
    eventually(lambda: state(other, due) == "expired" and succeeds(lambda: stuck.get(spared)))
    eventually(
        lambda: backend.sql("SELECT 1 FROM holds WHERE order_id = :id AND due_ms > :now", id=spared, now=now_ms())
    )
    assert state_name(stuck.pay(spared).order) == "paid"
