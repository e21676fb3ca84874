"""Tracing, under a budget.

A purchase travels in batches, and whether it deserves a trace is known only from its outcome. So its spans are
recorded afterwards, with explicit times and parents, by `record_span`. Everything else uses `tracer` as usual.
"""

import os
import random
import time
from collections.abc import Callable
from contextvars import ContextVar

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, StatusCode, TraceFlags
from opentelemetry.util.types import Attributes

from seckill.runtime.settings import Settings

tracer = trace.get_tracer("seckill")
_chosen_ids: ContextVar[tuple[int, int] | None] = ContextVar("chosen_ids", default=None)


class Budget:
    """A token bucket of traces. Refusals may spend only its upper half, which keeps the rest for winners and errors."""

    def __init__(self, per_second: float = 0, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_second, self._clock = per_second, clock
        self._tokens, self._at = 0.0, float("-inf")

    def take(self, wanted: int = 1, *, refusal: bool = False) -> int:
        """How many of the wanted traces may be sampled."""
        if not self.per_second:
            return 0
        now = self._clock()
        self._tokens = min(2 * self.per_second, self._tokens + (now - self._at) * self.per_second)
        self._at = now
        granted = max(0, min(wanted, int(self._tokens - (self.per_second if refusal else 0))))
        self._tokens -= granted
        return granted


budget = Budget()


def new_trace_id() -> str:
    return random.randbytes(16).hex()


def new_span_id() -> str:
    return random.randbytes(8).hex()


def current_ids() -> tuple[str, str]:
    """The current trace's id, and its span's if it is sampled. Either may be empty."""
    span = trace.get_current_span().get_span_context()
    if not span.is_valid:
        return "", ""
    return f"{span.trace_id:032x}", f"{span.span_id:016x}" if span.trace_flags.sampled else ""


def remote_span(trace_id: str, span_id: str) -> NonRecordingSpan:
    """For `trace.use_span`: continues a trace, which is sampled if there is a span id."""
    flags = TraceFlags(TraceFlags.SAMPLED if span_id else TraceFlags.DEFAULT)
    return NonRecordingSpan(SpanContext(int(trace_id, 16), int(span_id or "1", 16), True, flags))


def record_span(
    name: str,
    *,
    trace_id: str,
    parent_id: str,
    start_ns: int,
    end_ns: int,
    kind: SpanKind = SpanKind.INTERNAL,
    attributes: Attributes = None,
    span_id: str = "",
    error: str = "",
) -> str:
    """Records a finished span of a trace that the budget allowed, and returns its id. No parent makes it the root."""
    span_id = span_id or new_span_id()
    parent = remote_span(trace_id, parent_id) if parent_id else trace.INVALID_SPAN
    chosen = _chosen_ids.set((int(trace_id, 16), int(span_id, 16)))
    try:
        span = tracer.start_span(name, trace.set_span_in_context(parent), kind, attributes, start_time=start_ns)
    finally:
        _chosen_ids.reset(chosen)
    if error:
        span.set_status(StatusCode.ERROR, error)
    span.end(end_ns)
    return span_id


class _Ids(RandomIdGenerator):
    def generate_trace_id(self) -> int:
        chosen = _chosen_ids.get()
        return chosen[0] if chosen else super().generate_trace_id()

    def generate_span_id(self) -> int:
        chosen = _chosen_ids.get()
        return chosen[1] if chosen else super().generate_span_id()


def start_tracing(service: str, settings: Settings) -> Callable[[], None]:
    """Returns the function that flushes the last spans."""
    provider = TracerProvider(resource=Resource.create({"service.name": service}), id_generator=_Ids())
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT"):
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        budget.per_second = settings.traces_per_second
    trace.set_tracer_provider(provider)
    return provider.shutdown
