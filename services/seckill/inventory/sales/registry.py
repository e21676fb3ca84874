"""All the events that this replica keeps. It polls the ledger's heads, and runs a keeper for each."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from seckill.inventory.gate.client import Gate, GateClosed
from seckill.inventory.gate.shapes import ItemCounts, View
from seckill.inventory.ledger import Ledger
from seckill.inventory.purchase.outbox import Outbox
from seckill.inventory.recovery.fence import REBUILDS, Fence, FenceBusy
from seckill.inventory.recovery.reconciler import DRIFTS, GateReconciler
from seckill.runtime.concurrency.batching import Batcher
from seckill.runtime.concurrency.single_flight import SingleFlight
from seckill.runtime.process import Process
from seckill.runtime.stores.redis import eviction_problem
from seckill.runtime.telemetry.event_series import forget_other_events
from seckill.sale.ids import is_event_name
from seckill.sale.refusals import Code, Refusal, Unavailable
from seckill.v1.inventory_pb2 import Sale
from seckill.v1.ledger_pb2 import DefineRequest, Head
from seckill.v1.sale_pb2 import LIFECYCLE_CLOSING, LIFECYCLE_PURGED, LIFECYCLE_RETIRED, Definition

log = logging.getLogger(__name__)
T = TypeVar("T")

POLL_S = 0.25
POLL_RETIRED_S = 5
# Heads older than this say nothing of the backlog.
FRESH_S = 2
MAX_REBUILDS_AT_ONCE = 4


class Sales(Collector):
    def __init__(self, process: Process, gate: Gate, ledger: Ledger, outbox: Outbox) -> None:
        self._process, self._gate, self._ledger, self._outbox = process, gate, ledger, outbox
        self._fence, self._rebuilds = Fence(gate, ledger), asyncio.Semaphore(MAX_REBUILDS_AT_ONCE)
        self._keepers: dict[str, tuple[GateReconciler, asyncio.Task[None]]] = {}
        self._definitions: dict[str, Definition] = {}
        self._polled = self._polled_retired = float("-inf")
        self._ledger_problem, self._warning = "The ledger has not been read yet.", ""
        self._sampled: list[Sale] = []
        self._polls: Batcher[None, None, None] = Batcher(self._poll, max_batch=20_000)
        self._retirements: SingleFlight[str, Definition] = SingleFlight()

    async def poll(self) -> None:
        """Returns after a reading of the ledger that began after the call. Callers share it."""
        await self._polls.submit(None, None)

    async def _poll(self, _: None, callers: list[None]) -> list[None]:
        asked, known = time.monotonic(), {name: keeper.head for name, (keeper, _) in self._keepers.items()}
        try:
            heads = await self._ledger.heads(skip_retired=True)
            left = any(head.lifecycle < LIFECYCLE_RETIRED and name not in heads for name, head in known.items())
            if left or asked - self._polled_retired > POLL_RETIRED_S:
                heads, self._polled_retired = await self._ledger.heads(skip_retired=False), asked
                for name in known.keys() - heads.keys():
                    if name in self._keepers and self._keepers[name][0].head is known[name]:
                        self._drop(name)
        except Unavailable as error:
            self._ledger_problem = error.detail
            raise
        for name, head in heads.items():
            # A call may have brought a newer head while this poll was on its way.
            if name not in self._keepers or self._keepers[name][0].head is known.get(name):
                self._keep(head)
        self._polled, self._ledger_problem = asked, "The ledger is slow to answer."
        return callers

    async def check_eviction_policy(self) -> None:
        if (warning := await eviction_problem(self._gate.redis)) and warning != self._warning:
            log.warning(warning)
        self._warning = warning

    def _keep(self, head: Head) -> GateReconciler:
        if head.event not in self._keepers:
            check_s = self._process.settings.check_interval_s
            keeper = GateReconciler(head, self._gate, self._ledger, self._fence, self._outbox, self._rebuilds, check_s)
            self._keepers[head.event] = keeper, self._process.spawn(keeper.run())
        keeper, _ = self._keepers[head.event]
        keeper.hear(head)
        return keeper

    def _drop(self, event: str) -> None:
        if event in self._keepers:
            self._keepers.pop(event)[1].cancel()
        self._definitions.pop(event, None)
        self._outbox.forget(event)
        forget_other_events(self._keepers, DRIFTS, REBUILDS)

    def _is_fresh(self) -> bool:
        return time.monotonic() - self._polled < FRESH_S

    async def gate_closed(self, event: str) -> bool:
        """Starts a rebuild at once. False if the gate is missing because there is no such event."""
        if event not in self._keepers:
            try:
                await asyncio.wait_for(self.poll(), FRESH_S)  # another replica may have just created it
            except (Unavailable, TimeoutError):
                return True
        if event in self._keepers:
            self._keepers[event][0].wake()
        return event in self._keepers

    async def at_gate(self, event: str, read: Callable[[], Awaitable[T]]) -> T:
        try:
            if is_event_name(event):
                return await read()
        except GateClosed:
            if await self.gate_closed(event):
                raise
        raise Refusal(Code.NOT_FOUND, "There is no such event.")

    async def put_in_force(self, event: str) -> None:
        """Returns once the gate is open, with all that the ledger held when the call began."""
        while True:
            head = await self._ledger.head(event)
            if head.lifecycle == LIFECYCLE_PURGED:
                raise Refusal(Code.NOT_FOUND, "The event has been deleted.")
            with suppress(FenceBusy, GateClosed):
                return await self._keep(head).next_pass()

    async def retire(self, event: str) -> Definition:
        """The fence of a large event can outlast its caller's deadline, so it goes on, and a retry joins it."""
        return await self._retirements.share(event, partial(self._retire, event))

    async def _retire(self, event: str) -> Definition:
        definition = (await self._ledger.define(DefineRequest(name=event, lifecycle=LIFECYCLE_CLOSING))).definition
        while definition.lifecycle == LIFECYCLE_CLOSING:
            try:
                async with self._fence.lock(event):
                    if definition.event.purge_on_delete:
                        await self._fence.close_and_drain(event)
                    else:  # the gate stays, to answer repeats
                        await self._fence.rebuild(event, "It was deleted.")
                    retired = DefineRequest(name=event, lifecycle=LIFECYCLE_RETIRED)
                    definition = (await self._ledger.define(retired)).definition
                    self._keep(await self._ledger.head(event))
            except FenceBusy:
                await asyncio.sleep(POLL_S)
                definition = await self._ledger.definition(event)
        return definition

    async def purge(self, event: str) -> None:
        """The keys go first as well as last: once the ledger says "purged", nobody would ask again."""
        if (await self._ledger.head(event)).lifecycle < LIFECYCLE_RETIRED:
            raise Refusal(Code.WRONG_STATE, "Only a retired event can be purged.")
        await self._gate.remove(event)
        purged = await self._ledger.define(DefineRequest(name=event, lifecycle=LIFECYCLE_PURGED))
        if purged.definition.lifecycle == LIFECYCLE_PURGED:
            self._drop(event)
            await self._gate.remove(event)

    async def sale(self, event: str) -> Sale:
        return self._sale_of(event, await self.at_gate(event, partial(self._gate.view, event)))

    def _sale_of(self, event: str, view: View) -> Sale:
        sale = Sale(definition=view.definition, now_ms=view.status.now_ms, orders=view.status.orders)
        on_sale = dict.fromkeys(item.sku for item in view.definition.event.items)
        for sku in on_sale | {sku: None for sku, item in view.items.items() if item.granted}:
            item = view.items.get(sku, ItemCounts())
            sold = item.granted - item.released
            sale.items.add(sku=sku, available=max(0, item.available), sold=max(0, sold), held=max(0, sold - item.final))
        sale.warning, sale.problem = self._warning, self._outbox.problem(event)
        if not self._is_fresh():
            sale.problem = sale.problem or self._ledger_problem
        elif event in self._keepers:
            head = self._keepers[event][0].head
            sale.backlog, sale.dead_letters = max(0, sale.orders - head.orders), head.dead_letters
        return sale

    async def all_sales(self) -> list[Sale]:
        if self._polled < 0:
            raise Unavailable(self._ledger_problem)
        return [await self._listed(keeper.head) for keeper, _ in list(self._keepers.values())]

    async def _listed(self, head: Head) -> Sale:
        event, problem = head.event, ""
        if head.lifecycle < LIFECYCLE_RETIRED:
            try:
                sale = self._sale_of(event, await self._gate.view(event))
                self._definitions[event] = sale.definition
                return sale
            except Unavailable as error:
                problem = error.detail
        if event not in self._definitions or self._definitions[event].revision < head.revision:
            self._definitions[event] = await self._ledger.definition(event)
        return Sale(definition=self._definitions[event], now_ms=time.time_ns() // 1_000_000, problem=problem)

    async def sample(self) -> None:
        """A scrape cannot wait for Redis, so it reports the last sample."""
        self._sampled = []
        if self._keepers:
            self._sampled = [sale for sale in await self.all_sales() if sale.items]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        units = GaugeMetricFamily("seckill_units", "Units over all items.", labels=["event", "kind"])
        for sale in self._sampled:
            event = sale.definition.event
            units.add_metric([event.name, "stock"], sum(item.stock for item in event.items))
            for kind in ("available", "held", "sold"):
                units.add_metric([event.name, kind], sum(getattr(item, kind) for item in sale.items))
        yield units
        now, fresh = time.monotonic(), self._is_fresh()
        gauges: dict[str, tuple[str, Callable[[GateReconciler], float | None]]] = {
            "backlog_orders": (
                "Orders accepted and not yet in the ledger.",
                lambda k: max(0, k.status.orders - k.head.orders) if k.status else None,
            ),
            "oldest_queued_seconds": (
                "The age of the oldest order that is not in the ledger.",
                GateReconciler.oldest_queued_s,
            ),
            "ledger_orders": ("Orders in the ledger.", lambda k: k.head.orders if fresh else None),
            "dead_letters_waiting": (
                "Dead letters that are neither redriven nor cancelled.",
                lambda k: k.head.dead_letters,
            ),
            "gate_closed_seconds": ("How long the gate has been closed.", lambda k: now - (k.closed_since or now)),
        }
        keepers = [keeper for keeper, _ in list(self._keepers.values()) if keeper.head.lifecycle < LIFECYCLE_RETIRED]
        for name, (description, read) in gauges.items():
            family = GaugeMetricFamily(f"seckill_{name}", description, labels=["event"])
            for keeper in keepers:
                if (value := read(keeper)) is not None:
                    family.add_metric([keeper.head.event], value)
            yield family
