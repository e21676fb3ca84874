"""What a webhook says."""

from dataclasses import dataclass
from hashlib import blake2b

from msgspec import to_builtins

from seckill.sale.views import change_view, recovery_view, time_view, to_json
from seckill.v1.sale_pb2 import Change, Recovery


@dataclass(frozen=True)
class Message:
    id: str
    body: bytes
    event: str
    kind: str
    order_id: str = ""
    trace_id: str = ""
    span_id: str = ""


def of_change(change: Change) -> Message:
    order = change.order
    # The sequence alone would be used again for another change after a database restore.
    id = _id(f"{order.event}/{change.sequence}/{order.id}/{order.updated_ms}")
    body = _body(f"order.{change.kind}", order.updated_ms, change_view(change))
    return Message(id, body, order.event, change.kind, order.id, change.trace_id, change.span_id)


def of_recovery(event: str, recovery: Recovery) -> Message:
    id = _id(f"{event}/recovery/{recovery.began_ms}/{recovery.finished_ms}")
    body = _body("sale.recovered", recovery.finished_ms, {"event": event, **to_builtins(recovery_view(recovery))})
    return Message(id, body, event, "sale.recovered")


def _id(identity: str) -> str:
    return f"msg_{blake2b(identity.encode(), digest_size=16).hexdigest()}"


def _body(type: str, at_ms: int, data: object) -> bytes:
    return to_json({"type": type, "timestamp": time_view(at_ms), "data": data})
