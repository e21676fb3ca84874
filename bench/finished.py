"""What finished events cost beside one live sale, on a stack of its own: one of them, and then many."""

import json
import os
import subprocess
import time
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
import grpc
import psutil
import urllib3
from kafka import KafkaAdminClient
from sqlalchemy import text

from bench.support.sales import fill, open_sale, own_stack, stack_process, wait_until
from seckill.runtime.settings import Settings
from seckill.runtime.stores.database import open_engine
from seckill_cli.stack.folder import Folder
from seckill_cli.stack.options import ROLES

# Events are made in waves, so that the broker never has the topics of all of them.
WAVE = 200
WITH_ORDERS, ORDERS = 10, 5
# Long enough for the order service to end its series and for inventory to end its reconcilers.
SETTLE_S = 6
SMALL = {"items": [{"sku": "shoe", "stock": 100}], "queue": {"partitions": 1}, "workers": {"min": 0, "max": 1}}


def folder() -> Folder:
    return Folder(Path(os.environ["SECKILL_STACK_DIR"]))


def samples(*roles: str) -> list[str]:
    """The lines of the metrics of these roles, or of all of Seckill's processes."""
    lines = []
    for group in json.loads(folder().targets.read_text()):
        if group["labels"]["instance"].startswith(roles or (*ROLES, "worker")):
            lines += (
                urllib3.request("GET", f"http://{group['targets'][0]}/metrics", timeout=60).data.decode().splitlines()
            )
    return [line for line in lines if not line.startswith("#")]


def apply(names: list[str], *, ends: str) -> None:
    kind = {"apiVersion": "seckill.dev/v1alpha1", "kind": "SeckillEvent"}
    spec = {**SMALL, "startsAt": "2020-01-01T00:00:00Z", "endsAt": ends}
    items = [{**kind, "metadata": {"name": name}, "spec": spec} for name in names]
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    command = ["kubectl", "apply", "--server-side", "--validate=false", "-f", "-"]
    subprocess.run(command, input=manifest, text=True, check=True, stdout=subprocess.DEVNULL)


def wait_until_awake_at_most(count: int) -> None:
    def awake() -> float:
        return next(float(line.split()[1]) for line in samples("operator") if "operator_awake_events" in line)

    time.sleep(2)  # the gauge is set by the operator's next poll
    wait_until(lambda: awake() <= count, "the events to finish", 1)


def add_finished(count: int) -> None:
    names = [f"past-{uuid.uuid4().hex[:8]}" for _ in range(count)]
    if sold := names[:WITH_ORDERS]:
        apply(sold, ends="2099-01-01T00:00:00Z")
    for name in sold:
        fill(name, ORDERS)
    for start in range(0, count, WAVE):
        # Ended just now, so that they still have their gates in Redis.
        apply(names[start : start + WAVE], ends=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()))
        wait_until_awake_at_most(WAVE)
    wait_until_awake_at_most(1)
    time.sleep(SETTLE_S)


def cpu_s(*names: str) -> float:
    processes = [stack_process(path.name) for path in folder().pids.iterdir() if path.name.startswith(names)]
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def idle_costs(idle_s: float) -> dict[str, float]:
    engine = open_engine(Settings())

    def totals() -> tuple[float, float, float]:
        with engine.connect() as connection:
            statements = int(connection.execute(text("SHOW GLOBAL STATUS LIKE 'Questions'")).one()[1])
        return 100 * cpu_s(*ROLES, "worker"), 100 * cpu_s("database"), statements

    before, began = totals(), time.monotonic()
    time.sleep(idle_s)
    rates = [(now - then) / (time.monotonic() - began) for then, now in zip(before, totals(), strict=True)]
    engine.dispose()
    names = ("Seckill's idle CPU, % of a core", "The database's idle CPU, % of a core", "Idle SQL statements a second")
    return dict(zip(names, rates, strict=True))


def partitions() -> int:
    admin = KafkaAdminClient(bootstrap_servers=os.environ["SECKILL_BROKER_URL"].removeprefix("kafka://"))
    try:
        return sum(len(topic["partitions"]) for topic in admin.describe_topics() if not topic["name"].startswith("__"))
    finally:
        admin.close()


def seconds_to_sell_again(event: str, buyer: int) -> float:
    def sells() -> bool:
        with suppress(grpc.RpcError):
            fill(event, 1, start=buyer)
            return True
        return False

    processes, began = [stack_process("redis"), stack_process("inventory")], time.monotonic()
    for process in processes:
        process.kill()
    for process in processes:
        wait_until(partial(_has_ended, process), "the restart", 0.01)
    wait_until(sells, "a purchase", 0.05)
    return time.monotonic() - began


def _has_ended(process: psutil.Process) -> bool:
    return not process.is_running()


@click.command(help=__doc__)
@click.option("--events", default=1000, show_default=True, type=click.IntRange(min=2))
@click.option("--idle-s", default=30.0, show_default=True, help="30 s covers one of the operator's periodic lists.")
def main(events: int, idle_s: float) -> None:
    results = []
    with own_stack(), open_sale(workers={"max": 1}) as live:
        fill(live, ORDERS)
        for number, added in enumerate((1, events - 1)):
            add_finished(added)
            result = idle_costs(idle_s) | {"Partitions": partitions(), "Series": len(samples())}
            result["Seconds to sell after a restart"] = seconds_to_sell_again(live, ORDERS + number)
            results.append(result)
    one, many = results
    print(f"{'Finished events':<40}{1:>10}{events:>10,}{'Ratio':>10}")
    for name in one:
        ratio = f"{many[name] / one[name]:.2f}" if one[name] else "-"
        print(f"{name:<40}{one[name]:>10,.1f}{many[name]:>10,.1f}{ratio:>10}")


if __name__ == "__main__":
    main()
