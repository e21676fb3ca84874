"""A buyer's orders over a WebSocket: as they are, then at every change, until the token expires."""

import asyncio
import time

from prometheus_client import Gauge

from seckill.gateway.app import Gateway
from seckill.gateway.auth.tokens import BadToken
from seckill.gateway.clients.feeds import ChangeFeeds
from seckill.gateway.http.sockets import Send, SocketEndpoint
from seckill.sale.refusals import Unavailable
from seckill.sale.views import order_view

OPEN = Gauge("seckill_gateway_websockets", "Buyers' open WebSockets.")

PING_EVERY_S = 25
"""Proxies commonly close a socket that is silent for a minute."""


def mount(gateway: Gateway) -> None:
    feeds = ChangeFeeds(gateway.order)

    async def stream_orders(token: str, params: dict[str, str], send: Send) -> None:
        event = params["event"]
        claims = await gateway.tokens.verify_with_new_keys(token, event)
        async with feeds.watch(event, claims.sub) as inbox:
            page = await gateway.orders.page(event, claims.sub, limit=1000)
            await send({"type": "orders", "orders": list(map(order_view, page.orders))})
            versions = {order.id: order.version for order in page.orders}
            while (left_s := claims.exp - time.time()) > 0:
                try:
                    async with asyncio.timeout(min(left_s, PING_EVERY_S)):
                        order = await inbox.get()
                except TimeoutError:
                    if left_s > PING_EVERY_S:
                        await send({"type": "ping"})
                    continue
                if order is None:
                    raise Unavailable("The client fell behind.")
                if order.version > versions.get(order.id, 0):  # else the first message was newer
                    await send({"type": "order", "order": order_view(order)})
        raise BadToken("The token has expired.")

    sockets = SocketEndpoint(stream_orders, max_open=gateway.settings.max_websockets, stopping=gateway.process.stopping)
    OPEN.set_function(lambda: sockets.open)
    gateway.buyers.websocket("/v1/events/{event}/orders")(sockets.serve)
