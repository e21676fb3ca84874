"""The default exporter against the Jaeger that production runs. Building it takes minutes, once."""

import shutil

import pytest

from tests.monitoring.sales import sale_with_a_worker
from tests.support.collectors import Jaeger2, expect_tree, jaeger_2_is_built, purchase_tree

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(2400),
    pytest.mark.skipif(not (jaeger_2_is_built() or shutil.which("go")), reason="Needs Go, to build Jaeger 2"),
]


def test_a_purchase_is_one_whole_trace_over_otlp(servers, make_stack):
    jaeger = servers.start(Jaeger2)
    stack = make_stack(
        broker="rabbitmq", database="postgresql", env={"OTEL_EXPORTER_OTLP_ENDPOINT": jaeger.otlp_endpoint}
    )
    event = sale_with_a_worker(stack, stock=100)
    spans = expect_tree(jaeger.url, stack.buy(event, "ann").headers["X-Trace-ID"], purchase_tree(event))
    systems = {span.tags.get("messaging.system") or span.tags.get("db.system.name") for span in spans}
    assert systems == {None, "redis", "rabbitmq", "postgresql"}
