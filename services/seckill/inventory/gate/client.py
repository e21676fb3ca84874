"""The gate: one event's keys in Redis, reached only through the scripts in lua/."""

from functools import lru_cache
from importlib.resources import files
from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import ResponseError

from seckill.inventory.gate.shapes import (
    AttemptDetails,
    Batch,
    Decision,
    GateStatus,
    GateView,
    ItemCounts,
    Winners,
    decode,
    encode,
    order_of,
)
from seckill.runtime.concurrency.breaker import Breaker
from seckill.runtime.stores.redis import redis_errors
from seckill.sale.ids import BUYER_HASH_LENGTH, KEY_HASH_LENGTH
from seckill.sale.limits import MAX_LEASED_ORDERS
from seckill.sale.orders import price_text
from seckill.sale.refusals import Unavailable
from seckill.v1.inventory_pb2 import BuyersOrders, Outcome
from seckill.v1.ledger_pb2 import ListTransitionsResponse, SnapshotResponse, Totals
from seckill.v1.sale_pb2 import LIFECYCLE_ACTIVE, Definition, Order, OrderState, TokenBucket

# Lua can pass about 8,000 values to one command, and a batch writes two for each attempt.
MAX_BATCH = 2000
LEASE_MS = 500
STALE_MS = 1000
MAX_OUTBOX_BATCHES = 256
CLUSTER_BREAKERS = 32

_KEYS = ("state", "definition", "items", "orders", "buyers", "outbox", "key-log", "buckets", "old-buckets")
_CONSTANTS = {
    "LEASE_MS": LEASE_MS,
    "STALE_MS": STALE_MS,
    "MAX_OUTBOX_BATCHES": MAX_OUTBOX_BATCHES,
    "MAX_LEASED_ORDERS": MAX_LEASED_ORDERS,
    "BUYER_HASH_LENGTH": BUYER_HASH_LENGTH,
    "KEY_HASH_LENGTH": KEY_HASH_LENGTH,
    **{name.removeprefix("OUTCOME_"): number for name, number in Outcome.items() if number},
    **{name.removeprefix("ORDER_STATE_"): number for name, number in OrderState.items() if number},
}


class GateClosed(Unavailable):
    """The event's keys cannot be trusted, or a fence is under way."""


def _sources() -> dict[str, str]:
    sources = {
        path.name.removesuffix(".lua"): path.read_text() for path in files(__package__).joinpath("lua").iterdir()
    }
    constants = f"local {', '.join(_CONSTANTS)} = {', '.join(map(str, _CONSTANTS.values()))}\n"
    common = sources.pop("common")
    return {name: constants + common + source for name, source in sources.items()}


def _bucket(bucket: TokenBucket) -> dict[str, float] | bool:
    if bucket.per_second <= 0:
        return False
    return {"token_us": 1e6 / bucket.per_second, "depth_us": max(1, bucket.burst) * 1e6 / bucket.per_second}


def _terms(definition: Definition) -> tuple[bytes, bytes]:
    """A definition as the scripts read it, and as it is."""
    event = definition.event
    terms = {
        "revision": definition.revision,
        "starts_ms": event.starts_ms,
        "ends_ms": event.ends_ms if definition.lifecycle == LIFECYCLE_ACTIVE else 0,
        "paused": event.paused or definition.halted,
        "limit": event.limit_per_buyer,
        "hold_ms": event.hold_ms,
        "require_event_token": event.require_event_token,
        "event_bucket": _bucket(event.event_bucket),
        "buyer_bucket": _bucket(event.buyer_bucket),
        "items": {
            i.sku: {"stock": i.stock, "limit": i.limit_per_buyer, "price": price_text(i.price)} for i in event.items
        },
    }
    return encode(terms), definition.SerializeToString()


class Gate:
    def __init__(self, redis: Redis, prefix: str) -> None:
        self.redis, self._prefix = redis, prefix
        # In a cluster, a dead shard must not close the events of the others.
        ranges = CLUSTER_BREAKERS if isinstance(redis, RedisCluster) else 0
        self._breakers = [Breaker(f"redis/{n}") for n in range(ranges)] or [Breaker("redis")]
        self._scripts = {name: redis.register_script(source) for name, source in _sources().items()}
        self._places = lru_cache(maxsize=1024)(self._place)

    def key(self, event: str, name: str) -> str:
        """The braces put all of an event's keys in one slot of a cluster."""
        return f"{self._prefix}:{{{event}}}:{name}"

    def _place(self, event: str) -> tuple[list[bytes], Breaker]:
        breaker = self._breakers[key_slot(event.encode()) * len(self._breakers) // REDIS_CLUSTER_HASH_SLOTS]
        return [self.key(event, name).encode() for name in _KEYS], breaker

    async def _run(self, script: str, event: str, *arguments: bytes | str | int) -> Any:
        keys, breaker = self._places(event)
        with breaker, redis_errors():
            try:
                return await self._scripts[script](keys, arguments)
            except ResponseError as error:
                code, _, cause = str(error).partition(" ")
                if code != "CLOSED":
                    raise
        raise GateClosed(f"The gate of {event} is closed: {cause}.")

    async def decide(self, event: str, batch: Batch, details: AttemptDetails) -> Decision:
        return decode(await self._run("purchase", event, encode(batch), encode(details)), type=Decision)

    async def settle(self, event: str, epoch: int, batch: int) -> None:
        await self._run("settle", event, epoch, batch)

    async def unsettled(self, event: str, epoch: int, batch: int) -> Winners | None:
        entry = await self._run("unsettled", event, epoch, batch)
        return decode(entry, type=Winners) if entry else None

    async def key_log(self, event: str, epoch: int, start: int, end: int) -> str:
        return str(await self._run("key_log", event, epoch, start, end), "ascii") if end > start else ""

    async def status(self, event: str) -> GateStatus:
        return decode((await self._run("read", event, 0))[0], type=GateStatus)

    async def view(self, event: str) -> GateView:
        status, definition, items = await self._run("read", event, 1)
        counts = {
            sku.decode(): decode(item, type=ItemCounts) for sku, item in zip(items[::2], items[1::2], strict=True)
        }
        return GateView(decode(status, type=GateStatus), Definition.FromString(definition), counts)

    async def find(self, event: str, ids: list[str], buyer_hashes: list[str]) -> tuple[list[Order], list[BuyersOrders]]:
        def orders_of(found: list[Any]) -> list[Order]:
            return [order_of(event, id, entry) for id, entry in found]

        by_id, by_buyer = decode(await self._run("find", event, encode(ids), encode(buyer_hashes)))
        return orders_of(by_id), [BuyersOrders(orders=orders_of(found), complete=whole) for found, whole in by_buyer]

    async def define(self, event: str, definition: Definition) -> None:
        await self._run("define", event, *_terms(definition))

    async def follow(self, event: str, epoch: int, after: int, page: ListTransitionsResponse) -> int:
        transitions = [(t.sequence, t.order_id, t.state, t.releases) for t in page.transitions]
        return int(await self._run("follow", event, epoch, after, encode(transitions)))

    async def stamp(self, event: str, epoch: int) -> int:
        return int(await self._run("stamp", event, epoch))

    async def load(self, event: str, epoch: int, loaded: int, page: SnapshotResponse) -> int:
        columns = (page.ids, page.skus, page.quantities, page.states, page.accepted_ms, page.expires_ms, page.prices)
        return int(await self._run("load", event, epoch, loaded, encode([column[:] for column in columns])))

    async def open(self, event: str, epoch: int, totals: Totals) -> None:
        items = [
            {
                "sku": item.sku,
                "granted": item.reserved + item.paid + item.withheld + item.released,
                "released": item.released,
                "final": item.paid + item.withheld,
            }
            for item in totals.items
        ]
        ledger = {"orders": totals.head.orders, "transition": totals.head.transition, "items": items}
        await self._run("open", event, epoch, encode(ledger), *_terms(totals.definition))

    async def remove(self, event: str) -> None:
        keys, breaker = self._places(event)
        with breaker, redis_errors():
            await self.redis.unlink(*keys)
