"""Sales that are over leave inventory's polls, and then Redis. A full Redis can still be read and freed."""

import re
import uuid
from contextlib import closing

import pytest
import urllib3

from seckill.v1 import inventory_pb2 as pb
from seckill.v1.ledger_pb2 import FinishRequest
from tests.support.backend import Backend, now_ms, outcome_names, succeeds
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def backend(module_servers, kafka_url, mysql):
    database_url = module_servers.migrate(mysql.create_database(f"test_{uuid.uuid4().hex}"))
    redis_url = module_servers.start("redis").url
    with closing(Backend(module_servers, redis_url, kafka_url, database_url, gate_retention_s=3600)) as backend:
        yield backend


def ended_sale(backend, *, hours_ago):
    sale = backend.sale(starts_ms=now_ms() - 86_400_000)
    [paid, _] = sale.win("ann", "bo")
    sale.pay(paid)
    sale.event.ends_ms = now_ms() - int(hours_ago * 3_600_000)
    sale.apply()
    return sale, paid


def listed(backend, **request):
    return {
        sale.definition.event.name: sale for sale in backend.inventory.ListSales(pb.ListSalesRequest(**request)).sales
    }


def metrics(process):
    return urllib3.request("GET", f"http://{process.admin_address}/metrics").data.decode()


def test_a_finished_sale_is_left_alone_until_it_changes_and_leaves_redis_after_its_retention(backend):
    (recent, paid), (old, old_paid) = ended_sale(backend, hours_ago=0), ended_sale(backend, hours_ago=2)
    figures = old.view().items
    eventually(lambda: not {recent.name, old.name} & listed(backend, skip_idle=True).keys())
    assert recent.keys() and not old.keys()
    eventually(lambda: recent.name not in metrics(backend.inventory_process) + metrics(backend.order_process))
    for sale in (recent, old):
        backend.on_broker(lambda broker, name=sale.name: broker.remove(name))
        assert listed(backend)[sale.name].finished
        assert (sale.view().items, sale.view().backlog) == (figures, 0)
        attempts = ["ann", ("ann", "key", "shoe", 2), "cy", ("cy", "key", "hat")]
        assert sale.buy(*attempts) == ["repeated", "key_reused", "ended", "not_found"]
        assert sale.audit().balanced
    assert old.attempt(["ann"]).details[0].order.id == old_paid

    for sale, id in ((recent, paid), (old, old_paid)):
        sale.refund(id, restock=True)
        eventually(lambda sale=sale: sale.view().items[0].available == 9)
    assert not old.keys()

    old.event.ends_ms = now_ms() + 3_600_000
    backend.on_broker(lambda broker: broker.provision(old.name, 2))
    assert not old.apply().sale.finished
    eventually(lambda: old.buy("bo", "cy") in (["repeated", "accepted"], ["repeated", "repeated"]))


def test_after_the_loss_of_redis_a_finished_sale_is_not_rebuilt_and_still_answers(backend):
    sale, _ = ended_sale(backend, hours_ago=0)
    eventually(lambda: sale.view().finished)
    sale.lose_redis()
    assert sale.buy("ann", "cy") == ["repeated", "ended"]
    assert (sale.view().items[0].sold, sale.head().epoch, sale.keys()) == (2, 1, [])


def test_a_sale_is_not_finished_while_its_holds_run(backend):
    sale = backend.sale(hold_ms=3_600_000)
    [id] = sale.win("ann")
    sale.event.ends_ms = now_ms()
    sale.drain(), sale.apply()
    assert not backend.ledger.Finish(FinishRequest(head=sale.head())).head.finished
    sale.pay(id)
    assert backend.ledger.Finish(FinishRequest(head=sale.head())).head.finished


def test_a_finished_sale_recovers_a_refund_that_the_database_has_lost(backend):
    sale, paid = ended_sale(backend, hours_ago=0)
    eventually(lambda: not sale.head().watched)
    backend.on_broker(lambda broker: broker.remove(sale.name))
    restore = sale.back_up()
    sale.refund(paid, restock=False)
    sale.apply()
    restore()
    assert sale.recovery().orders == 1
    assert {row["buyer"]: row["state"] for row in sale.rows()} == {"ann": "refunded", "bo": "reserved"}


def test_a_full_redis_is_warned_of_then_serves_reads_and_retries_and_can_be_freed(backend):
    live, large = backend.sale(), backend.sale(items=[{"sku": "shoe", "stock": 100_000}])
    [id] = live.win("ann")
    for batch in range(10):
        large.win(*(f"buyer-{batch}-{number}" for number in range(2000)))

    def limit_memory(share):
        """Of the data alone, as Redis frees its clients' buffers in time."""
        memory = backend.redis.info("memory")
        return backend.redis.config_set(
            "maxmemory", int((memory["used_memory"] - memory["mem_clients_normal"]) * share)
        )

    try:
        eventually(lambda: limit_memory(1.1) and "80% of its maxmemory" in live.view().warning)
        assert float(re.search(r"^seckill_redis_memory_ratio (.*)", metrics(backend.inventory_process), re.M)[1]) > 0.8

        limit_memory(0.8)
        response = live.attempt(["ann", "bo"])
        assert outcome_names(response) == ["repeated", "unavailable"]
        assert "Redis is full" in response.problem and "Redis is full" in live.view().problem
        live.cancel(id)
        backend.redis.delete(live.key("state"))
        eventually(lambda: (view := succeeds(live.view)) and view.items[0].available == 10)

        eventually(lambda: succeeds(lambda: backend.inventory.RetireEvent(pb.RetireEventRequest(event=large.name))))
        assert not large.keys()
        eventually(lambda: live.buy("bo") == ["accepted"])
        assert large.buy("buyer-0-0", "new") == ["repeated", "ended"]
    finally:
        backend.redis.config_set("maxmemory", 0)
