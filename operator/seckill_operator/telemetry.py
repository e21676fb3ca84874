"""The operator's spans and counters. A reconcile that finds nothing to do leaves neither."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.util.types import Attributes
from prometheus_client import Counter, Gauge, Histogram

from seckill.runtime.telemetry import conventions
from seckill.runtime.telemetry.traces import budget, tracer

RECONCILES = Counter("seckill_reconciles", "Reconciles that had a spec to apply or a sale to retire.", ["result"])
RECONCILE_SECONDS = Histogram(
    "seckill_reconcile_duration_seconds", "How long they took.", buckets=(0.05, 0.1, 0.25, 0.5, 1, 2, 5, 15, 60)
)
WRITES = Counter("seckill_operator_writes", "Writes to the Kubernetes API and to the broker's topics.", ["kind"])
AWAKE = Gauge("seckill_operator_awake_events", "The events that the last poll reconciled. Idle ones are left out.")
WARM_UPS = Counter("seckill_warm_ups", "Attempts to cache an event's products and images.", ["result"])

for _result in ("ok", "error"):
    RECONCILES.labels(_result)
    WARM_UPS.labels(_result)


def root_span(name: str, event: str) -> AbstractContextManager[object]:
    if not budget.take():
        return nullcontext()
    return tracer.start_as_current_span(name, Context(), attributes={conventions.EVENT: event})


@dataclass
class ReconcileResult:
    failure: str = ""


@contextmanager
def measured(name: str, event: str) -> Iterator[ReconcileResult]:
    """The block fails by raising, or by setting the result's failure."""
    result, label = ReconcileResult(), "error"
    try:
        with root_span(name, event), RECONCILE_SECONDS.time():
            yield result
            if result.failure:
                trace.get_current_span().set_status(trace.StatusCode.ERROR, result.failure)
            else:
                label = "ok"
    finally:
        RECONCILES.labels(label).inc()


def step(name: str, attributes: Attributes = None) -> AbstractContextManager[object]:
    """A span for a call, if it is part of a traced reconcile."""
    if not trace.get_current_span().is_recording():
        return nullcontext()
    return tracer.start_as_current_span(name, kind=trace.SpanKind.CLIENT, attributes=attributes)
