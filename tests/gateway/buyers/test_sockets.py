"""The bounds on buyers' WebSockets, and the feed tail that they share."""

import json
import struct
import time
from contextlib import closing

import psutil
import pytest
import websocket

from seckill.v1.order_pb2 import ListChangesResponse
from seckill.v1.sale_pb2 import ORDER_STATE_PAID, Change, Order
from tests.gateway.scripted import Client, close_code, open_socket, refuse, token
from tests.support.waiting import eventually


def watching(gateway, buyer="ann", event="drop"):
    opened = open_socket(gateway.service.url, event, token(buyer))
    assert json.loads(opened.recv())["type"] == "orders"
    return opened


def test_watchers_share_one_tail_which_outlasts_an_outage(gateway, services):
    starts, outage, feed = [], [], []

    def list_changes(request, context):
        if request.limit == 1:
            starts.append(request.event)
        elif outage:
            refuse(context, "unavailable", outage.pop())
        changes = feed[request.after :]
        return ListChangesResponse(changes=changes, next=request.after + len(changes), head=len(feed))

    services.script["ListChanges"] = list_changes
    services.events.add("shared")
    sockets = {buyer: watching(gateway, buyer, "shared") for buyer in ("ann", "bob", "Ann")}
    outage += ["down"] * 3
    feed += [Change(order=Order(id=buyer, buyer=buyer, state=ORDER_STATE_PAID, version=2)) for buyer in sockets]
    for buyer, opened in sockets.items():
        assert json.loads(opened.recv())["order"]["buyer"] == buyer
        opened.close()
    assert starts == ["shared"]


@pytest.mark.parametrize(
    ("hello", "code"),
    [("{", 4400), ('{"token": "x"}', 4401), ("x" * 20_000, 4413)],
    ids=["malformed", "bad token", "oversized"],
)
def test_a_bad_first_message_ends_the_socket_with_a_problem(gateway, hello, code):
    with closing(open_socket(gateway.service.url, "drop")) as opened:
        opened.send(hello)
        assert json.loads(opened.recv())["problem"]["status"] == code - 4000
        assert close_code(opened) == code


def test_a_socket_that_floods_is_cut_and_others_are_not(gateway):
    with closing(watching(gateway, "calm")) as calm, closing(watching(gateway, "flooder")) as flooder:
        # Fragments of one message that never ends, and stays below the server's own limit.
        with pytest.raises(ConnectionError):
            for fragment in range(60):
                flooder.sock.sendall(struct.pack("!BBQ4x", fragment == 0, 0xFF, 1 << 20) + b"x" * (1 << 20))
                time.sleep(0.01 if fragment < 30 else 0.3)
        calm.send("still here")
        assert close_code_after_problem(calm) == 4400


def close_code_after_problem(opened):
    assert json.loads(opened.recv())["type"] == "problem"
    return close_code(opened)


def test_sockets_are_bounded_and_are_told_when_the_gateway_stops(servers, services):
    gateway = Client(servers, services, max_websockets=1)
    with closing(watching(gateway)) as opened:
        with pytest.raises(websocket.WebSocketBadStatusException, match="503"):
            watching(gateway)
        gateway.service.process.terminate()
        assert close_code(opened) == 1001
    assert gateway.service.process.wait(30) == 0


@pytest.mark.parametrize("ending", ["vanishes", "vanishes before its token", "bad token", "sends more", "closes"])
def test_a_socket_is_let_go_however_it_ends(gateway, ending):
    process = psutil.Process(gateway.service.process.pid)
    before, first = process.num_fds(), {"vanishes before its token": None, "bad token": "bad"}
    sockets = [open_socket(gateway.service.url, "drop", first.get(ending, token(f"b{n}"))) for n in range(40)]
    for each in sockets:
        if ending != "vanishes before its token":
            each.recv()
        if ending == "sends more":
            each.send("more")
            each.recv()
        if ending == "closes":
            each.close()
        else:
            each.sock.close()
    eventually(lambda: process.num_fds() < before + 10)
