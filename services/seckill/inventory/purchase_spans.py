"""Inventory's part of one sampled purchase's trace. The times are those of the batch that it travelled in."""

from dataclasses import dataclass, field
from functools import partial

from opentelemetry.trace import SpanKind

from seckill.runtime.traces import new_span_id, record_span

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
                "rpc.system.name": "grpc",
                "rpc.method": METHOD,
                "seckill.event": event,
                "seckill.order.id": order_id,
                "seckill.batch.size": batch_size,
            },
            error=error,
        )
        span(
            "EVALSHA",
            parent_id=server,
            start_ns=began,
            end_ns=decided,
            kind=SpanKind.CLIENT,
            attributes={"db.system.name": "redis", "db.operation.name": "EVALSHA"},
        )
        span(
            f"send {event}",
            parent_id=server,
            span_id=self.publish_id,
            start_ns=decided,
            end_ns=ended,
            kind=SpanKind.PRODUCER,
            attributes={"messaging.operation.type": "send", "messaging.destination.name": event},
            error=error,
        )
