"""The purchase route. It runs on the server's thread, as callbacks, until the attempt is in its event's lane."""

from functools import lru_cache, partial
from time import monotonic
from typing import Annotated, Literal

import msgspec

from seckill.gateway import metrics, outcomes
from seckill.gateway.app import Gateway
from seckill.gateway.bodies import Reading
from seckill.gateway.purchases import Purchase, Purchases
from seckill.gateway.requests import MAX_JSON_BYTES, Request, parse_json
from seckill.gateway.responses import Response, problem, refused
from seckill.gateway.tokens import Claims, UnknownKey, bearer_token
from seckill.sale.ids import MAX_KEY_LENGTH, MAX_QUANTITY, MAX_SKU_LENGTH
from seckill.sale.refusals import Code, Refusal
from seckill.v1.inventory_pb2 import OUTCOME_NOT_FOUND

_BAD_KEY = problem(
    Code.BAD_REQUEST,
    f"Send the header Idempotency-Key, with 1 to {MAX_KEY_LENGTH} printable ASCII characters, such as a UUID.",
)


class _Body(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    quantity: Annotated[int, msgspec.Meta(ge=1, le=MAX_QUANTITY)] = 1


@lru_cache(maxsize=64)  # a crowd sends the same few bodies
def _quantity(body: bytes) -> int:
    return parse_json(body, _Body).quantity


def mount(gateway: Gateway) -> None:
    purchases = Purchases(gateway.inventory, gateway.orders, max_waiting=gateway.settings.max_waiting_purchases)
    gateway.process.every(0.5, purchases.streams.retire_old, "Retiring streams")
    gateway.process.every(metrics.IDLE_EVENT_S, purchases.forget_idle_events, "Forgetting idle events")
    is_sold_out, verify, submit = purchases.leases.is_sold_out, gateway.tokens.verify, purchases.submit

    def begin(request: Request) -> Response | Literal[True] | None:
        event, key = request.params["event"], request.headers.get("idempotency-key", "")
        if is_sold_out(event, request.params["sku"], key, request.started):
            metrics.purchases[event, "sold_out_leased"] += 1
            return outcomes.SOLD_OUT
        try:
            claims = verify(bearer_token(request), event)
        except UnknownKey:
            return None
        return read_body(request, claims, key)

    @gateway.buyers.route("POST", "/v1/events/{event}/items/{sku}/orders", quick=begin)
    async def begin_with_new_keys(request: Request) -> Response | Literal[True]:
        claims = await gateway.tokens.verify_with_new_keys(bearer_token(request), request.params["event"])
        return read_body(request, claims, request.headers.get("idempotency-key", ""))

    def read_body(request: Request, claims: Claims, key: str) -> Response | Literal[True]:
        if not 0 < len(key) <= MAX_KEY_LENGTH:
            return _BAD_KEY
        if len(request.params["sku"]) > MAX_SKU_LENGTH:
            return outcomes.refusal(OUTCOME_NOT_FOUND)
        Reading(request.protocol, request.headers, MAX_JSON_BYTES, partial(enqueue, request, claims, key))
        return True

    def enqueue(request: Request, claims: Claims, key: str, body: bytes | Refusal) -> None:
        if isinstance(body, Refusal):
            request.send(refused(body))
            return
        try:
            quantity = _quantity(body)
        except Refusal as refusal:
            request.send(refused(refusal))
            return
        params = request.params
        named = claims.event is not None
        submit(params["event"], Purchase(request, claims.sub, key, params["sku"], quantity, named, monotonic()))
