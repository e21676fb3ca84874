"""What every WebSocket here has in common: a bound on their number, a token as the first message, and how they end.

The token is a message because browsers cannot set headers on a WebSocket, and URLs get logged. A refusal is sent as a
problem, and the socket then closes with 4000 plus the problem's status.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
from granian.rsgi import WebsocketMessageType

from seckill.gateway.http.requests import parse_json
from seckill.gateway.http.responses import refused
from seckill.gateway.http.router import Handshake, SocketReader, SocketWriter
from seckill.sale.refusals import Code, Refusal, Unavailable
from seckill.sale.views import to_json

TOKEN_TIMEOUT_S = 5
WRITE_TIMEOUT_S = 10
MAX_HELLO_BYTES = 16 << 10
DONE, GOING_AWAY = 1000, 1001

Send = Callable[[object], Awaitable[None]]
Talk = Callable[[str, dict[str, str], Send], Awaitable[None]]
"""Takes the token, which it must check, the path's parts, and what sends a value as JSON."""


class _Hello(msgspec.Struct):
    token: str


class _Line:
    """The only holder of a socket's halves: the connection stays while anything, even a traceback, refers to one."""

    def __init__(self, reader: SocketReader, writer: SocketWriter) -> None:
        self.reader, self.writer = reader, writer

    async def listen(self) -> None:
        if (await self.reader.read()).kind != WebsocketMessageType.close:
            raise Refusal(Code.BAD_REQUEST, "Send nothing after the token.")

    async def send(self, value: object) -> None:
        try:
            async with asyncio.timeout(WRITE_TIMEOUT_S):
                await self.writer.write_str(to_json(value).decode())
        except TimeoutError:
            raise Unavailable("The client is not reading.") from None


class Sockets:
    def __init__(self, talk: Talk, *, most: int, stopping: asyncio.Event) -> None:
        self._talk, self._most, self._stopping = talk, most, stopping
        self.open = 0

    async def serve(self, handshake: Handshake, params: dict[str, str]) -> None:
        if self.open >= self._most or self._stopping.is_set():
            handshake.close(503)
            return
        self.open += 1
        try:
            line = _Line(*await handshake.accept())
            try:
                await self._converse(line, params)
                line.writer.close(GOING_AWAY if self._stopping.is_set() else DONE)
            except Refusal as refusal:
                answer = refused(refusal)
                with suppress(Unavailable):
                    await line.send({"type": "problem", "problem": msgspec.Raw(answer.body)})
                line.writer.close(4000 + answer.status)
            finally:
                del line.reader, line.writer
        finally:
            self.open -= 1

    async def _converse(self, line: _Line, params: dict[str, str]) -> None:
        try:
            async with asyncio.timeout(TOKEN_TIMEOUT_S):
                hello = await line.reader.read()
        except TimeoutError:
            raise Refusal(Code.UNAUTHENTICATED, f'Send {{"token": "TOKEN"}} within {TOKEN_TIMEOUT_S} s.') from None
        if hello.kind == WebsocketMessageType.close:
            return
        if len(hello.data) > MAX_HELLO_BYTES:
            raise Refusal(Code.TOO_LARGE, f"The first message may have at most {MAX_HELLO_BYTES:,} bytes.")
        talk = self._talk(parse_json(hello.data, _Hello).token, params, line.send)
        tasks = [asyncio.ensure_future(part) for part in (talk, line.listen(), self._stopping.wait())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        done.pop().result()
