"""Pages of a list. A cursor is a string that only the API that gave it need understand."""

from typing import Annotated

import msgspec

from seckill.gateway.http.responses import Response, json_response
from seckill.sale.views import order_view
from seckill.v1.order_pb2 import ListOrdersResponse


class PageQuery(msgspec.Struct, forbid_unknown_fields=True):
    """A misspelt filter is refused, since it would otherwise match everything."""

    after: Annotated[str, msgspec.Meta(pattern=r"^[0-9]{0,18}\Z")] = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 100

    @property
    def position(self) -> int:
        return int(self.after or 0)


def orders_page(page: ListOrdersResponse) -> Response:
    return json_response({"orders": list(map(order_view, page.orders)), "next": str(page.next) if page.next else None})
