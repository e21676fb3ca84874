"""An event as buyers see it, from a micro-cache, and as the shop sees and stops it."""

from collections.abc import Mapping
from functools import partial

import msgspec

from seckill.gateway.app import Gateway
from seckill.gateway.clients.microcache import MicroCache
from seckill.gateway.http.requests import Request
from seckill.gateway.http.responses import Response, json_response, refused
from seckill.sale.phases import phase_of
from seckill.sale.refusals import Refusal, Unavailable
from seckill.sale.views import money_view, time_view
from seckill.v1 import inventory_pb2 as messages
from seckill.v1.inventory_pb2_grpc import InventoryServiceStub
from seckill.v1.sale_pb2 import Lifecycle

PAGE_TTL_S = 0.25
PAGE_DEADLINE_S = 1.5
THOROUGH_DEADLINE_S = 120
HALT_DEADLINE_S = 15
_AUDIT_FIGURES = ("sku", "stock", "available", "queued", "reserved", "paid", "withheld", "excess")


class _AuditQuery(msgspec.Struct, forbid_unknown_fields=True):
    thorough: bool = False


def mount(gateway: Gateway) -> None:
    call, gate = gateway.inventory.call, InventoryServiceStub(gateway.inventory.channel)

    async def build_page(event: str) -> Response:
        try:
            sale = (await call(gate.GetSale, messages.GetSaleRequest(event=event), timeout_s=PAGE_DEADLINE_S)).sale
            if not _has_figures(sale):
                raise Unavailable(sale.problem)
        except Refusal as refusal:
            return refused(refusal)
        details = await gateway.describe_products([item.product or item.sku for item in sale.definition.event.items])
        return json_response(_public_view(sale, details), headers=(("cache-control", "no-cache"),))

    pages = MicroCache(build_page, ttl_s=PAGE_TTL_S, max_size=16 << 20, size_of=lambda page: len(page.body) + 4096)

    @gateway.buyers.route("GET", "/v1/events/{event}", quick=lambda request: pages.peek(request.params["event"]))
    async def page(request: Request) -> Response:
        return await pages.get(request.params["event"])

    @gateway.shop.route("GET", "/v1/events")
    async def list_sales(_: Request) -> Response:
        sales = (await call(gate.ListSales, messages.ListSalesRequest())).sales
        return json_response({"events": list(map(_shop_view, sales))})

    @gateway.shop.route("GET", "/v1/events/{event}")
    async def show(request: Request) -> Response:
        return json_response(_shop_view((await call(gate.GetSale, messages.GetSaleRequest(**request.params))).sale))

    async def halt(halted: bool, request: Request) -> Response:
        message = messages.HaltEventRequest(event=request.params["event"], halted=halted)
        sale = (await call(gate.HaltEvent, message, timeout_s=HALT_DEADLINE_S)).sale
        pages.forget(message.event)
        return json_response(_shop_view(sale))

    gateway.shop.route("POST", "/v1/events/{event}/pause")(partial(halt, True))
    gateway.shop.route("POST", "/v1/events/{event}/resume")(partial(halt, False))

    @gateway.shop.route("GET", "/v1/events/{event}/audit")
    async def audit(request: Request) -> Response:
        message = messages.AuditRequest(event=request.params["event"], thorough=request.query(_AuditQuery).thorough)
        report = await (
            call(gate.Audit, message, timeout_s=THOROUGH_DEADLINE_S) if message.thorough else call(gate.Audit, message)
        )
        items = [{figure: getattr(item, figure) for figure in _AUDIT_FIGURES} for item in report.items]
        return json_response(
            {"event": report.event, "balanced": report.balanced, "items": items, "problems": list(report.problems)}
        )


def _has_figures(sale: messages.Sale) -> bool:
    return bool(sale.items) or not sale.problem


def _public_view(sale: messages.Sale, details: Mapping[str, object]) -> dict[str, object]:
    event, figures = sale.definition.event, {status.sku: status for status in sale.items}
    items = []
    for item in event.items:
        product = item.product or item.sku
        status = figures.get(item.sku, messages.ItemStatus()) if _has_figures(sale) else None
        items.append(
            {
                "sku": item.sku,
                "product": product,
                "price": money_view(item.price),
                "stock": item.stock,
                "available": status and status.available,
                "held": status and status.held,
                "sold": status and status.sold,
                "limitPerBuyer": item.limit_per_buyer or None,
                "details": details.get(product),
            }
        )
    return {
        "name": event.name,
        "phase": phase_of(sale) if _has_figures(sale) else None,
        "startsAt": time_view(event.starts_ms),
        "endsAt": time_view(event.ends_ms),
        "serverTime": time_view(sale.now_ms),
        "limitPerBuyer": event.limit_per_buyer,
        "holdSeconds": event.hold_ms / 1000 if event.hold_ms % 1000 else event.hold_ms // 1000 or None,
        "requiresEventToken": event.require_event_token,
        "items": items,
    }


def _shop_view(sale: messages.Sale) -> dict[str, object]:
    definition = sale.definition
    return _public_view(sale, {}) | {
        "paused": definition.event.paused,
        "halted": definition.halted,
        "lifecycle": Lifecycle.Name(definition.lifecycle).removeprefix("LIFECYCLE_").lower(),
        "revision": definition.revision,
        "backlog": sale.backlog if sale.HasField("backlog") else None,
        "orders": sale.orders,
        "deadLetters": sale.dead_letters,
        "problem": sale.problem or None,
        "warning": sale.warning or None,
    }
