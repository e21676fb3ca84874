"""An answer together with its 304, both made once."""

from typing import NamedTuple, Self

from seckill.gateway.http.requests import Request
from seckill.gateway.http.responses import Headers, Response


class TaggedResponse(NamedTuple):
    full: Response
    not_modified: Response | None = None
    tag: str = ""
    """The ETag, without its quotes."""

    @classmethod
    def of(cls, body: bytes, tag: str, headers: Headers, caching: Headers) -> Self:
        caching = (("etag", f'"{tag}"'), *caching)
        full = Response(200, (*headers, *caching, ("x-content-type-options", "nosniff")), body)
        return cls(full, Response(304, caching), tag)

    def answer(self, request: Request) -> Response:
        offered = request.headers.get("if-none-match")
        if offered and self.not_modified and (f'"{self.tag}"' in offered or offered == "*"):
            return self.not_modified
        return self.full
