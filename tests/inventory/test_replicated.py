"""A Redis that has had replicas may have been deposed without knowing."""

from contextlib import closing

import redis

from tests.support.backend import Backend, stopped
from tests.support.waiting import eventually


def test_it_refuses_nobody_for_good_unless_the_ledger_confirms_its_epoch(servers, kafka_url, mysql_url):
    primary = servers.start("redis")
    with closing(Backend(servers, primary.url, kafka_url, servers.migrate(mysql_url))) as backend:
        replica = servers.start("redis")
        with closing(redis.Redis.from_url(replica.url)) as client:
            client.config_set("masterauth", primary.password)
            client.replicaof("127.0.0.1", primary.port)
        eventually(lambda: backend.redis.info()["repl_backlog_active"])
        sale = backend.sale(items=[{"sku": "shoe", "stock": 1}])
        sale.win("a")
        attempts = ["a", "b", ("a", "another key")]
        assert sale.buy(*attempts) == ["repeated", "sold_out", "limit_reached"]
        with stopped(backend.order_process):
            assert sale.buy(*attempts) == ["repeated", "unavailable", "unavailable"]
