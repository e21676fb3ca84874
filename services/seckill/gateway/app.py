"""What route modules are given: the two APIs' routers, the services behind them, and what they share."""

import pkgutil
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib import import_module

from seckill.gateway.auth.tokens import BuyerTokens
from seckill.gateway.clients.order_changes import OrderChanges
from seckill.gateway.clients.orders import BuyersOrders
from seckill.gateway.http.cors import Cors
from seckill.gateway.http.router import Router
from seckill.runtime.process import Process
from seckill.runtime.rpc.client import Downstream
from seckill.runtime.rpc.wire import shop_tokens


async def _no_products(_: Sequence[str]) -> Mapping[str, object]:
    return {}


class Gateway:
    def __init__(self, process: Process) -> None:
        self.process = process
        self.settings = settings = process.settings
        self.tokens = BuyerTokens(settings)
        self.buyers = Router("buyers", cors=Cors(settings.cors_origins) if settings.cors_origins else None)
        self.shop = Router("shop", tokens=shop_tokens(settings))
        self.inventory = Downstream("inventory", settings.inventory_target, settings)
        self.order = Downstream("order", settings.order_target, settings)
        # The order process serves the catalog too, but a slow catalog must not open the ledger's breaker.
        self.catalog = Downstream("catalog", settings.order_target, settings)
        self.image = Downstream("image", settings.image_target, settings) if settings.image_target else None
        self.orders = BuyersOrders(self.inventory, self.order)
        self.order_changes = OrderChanges(self.order)
        self.describe_products: Callable[[Sequence[str]], Awaitable[Mapping[str, object]]] = _no_products
        """Products by id, as the event page embeds them. It neither raises nor waits long. Their routes set it."""

    def mount_routes(self) -> None:
        routes = import_module("seckill.gateway.routes")
        for module in pkgutil.iter_modules(routes.__path__, f"{routes.__name__}."):
            if not module.ispkg:
                import_module(module.name).mount(self)

    async def aclose(self) -> None:
        for downstream in (self.inventory, self.order, self.catalog, self.image):
            if downstream:
                await downstream.close()
