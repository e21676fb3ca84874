"""The loop that moves deliveries from the outbox to the receiver, and their outcomes back.

First attempts and retries have a lane each, with its own connections, so that neither starves the other: orders that
the receiver rejects or hangs on do not slow new ones, and a long backlog does not put a retry off.
"""

import asyncio
import logging
import random
import secrets
import time
from contextlib import suppress

from prometheus_client import Counter

from seckill.order.webhooks.lane import Lane
from seckill.order.webhooks.leader import TAKEOVER_S, Leadership
from seckill.order.webhooks.outbox import AttemptResult, PendingWebhook, WebhookOutbox
from seckill.order.webhooks.receiver import Failure, Receiver
from seckill.runtime.process import repeat
from seckill.runtime.settings import Settings
from seckill.runtime.stores.database import Database
from seckill.runtime.telemetry.failure_log import FailureLog
from seckill.sale.refusals import Unavailable

log = logging.getLogger(__name__)

POLL_S = 0.25
FIRST_BACKOFF_S = 1
# A connection rests after finding the receiver down, so that a backlog is not thrown at it as fast as it can refuse.
REST_S = 1
LOG_EVERY_S = 10
FAREWELL_S = 2

ATTEMPTS = Counter("seckill_webhook_attempts", "Webhooks posted, by outcome.", ["outcome"])
DELIVERED, FAILED = ATTEMPTS.labels("delivered"), ATTEMPTS.labels("failed")


def backoff_s(failures: int, *, asked_s: float, cap_s: float) -> float:
    doubled = min(cap_s, FIRST_BACKOFF_S * 2.0 ** min(failures - 1, 60))
    return min(cap_s, max(asked_s, doubled * random.uniform(0.5, 1)))


class Sender:
    def __init__(self, settings: Settings, database: Database, receiver: Receiver) -> None:
        self._database, self._receiver, self._cap_s = database, receiver, settings.webhook_max_backoff_s
        for_retries = max(1, settings.webhook_concurrency // 4)
        self._fresh, self._retries = Lane(settings.webhook_concurrency - for_retries), Lane(for_retries)
        self._outbox = WebhookOutbox(Leadership(secrets.token_hex(16)))
        self._send_until = 0.0
        self._in_hand: set[PendingWebhook] = set()
        """Queued, in flight, or with an outcome that is not yet stored."""
        self._outcomes: list[AttemptResult] = []
        self._running_low = asyncio.Event()
        self._failures = FailureLog(
            log, "A webhook to SECKILL_WEBHOOK_URL failed and will be retried", quiet_s=LOG_EVERY_S
        )

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for lane in (self._fresh, self._retries):
                    for _ in range(lane.connections):
                        tasks.create_task(self._work(lane))
                tasks.create_task(repeat(0, self._step, "Reading the webhook outbox"))
        finally:
            # Otherwise the next sender waits to take over, and repeats the last few webhooks.
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(FAREWELL_S):
                    await self._database.transact(self._outbox.hand_over, self._outcomes)

    async def _step(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._running_low.wait(), POLL_S)
        self._running_low.clear()
        asked, outcomes = time.monotonic(), self._outcomes[:]
        settled = {outcome.delivery for outcome in outcomes}
        work = await self._database.transact(
            self._outbox.exchange,
            outcomes,
            in_hand=self._in_hand - settled,
            fresh=self._fresh.demand(),
            retries=self._retries.demand(),
        )
        del self._outcomes[: len(outcomes)]
        self._in_hand -= settled
        if work is None or work.became_leader:
            self._forget_queued()  # another replica may have sent them, and later changes of their orders
        if work is None:
            self._send_until = 0
            return
        self._send_until = asked + TAKEOVER_S / 2
        for delivery in work.webhooks:
            self._in_hand.add(delivery)
            (self._retries if delivery.failures else self._fresh).put(delivery)
        if work.should_repeat:
            self._running_low.set()

    def _forget_queued(self) -> None:
        self._in_hand.difference_update(self._fresh.clear(), self._retries.clear())

    async def _work(self, lane: Lane) -> None:
        while True:
            async with lane.take() as delivery:
                if time.monotonic() >= self._send_until:
                    self._in_hand.discard(delivery)
                    continue
                failure = await self._receiver.deliver(delivery.message)
                (FAILED if failure else DELIVERED).inc()
                if not failure:
                    self._failures.succeeded()
                self._outcomes.append(AttemptResult(delivery, self._plan_retry(delivery, failure) if failure else None))
                if lane.is_low(delivery.queue):
                    self._running_low.set()
                if failure and failure.receiver_is_down:
                    await asyncio.sleep(min(REST_S, self._cap_s))

    def _plan_retry(self, delivery: PendingWebhook, failure: Failure) -> int:
        wait_s = backoff_s(delivery.failures + 1, asked_s=failure.retry_after_s, cap_s=self._cap_s)
        message = delivery.message
        cause = f"{failure.reason}, in attempt {delivery.failures + 1}"
        self._failures.failed(cause, event=message.event, order=message.order_id, failures=delivery.failures + 1)
        return int((time.time() + wait_s) * 1000)
