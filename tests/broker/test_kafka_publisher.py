"""The publisher stands in for kafka-python's scheduler and transport, and must follow what the library asks of them."""

import inspect
import re

import pytest
from kafka.net import connection


@pytest.mark.parametrize(
    ("attribute", "known"),
    [
        ("net", "call_at call_later cancel"),
        ("transport", "abort close getPeer get_protocol host host_port resume_reading set_protocol write"),
    ],
)
def test_the_librarys_connection_asks_for_nothing_new(attribute, known):
    used = re.findall(rf"self\.(?:\w+\.)?{attribute}\.(\w+)", inspect.getsource(connection))
    assert set(used) == set(known.split())
