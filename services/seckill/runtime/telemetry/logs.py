"""JSON lines on standard error, the libraries' lines included, with no secret in them and no flood of them."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from pydantic import SecretStr
from pythonjsonlogger.json import JsonFormatter

from seckill.runtime.settings import Settings
from seckill.runtime.telemetry.stray_output import capture_stray_output
from seckill.runtime.telemetry.traces import current_ids

OWN_LOGGERS = ("seckill", "seckill_operator")
FLOOD_LINES, FLOOD_WINDOW_S = 20, 10
# A shorter secret could be a word, and hiding that word everywhere would give it away.
MIN_SECRET_LENGTH = 8
HIDDEN = "[hidden]"

_STORE_URLS = ("redis_url", "broker_url", "database_url")
_url_password = re.compile(r"(://[^\s:/@]*:)([^\s/]+)(?=@)")
_token = re.compile(r"(?<![\w-])eyJ[\w-]+\.[\w-]+\.[\w-]*|(?<=[Bb]earer )[\w.~+/=-]{16,}")


class _Lines(JsonFormatter):
    def __init__(self, service: str, secrets: Iterable[str]) -> None:
        super().__init__()
        self._service = service
        self._secrets = sorted({each for each in secrets if len(each) >= MIN_SECRET_LENGTH}, key=len, reverse=True)

    def add_fields(self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any]) -> None:
        given: dict[str, Any] = {}
        super().add_fields(given, record, message_dict)
        if not _is_own(record):  # libraries attach whole objects
            given = {name: given[name] for name in ("message", "exc_info", "suppressed") if name in given}
        if "event" in given:  # Logstash keeps that name for an object of its own
            given["sale"] = given.pop("event")
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        trace_id, span_id = current_ids()
        log_data |= {"timestamp": time, "level": record.levelname, "message": "", "trace_id": trace_id}
        log_data |= {"span_id": span_id, "service.name": self._service, "logger": record.name, "@timestamp": time}
        log_data |= {name: self._hide(value) if isinstance(value, str) else value for name, value in given.items()}

    def _hide(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        # A plain search costs a tenth of either pattern, and each payment is logged.
        if "://" in text:
            text = _url_password.sub(rf"\1{HIDDEN}", text)
        return _token.sub(HIDDEN, text) if "eyJ" in text or "earer " in text else text


class _Floodgate(logging.Filter):
    """Limits each statement that a crowd could reach once per request: the gateway's errors, and any library's.

    The statement's next line says how many were suppressed.
    """

    def __init__(self) -> None:
        super().__init__()
        self._windows: dict[tuple[str, int], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if _is_own(record) and not (record.name.startswith("seckill.gateway") and record.levelno >= logging.WARNING):
            return True
        statement = record.pathname, record.lineno
        opened, count = self._windows.get(statement, (record.created, 0))
        if not 0 <= record.created - opened < FLOOD_WINDOW_S:
            if count > FLOOD_LINES:
                record.suppressed = count - FLOOD_LINES
            opened, count = record.created, 0
        self._windows[statement] = opened, count + 1
        return count < FLOOD_LINES


def _is_own(record: logging.LogRecord) -> bool:
    return record.name.partition(".")[0] in OWN_LOGGERS


def _secrets(settings: Settings) -> Iterator[str]:
    for name, value in settings:
        if isinstance(value, SecretStr) and name not in _STORE_URLS:
            yield value.get_secret_value()
        elif isinstance(value, SecretStr) and (url := _url_password.search(value.get_secret_value())):
            yield from (url[2], unquote(url[2]))
    yield from (os.environ.get(name, "") for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"))
    for name in ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"):
        for header in os.environ.get(name, "").split(","):
            value = header.partition("=")[2] or header
            yield from (value, unquote(value))


def start_logging(service: str, settings: Settings) -> None:
    handler = logging.StreamHandler(capture_stray_output())
    handler.setFormatter(_Lines(service, _secrets(settings)))
    handler.addFilter(_Floodgate())
    # asyncio would repeat the message of a task's sys.exit, with a traceback.
    handler.addFilter(lambda record: not (record.exc_info and record.exc_info[0] is SystemExit))
    logging.raiseExceptions = False  # the report of a failed write would be logged in turn
    # Libraries stay a level quieter: at INFO they narrate every connection, and at DEBUG they print credentials.
    level = logging.getLevelNamesMapping()[settings.log_level]
    libraries = logging.INFO if level == logging.DEBUG else max(level, logging.WARNING)
    logging.basicConfig(level=libraries, handlers=[handler], force=True)
    for name in OWN_LOGGERS:
        logging.getLogger(name).setLevel(level)
