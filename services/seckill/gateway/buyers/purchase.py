"""The purchase route. It runs on the server's thread, as callbacks, until the attempt is in its event's queue."""

from functools import lru_cache, partial
from time import monotonic
from typing import Annotated, Literal

import msgspec

from seckill.gateway.app import Gateway
from seckill.gateway.auth.tokens import Claims, UnknownKey, bearer_token
from seckill.gateway.http import metrics
from seckill.gateway.http.bodies import BodyReader
from seckill.gateway.http.openapi import ORDER, Operation
from seckill.gateway.http.requests import MAX_JSON_BYTES, Request, parse_json
from seckill.gateway.http.responses import Response, problem, refused
from seckill.gateway.purchase import outcomes
from seckill.gateway.purchase.batches import Purchase, PurchaseQueues
from seckill.sale.ids import MAX_KEY_LENGTH, MAX_QUANTITY, MAX_SKU_LENGTH
from seckill.sale.refusals import Code, Refusal

_BAD_KEY = problem(
    Code.BAD_REQUEST,
    f"Send the header Idempotency-Key, with 1 to {MAX_KEY_LENGTH} printable ASCII characters, such as a UUID.",
)


class PurchaseBody(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    quantity: Annotated[int, msgspec.Meta(ge=1, le=MAX_QUANTITY)] = 1


_KEY_HEADER = {
    "name": "Idempotency-Key",
    "in": "header",
    "required": True,
    "description": "The same buyer and key always get the same order.",
    "example": "6f1c0b52-6c0e-4b9e-8d55-3f0f6a2f7c11",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH},
}
BUY = Operation(
    "POST",
    "/v1/events/{event}/items/{sku}/orders",
    "buy",
    "Buy an item",
    ORDER._replace(status=202),
    refusals=[409, 422, 429, 503],
    body=PurchaseBody,
    headers=[_KEY_HEADER],
    description="202 is final. `sold_out` may come before any check of the token, the key or the body.",
)


@lru_cache(maxsize=64)  # a crowd sends the same few bodies
def _quantity(body: bytes) -> int:
    return parse_json(body, PurchaseBody).quantity


async def forget_idle_events() -> None:
    metrics.forget_idle_events()


def mount(gateway: Gateway) -> None:
    purchases = PurchaseQueues(gateway.inventory, gateway.orders, max_waiting=gateway.settings.max_waiting_purchases)
    gateway.process.every(0.5, purchases.streams.retire_old, "Retiring streams")
    gateway.process.every(metrics.IDLE_EVENT_S, forget_idle_events, "Forgetting idle events")
    is_sold_out, verify, submit = purchases.leases.is_sold_out, gateway.tokens.verify, purchases.submit
    buyers, events = gateway.buyers, gateway.directory.names

    def begin(request: Request) -> Response | Literal[True]:
        params, key = request.params, request.headers.get("idempotency-key", "")
        if is_sold_out(params["event"], params["sku"], key, request.started):
            metrics.purchases[params["event"], "sold_out_leased"] += 1
            return outcomes.SOLD_OUT
        # The body comes before the token's check: the server then gets a crowd's reads together, and wakes once.
        BodyReader(
            request.protocol, request.headers, MAX_JSON_BYTES, partial(check, request, bearer_token(request), key)
        )
        return True

    def check(request: Request, token: str, key: str, body: bytes | Refusal) -> None:
        try:
            enqueue(request, verify(token, request.params["event"]), key, body)
        except UnknownKey:
            buyers.hand_over(partial(check_with_new_keys, token, key, body), request)
        except Exception as error:
            request.send(buyers.failure(error))

    async def check_with_new_keys(token: str, key: str, body: bytes | Refusal, request: Request) -> Literal[True]:
        enqueue(request, await gateway.tokens.verify_with_new_keys(token, request.params["event"]), key, body)
        return True

    def enqueue(request: Request, claims: Claims, key: str, body: bytes | Refusal) -> None:
        event, sku = request.params["event"], request.params["sku"]
        if not 0 < len(key) <= MAX_KEY_LENGTH:
            request.send(_BAD_KEY)
        elif len(sku) > MAX_SKU_LENGTH:
            request.send(outcomes.NOT_FOUND)
        elif isinstance(body, Refusal):
            request.send(refused(body))
        else:
            purchase = Purchase(request, claims.sub, key, sku, _quantity(body), claims.event is not None, monotonic())
            if event in events:
                submit(event, purchase)
            else:
                gateway.directory.admit(request, partial(submit_late, purchase), outcomes.NOT_FOUND)

    def submit_late(purchase: Purchase, request: Request) -> None:
        submit(request.params["event"], purchase)

    buyers.direct(BUY, begin)
