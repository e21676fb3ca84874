"""The sale page: static files from memory, under a policy that lets it load nothing else and write no markup."""

from hashlib import sha256
from importlib.resources import files

from seckill.gateway.app import Gateway
from seckill.gateway.http.etags import TaggedResponse
from seckill.gateway.http.openapi import Answer, Operation
from seckill.gateway.http.requests import Request
from seckill.gateway.http.responses import Response, problem
from seckill.sale.refusals import Code

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
ASSETS = {
    "sale.css": "text/css",
    "sale.js": "text/javascript",
    "client.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
PAGE = Answer("The page.", media_types=["text/html"], etag=True)
FILE = Answer("The file.", media_types=list(ASSETS.values()), etag=True)
_NO_PAGE = problem(Code.NOT_FOUND, "There is no such page.")


def _load(name: str, media_type: str) -> TaggedResponse:
    body = files("seckill.gateway.web").joinpath("static", name).read_bytes()
    headers = (
        ("content-type", f"{media_type}; charset=utf-8"),
        ("content-security-policy", POLICY),
        ("referrer-policy", "no-referrer"),
    )
    return TaggedResponse.of(body, sha256(body).hexdigest()[:16], headers, (("cache-control", "public, max-age=60"),))


def mount(gateway: Gateway) -> None:
    index = _load("index.html", "text/html")
    assets = {name: _load(name, media_type) for name, media_type in ASSETS.items()}

    def asset(request: Request) -> Response:
        found = assets.get(request.params["name"])
        return found.answer(request) if found else _NO_PAGE

    gateway.buyers.direct(
        Operation("GET", "/sale/{event}", "getPage", "The sale page", PAGE, public=True), index.answer
    )
    gateway.buyers.direct(
        Operation("GET", "/sale/assets/{name}", "getAsset", "A file of the sale page", FILE, public=True), asset
    )
