"""Inventory's part of one sampled purchase's trace. The times are those of the batch that it travelled in."""

import logging
from dataclasses import dataclass, field
from functools import partial

from opentelemetry.trace import SpanKind

from seckill.runtime.telemetry import conventions
from seckill.runtime.telemetry.traces import new_span_id, record_span

log = logging.getLogger(__name__)

METHOD = "seckill.v1.InventoryService/Purchase"


@dataclass(frozen=True)
class SampledPurchase:
    trace_id: str
    caller_id: str = field(default_factory=new_span_id)
    """The span that the caller records, once it has the response."""
    publish_id: str = field(default_factory=new_span_id)
    """The span that the record names as the parent of the worker's."""

    def record(self, event: str, order_id: str, batch_size: int, times_ns: tuple[int, int, int], error: str) -> None:
        began, decided, ended = times_ns
        span = partial(record_span, trace_id=self.trace_id)
        server = span(
            METHOD,
            parent_id=self.caller_id,
            start_ns=began,
            end_ns=ended,
            kind=SpanKind.SERVER,
            attributes={
                **conventions.rpc(METHOD),
                conventions.EVENT: event,
                conventions.ORDER_ID: order_id,
                conventions.BATCH_SIZE: batch_size,
            },
            error=error,
        )
        span(
            "EVALSHA",
            parent_id=server,
            start_ns=began,
            end_ns=decided,
            kind=SpanKind.CLIENT,
            attributes=conventions.database("redis", "EVALSHA"),
        )
        span(
            f"send {event}",
            parent_id=server,
            span_id=self.publish_id,
            start_ns=decided,
            end_ns=ended,
            kind=SpanKind.PRODUCER,
            attributes=conventions.order_queue("send", event),
            error=error,
        )
        outcome = f"is not final yet: {error}" if error else "is accepted"
        log.info("Order %s of %s %s", order_id, event, outcome, extra={"trace_id": self.trace_id, "span_id": server})
