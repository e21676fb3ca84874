"""An answer together with its 304, both made once."""

from typing import NamedTuple, Self

from seckill.gateway.http.requests import Request
from seckill.gateway.http.responses import Headers, Response


class Validated(NamedTuple):
    whole: Response
    not_modified: Response | None = None
    tag: str = ""
    """The ETag, without its quotes."""

    @classmethod
    def of(cls, body: bytes, tag: str, headers: Headers, caching: Headers) -> Self:
        caching = (("etag", f'"{tag}"'), *caching)
        whole = Response(200, (*headers, *caching, ("x-content-type-options", "nosniff")), body)
        return cls(whole, Response(304, caching), tag)

    def answer(self, request: Request) -> Response:
        held = request.headers.get("if-none-match")
        if held and self.not_modified and (f'"{self.tag}"' in held or held == "*"):
            return self.not_modified
        return self.whole
