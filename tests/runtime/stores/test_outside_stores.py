"""A whole sale on outside stores, and what the event says when one of them shuts Seckill out."""

import pytest

from tests.support.documented_grants import redis_acl
from tests.support.topologies import PASSWORD, RedisCluster, admin
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_a_sale_runs_on_a_restricted_cluster_and_rabbitmq_and_reports_refused_logins(servers, make_stack, rabbitmq_url):
    tls = servers.certificates()
    cluster = RedisCluster(servers, replicas=False, tls=tls, node_timeout_ms=30_000)
    database = servers.start("postgresql")
    database.execute("CREATE USER shop PASSWORD 'sql-secret'")
    database.execute("CREATE DATABASE shop OWNER shop")

    def set_redis_user(*rules):
        for node in cluster.nodes:
            admin(node).execute_command("ACL", "SETUSER", "shop", *rules)
            admin(node).execute_command("CLIENT", "KILL", "USER", "shop")

    set_redis_user("on", f">{PASSWORD}", *redis_acl("seckill"))
    stack = make_stack(
        redis_url=cluster.url.replace("default:", "shop:"),
        broker_url=rabbitmq_url,
        database_url=f"postgresql://shop:sql-secret@{database.address}/shop",
        env={"SECKILL_REDIS_TLS_DIR": str(tls)},
    )
    event = stack.apply_event(stock=5)

    def answer(buyer):
        return eventually(lambda: (reply := stack.buy(event, buyer)).status != 503 and reply)

    answers = [answer(f"buyer-{number}") for number in range(8)]
    assert [reply.status for reply in answers] == [202] * 5 + [409] * 3
    pay = f"/v1/events/{event}/orders/{answers[0].json()['id']}/pay"
    eventually(lambda: stack.shop("POST", pay, json={"reference": "r"}).status == 200)
    assert [(item["reserved"], item["paid"]) for item in stack.drained(event)["items"]] == [(4, 1)]
    assert stack.shop("PUT", "/v1/products/shoe", json={"title": "Shoe"}).status < 300
    eventually(lambda: stack.get("/v1/products/shoe").status == 200)
    denied = [entry for node in cluster.nodes for entry in admin(node).acl_log()]
    assert not denied

    def is_reported(line):
        conditions = stack.event(event)["status"]["conditions"]
        assert any(line in condition["message"] for condition in conditions), conditions
        logs = "".join(stack.log(name) for role in ("inventory", "order", "operator") for name in stack.names(role))
        assert "secret" not in f"{conditions}{logs}"
        return line in logs

    set_redis_user("resetpass", ">another")
    eventually(lambda: is_reported("Redis refused the login; check the user in SECKILL_REDIS_URL"), 120, 1)
    set_redis_user(f">{PASSWORD}")
    database.execute("ALTER USER shop PASSWORD 'another'")
    database.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'shop'")
    stack.apply_event(event, stock=6, wait=False)
    eventually(lambda: is_reported("The database refused the login; check the user in SECKILL_DATABASE_URL"), 120, 1)
