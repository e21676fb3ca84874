"""Purchases on their way to inventory and back, one batch in flight for each event.

This is the batching of `Batcher` across two threads and without futures: the server's thread appends to an
event's queue and wakes the event loop only if that queue was idle; the loop answers a whole batch in one pass.
"""

import asyncio
import logging
import threading
from collections import Counter
from collections.abc import Coroutine
from contextlib import nullcontext
from contextvars import Context
from time import monotonic
from typing import Any

import msgspec
from prometheus_client import Gauge, Histogram

from seckill.gateway.clients.orders import OrderLookup, owned
from seckill.gateway.http import metrics
from seckill.gateway.http.requests import Request
from seckill.gateway.http.responses import JSON, UNAVAILABLE, Response, refused
from seckill.gateway.purchase import outcomes
from seckill.gateway.purchase.leases import Leases
from seckill.gateway.purchase.streams import DEADLINE_S, PurchaseStreams
from seckill.runtime.concurrency.semaphore import LapsingSemaphore
from seckill.runtime.rpc.client import Downstream
from seckill.runtime.telemetry.failure_log import FailureLog
from seckill.sale.refusals import Refusal, Unavailable
from seckill.sale.views import OrderView, money_view, order_view, time_view, to_json
from seckill.v1 import inventory_pb2 as gate

log = logging.getLogger(__name__)
WAITING = Gauge("seckill_gateway_waiting_purchases", "Purchases waiting for their batch.")
BATCH = Histogram("seckill_gateway_batch_size", "Attempts in a call to inventory.", buckets=(1, 4, 16, 64, 256, 1024))

MAX_BATCH = 1000
MAX_WAIT_S = 3
# A batch that waits for a slot here keeps growing, where in inventory it would not.
CALLS_AT_ONCE = 3
SLOW_CALL_S = 0.02
LEDGER_WAIT_S = 0.3
RUSH_BATCH = 8
MAX_LINGER_MS = 4
_ACCEPTED_HEADERS = (JSON,)


class Purchase(msgspec.Struct, gc=False):
    request: Request
    buyer: str
    key: str
    sku: str
    quantity: int
    event_token: bool
    since: float


class PurchaseQueues:
    def __init__(self, inventory: Downstream, orders: OrderLookup, *, max_waiting: int) -> None:
        self.leases = Leases()
        self.streams = PurchaseStreams(inventory)
        self._breaker, self._orders, self._max_waiting = inventory.breaker, orders, max_waiting
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._slots = LapsingSemaphore(CALLS_AT_ONCE, lapse_s=SLOW_CALL_S)
        self._queues: dict[str, list[Purchase]] = {}
        self._waiting = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._failures = FailureLog(log, "Purchases of {event} are failing", quiet_s=5)
        WAITING.set_function(lambda: self._waiting)

    def submit(self, event: str, purchase: Purchase) -> None:
        """From either thread. The purchase's request is answered, whatever happens."""
        with self._lock:
            queue = self._queues.get(event)
            if self._waiting < self._max_waiting:
                if queue is None:
                    queue = self._queues[event] = []
                    self._loop.call_soon_threadsafe(self._spawn, self._run(event, queue), context=Context())
                elif self._breaker.is_open:  # the batch in flight is a probe: no one queues behind it
                    queue = None
                if queue is not None:
                    queue.append(purchase)
                    self._waiting += 1
                    return
        purchase.request.send(UNAVAILABLE)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _take(self, queue: list[Purchase], most: int) -> list[Purchase]:
        batch = queue[:most]
        del queue[:most]
        self._waiting -= len(batch)
        return batch

    async def _run(self, event: str, queue: list[Purchase]) -> None:
        batch: list[Purchase] = []
        while True:
            await _linger(queue, len(batch))
            with self._lock:
                if not queue:
                    del self._queues[event]
                    return
            async with self._slots.slot() if len(self._queues) > 1 else nullcontext():
                with self._lock:
                    batch = self._take(queue, MAX_BATCH)
                await self._send(event, batch, queue)

    async def _send(self, event: str, batch: list[Purchase], queue: list[Purchase]) -> None:
        started = monotonic()
        try:
            if batch := _shed_older(batch, started - MAX_WAIT_S):
                self._answer(event, batch, await self._decide(event, batch))
        except Exception as error:
            if isinstance(error, Unavailable) and monotonic() - started >= DEADLINE_S * 0.9:
                # Those behind have waited long enough. And one timeout would hardly register with the breaker.
                with self._lock:
                    batch += self._take(queue, len(queue))
                for _ in batch[:4]:
                    self._breaker.record(error)
            self._fail(event, batch, error)

    async def _decide(self, event: str, batch: list[Purchase]) -> gate.PurchaseResponse:
        known = self.leases.known(event)
        message = gate.PurchaseStreamRequest(
            purchase=gate.PurchaseRequest(event=event, known_keys=known.position if known else gate.KeyLogPosition())
        )
        add = message.purchase.attempts.add
        for each in batch:
            add(
                buyer=each.buyer,
                key=each.key,
                sku=each.sku,
                quantity=each.quantity,
                trace_id=each.request.trace_id,
                event_token=each.event_token,
            )
        BATCH.observe(len(batch))
        asked_at = monotonic()
        response = await self.streams.exchange(message)
        if response.HasField("lease"):
            self.leases.grant(event, known, response.lease, asked_at)
        if response.problem and gate.OUTCOME_UNAVAILABLE in response.outcomes:
            self._failures.failed(response.problem, event=event)
        else:
            self._failures.succeeded()
        return response

    def _answer(self, event: str, batch: list[Purchase], response: gate.PurchaseResponse) -> None:
        decided, ids = list(response.outcomes), list(response.order_ids)
        details = {detail.index: detail for detail in response.details}
        prices = {sku: money_view(price) for sku, price in response.prices.items()}
        at, expires = time_view(response.accepted_ms), time_view(response.expires_ms)
        repeats, early, wait_ms, accepted = [], [], 0, gate.OUTCOME_ACCEPTED
        for index, (each, outcome) in enumerate(zip(batch, decided, strict=True)):
            request, detail = each.request, details.get(index)
            span_id = detail.caller_span_id if detail else ""
            if outcome == accepted:
                order = OrderView(
                    ids[index],
                    "queued",
                    event,
                    each.buyer,
                    each.sku,
                    each.quantity,
                    prices.get(each.sku),
                    at,
                    expires,
                    at,
                    request.trace_id,
                )
                request.send(Response(202, _ACCEPTED_HEADERS, to_json(order)), span_id)
                if span_id:
                    request.log(202, span_id)
            elif outcome == gate.OUTCOME_REPEATED and detail:
                repeats.append((each, detail))
            elif outcome == gate.OUTCOME_REOPENING and detail:
                early.append(each)
                wait_ms = max(wait_ms, detail.retry_after_ms, 10)
            else:
                request.send(outcomes.refusal(outcome, detail), span_id or None)
        for outcome, count in Counter(decided).items():
            metrics.purchases[event, outcomes.NAMES.get(outcome, "unknown")] += count
        if repeats:
            self._spawn(self._answer_repeats(event, repeats))
        if early:
            self._spawn(self._resubmit(event, early, wait_ms / 1000))

    async def _answer_repeats(self, event: str, repeats: list[tuple[Purchase, gate.OutcomeDetail]]) -> None:
        stored = await self._orders.stored_within(LEDGER_WAIT_S, event, [detail.order.id for _, detail in repeats])
        for each, detail in repeats:
            order = stored.get(detail.order.id) or owned(detail.order, event, each.buyer)
            answer = Response(202, _ACCEPTED_HEADERS, to_json(order_view(order)))
            each.request.send(answer, detail.caller_span_id or None)

    async def _resubmit(self, event: str, early: list[Purchase], wait_s: float) -> None:
        if early := _shed_older(early, monotonic() + wait_s - MAX_WAIT_S):
            await asyncio.sleep(wait_s)
        for each in early:
            self.submit(event, each)

    def _fail(self, event: str, batch: list[Purchase], error: Exception) -> None:
        if isinstance(error, Refusal):
            self._failures.failed(error, event=event)
        else:
            log.error("A batch of purchases failed", exc_info=error)
        answer = refused(error) if isinstance(error, Refusal) else UNAVAILABLE
        for each in batch:
            each.request.send(answer)


async def _linger(queue: list[Purchase], previous: int) -> None:
    """After a large batch, waits for the next to grow: a call costs as much for one purchase as for twenty."""
    for _ in range(MAX_LINGER_MS if previous >= RUSH_BATCH else 0):
        if len(queue) >= previous // 2:
            return
        await asyncio.sleep(0.001)


def _shed_older(batch: list[Purchase], oldest: float) -> list[Purchase]:
    kept = [each for each in batch if each.since >= oldest]
    if len(kept) < len(batch):
        for each in batch:
            if each.since < oldest:
                each.request.send(UNAVAILABLE)
    return kept
