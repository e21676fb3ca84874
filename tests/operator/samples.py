"""Specs and sales for the tests of pure functions."""

from seckill.v1.inventory_pb2 import ItemStatus, Sale
from seckill.v1.sale_pb2 import LIFECYCLE_ACTIVE, Definition, Event, Item
from seckill_operator.desired.spec import ScalingPolicy, Spec

WARM_UP_MS = 300_000
STARTS_MS, ENDS_MS = 1_000_000, 2_000_000
OPEN_MS = 1_500_000


def a_spec(*, low=1, high=6, target=5000, partitions=6, generation=1, stock=10):
    items = [Item(sku="shoe", stock=stock)]
    event = Event(name="drop", starts_ms=STARTS_MS, ends_ms=ENDS_MS, partitions=partitions, items=items)
    return Spec("uid", generation, event, ScalingPolicy(low, high, WARM_UP_MS, target))


def a_sale(spec, *, sold=0, backlog=0, now_ms=OPEN_MS, halted=False):
    return Sale(
        definition=Definition(event=spec.event, lifecycle=LIFECYCLE_ACTIVE, halted=halted),
        now_ms=now_ms,
        items=[ItemStatus(sku="shoe", sold=sold, available=max(0, spec.event.items[0].stock - sold))],
        backlog=backlog,
    )
