"""Steps that the tests on an observed stack share."""

import json
import uuid

from tests.support.waiting import eventually


def query(stack, expression, endpoint="query"):
    answer = stack.http.request(
        "POST",
        f"{stack.env['SECKILL_PROMETHEUS_URL']}/api/v1/{endpoint}",
        fields={"query": expression},
        encode_multipart=False,
    )
    assert answer.status == 200, (expression, answer.data)
    return answer.json()["data"]


def values(stack, expression):
    return [float(each["value"][1]) for each in query(stack, expression)["result"]]


def log_lines(stack, name):
    """Of every process whose name starts so."""
    return [json.loads(line) for each in stack.names(name) for line in stack.log(each).splitlines()]


def sale_with_a_worker(stack, **spec):
    """Until the worker has joined, the order service would store the orders. The probes take a unit each."""
    event = stack.apply_event(**spec)

    def worker_stores():
        assert stack.buy(event, uuid.uuid4().hex).status == 202
        stack.drained(event)
        return any(event in line["message"] and "is stored" in line["message"] for line in log_lines(stack, "worker"))

    eventually(worker_stores, 120)
    return event
