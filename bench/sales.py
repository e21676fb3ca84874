"""Large sales to measure on, filled through the gate as buyers would fill them."""

import json
import os
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import grpc
import psutil

from seckill.runtime.traces import new_trace_id
from seckill.v1.inventory_pb2 import OUTCOME_ACCEPTED, OUTCOME_REPEATED, Attempt, PurchaseRequest
from seckill.v1.inventory_pb2_grpc import InventoryServiceStub
from seckill_cli.client.shop import Shop

BATCH = 2000
PATIENCE_S = 900


def wait_until(condition: Callable[[], object], what: str, interval_s: float = 0.1) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"Gave up waiting for {what}.")
        time.sleep(interval_s)


def stack_process(name: str) -> psutil.Process:
    return psutil.Process(int(Path(os.environ["SECKILL_STACK_DIR"], "pids", name).read_text()))


@contextmanager
def sold_out_sale(orders: int, **spec: object) -> Iterator[str]:
    """Yields the name of a new event once it has so many stored orders, and deletes the event afterwards."""
    if "SECKILL_STACK_DIR" not in os.environ:
        raise SystemExit("Source a local stack's env file first.")
    name = f"bench-{uuid.uuid4().hex[:8]}"
    item = {"sku": "shoe", "stock": orders, "price": {"amount": "199.00", "currency": "CNY"}}
    spec = {"startsAt": "2020-01-01T00:00:00Z", "endsAt": "2099-01-01T00:00:00Z", "items": [item], **spec}
    spec |= {"workers": {"max": 1}, "deletionPolicy": "Delete"}
    event = {"apiVersion": "seckill.dev/v1alpha1", "kind": "SeckillEvent", "metadata": {"name": name}, "spec": spec}
    _kubectl("apply", "-f", "-", manifest=json.dumps(event))
    try:
        _kubectl("wait", "--for=condition=Ready", "--timeout=120s", f"seckillevent/{name}")
        _buy(name, orders)
        shop = Shop.from_environment()
        wait_until(lambda: shop.sale(name)["backlog"] == 0, "the orders to be stored", 0.5)
        yield name
    finally:
        _kubectl("delete", "--wait=false", f"seckillevent/{name}")


def _kubectl(*arguments: str, manifest: str | None = None) -> None:
    subprocess.run(["kubectl", *arguments], input=manifest, text=True, check=True, stdout=subprocess.DEVNULL)


def _buy(event: str, orders: int) -> None:
    credential = (("authorization", f"Bearer {os.environ['SECKILL_INTERNAL_TOKEN']}"),)
    with grpc.insecure_channel(os.environ["SECKILL_INVENTORY_TARGET"]) as channel:
        gate = InventoryServiceStub(channel)

        def all_win(request: PurchaseRequest) -> bool:
            outcomes = gate.Purchase(request, timeout=30, metadata=credential).outcomes
            return set(outcomes) <= {OUTCOME_ACCEPTED, OUTCOME_REPEATED}

        for first in range(0, orders, BATCH):
            attempts = [
                Attempt(buyer=f"buyer-{number}", key="key", sku="shoe", quantity=1, trace_id=new_trace_id())
                for number in range(first, min(first + BATCH, orders))
            ]
            wait_until(partial(all_win, PurchaseRequest(event=event, attempts=attempts)), "the purchases", 0.5)
