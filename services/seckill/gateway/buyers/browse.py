"""What anyone may read with no token: events, products and images. Each is served from a cache if it can be."""

from functools import partial

from seckill.gateway.app import Gateway
from seckill.gateway.clients.events import EventView
from seckill.gateway.clients.renditions import NO_IMAGE_SERVICE, SUBTYPES
from seckill.gateway.http.openapi import PRODUCT, Answer, Operation
from seckill.gateway.http.requests import Request
from seckill.gateway.http.responses import Response

RENDITION = "/v1/images/{image}/{preset}"
EVENT = Answer("The event.", EventView)
PICTURE = Answer("The picture.", media_types=[f"image/{subtype}" for subtype in SUBTYPES.values()], etag=True)


def mount(gateway: Gateway) -> None:
    route, events, products, renditions = gateway.buyers.route, gateway.events, gateway.products, gateway.renditions
    get = partial(Operation, "GET", public=True)

    @route(
        get("/v1/events/{event}", "getEvent", "The sale's window, phase and items", EVENT),
        quick=lambda request: events.peek(request.params["event"]),
    )
    async def show_event(request: Request) -> Response:
        return await events.get(request.params["event"])

    product = get("/v1/products/{product}", "getProduct", "A product of the catalog", PRODUCT._replace(etag=True))
    route(product, quick=products.peek)(products.get)

    for path, name, summary in (
        (RENDITION, "getImage", "The published rendition, in the format that Accept prefers"),
        (RENDITION + "/{version}", "getImageVersion", "One version of a rendition, which may be cached for good"),
    ):
        if renditions:
            route(get(path, name, summary, PICTURE), quick=renditions.peek)(renditions.get)
        else:
            gateway.buyers.direct(get(path, name, summary, PICTURE), lambda _: NO_IMAGE_SERVICE)
