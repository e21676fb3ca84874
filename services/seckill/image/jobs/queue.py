"""What the refresh queue and the purge queue have in common: one ImageJob a record, and its trace."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import ClassVar

from google.protobuf.message import DecodeError
from opentelemetry.trace import SpanKind, use_span

from seckill.broker.interface import Broker
from seckill.image.spans import child_span
from seckill.image.store.layout import check_image_name
from seckill.runtime.telemetry import conventions
from seckill.runtime.telemetry.traces import current_ids, remote_span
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
        with self._span("send", job, SpanKind.PRODUCER):
            job.trace_id, job.span_id = current_ids()
            await self._broker.publish(self.queue, job.SerializeToString())

    def split(self, record: bytes) -> Sequence[bytes]:
        return [record]

    async def handle(self, jobs: Sequence[bytes]) -> None:
        for job in map(ImageJob.FromString, jobs):
            check_image_name(job.image)
            with _trace_of(job), self._span("process", job, SpanKind.CONSUMER):
                await self.run(job)

    async def park(self, job: bytes, reason: str) -> None:
        parsed = ImageJob()
        with suppress(DecodeError):
            parsed = ImageJob.FromString(job)
        await self._broker.publish_dead_letter(self.queue, job, reason=reason, trace_id=parsed.trace_id)
        with _trace_of(parsed), self._span("process", parsed, SpanKind.CONSUMER):
            await self.give_up(parsed, reason)

    def _span(self, operation: str, job: ImageJob, kind: SpanKind) -> AbstractContextManager[object]:
        attributes = {**conventions.messaging("redis", operation, self.queue), conventions.IMAGE: job.image}
        return child_span(f"{operation} {self.queue}", attributes, kind)


def _trace_of(job: ImageJob) -> AbstractContextManager[object]:
    return use_span(remote_span(job.trace_id, job.span_id)) if job.trace_id else nullcontext()
