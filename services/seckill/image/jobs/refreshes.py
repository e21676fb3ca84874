"""Refresh jobs.

A job is a ticket, which is a time by Redis's clock, and any run that begins after that time settles it. So an image
needs only four tickets in Redis: the last that is waiting, running, done and failed. Requests join the waiting ticket,
and a run closes it before reading the original, so a request during a run gets a ticket, and a run, of its own.
A ticket above all four was lost with Redis, and asking after it queues it again.
"""

import logging
import re
from contextlib import suppress
from hashlib import sha256
from typing import Any

from prometheus_client import Counter

from seckill.broker.interface import Broker
from seckill.image.jobs.publisher import ImagePublisher
from seckill.image.jobs.queue import JobQueue
from seckill.image.store.redis import ImageRedis
from seckill.runtime.stores.redis import redis_errors
from seckill.sale.refusals import Code, Refusal, Unavailable
from seckill.v1.image_pb2 import REFRESH_STATE_QUEUED, ImageJob, Refresh, RefreshState

log = logging.getLogger(__name__)

KEEP_MS = 24 * 3600 * 1000
# A waiting job's record is sent again after this long, in case Redis lost the stream and kept the ticket.
RESEND_AFTER_MS = 30_000
# A file that kills the process must not do so for ever.
MAX_CRASHES = 3

REFRESHES = Counter("seckill_image_refreshes", "Refresh jobs that ended.", ["outcome"])

_TICKETS = """
local function ticket(name) return tonumber(redis.call('HGET', KEYS[1], name)) or 0 end
local asked, waiting, running = tonumber(ARGV[1]), ticket('waiting'), ticket('running')
local done, failed = ticket('done'), ticket('failed')
"""
# Takes a ticket, or 0 for a new job. Returns its state, the ticket that will settle it, and an error or "unsent".
_ASK = f"""{_TICKETS}
if asked > 0 then
  if asked <= done then return {{'DONE', asked, ''}} end
  if asked <= failed then return {{'FAILED', asked, redis.call('HGET', KEYS[1], 'error')}} end
  if asked <= running then return {{'RUNNING', asked, ''}} end
end
if waiting < asked or waiting <= math.max(running, done, failed) then
  local time = redis.call('TIME')
  waiting = math.max(time[1] * 1000000 + time[2], asked, running + 1, done + 1, failed + 1)
  redis.call('HSET', KEYS[1], 'waiting', waiting)
  redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
return {{'QUEUED', waiting, tonumber(redis.call('GET', KEYS[2])) == waiting and '' or 'unsent'}}
"""
# Returns the ticket that this run settles, or 0 if there is nothing to do, and how many runs never ended.
_BEGIN = f"""{_TICKETS}
if asked <= math.max(done, failed) then return {{0, 0}} end
running = math.max(asked, waiting, running)
redis.call('HSET', KEYS[1], 'running', running)
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return {{running, redis.call('HINCRBY', KEYS[1], 'unended', 1) - 1}}
"""
_GIVE_UP = f"""{_TICKETS}
if asked > failed then redis.call('HSET', KEYS[1], 'failed', asked, 'error', ARGV[3]) end
redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""


def job_id(image: str, ticket: int) -> str:
    """Has a checksum, which tells a mistyped id from that of a lost job."""
    return f"{ticket:013x}{sha256(f'{image}/{ticket}'.encode()).hexdigest()[:11]}"


class RefreshQueue(JobQueue):
    queue = "_image-refreshes"

    def __init__(self, broker: Broker, redis: ImageRedis, publisher: ImagePublisher) -> None:
        super().__init__(broker)
        self._redis, self._publisher = redis, publisher

    async def request(self, image: str) -> Refresh:
        return await self._ask(image, 0)

    async def find(self, image: str, job: str) -> Refresh:
        ticket = int(job[:13], 16) if re.fullmatch("[0-9a-f]{24}", job) else 0
        if not ticket or job != job_id(image, ticket):
            raise Refusal(Code.NOT_FOUND, f"The image {image} has no such refresh.")
        return await self._ask(image, ticket)

    async def _eval(self, script: str, image: str, ticket: int, error: str = "") -> Any:
        keys = self._redis.key(image, "tickets"), self._redis.key(image, "sent")
        with redis_errors():
            return await self._redis.client.eval(script, 2, *keys, ticket, KEEP_MS, error)

    async def _ask(self, image: str, asked: int) -> Refresh:
        state, ticket, detail = await self._eval(_ASK, image, asked)
        refresh = Refresh(
            id=job_id(image, asked or ticket), image=image, state=RefreshState.Value(f"REFRESH_STATE_{state.decode()}")
        )
        if refresh.state != REFRESH_STATE_QUEUED:
            refresh.error = detail.decode()
        elif detail:
            await self.send(ImageJob(image=image, ticket=ticket))
            with redis_errors():
                await self._redis.client.set(self._redis.key(image, "sent"), ticket, px=RESEND_AFTER_MS)
        return refresh

    async def run(self, job: ImageJob) -> None:
        tickets = self._redis.key(job.image, "tickets")
        async with self._publisher.lock(job.image) as lock:
            ticket, crashes = await self._eval(_BEGIN, job.image, job.ticket)
            if not ticket:
                return
            try:
                if crashes >= MAX_CRASHES:
                    raise Refusal(Code.TOO_LARGE, f"The image service died {crashes} times on this file.")
                await self._publisher.refresh(job.image, lock)
            except Unavailable:
                raise
            except Refusal as refusal:  # the file is at fault, so a retry would fail too
                await self.give_up(ImageJob(image=job.image, ticket=ticket), refusal.detail)
            else:
                await lock.as_owner("HSET", tickets, "done", ticket)
                REFRESHES.labels("done").inc()
            finally:
                with suppress(Unavailable), redis_errors():
                    await self._redis.client.hdel(tickets, "unended")

    async def give_up(self, job: ImageJob, reason: str) -> None:
        await self._eval(_GIVE_UP, job.image, job.ticket, reason)
        REFRESHES.labels("failed").inc()
        log.warning("The refresh of the image %s failed, and its old picture stays: %s", job.image, reason)
