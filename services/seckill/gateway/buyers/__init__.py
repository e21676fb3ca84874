"""The routes of the buyers' port."""

from seckill.gateway.buyers import browse, live_orders, orders, purchase

ROUTES = (purchase.mount, browse.mount, orders.mount, live_orders.mount)
