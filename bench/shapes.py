"""Rushes of other shapes, each as a ratio to the plain rushes just before and after it. It starts its own stacks."""

import json
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from joserfc import jwk, jwt

from bench.load import Result, expect, megabytes, purchase_path, request, rush, rush_and_store, warm_up
from bench.sales import PLENTY, open_sale, open_sales, own_stack
from seckill_cli.client.tokens import buyer_token_signer

ISSUER = "https://shop.example"
PURCHASES = 60_000
KEYS: dict[str, jwk.Key] = {
    "RS256": jwk.RSAKey.generate_key(2048, {"kid": "rsa"}),
    "ES256": jwk.ECKey.generate_key("P-256", {"kid": "ec"}),
}
ANY_NUMBER = {"limitPerBuyer": PLENTY, "rateLimit": {"buyer": {"perSecond": 1000, "burst": 1000}}}


def scripted(
    path_of: Callable[[int], str], sign: Callable[[str], str] | None = None, buyers: int = PURCHASES
) -> dict[str, Any]:
    """The flags of a rush whose purchases are made beforehand."""
    sign = sign or buyer_token_signer(os.environ["SECKILL_BUYER_SECRET"])
    tokens = [sign(f"buyer-{n}") for n in range(buyers)]
    script = [
        request("POST", path_of(n), tokens[n % buyers], key=f"k{n}", body='{"quantity":1}') for n in range(PURCHASES)
    ]
    return {"script": script, "requests": PURCHASES, "duration": "30s"}


def winners(spec: dict[str, Any] | None = None, **flags: Any) -> Result:
    with open_sale(**spec or {}) as event:
        warm_up(event)
        return expect(rush_and_store([event], **flags), 202) | {"megabytes": megabytes()}


def signed_with(algorithm: str) -> Result:
    def sign(buyer: str) -> str:
        claims = {"sub": buyer, "aud": "seckill", "iss": ISSUER, "exp": int(time.time()) + 3600}
        return jwt.encode({"alg": algorithm, "kid": KEYS[algorithm].kid}, claims, KEYS[algorithm], [algorithm])

    # Signing is slow, so a thousand buyers share the purchases. The gateway checks each token every time.
    with open_sale(**ANY_NUMBER) as event:
        warm_up(event)
        return expect(rush_and_store([event], **scripted(lambda _: purchase_path(event), sign, 1000)), 202)


def many_events(count: int, **spec: Any) -> Result:
    with open_sales(count, **spec) as events:
        if "workers" not in spec:
            warm_up(*events)
        return expect(rush_and_store(events, **scripted(lambda n: purchase_path(events[n % count]))), 202)


def many_items(count: int) -> Result:
    skus = ["shoe", *(f"size-{n}" for n in range(1, count))]
    with open_sale(items=[{"sku": sku, "stock": PLENTY} for sku in skus]) as event:
        warm_up(event)
        return expect(rush_and_store([event], **scripted(lambda n: purchase_path(event, skus[n * 7919 % count]))), 202)


def one_size_sold_out() -> Result:
    with open_sale(items=[{"sku": "shoe", "stock": PLENTY}, {"sku": "gone", "stock": 0}]) as event:
        warm_up(event)
        return expect(
            rush(purchase_path(event), **scripted(lambda n: purchase_path(event, ("shoe", "gone")[n % 2]))), 202, 409
        )


def refused(spec: dict[str, Any], status: int, **flags: Any) -> Result:
    with open_sale(**spec) as event:
        return expect(rush(purchase_path(event), **flags), 202, status)


SHAPES: dict[str, Callable[[], Result]] = {
    "2,048 connections": partial(winners, conns=2048),
    "2,560 connections": partial(winners, conns=2560),
    "10,000 connections": partial(winners, conns=10_000, duration="10s"),
    "a new connection for each": partial(winners, reconnect=True, requests=25_000),
    "payment holds": partial(winners, {"payment": {"holdFor": "15m"}}),
    "RS256": partial(signed_with, "RS256"),
    "ES256": partial(signed_with, "ES256"),
    "10 events": partial(many_events, 10),
    "10 events, min 0 workers": partial(many_events, 10, workers={"min": 0}),
    "100 items": partial(many_items, 100),
    "1,000 items": partial(many_items, 1000),
    "one size sold out": one_size_sold_out,
    "rate-limited": partial(refused, {"rateLimit": {"event": {"perSecond": 10, "burst": 10}}}, 429),
    "over the limit": partial(refused, {"rateLimit": ANY_NUMBER["rateLimit"]}, 409, buyers=1000),
    "early": partial(refused, {"startsAt": "2098-01-01T00:00:00Z"}, 409),
    # Last, as a hundred workers can swamp a small machine.
    "100 events, min 0 workers": partial(many_events, 100, workers={"min": 0}),
}
OTHER_STACKS = {"PostgreSQL": {"database": "postgresql"}, "RabbitMQ": {"broker": "rabbitmq"}}


@contextmanager
def identity_provider() -> Iterator[dict[str, str]]:
    with TemporaryDirectory() as folder:
        Path(folder, "keys").write_text(json.dumps(jwk.KeySet(list(KEYS.values())).as_dict(private=False)))
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield {
                "SECKILL_BUYER_JWKS_URL": f"http://127.0.0.1:{server.server_port}/keys",
                "SECKILL_BUYER_ISSUER": ISSUER,
            }
            server.shutdown()


def report(name: str, result: Result, plain: list[Result]) -> None:
    figure = "stored_per_second" if "stored_per_second" in result else "per_second"
    ratio = result[figure] / statistics.mean(each[figure] for each in plain)
    memory = f", gateway {result['megabytes']['gateway']} MB" if "megabytes" in result else ""
    print(f"{name:28} {result[figure]:7,}/s  {ratio:.2f} of plain, p99 {result['p99_ms']:.0f} ms{memory}", flush=True)


@click.command(help=__doc__)
@click.argument("only", nargs=-1, type=click.Choice([*SHAPES, *OTHER_STACKS]))
def main(only: tuple[str, ...]) -> None:
    with identity_provider() as settings, own_stack(settings):
        winners(duration="15s")  # for the broker's JVM
        plain = [winners()]
        for name in [name for name in SHAPES if name in only or not only]:
            try:
                result = SHAPES[name]()
            except (SystemExit, click.ClickException) as failure:
                print(f"{name:28} failed: {failure}", flush=True)
                continue
            plain.append(winners(duration="3s"))
            report(name, result, plain[-2:])
        report("plain", plain[0], plain)
    for name in [name for name in OTHER_STACKS if name in only or not only]:
        with own_stack(**OTHER_STACKS[name]):
            winners(duration="10s")
            report(name, winners(), plain)


if __name__ == "__main__":
    main()
