"""The shop's view of the ledger: orders and what happens to them, the change feed, the export and dead letters."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal

import msgspec

from seckill.gateway.app import Gateway
from seckill.gateway.http.requests import Request
from seckill.gateway.http.responses import NO_STORE, Download, Response, json_response, problem
from seckill.gateway.paging import PageQuery, orders_page
from seckill.sale.refusals import Code, Refusal
from seckill.sale.views import STATE_NAMES, change_view, order_view, time_view
from seckill.v1 import order_pb2 as messages
from seckill.v1.order_pb2_grpc import OrderServiceStub
from seckill.v1.sale_pb2 import ORDER_STATE_UNSPECIFIED, Money

EXPORT_DEADLINE_S = 3600
EXPORT_PIECE_DEADLINE_S = 30
_STATES = {name: number for number, name in STATE_NAMES.items() if name != "queued"}
_FLAGS = {
    "amount_mismatch": "The payment was recorded, but its amount is not the order's, so it does not pay for it.",
    "second_payment": "The payment was recorded, but the order already had another.",
}

# An empty filter would match every order.
Text = Annotated[str, msgspec.Meta(min_length=1, max_length=255, pattern=r"^[^\x00]*$")]


class _Search(PageQuery):
    buyer: Text = ""
    sku: Text = ""
    state: Text = ""
    reference: Text = ""
    flagged: Literal["true"] | None = None


class _DeadLetterQuery(msgspec.Struct, forbid_unknown_fields=True):
    after: Annotated[str, msgspec.Meta(max_length=255, pattern=r"^[^\x00]*$")] = ""


class _Amount(msgspec.Struct, forbid_unknown_fields=True):
    amount: str
    currency: str = ""


class _Payment(msgspec.Struct, forbid_unknown_fields=True):
    reference: Annotated[str, msgspec.Meta(min_length=1, max_length=128, pattern=r"^[^\x00]*$")]
    amount: _Amount | None = None


class _Refund(msgspec.Struct, forbid_unknown_fields=True):
    restock: bool = False


def mount(gateway: Gateway) -> None:
    route, call, ledger = gateway.shop.route, gateway.order.call, OrderServiceStub(gateway.order.channel)

    @route("GET", "/v1/events/{event}/orders")
    async def search(request: Request) -> Response:
        query = request.query(_Search)
        if query.state and query.state not in _STATES:
            raise Refusal(Code.BAD_REQUEST, f"The list has stored orders, whose states are {', '.join(_STATES)}.")
        message = messages.ListOrdersRequest(
            event=request.params["event"],
            buyer=query.buyer,
            sku=query.sku,
            state=_STATES.get(query.state, ORDER_STATE_UNSPECIFIED),
            payment_reference=query.reference,
            flagged=bool(query.flagged),
            after=query.position,
            limit=query.limit,
        )
        return orders_page(await call(ledger.ListOrders, message))

    @route("GET", "/v1/events/{event}/orders/{id}")
    async def show(request: Request) -> Response:
        return _order(await call(ledger.GetOrder, messages.GetOrderRequest(**request.params)))

    @route("POST", "/v1/events/{event}/orders/{id}/pay")
    async def pay(request: Request) -> Response:
        payment = await request.json(_Payment)
        amount = Money(amount=payment.amount.amount, currency=payment.amount.currency) if payment.amount else None
        message = messages.PayOrderRequest(**request.params, reference=payment.reference, amount=amount)
        paid = await gateway.order_changes.send(message)
        if paid.flag:
            detail = _FLAGS.get(paid.flag, "The payment was recorded, but does not pay for the order.")
            return problem(paid.flag, detail, members={"order": order_view(paid.order)})
        return _order(paid)

    @route("POST", "/v1/events/{event}/orders/{id}/cancel")
    async def cancel(request: Request) -> Response:
        return _order(await gateway.order_changes.send(messages.CancelOrderRequest(**request.params)))

    @route("POST", "/v1/events/{event}/orders/{id}/refund")
    async def refund(request: Request) -> Response:
        restock = (await request.json(_Refund)).restock
        return _order(await gateway.order_changes.send(messages.RefundOrderRequest(**request.params, restock=restock)))

    @route("GET", "/v1/events/{event}/changes")
    async def changes(request: Request) -> Response:
        query = request.query(PageQuery)
        message = messages.ListChangesRequest(event=request.params["event"], after=query.position, limit=query.limit)
        page = await call(ledger.ListChanges, message)
        views = list(map(change_view, page.changes))
        return json_response({"changes": views, "next": str(page.next), "head": str(page.head)})

    async def csv_pieces(event: str) -> AsyncGenerator[bytes, None]:
        message = messages.ExportOrdersRequest(event=event)
        stream: Any = ledger.ExportOrders(message, timeout=EXPORT_DEADLINE_S, metadata=gateway.order.metadata())
        try:
            while True:
                with gateway.order.guard():
                    piece = await asyncio.wait_for(stream.read(), EXPORT_PIECE_DEADLINE_S)
                if not isinstance(piece, messages.ExportOrdersResponse):
                    return
                yield piece.csv
        finally:
            stream.cancel()

    @route("GET", "/v1/events/{event}/orders.csv")
    async def export(request: Request) -> Download:
        event = request.params["event"]
        name = ("content-disposition", f'attachment; filename="{event}-orders.csv"')
        return Download((("content-type", "text/csv; charset=utf-8"), name, NO_STORE), csv_pieces(event))

    @route("GET", "/v1/events/{event}/dead-letters")
    async def dead_letters(request: Request) -> Response:
        after = request.query(_DeadLetterQuery).after
        page = await call(ledger.ListDeadLetters, messages.ListDeadLettersRequest(**request.params, after=after))
        return json_response(
            {"deadLetters": list(map(_dead_letter_view, page.dead_letters)), "next": page.next or None}
        )

    @route("POST", "/v1/events/{event}/dead-letters/{id}/redrive")
    async def redrive(request: Request) -> Response:
        return _order(await call(ledger.RedriveDeadLetter, messages.RedriveDeadLetterRequest(**request.params)))

    @route("POST", "/v1/events/{event}/dead-letters/{id}/cancel")
    async def cancel_dead_letter(request: Request) -> Response:
        await call(ledger.CancelDeadLetter, messages.CancelDeadLetterRequest(**request.params))
        return json_response({"id": request.params["id"]})


def _order(response: Any) -> Response:
    return json_response(order_view(response.order))


def _dead_letter_view(letter: messages.DeadLetter) -> dict[str, object]:
    return {
        "id": letter.id,
        "reason": letter.reason,
        "traceId": letter.trace_id or None,
        "failedAt": time_view(letter.failed_ms),
        "order": order_view(letter.order) if letter.HasField("order") else None,
        "parked": letter.parked,
    }
