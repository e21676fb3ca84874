"""An event's change feed.

Its rows are numbered under the event's lock, so they commit in order and without gaps. A reader that takes the head
first, and nothing beyond it, can miss no row, however late its transaction commits.
"""

from sqlalchemy import Connection, select

from seckill.order.ledger import bulk
from seckill.order.ledger.events import find_event
from seckill.order.ledger.queries import SEQUENCE, find_orders, orders_of, page_size, whole_rows
from seckill.order.ledger.schema import changes, orders
from seckill.sale.orders import WIRE_STATES, State
from seckill.sale.refusals import Code, Refusal
from seckill.v1.ledger_pb2 import ListTransitionsResponse, Transition
from seckill.v1.order_pb2 import ListChangesResponse
from seckill.v1.sale_pb2 import Change, Order

TRANSITIONS_PAGE = 2000


def _as_it_was(
    order: Order, state: str, version: int, updated_ms: int, released: bool, reference: str, flags: str
) -> None:
    order.state, order.version, order.updated_ms = WIRE_STATES[state], version, updated_ms
    order.released, order.payment_reference, order.flags[:] = released, reference, flags.split()


def read_changes(connection: Connection, event: str, after: int, limit: int) -> ListChangesResponse:
    limit, row = page_size(limit, after), find_event(connection, event)
    if after > row.sequence:
        raise Refusal(Code.BAD_REQUEST, f"The cursor is past the end of the feed, which is {row.sequence}.")
    last = min(row.sequence, after + limit)
    page: list[Change] = []
    if last > after:
        in_page = (orders.c.event_id == row.id) & orders.c.sequence.between(after + 1, last)
        created = bulk.unpacked(connection.execute(whole_rows(connection.dialect.name).where(in_page)))
        for first, order in zip(created, orders_of(connection, row, created), strict=True):
            _as_it_was(order, State.RESERVED, 1, order.accepted_ms, False, "", "")
            page.append(Change(sequence=first[SEQUENCE], kind=State.RESERVED, order=order, trace_id=order.trace_id))
    if len(page) < last - after:
        later = connection.execute(
            select(changes).where(changes.c.event_id == row.id, changes.c.sequence.between(after + 1, last))
        ).all()
        subjects = find_orders(connection, row, (c.order_id for c in later))
        for c in later:
            order = subjects.get(c.order_id) or Order(id=c.order_id, event=event)
            change = Change(sequence=c.sequence, kind=c.kind, order=order, trace_id=c.trace_id, span_id=c.span_id)
            _as_it_was(change.order, c.state, c.version, c.updated_ms, c.released, c.payment_reference, c.flags)
            page.append(change)
    return ListChangesResponse(changes=sorted(page, key=lambda c: c.sequence), next=last, head=row.sequence)


def read_transitions(connection: Connection, event: str, after: int) -> ListTransitionsResponse:
    query = (
        select(changes.c.sequence, changes.c.order_id, changes.c.state, changes.c.releases)
        .where(changes.c.event_id == find_event(connection, event).id, changes.c.sequence > after)
        .order_by(changes.c.sequence)
        .limit(TRANSITIONS_PAGE)
    )
    return ListTransitionsResponse(
        transitions=[
            Transition(sequence=sequence, order_id=id, state=WIRE_STATES[state], releases=releases)
            for sequence, id, state, releases in connection.execute(query)
        ]
    )
