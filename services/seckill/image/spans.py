"""Spans that continue a request's trace, through the queues too, and never start one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from opentelemetry import trace
from opentelemetry.util.types import Attributes

from seckill.runtime.telemetry import conventions
from seckill.runtime.telemetry.traces import current_ids, remote_span, tracer
from seckill.v1.image_pb2 import ImageJob


def child_span(
    name: str, attributes: Attributes, kind: trace.SpanKind = trace.SpanKind.INTERNAL
) -> AbstractContextManager[object]:
    _, sampled = current_ids()
    return tracer.start_as_current_span(name, kind=kind, attributes=attributes) if sampled else nullcontext()


@contextmanager
def sending(queue: str, job: ImageJob) -> Iterator[None]:
    """Writes the trace's ids into the job."""
    with child_span(f"send {queue}", _attributes("send", queue, job), trace.SpanKind.PRODUCER):
        job.trace_id, job.span_id = current_ids()
        yield


@contextmanager
def processing(queue: str, job: ImageJob) -> Iterator[None]:
    with (
        trace.use_span(remote_span(job.trace_id, job.span_id)) if job.trace_id else nullcontext(),
        child_span(f"process {queue}", _attributes("process", queue, job), trace.SpanKind.CONSUMER),
    ):
        yield


def _attributes(operation: str, queue: str, job: ImageJob) -> Attributes:
    return {**conventions.messaging("redis", operation, queue), conventions.IMAGE: job.image}
