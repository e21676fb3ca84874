"""Queue records, as the single orders that are stored, retried and parked."""

from hashlib import blake2b

import msgspec
from google.protobuf.message import DecodeError

from seckill.v1.queue_pb2 import OrderRecord, Reservation


class QueuedOrder(msgspec.Struct, gc=False):
    id: str
    buyer: str
    sku: str
    quantity: int
    price: str
    accepted_ms: int
    expires_ms: int
    trace_id: str
    span_id: str
    epoch: int


class Unreadable(msgspec.Struct):
    id: str
    record: bytes


def read_record(event: str, data: bytes) -> list[QueuedOrder] | list[Unreadable]:
    try:
        record = OrderRecord.FromString(data)
    except DecodeError:
        record = OrderRecord()
    if record.event != event or not record.reservations:
        return [Unreadable(blake2b(data, digest_size=16).hexdigest(), data)]
    price, span = dict(record.prices).get, dict(record.span_ids).get
    accepted, expires, epoch = record.accepted_ms, record.expires_ms, record.epoch
    return [
        QueuedOrder(
            id := r.id,
            r.buyer,
            sku := r.sku,
            r.quantity,
            price(sku, ""),
            accepted,
            expires,
            r.trace_id,
            span(id, ""),
            epoch,
        )
        for r in record.reservations
    ]


def write_record(event: str, order: QueuedOrder) -> bytes:
    return OrderRecord(
        event=event,
        epoch=order.epoch,
        accepted_ms=order.accepted_ms,
        expires_ms=order.expires_ms,
        prices={order.sku: order.price},
        reservations=[
            Reservation(id=order.id, buyer=order.buyer, sku=order.sku, quantity=order.quantity, trace_id=order.trace_id)
        ],
    ).SerializeToString()
