"""What receives spans in the tests: a small OTLP server, and Jaeger 2 as the chart configures it."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc
import urllib3
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from platformdirs import user_cache_path

from seckill_cli.stack.folder import LOOPBACK, locked
from seckill_cli.stack.program import Program, http_ok
from tests.chart.rendering import CHART
from tests.support.receiver import Receiver
from tests.support.waiting import eventually

JAEGER_MODULE_VERSION = "v1.75.0"
JAEGER_2 = user_cache_path("seckill") / f"jaeger2-{JAEGER_MODULE_VERSION}"


class OtlpReceiver(trace_service_pb2_grpc.TraceServiceServicer):
    """Speaks gRPC on one port and http/protobuf on another."""

    def __init__(self):
        self._requests, self._http = [], Receiver().start()
        self._grpc = grpc.server(ThreadPoolExecutor(2))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._grpc)
        port = self._grpc.add_insecure_port(f"{LOOPBACK}:0")
        self.endpoints = {"grpc": f"http://{LOOPBACK}:{port}", "http/protobuf": self._http.origin}
        self._grpc.start()

    def Export(self, request, context):
        self._requests.append(request)
        return trace_service_pb2.ExportTraceServiceResponse()

    def batches(self):
        posted = [trace_service_pb2.ExportTraceServiceRequest.FromString(each.body) for each in self._http.attempts]
        return [batch for request in self._requests + posted for batch in request.resource_spans]

    def spans(self):
        return [span for batch in self.batches() for scope in batch.scope_spans for span in scope.spans]

    def close(self):
        self._http.close()
        self._grpc.stop(0)


def jaeger_2_is_built():
    return (JAEGER_2 / ".installed").exists()


def build_jaeger_2():
    """conda-forge has no Jaeger that speaks OTLP. The first build takes about 8 minutes."""
    JAEGER_2.parent.mkdir(parents=True, exist_ok=True)
    with locked(JAEGER_2.parent / "jaeger2.lock"):
        if not jaeger_2_is_built():
            shutil.rmtree(JAEGER_2, ignore_errors=True)
            JAEGER_2.mkdir()
            package = "github.com/jaegertracing/jaeger/cmd/jaeger"
            for step in (
                ["mod", "init", "jaeger2"],
                ["get", "-tool", f"{package}@{JAEGER_MODULE_VERSION}"],
                ["build", "-buildvcs=false", "-ldflags=-s -w", "-o", "bin/jaeger", package],
            ):
                subprocess.run(["go", *step], cwd=JAEGER_2, check=True)
            (JAEGER_2 / ".installed").touch()
    return JAEGER_2 / "bin/jaeger"


class Jaeger2(Program):
    @property
    def url(self):
        return f"http://{self.address}"

    @property
    def otlp_endpoint(self):
        return f"http://{LOOPBACK}:{self.other_port('otlp')}"

    def command(self):
        return [build_jaeger_2(), "--config", CHART / "files/observability/jaeger.yaml"]

    def environment(self):
        ports = {"UI_PORT": self.port, "QUERY_PORT": self.other_port("query"), "OTLP_PORT": self.other_port("otlp")}
        # Its query service traces itself, by default to whatever has port 4317.
        own = {"OTEL_TRACES_SAMPLER": "always_off", "OTEL_EXPORTER_OTLP_ENDPOINT": self.otlp_endpoint}
        return {**os.environ, **own, "LISTEN": LOOPBACK, **{name: str(port) for name, port in ports.items()}}

    def is_ready(self):
        return http_ok(f"{self.url}/api/services")


@dataclass
class Span:
    id: str
    parent: str
    service: str
    name: str
    tags: dict


def spans_of(trace):
    """From an item of the answer of Jaeger's query API."""
    return [
        Span(
            span["spanID"],
            next((each["spanID"] for each in span["references"] if each["refType"] == "CHILD_OF"), ""),
            trace["processes"][span["processID"]]["serviceName"].removeprefix("seckill-"),
            span["operationName"],
            {tag["key"]: tag["value"] for tag in span["tags"]},
        )
        for span in trace["spans"]
    ]


def find_trace(jaeger_url, trace_id):
    answer = urllib3.request("GET", f"{jaeger_url}/api/traces/{trace_id}", timeout=30)
    assert answer.status == 200, answer.data
    return spans_of(answer.json()["data"][0])


def tree(spans, parent=""):
    """The spans below a parent, as {"service: name": children}. One that is not connected is left out."""
    return {f"{span.service}: {span.name}": tree(spans, span.id) for span in spans if span.parent == parent}


def expect_tree(jaeger_url, trace_id, wanted, parent=""):
    def whole():
        spans = find_trace(jaeger_url, trace_id)
        assert tree(spans, parent) == wanted, tree(spans, parent)
        assert {span.parent for span in spans} <= {parent, *(span.id for span in spans)}, spans
        return spans

    return eventually(whole, interval_s=0.2)


def purchase_tree(event):
    stored = {f"worker: process {event}": {"worker: INSERT orders": {}}}
    decided = {"inventory: EVALSHA": {}, f"inventory: send {event}": stored}
    return {
        "gateway: POST /v1/events/{event}/items/{sku}/orders": {
            "inventory: seckill.v1.InventoryService/Purchase": decided
        }
    }


if __name__ == "__main__":
    print(build_jaeger_2())
