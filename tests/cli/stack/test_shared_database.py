"""Two stacks and one database."""

import re

import pytest

from seckill_cli.stack.folder import StackError
from tests.support.cli import seckill
from tests.support.waiting import eventually


def test_a_second_stack_refuses_the_database_of_the_first_and_says_why(stack, tmp_path, redis_url, kafka_url):
    event = stack.apply_event(workers={"min": 0})
    stores = ["--database-url", stack.env["SECKILL_DATABASE_URL"], "--redis-url", redis_url, "--broker-url", kafka_url]
    try:
        done = stack.run("seckill", "up", "--detach", "--dir", str(tmp_path), *stores, check=False)
    finally:
        left_running = seckill({}, "down", "--dir", str(tmp_path)).output
    assert done.returncode == 1
    assert f"belongs to the release {stack.folder.path}#" in done.stderr
    assert "--take-database move-" in done.stderr
    assert left_running.startswith("No stack is running")
    assert stack.buy(event, "ann").status == 202
    stack.delete_event(event)


@pytest.mark.slow
def test_the_documented_move_carries_a_sale_to_a_new_stack(make_stack, tmp_path, postgresql_url, kafka_url, prefix):
    stores = {"database_url": postgresql_url, "broker_url": kafka_url}
    old = make_stack(**stores, env={"SECKILL_PREFIX": f"{prefix}-old"})
    event = old.apply_event(stock=2)
    id = old.buy(event, "ann").json()["id"]
    old.run("seckill", "pause", event)
    old.drained(event)
    old.close()

    with pytest.raises(StackError) as refusal:
        make_stack(tmp_path, **stores, env={"SECKILL_PREFIX": prefix})
    code = re.search(r"--take-database (\S+)`", refusal.value.message)[1]
    new = make_stack(tmp_path, **stores, take_database=code, env={"SECKILL_PREFIX": prefix})
    assert "The database has moved" in new.log("migrate")
    new.apply_event(event, stock=2)
    eventually(lambda: new.buy(event, "bob").json()["code"] == "paused")
    new.run("seckill", "resume", event)
    assert new.buy(event, "ann").json()["id"] == id
    eventually(lambda: new.buy(event, "bob").status == 202)
    eventually(lambda: new.buy(event, "cat").json()["code"] == "sold_out")
    assert new.drained(event)["items"][0]["reserved"] == 2
