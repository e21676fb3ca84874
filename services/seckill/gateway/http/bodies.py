"""Request bodies, bounded in size and time. One sweep a second ends the slow ones, so no request needs a timer."""

from collections.abc import Callable
from time import monotonic
from typing import Any

from seckill.gateway.http.granian_adapter import Headers, HTTPProtocol
from seckill.sale.refusals import Code, Refusal

MIN_BYTES_PER_S = 100_000

_unfinished: dict["BodyReader", bool] = {}


class BodyReader:
    """Calls `done` once, on either thread, with the body or the reason why there is none."""

    __slots__ = ("_abort", "_done", "_limit", "_reader", "_received", "_size", "_started")

    def __init__(
        self, protocol: HTTPProtocol, headers: Headers, limit: int, done: Callable[[bytes | Refusal], None]
    ) -> None:
        self._done, self._limit, self._started = done, limit, monotonic()
        self._abort: Callable[[], None] | None = None
        self._reader: Any = None
        self._size = size = int(headers.get("content-length", 0))  # the server has checked that it is a number
        _unfinished[self] = True
        if "transfer-encoding" in headers:
            self._reader, self._received = protocol.reader(), bytearray()
            self._add(b"", False)
        elif size > limit:
            self._too_large()
        elif size:
            self._abort = protocol.read(self._finish, self._broken)
        else:
            self._finish(b"")

    def _add(self, piece: bytes, last: bool) -> None:
        self._received += piece
        self._size = len(self._received)
        if self._size > self._limit:
            self._too_large()
        elif last:
            self._finish(bytes(self._received))
        elif reader := self._reader:
            self._abort = reader.read(self._add, self._broken)

    def _finish(self, result: bytes | Refusal) -> None:
        if _unfinished.pop(self, False):  # atomic, so the body and the sweep cannot both win
            self._reader = None  # the connection stays open for as long as anything refers to its reader
            self._done(result)

    def _too_large(self) -> None:
        self._finish(Refusal(Code.TOO_LARGE, f"The body may have at most {self._limit:,} bytes."))

    def _broken(self) -> None:
        self._finish(Refusal(Code.BAD_REQUEST, "The body broke off."))

    def end_if_older(self, timeout_s: float) -> None:
        if monotonic() - self._started > timeout_s + self._size / MIN_BYTES_PER_S:
            self._finish(Refusal(Code.BAD_REQUEST, "The body did not arrive in time."))
            if self._abort:
                self._abort()


async def end_slow_bodies(timeout_s: float) -> None:
    for reader in list(_unfinished):
        reader.end_if_older(timeout_s)
