"""Logging and span export, in a process of their own, as both take over the whole process."""

import json
import os
import socket
import subprocess
import sys
from textwrap import dedent

import pytest

from seckill_cli.stack.folder import LOOPBACK
from tests.support.collectors import OtlpReceiver

START = """
import logging, os, sys, threading, time, warnings
from seckill.runtime.telemetry.logs import start_logging
from seckill.runtime.settings import Settings
from seckill.runtime.telemetry.traces import begin_trace, budget, start_tracing
start_logging("seckill-test", Settings())
flush = start_tracing("seckill-test", Settings())
log = logging.getLogger("seckill.test")
"""
ONE_SPAN = """
with begin_trace("work", None):
    log.info("%s", budget.per_second)
flush()
"""


def run(code, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "SECKILL_"))}
    command = [sys.executable, "-c", START + dedent(code)]
    done = subprocess.run(command, env=inherited | variables, capture_output=True, text=True, timeout=120)
    lines = [json.loads(line) for line in done.stderr.splitlines()]
    assert all(line.keys() >= {"timestamp", "level", "trace_id", "span_id", "message"} for line in lines)
    return lines


@pytest.fixture
def receiver():
    receiver = OtlpReceiver()
    yield receiver
    receiver.close()


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_spans_arrive_over_otlp_with_the_resource_that_the_variables_name(receiver, protocol):
    (line,) = run(
        ONE_SPAN,
        OTEL_EXPORTER_OTLP_ENDPOINT=receiver.endpoints[protocol],
        OTEL_EXPORTER_OTLP_PROTOCOL=protocol.removeprefix("grpc"),
        OTEL_SERVICE_NAME="renamed",
        OTEL_RESOURCE_ATTRIBUTES="deployment.environment.name=staging",
        OTEL_TRACES_SAMPLER="traceidratio",
        OTEL_TRACES_SAMPLER_ARG="0",
    )
    (batch,), (span,) = receiver.batches(), receiver.spans()
    resource = {each.key: each.value.string_value for each in batch.resource.attributes}
    assert (resource["service.name"], resource["deployment.environment.name"]) == ("renamed", "staging")
    assert batch.scope_spans[0].schema_url.startswith("https://opentelemetry.io/schemas/")
    assert (span.trace_id.hex(), span.span_id.hex()) == (line["trace_id"], line["span_id"])


@pytest.mark.parametrize(
    "variables", [{"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, {"OTEL_SDK_DISABLED": "TRUE"}, {"OTEL_TRACES_EXPORTER": "none"}]
)
def test_without_an_exporter_there_is_no_budget_but_still_a_trace_id(receiver, variables):
    (line,) = run(ONE_SPAN, **{"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.endpoints["grpc"]} | variables)
    assert (line["message"], len(line["trace_id"]), line["span_id"], receiver.spans()) == ("0", 32, "", [])


def test_an_unknown_exporter_is_named():
    (line,) = run("", OTEL_TRACES_EXPORTER="jaeger")
    assert line["message"] == "OTEL_TRACES_EXPORTER: use otlp, zipkin_json or none, not jaeger."


@pytest.fixture
def port():
    """Bound, so that nothing else has it. It refuses connections until it listens, and then never answers."""
    with socket.socket() as bound:
        bound.bind((LOOPBACK, 0))
        yield bound


@pytest.mark.parametrize("exporter", ["otlp", "zipkin_json"])
def test_a_dead_collector_costs_one_line(port, exporter):
    endpoint = f"http://{LOOPBACK}:{port.getsockname()[1]}"
    lines = run(
        """
        from opentelemetry import trace
        for _ in range(5):
            with begin_trace("work", None):
                pass
            trace.get_tracer_provider().force_flush()
        flush()
        """,
        OTEL_TRACES_EXPORTER=exporter,
        OTEL_EXPORTER_OTLP_ENDPOINT=endpoint,
        OTEL_EXPORTER_OTLP_TIMEOUT="0.1",
        OTEL_EXPORTER_ZIPKIN_ENDPOINT=endpoint,
    )
    assert [line["message"].partition(":")[0] for line in lines] == ["Spans are lost until the collector takes them"]


def test_a_silent_collector_holds_up_neither_spans_nor_the_exit(port):
    port.listen()
    # The export's own timeout is longer than the run may take.
    lines = run(
        """
        from seckill.runtime.telemetry.traces import tracer
        for _ in range(3000):
            tracer.start_span("work").end()
        flush()
        log.info("done")
        """,
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{LOOPBACK}:{port.getsockname()[1]}",
        OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
        OTEL_EXPORTER_OTLP_TIMEOUT="600",
    )
    assert [line["message"] for line in lines] == ["done"]


def test_whatever_bypasses_logging_still_becomes_a_line():
    lines = run(
        """
        import grpc
        server = grpc.server(None)
        try:
            server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(b"no key", b"no certificate")]))
        except RuntimeError:
            pass
        os.write(2, b"native \\xff text\\n")
        warnings.warn("a warning")
        thread = threading.Thread(target=lambda: 1 / 0)
        thread.start()
        thread.join()
        raise ValueError("two\\nlines")
        """
    )
    native = [(line["level"], line["message"]) for line in lines if line["logger"] == "native"]
    assert ("WARNING", "native \ufffd text") in native
    assert any(level == "ERROR" and ".cc:" in message for level, message in native)
    rest = [line for line in lines if line["logger"] != "native"]
    assert [line["level"] for line in rest] == ["WARNING", "ERROR", "CRITICAL"]
    assert "ZeroDivisionError" in rest[1]["exc_info"] and rest[2]["exc_info"].endswith("two\nlines")


def test_secrets_are_hidden_libraries_are_quiet_and_floods_are_cut():
    secrets = ["the-shops-token", "pass/word-1", "pass%2Fword-1", "eyJhbGciOiJIUzI1NiJ9.e30.c2ln", "hunter2", "k" * 20]
    lines = run(
        f"""
        secrets = {secrets}
        try:
            raise OSError(secrets[0])
        except OSError:
            log.exception("%s %s %s amqp://guest:%s@host/ Bearer %s", *secrets[1:], extra={{"reason": secrets[0]}})
        for library in "kafka.conn", "kopf.objects", "alembic.runtime", "_granian":
            logging.getLogger(library).info("chatter")
        logging.getLogger("kopf.objects").warning("trouble", extra={{"settings": "private"}})
        for _ in range(1000):
            logging.getLogger("seckill.gateway.http.router").error("failed")
            logging.getLogger("seckill.order.intake.handler").error("dead letter")
        """,
        SECKILL_SHOP_TOKEN=secrets[0],
        SECKILL_DATABASE_URL=f"mysql://seckill:{secrets[2]}@db/seckill",
        SECKILL_LOG_LEVEL="info",
    )
    assert lines[0]["message"] == "[hidden] [hidden] [hidden] amqp://guest:[hidden]@host/ Bearer [hidden]"
    assert not [text for text in (*secrets, "chatter", "private") if text in json.dumps(lines)]
    messages = [line["message"] for line in lines]
    assert (messages.count("trouble"), messages.count("dead letter")) == (1, 1000)
    assert 20 <= messages.count("failed") <= 60
