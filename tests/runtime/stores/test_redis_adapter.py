"""The parts of redis-py that the adapter overrides or calls. test_redis.py tests what it achieves with them."""

import inspect

import pytest
from redis.asyncio import BlockingConnectionPool, RedisCluster, Sentinel
from redis.asyncio.cluster import NodesManager
from redis.asyncio.sentinel import SentinelConnectionPool, SentinelManagedConnection

from seckill.runtime.stores.redis_adapter import SentinelPool


@pytest.mark.parametrize(
    ("owner", "method", "leading_parameters"),
    [
        (Sentinel, "discover_master", ["service_name"]),
        (Sentinel, "check_master_state", ["state", "service_name"]),
        (SentinelManagedConnection, "send_packed_command", ["command", "check_health"]),
        (RedisCluster, "execute_command", ["args", "kwargs"]),
        (NodesManager, "initialize", []),
        (BlockingConnectionPool, "update_active_connections_for_reconnect", []),
        (BlockingConnectionPool, "disconnect", ["inuse_connections"]),
    ],
)
def test_the_library_still_has_the_method(owner, method, leading_parameters):
    _, *parameters = inspect.signature(getattr(owner, method)).parameters
    assert parameters[: len(leading_parameters)] == leading_parameters


def test_the_library_still_finds_a_primary_through_the_overridden_method():
    assert "sentinel_manager.discover_master(" in inspect.getsource(SentinelConnectionPool.get_master_address)


def test_a_sentinel_pool_still_waits_for_a_connection():
    assert SentinelPool.get_connection is BlockingConnectionPool.get_connection
