"""Where spans go, by the standard OTEL_* variables. A collector's trouble costs one log line, and never a wait."""

import logging
import os
import threading
from collections.abc import Sequence
from importlib.metadata import entry_points

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from prometheus_client import Counter

from seckill.runtime.telemetry.failure_log import FailureLog

log = logging.getLogger(__name__)

SPANS = Counter("seckill_spans", "Spans that were handed to the collector, or lost on the way.", ["result"])

_OTLP = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}


def _variable(*names: str) -> str:
    """The first that is set."""
    return next((value for name in names if (value := os.environ.get(f"OTEL_{name}", "").strip().lower())), "")


def configured_exporters() -> list[SpanExporter]:
    """Unlike the SDK, this does not assume a collector on localhost when no variable names one."""
    if _variable("SDK_DISABLED") == "true" or _variable("TRACES_SAMPLER") == "always_off":
        return []
    default = "otlp" if _variable("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT") else "none"
    names = {name.strip() for name in (_variable("TRACES_EXPORTER") or default).split(",")}
    return [_exporter(name) for name in sorted(names - {"none", ""})]


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL") or "grpc"
        if protocol not in _OTLP:
            raise SystemExit(f"OTEL_EXPORTER_OTLP_PROTOCOL: use grpc or http/protobuf, not {protocol}.")
        name = _OTLP[protocol]
    installed = entry_points(group="opentelemetry_traces_exporter")
    name = "zipkin_json" if name == "zipkin" else name
    if name not in installed.names:
        raise SystemExit(f"OTEL_TRACES_EXPORTER: use otlp, zipkin_json or none, not {name}.")
    exporter: SpanExporter = installed[name].load()()
    return exporter


class ExporterErrors(logging.Handler):
    """Takes the exporters' lines, one for each retry, out of the log, and keeps the last as the cause."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.last = ""
        self.heard = threading.Event()
        """Set from an error until the next success."""
        for name in ("opentelemetry.exporter", "opentelemetry.sdk._shared_internal"):
            logging.getLogger(name).addHandler(self)
            logging.getLogger(name).propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        self.note(record.getMessage())

    def note(self, cause: str) -> None:
        self.last = cause
        self.heard.set()


class ReportingExporter(SpanExporter):
    """Logs when exports start to fail, and when they work again."""

    def __init__(self, exporter: SpanExporter, errors: ExporterErrors) -> None:
        self._exporter, self._errors = exporter, errors
        self._failures = FailureLog(
            log, "Spans are lost until the collector takes them", "The collector takes spans again"
        )
        self._exported, self._lost = SPANS.labels("exported"), SPANS.labels("lost")

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        try:
            result = self._exporter.export(spans)
        except Exception as error:
            self._errors.note(repr(error))
            result = SpanExportResult.FAILURE
        if result is SpanExportResult.FAILURE:
            self._lost.inc(len(spans))
            self._failures.failed(
                self._failures.cause or self._errors.last or "no cause"
            )  # its wording varies with each retry
        else:
            self._exported.inc(len(spans))
            self._errors.heard.clear()
            self._failures.succeeded()
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()
