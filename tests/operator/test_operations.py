"""The operator among failing stores, a failing cluster and a hundred events. These tests end their own servers."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import grpc
import pytest
import pyvips
import yaml
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from seckill.v1.catalog_pb2 import Product, PutProductRequest
from seckill.v1.catalog_pb2_grpc import CatalogServiceStub
from seckill.v1.inventory_pb2 import OUTCOME_PAUSED
from seckill.v1.sale_pb2 import LIFECYCLE_ACTIVE, LIFECYCLE_RETIRED
from seckill_cli.stack.program import http_ok
from seckill_operator.desired.kinds import DEPLOYMENTS, SECKILL_EVENTS
from seckill_operator.desired.status import is_ready
from tests.operator.harness import CRD, TEMPLATE, TOKEN, Namespace, Release, manifest, metric, role_rules
from tests.support.stack import from_now
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def api_server(module_servers):
    return module_servers.kubernetes()


@pytest.fixture(scope="module")
def namespace(api_server):
    namespace = Namespace.create(api_server.kubeconfig)
    namespace.install_crd()
    return namespace


@pytest.fixture(scope="module")
def kafka(module_servers):
    return module_servers.start("kafka")


@pytest.fixture(scope="module")
def redis_server(module_servers):
    return module_servers.start("redis")


@pytest.fixture(scope="module", autouse=True)
def release(module_servers, namespace, redis_server, kafka, mysql):
    stores = {"redis_url": redis_server.url, "broker_url": kafka.url}
    database_url = mysql.create_database(namespace.name)
    with closing(Release(module_servers, namespace, database_url=database_url, **stores)) as release:
        yield release


@contextmanager
def reconfigured(service, **settings):
    usual = service.config
    service.config = usual | settings
    service.kill()
    service.spawn()
    try:
        yield
    finally:
        service.config = usual
        service.restart()


def lifecycle(release, event):
    return release.sale(event).definition.lifecycle


def test_a_wrong_password_shows_in_the_condition_without_the_password(release, namespace, redis_server):
    event = namespace.create_event()
    with reconfigured(release.inventory, redis_url=redis_server.url.replace(redis_server.password, "not-it")):
        eventually(lambda: "SECKILL_REDIS" in namespace.wait_condition(event, "Ready", status="False")["message"])
        status = namespace.get(SECKILL_EVENTS, event)["status"]
        assert "not-it" not in str(status) and "backlog" not in status
        assert status["workers"] == 1
        eventually(lambda: "SECKILL_REDIS" in release.operator.log.read_text())
    namespace.wait_ready(event)


def test_an_eviction_policy_is_a_warning_and_the_event_stays_ready(release, namespace, redis_server):
    event = namespace.create_event()
    with reconfigured(redis_server, **{"maxmemory": "100mb", "maxmemory-policy": "allkeys-lru"}):
        release.inventory.restart()
        assert "allkeys-lru" in namespace.wait_condition(event, "StoresSafe", status="False")["message"]
        namespace.wait_ready(event)


def test_a_broker_that_is_down_is_reported_and_does_not_delay_a_pause(release, namespace, kafka):
    running = namespace.create_event()
    kafka.kill()
    try:
        new = namespace.create_event(wait=False)
        namespace.wait_condition(new, "Reconciling", status="True")
        namespace.patch(SECKILL_EVENTS, running, {"spec": {"paused": True}})
        eventually(lambda: release.sale(running).definition.event.paused)
        assert "SECKILL_BROKER" in namespace.wait_condition(new, "Ready", reason="ApplyFailed")["message"]
        assert release.sale(new) is None, "a sale must not open without its topic"
    finally:
        kafka.start()
    namespace.wait_ready(new)
    assert release.buy(running) == [OUTCOME_PAUSED]


def test_the_watch_outlives_a_restart_of_the_api_server(release, namespace, api_server):
    event = namespace.create_event()
    api_server.restart()
    if not release.operator.is_running:  # as its pod would be
        release.operator.start()
    namespace.edit_event(event, paused=True)
    assert http_ok(f"http://{release.operator.admin_address}/livez")


def test_without_its_role_the_operator_waits_and_retires_nothing(release, namespace):
    kept, deleted = namespace.create_event(), namespace.create_event()
    release.operator.kill()
    namespace.grant([])
    namespace.delete(SECKILL_EVENTS, deleted)
    release.operator.spawn()
    eventually(lambda: "is forbidden" in release.operator.log.read_text())
    assert not release.operator.is_ready()
    assert lifecycle(release, kept) == lifecycle(release, deleted) == LIFECYCLE_ACTIVE
    namespace.grant(role_rules())
    eventually(lambda: lifecycle(release, deleted) == LIFECYCLE_RETIRED)
    assert lifecycle(release, kept) == LIFECYCLE_ACTIVE


def test_a_new_template_reaches_the_workers_and_a_refused_one_stalls(release, namespace):
    event = namespace.create_event()
    release.template.write_text(yaml.safe_dump(TEMPLATE).replace("name: worker", "name: Not_Valid"))
    assert "Not_Valid" in namespace.wait_condition(event, "Stalled", status="True")["message"]
    release.template.write_text(yaml.safe_dump(TEMPLATE).replace("seckill:1", "seckill:2"))
    namespace.wait_ready(event)
    assert "seckill:2" in str(namespace.get(DEPLOYMENTS, f"{event}-worker")["spec"])


def test_the_warm_up_renders_the_images_of_the_products(release, namespace, servers, tmp_path):
    (tmp_path / "originals").mkdir()
    pyvips.Image.black(64, 64).pngsave(str(tmp_path / "originals/photo"))
    settings = {name: release.settings[name] for name in ("prefix", "internal_token")}
    image = servers.service("image", image_store_url=tmp_path.as_uri(), **settings, **release.stores)
    with grpc.insecure_channel(release.order.address) as channel:
        request = PutProductRequest(product=Product(id="boot", title="Boot", image="photo"))
        CatalogServiceStub(channel).PutProduct(request, timeout=60, metadata=[("authorization", f"Bearer {TOKEN}")])
    items = [{"sku": "boot-42", "product": "boot", "stock": 1}]
    event = namespace.create_event(items=items, startsAt=from_now(minutes=4))
    eventually(lambda: metric(release.operator, "seckill_warm_ups_total", result="error"))
    assert is_ready(namespace.get(SECKILL_EVENTS, event)), "the image service is optional for a sale"
    with reconfigured(release.operator, image_target=image.address):
        eventually(lambda: metric(image, "seckill_image_renders_total", preset="thumb"))


def test_a_reconcile_is_one_trace_that_goes_on_in_inventory(release, namespace):
    spans = []

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            spans.extend(
                span for group in request.resource_spans for scope in group.scope_spans for span in scope.spans
            )
            return trace_service_pb2.ExportTraceServiceResponse()

    collector = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), collector)
    endpoint = f"http://127.0.0.1:{collector.add_insecure_port('127.0.0.1:0')}"
    collector.start()
    tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": 100, "traces_per_second": 1000}

    def children(parent):
        return {span.name: span for span in spans if span.parent_span_id == parent.span_id}

    def whole_trace():
        for root in [span for span in spans if span.name == "reconcile" and event in str(span.attributes)]:
            steps = children(root)
            if {"provision topics", apply, "PATCH deployments", "PATCH seckillevents/status"} <= steps.keys():
                return not root.parent_span_id and apply in children(steps[apply])
        return False

    try:
        with reconfigured(release.inventory, **tracing), reconfigured(release.operator, **tracing):
            release.inventory.wait_ready()
            event, apply = namespace.create_event(), "seckill.v1.InventoryService/ApplyEvent"
            eventually(whole_trace)
    finally:
        collector.stop(0)


def test_a_hundred_events_become_ready_and_then_cost_no_write(release, namespace):
    window = {"startsAt": from_now(days=1), "endsAt": from_now(days=2)}
    events = [manifest(f"many-{number}", **window) for number in range(100)]
    namespace.kubectl("create", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": events}))
    for event in events:
        namespace.wait_ready(event["metadata"]["name"])
        eventually(lambda event=event: "Scheduled" in namespace.kube_events(event["metadata"]["name"]))
    eventually(lambda: release.is_quiet(release.operator))
    assert not metric(release.operator, "seckill_event_workers", event="many-99", state="wanted")


def test_removing_the_crd_is_not_held_up_by_a_stopped_operator(release, namespace):
    namespace.create_event()
    release.operator.stop()
    namespace.kubectl("delete", "--timeout=100s", "-f", str(CRD))
    assert namespace.request("GET", SECKILL_EVENTS) is None
