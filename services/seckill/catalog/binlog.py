"""Reads MySQL's binlog for one table, at almost no cost for the others.

The log carries every order of a rush. A reader on a thread would wake for each event and compete for the
interpreter, so this one drains a non-blocking socket a few times a second and steps over events by their headers.
Only the table's own row events are kept, for mysql-replication to decode.
"""

import re
import secrets
import ssl
import struct
import time
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

import pymysql
from pymysql.constants.COMMAND import COM_BINLOG_DUMP
from pymysql.protocol import MysqlPacket
from pymysqlreplication.constants import BINLOG
from pymysqlreplication.packet import BinLogPacketWrapper
from pymysqlreplication.row_event import DeleteRowsEvent, RowsEvent, TableMapEvent, UpdateRowsEvent, WriteRowsEvent
from sqlalchemy import Engine, Table

from seckill.sale.refusals import Unavailable

HEARTBEAT_S = 2
SILENCE_S = 10
DRAIN_BYTES = 4 << 20
# With this much in the socket, the server may have been waiting for room to send more.
SMALLEST_WINDOW_BYTES = 32 << 10
# Past this many bytes of the table's own rows at once, starting afresh is cheaper than decoding them.
MAX_KEPT_BYTES = 256 << 10
# An event is larger only if it has a single row, which is as quick to decode as a small one.
FULL_EVENT_BYTES = 8192

# A packet's length and number, its status, and of the event's header the type and the position of the next event.
_START = struct.Struct("<IB4xB8xI2x")
_QUERY = struct.Struct("<8xB2xH")
_PACKET_HEADER = 4
_FULL_PACKET = 0xFFFFFF
_TABLE_ID = 6
_ER_BAD_POSITION = 1236
_ROWS = {
    BINLOG.WRITE_ROWS_EVENT_V2,
    BINLOG.UPDATE_ROWS_EVENT_V2,
    BINLOG.DELETE_ROWS_EVENT_V2,
    BINLOG.PARTIAL_UPDATE_ROWS_EVENT,
}
_DECODED = {TableMapEvent, WriteRowsEvent, UpdateRowsEvent, DeleteRowsEvent}


class Position(NamedTuple):
    server: str
    file: str
    offset: int


class CannotCapture(Unavailable):
    """The server's set-up does not allow it."""


@dataclass
class Drained:
    events: list[bytes] = field(default_factory=list)
    """The table's row events, each run of them after its table map."""
    size: int = 0
    start_afresh: bool = False
    """Any row may have changed, and the reader is of no further use."""
    more: bool = False


class Binlog:
    """Opening one blocks. `drain` does not."""

    def __init__(self, engine: Engine, table: Table, stored: Position | None) -> None:
        # From the pool, to have its login and TLS.
        pooled = engine.raw_connection()
        self._connection: Any = pooled.driver_connection
        pooled.detach()
        self._pooled = pooled
        self._buffer = bytearray()
        self._table_id, self._table_map = b"", b""
        self._continued = False
        self._heard_at = time.monotonic()
        self.has_answered = False
        try:
            self._start(table, stored)
        except pymysql.Error as error:
            self.close()
            raise _explain(error) from error
        except BaseException:
            self.close()
            raise

    def _start(self, table: Table, stored: Position | None) -> None:
        schema, server, enabled, kind, compressed, checksum, version = self._ask(
            "SELECT DATABASE(), @@server_uuid, @@log_bin, @@global.binlog_format,"
            " @@global.binlog_transaction_compression, @@global.binlog_checksum, VERSION()"
        )
        if not enabled or kind != "ROW" or compressed:
            raise CannotCapture("MySQL needs log_bin=ON, binlog_format=ROW and binlog_transaction_compression=OFF.")
        self._schema, self._trailer = schema.encode(), 0 if checksum == "NONE" else 4
        self._names = b"".join(bytes([len(name)]) + name + b"\0" for name in (self._schema, table.name.encode()))
        self._mentions = re.compile(rb"\b%b\b|\bdrop\s+(database|schema)\b" % table.name.encode(), re.I).search

        # The position comes first, so that an ALTER after the look at the columns is still to be read.
        file, offset, *_ = self._ask("SHOW MASTER STATUS" if version.startswith("8.0") else "SHOW BINARY LOG STATUS")
        self.resumed = stored is not None and stored.server == server
        self.position = stored if stored and self.resumed else Position(server, file, offset)
        """The end of the last whole transaction that was drained."""
        # By default the log names no columns.
        column = self._ask(
            "SELECT ORDINAL_POSITION FROM information_schema.COLUMNS"
            " WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = %s AND COLUMN_NAME = 'id'",
            table.name,
        )
        if not column:
            raise Unavailable(f"The table {table.name} is missing.")
        self._id_column = column[0] - 1

        period_ns = HEARTBEAT_S * 10**9
        self._ask(
            "SET @source_binlog_checksum = %s, @master_binlog_checksum = %s,"
            " @source_heartbeat_period = %s, @master_heartbeat_period = %s",
            *(checksum, checksum, period_ns, period_ns),
        )
        # The server ends any other reader that has the same id.
        request = struct.pack("<IHI", self.position.offset, 0, 2**31 + secrets.randbits(31))
        self._connection._execute_command(COM_BINLOG_DUMP, request + self.position.file.encode())
        self._connection._sock.setblocking(False)

    def _ask(self, query: str, *arguments: object) -> Any:
        with self._connection.cursor() as cursor:
            cursor.execute(query, arguments or None)
            return cursor.fetchone()

    def drain(self) -> Drained:
        drained, received, closed = Drained(), 0, ""
        try:
            while received < DRAIN_BYTES and (piece := self._connection._sock.recv(256 << 10)):
                self._buffer += piece
                received += len(piece)
            closed = "" if received >= DRAIN_BYTES else "the server closed the connection"
        except (BlockingIOError, ssl.SSLWantReadError):
            pass
        except OSError as error:
            closed = str(error)
        drained.more = received >= SMALLEST_WINDOW_BYTES
        if received:
            self._heard_at, self.has_answered = time.monotonic(), True
            self._split(drained)
        elif closed or time.monotonic() > self._heard_at + SILENCE_S:
            raise Unavailable(f"Reading the binlog failed: {closed or 'the server fell silent'}.")
        return drained

    def _split(self, drained: Drained) -> None:
        buffer, at = self._buffer, 0
        while len(buffer) - at >= _PACKET_HEADER and not drained.start_afresh:
            length = int.from_bytes(buffer[at : at + 3], "little")
            end = at + _PACKET_HEADER + length
            if end > len(buffer):
                break
            if not self._continued:
                self._sort(at, end, drained)
            self._continued = length == _FULL_PACKET
            at = end
        del buffer[:at]

    def _sort(self, at: int, end: int, drained: Drained) -> None:
        buffer, body = self._buffer, at + _START.size
        if buffer[at + _PACKET_HEADER] != 0:
            self._end(MysqlPacket(bytes(buffer[at + _PACKET_HEADER : end]), "utf8"), drained)
            return
        _, _, kind, following = _START.unpack_from(buffer, at)
        if kind in _ROWS:
            if self._table_id and buffer.startswith(self._table_id, body):
                drained.size += end - at if end - at <= FULL_EVENT_BYTES else 1024
                if drained.size > MAX_KEPT_BYTES:
                    drained.start_afresh = True
                else:
                    drained.events += self._table_map, bytes(buffer[at + _PACKET_HEADER : end])
        elif kind == BINLOG.TABLE_MAP_EVENT:
            if buffer.startswith(self._names, body + _TABLE_ID + 2):  # after the id come two bytes of flags
                self._table_id = bytes(buffer[body : body + _TABLE_ID])
                self._table_map = bytes(buffer[at + _PACKET_HEADER : end])
        elif kind == BINLOG.XID_EVENT:
            self.position = Position(self.position.server, self.position.file, following)
            self._table_id = b""  # ids are reused after a restart
        elif kind == BINLOG.QUERY_EVENT:
            # TRUNCATE, ALTER, RENAME and the like. The event holds the default schema, then NUL, then the statement.
            schema_length, variables_length = _QUERY.unpack_from(buffer, body)
            schema = body + _QUERY.size + variables_length
            statement = schema + schema_length + 1
            if self._mentions(buffer, statement, end - self._trailer) and buffer.find(self._schema, schema, end) >= 0:
                drained.start_afresh = True
        elif kind == BINLOG.ROTATE_EVENT:
            offset, file = int.from_bytes(buffer[body : body + 8], "little"), buffer[body + 8 : end - self._trailer]
            self.position = Position(self.position.server, file.decode(), offset)

    def _end(self, packet: MysqlPacket, drained: Drained) -> None:
        try:
            packet.check_error()
        except pymysql.Error as error:
            if error.args[0] == _ER_BAD_POSITION and self.resumed:
                drained.start_afresh = True
                return
            raise _explain(error) from error
        raise Unavailable("Reading the binlog failed: the server is shutting down.")

    def decode(self, events: list[bytes]) -> set[str]:
        """The ids in the events' rows, from before and after each change. It may be called on another thread."""
        ids, tables = set(), dict[int, Any]()
        for raw in events:
            event = BinLogPacketWrapper(
                MysqlPacket(raw, "utf8"),
                tables,
                # All that the library asks of its second connection, when it is not to look up column names.
                ctl_connection=SimpleNamespace(charset="utf8", _get_dbms=lambda: "mysql"),
                mysql_version=(8, 0, 0),
                use_checksum=bool(self._trailer),
                allowed_events=_DECODED,
                only_tables=None,
                ignored_tables=None,
                only_schemas=None,
                ignored_schemas=None,
                freeze_schema=True,
                ignore_decode_errors=True,
                verify_checksum=False,
                optional_meta_data=False,
                enable_logging=False,
            ).event
            if isinstance(event, RowsEvent):
                for row in event.rows:
                    images = (row[image] for image in ("values", "before_values", "after_values") if image in row)
                    ids |= {list(image.values())[self._id_column] for image in images}
            elif raw[5] in _ROWS:
                raise ValueError("The library cannot decode this kind of row event.")
        return ids - {None}  # a minimal row image leaves out an id that did not change

    def close(self) -> None:
        self._pooled.invalidate()


def _explain(error: pymysql.Error) -> Unavailable:
    if error.args[0] in (1045, 1193, 1227):  # a privilege is missing, or a variable that MySQL 8 has
        return CannotCapture(f"It needs MySQL 8 and the privileges REPLICATION SLAVE and REPLICATION CLIENT: {error}")
    return Unavailable(f"Reading the binlog failed: {error}")
