"""The sale page: static files from memory, under a policy that lets it load nothing else and write no markup."""

from hashlib import sha256
from importlib.resources import files

from seckill.gateway.app import Gateway
from seckill.gateway.http.etags import Validated
from seckill.gateway.http.requests import Request
from seckill.gateway.http.responses import Response, problem
from seckill.sale.ids import is_event_name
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
_NO_PAGE = problem(Code.NOT_FOUND, "There is no such page.")


def _load(name: str, media_type: str) -> Validated:
    body = files("seckill.gateway").joinpath("page", name).read_bytes()
    headers = (
        ("content-type", f"{media_type}; charset=utf-8"),
        ("content-security-policy", POLICY),
        ("referrer-policy", "no-referrer"),
    )
    return Validated.of(body, sha256(body).hexdigest()[:16], headers, (("cache-control", "public, max-age=60"),))


def mount(gateway: Gateway) -> None:
    index = _load("index.html", "text/html")
    assets = {name: _load(name, media_type) for name, media_type in ASSETS.items()}

    def page(request: Request) -> Response:
        return index.answer(request) if is_event_name(request.params["event"]) else _NO_PAGE

    def asset(request: Request) -> Response:
        found = assets.get(request.params["name"])
        return found.answer(request) if found else _NO_PAGE

    gateway.buyers.direct("GET", "/sale/{event}", page)
    gateway.buyers.direct("GET", "/sale/assets/{name}", asset)
