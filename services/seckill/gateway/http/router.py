"""Routes of one API, served on two threads.

The server calls `on_request` on a thread of its own. What can be answered there, by a route's `quick` handler, costs
no task and never wakes the event loop. Everything else becomes a task on the loop.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import lru_cache
from typing import Any, Literal, Protocol

from granian.rsgi import HTTPProtocol, RSGIProtocolClosed, RSGIProtocolError, Scope, WebsocketMessage
from opentelemetry import trace

from seckill.gateway.http.cors import PREFLIGHT, Cors
from seckill.gateway.http.requests import Endpoint, Request
from seckill.gateway.http.responses import UNAVAILABLE, Download, Response, problem, refused
from seckill.runtime.rpc.wire import is_credential
from seckill.runtime.telemetry.traces import budget, new_span_id, remote_span
from seckill.sale.ids import is_event_name
from seckill.sale.refusals import Code, Refusal

log = logging.getLogger(__name__)

MAX_PATH_LENGTH = 1024
MAX_TASKS = 20_000
WRITE_TIMEOUT_S = 60


class SocketReader(Protocol):
    def read(self) -> Awaitable[WebsocketMessage]: ...


class SocketWriter(Protocol):
    def write_str(self, data: str) -> Awaitable[None]: ...
    def close(self, code: int = 1000) -> None: ...


class Handshake(Protocol):
    async def accept(self) -> tuple[SocketReader, SocketWriter]: ...
    def close(self, status: int | None = None) -> None: ...


Handler = Callable[[Request], Awaitable[Response | Download | Literal[True]]]
Quick = Callable[[Request], Response | Literal[True] | None]
SocketHandler = Callable[[Handshake, dict[str, str]], Awaitable[None]]

_NO_ROUTE = problem(Code.NOT_FOUND, "There is nothing at this path.")
_NO_SHOP_TOKEN = problem(Code.UNAUTHENTICATED, "Send the header 'Authorization: Bearer SHOP_TOKEN'.")


class _Route(Endpoint):
    handler: Handler | None = None
    quick: Quick


class _Path:
    def __init__(self, pattern: str) -> None:
        self.match = re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(pattern))).fullmatch
        self.methods: dict[str, _Route] = {}
        self.websocket: SocketHandler | None = None


class Router:
    def __init__(self, api: str, *, cors: Cors | None = None, tokens: list[str] | None = None) -> None:
        """With `tokens`, every request needs one of them, and its callers are told why something is unavailable."""
        self._api, self._cors, self._tokens = api, cors, tokens
        self._loop = asyncio.get_running_loop()
        self._paths: dict[str, _Path] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self.socket_clients: set[str] = set()
        self._unrouted = _Route(api, "HTTP", "")
        self._unrouted.quick = self._answer_unrouted
        self._find = lru_cache(maxsize=4096)(self._search)

    def route(self, method: str, pattern: str, *, quick: Quick = lambda _: None) -> Callable[[Handler], Handler]:
        """Decorates the handler of a pattern like /v1/products/{product}. A handler says no by raising Refusal.

        `quick` is tried first, on the server's thread, so it must neither wait nor touch the event loop. It returns
        the answer, or None to leave the request to the handler. Either returns True if it will call `send` itself.
        """

        def register(handler: Handler) -> Handler:
            self._add(method, pattern, quick).handler = handler
            return handler

        return register

    def direct(self, method: str, pattern: str, quick: Quick) -> None:
        """A route whose `quick` handler always answers."""
        self._add(method, pattern, quick)

    def websocket(self, pattern: str) -> Callable[[SocketHandler], SocketHandler]:
        def register(handler: SocketHandler) -> SocketHandler:
            self._paths.setdefault(pattern, _Path(pattern)).websocket = handler
            return handler

        return register

    def operations(self) -> set[tuple[str, str]]:
        return {(route.method, route.route) for path in self._paths.values() for route in path.methods.values()}

    def on_request(self, protocol: HTTPProtocol, scope: Scope) -> None:
        path, params = self._find(scope.path[:MAX_PATH_LENGTH])
        route = path.methods.get(scope.method, self._unrouted) if path else self._unrouted
        request = Request(protocol, scope, route, params)
        if self._cors:
            request.cors = self._cors.headers_for(request.headers.get("origin"))
        try:
            if self._tokens is None or is_credential(request.headers.get("authorization", ""), self._tokens):
                answer = route.quick(request)
            else:
                answer = _NO_SHOP_TOKEN
        except Exception as error:
            answer = self.failure(error)
        if answer is None:
            self.hand_over(route.handler, request)
        elif answer is not True:
            request.send(answer)

    def hand_over(self, handler: Handler | None, request: Request) -> None:
        """From either thread: has the handler answer the request, in a task on the loop."""
        self._loop.call_soon_threadsafe(self._start, handler, request)

    async def on_websocket(self, scope: Scope, handshake: Handshake) -> None:
        path, params = self._find(scope.path[:MAX_PATH_LENGTH])
        if path and path.websocket:
            self.socket_clients.add(scope.client)
            try:
                with suppress(RSGIProtocolClosed, RSGIProtocolError):  # the client has left
                    await path.websocket(handshake, params)
            finally:
                self.socket_clients.discard(scope.client)
        else:
            handshake.close(404)

    def _add(self, method: str, pattern: str, quick: Quick) -> _Route:
        route = _Route(self._api, method, pattern)
        route.quick = quick
        methods = self._paths.setdefault(pattern, _Path(pattern)).methods
        methods[method] = route
        if method == "GET":
            methods["HEAD"] = route
        return route

    def _search(self, text: str) -> tuple[_Path | None, dict[str, str]]:
        if len(text) < MAX_PATH_LENGTH:
            for path in self._paths.values():
                if (found := path.match(text)) and is_event_name(found.groupdict().get("event", "none")):
                    return path, found.groupdict()
        return None, {}

    def _answer_unrouted(self, request: Request) -> Response:
        path, _ = self._find(request.scope.path[:MAX_PATH_LENGTH])
        if path is None:
            return _NO_ROUTE
        if request.scope.method == "OPTIONS" and self._cors and "access-control-request-method" in request.headers:
            return PREFLIGHT
        allowed = ", ".join(path.methods)
        return problem("method_not_allowed", f"This route takes {allowed}.", status=405, headers=(("allow", allowed),))

    def failure(self, error: Exception) -> Response:
        if not isinstance(error, Refusal):
            log.error("A request failed", exc_info=error)
            return problem("internal", "The gateway failed. Its log has the cause.", status=500)
        return refused(error) if self._tokens is None else problem(error.code, error.detail)

    def _start(self, handler: Any, request: Request) -> None:
        if len(self._tasks) >= MAX_TASKS:
            request.send(UNAVAILABLE)
            return
        task = self._loop.create_task(self._answer(handler, request))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, handler: Handler, request: Request) -> None:
        # Reads, like refusals, leave half of the budget to what changes something. That part passes its trace id
        # down even when it is not sampled, for the logs and the change feed.
        reads = request.endpoint.method == "GET"
        span_id = new_span_id() if budget.take(refusal=reads) else ""
        try:
            if span_id or not reads:
                with trace.use_span(remote_span(request.trace_id, span_id)):
                    answer = await handler(request)
            else:
                answer = await handler(request)
            if answer is True:
                return
            if isinstance(answer, Download):
                await _stream(request, answer, span_id)
                return
        except Exception as error:
            answer = self.failure(error)
        request.send(answer, span_id or (None if answer.status >= 500 else ""))
        if not reads and (span_id or self._tokens):  # the shop's changes always; buyers' are a crowd's
            request.log(answer.status, span_id)


async def _stream(request: Request, download: Download, span_id: str) -> None:
    """Raises only before the first piece, while a problem can still be sent."""
    loop = asyncio.get_running_loop()
    written: asyncio.Queue[bool] = asyncio.Queue(1)

    def note(success: bool = False) -> None:
        loop.call_soon_threadsafe(written.put_nowait, success)

    async with aclosing(download.pieces) as pieces:
        piece: bytes | None = await anext(pieces, b"")
        writer = request.protocol.writer(200, [*download.headers, ("x-trace-id", request.trace_id), *request.cors])
        try:
            while piece is not None:
                if writer.write_bytes(piece, lambda: note(True), note) and not await asyncio.wait_for(
                    written.get(), WRITE_TIMEOUT_S
                ):
                    raise ConnectionError("The client left.")
                piece = await anext(pieces, None)
        except (Refusal, OSError) as error:
            log.warning("A download broke off: %r", error)
        finally:
            if piece is not None:
                writer.abort()
            request.protocol.close()
            request.account(200, "ok" if piece is None else "broken_off", span_id)
