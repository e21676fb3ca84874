"""A buyer's own orders. Another buyer's order is as absent as one that never was."""

from seckill.gateway.app import Gateway
from seckill.gateway.http.requests import Request
from seckill.gateway.http.responses import Response, json_response
from seckill.gateway.paging import PageQuery, orders_page
from seckill.sale.views import order_view
from seckill.v1.order_pb2 import CancelOrderRequest
from seckill.v1.sale_pb2 import Order


def mount(gateway: Gateway) -> None:
    route = gateway.buyers.route

    async def own_order(request: Request) -> Order:
        buyer = await gateway.tokens.buyer_of(request)
        return await gateway.orders.one(request.params["event"], buyer, request.params["id"])

    @route("GET", "/v1/events/{event}/orders")
    async def list_orders(request: Request) -> Response:
        buyer, query = await gateway.tokens.buyer_of(request), request.query(PageQuery)
        page = await gateway.orders.page(request.params["event"], buyer, after=query.position, limit=query.limit)
        return orders_page(page)

    @route("GET", "/v1/events/{event}/orders/{id}")
    async def show(request: Request) -> Response:
        return json_response(order_view(await own_order(request)))

    @route("POST", "/v1/events/{event}/orders/{id}/cancel")
    async def cancel(request: Request) -> Response:
        # Looked up first: the order service drains the broker for an unknown id, which no buyer may set off at will.
        order = await own_order(request)
        cancelled = await gateway.order_changes.send(CancelOrderRequest(event=order.event, id=order.id))
        return json_response(order_view(cancelled.order))
