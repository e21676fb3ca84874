"""What the refresh queue and the purge queue have in common: one ImageJob a record, and its trace."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar

from google.protobuf.message import DecodeError

from seckill.broker.interface import Broker
from seckill.image.spans import processing, sending
from seckill.image.versions import check_image_name
from seckill.v1.image_pb2 import ImageJob


class JobQueue(ABC):
    """Sends jobs, and is their Handler for a Consumer."""

    queue: ClassVar[str]

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    @abstractmethod
    async def run(self, job: ImageJob) -> None: ...

    @abstractmethod
    async def give_up(self, job: ImageJob, reason: str) -> None: ...

    async def send(self, job: ImageJob) -> None:
        with sending(self.queue, job):
            await self._broker.publish(self.queue, job.SerializeToString())

    def split(self, record: bytes) -> Sequence[bytes]:
        return [record]

    async def handle(self, jobs: Sequence[bytes]) -> None:
        for job in map(ImageJob.FromString, jobs):
            check_image_name(job.image)
            with processing(self.queue, job):
                await self.run(job)

    async def park(self, job: bytes, reason: str) -> None:
        parsed = ImageJob()
        with suppress(DecodeError):
            parsed = ImageJob.FromString(job)
        await self._broker.publish_dead_letter(self.queue, job, reason=reason, trace_id=parsed.trace_id)
        with processing(self.queue, parsed):
            await self.give_up(parsed, reason)
