"""Inventory and the order service as real processes on real stores, driven over gRPC, with no gateway or operator."""

import uuid

import pytest

from tests.spine.harness import Spine


@pytest.fixture(scope="package", params=["mysql", "postgresql"])
def shared_spine(request, session_servers, redis_url, kafka_url):
    database_url = request.getfixturevalue(request.param).create_database(f"spine_{uuid.uuid4().hex}")
    spine = Spine(session_servers, redis_url, kafka_url, session_servers.migrate(database_url))
    yield spine
    spine.close()


@pytest.fixture
def spine(shared_spine):
    yield shared_spine
    shared_spine.stop_workers()
