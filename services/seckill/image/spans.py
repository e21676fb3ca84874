"""Spans that continue a request's trace, and never start one."""

from contextlib import AbstractContextManager, nullcontext

from opentelemetry.trace import SpanKind
from opentelemetry.util.types import Attributes

from seckill.runtime.telemetry.traces import current_ids, tracer


def child_span(name: str, attributes: Attributes, kind: SpanKind = SpanKind.INTERNAL) -> AbstractContextManager[object]:
    _, sampled = current_ids()
    return tracer.start_as_current_span(name, kind=kind, attributes=attributes) if sampled else nullcontext()
