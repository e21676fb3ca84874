"""The Redis client for each topology, and the one place where its errors become Unavailable."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Connection, Redis, RedisCluster, Sentinel, SSLConnection
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, SentinelConnectionPool, SentinelManagedConnection
from redis.backoff import NoBackoff

from seckill.runtime.settings import BadSetting, Settings
from seckill.runtime.stores.addresses import Address, Cause, Store
from seckill.sale.refusals import Unavailable

REDIS = Store("Redis", "SECKILL_REDIS")
TIMEOUT_S = 1.5
SENTINEL_TIMEOUT_S = 0.5
MAX_CONNECTIONS = 64

_PORTS = {"": 6379, "+sentinel": 26379, "+cluster": 6379}
_SCHEMES = {f"{base}{topology}": port for base in ("redis", "rediss") for topology, port in _PORTS.items()}


class _Sentinels(Sentinel):
    async def discover_master(self, service_name: str) -> tuple[str, int]:
        """Asks all, and believes the latest failover: a Sentinel that is cut off still names the deposed primary."""
        answers = await asyncio.gather(*(s.sentinel_masters() for s in self.sentinels), return_exceptions=True)
        states = [answer[service_name] for answer in answers if isinstance(answer, dict) and service_name in answer]
        if states:
            state = max(states, key=lambda s: (int(s["config-epoch"]), self.check_master_state(s, service_name)))
            if not self.check_master_state(state, service_name):
                raise MasterNotFoundError(f"the Sentinels see the primary of {service_name} as down")
            return state["ip"], state["port"]
        errors = [answer for answer in answers if isinstance(answer, BaseException)]
        if len(errors) < len(answers):
            raise MasterNotFoundError(f"no Sentinel knows the name {service_name}")
        if any(isinstance(e, exceptions.AuthenticationError | exceptions.NoPermissionError) for e in errors):
            raise Unavailable(
                "Redis's Sentinels refused the login or SENTINEL MASTERS;"
                " check SECKILL_REDIS_SENTINEL_USERNAME and SECKILL_REDIS_SENTINEL_PASSWORD."
            )
        raise MasterNotFoundError(f"no Sentinel answers: {errors[0]}")


class _SentinelConnection(SentinelManagedConnection):
    async def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        """The library would send a retry to the address that has just failed, without asking the Sentinels."""
        if not self.is_connected:
            await self.connect()  # type: ignore[no-untyped-call]
        await super().send_packed_command(command, check_health)


class _SentinelTlsConnection(_SentinelConnection, SSLConnection):
    pass


class _SentinelPool(SentinelConnectionPool, BlockingConnectionPool):  # type: ignore[misc]
    """Waits for a free connection, where Sentinel's own pool would fail at once."""

    async def aclose(self) -> None:
        await super().aclose()
        await self.sentinel_manager.aclose()


class _Cluster(RedisCluster):
    """Waits for a free connection, like the other pools."""

    def __init__(self, **options: Any) -> None:
        # The surplus is for subscriptions and pipelines, which do not pass through `execute_command`.
        super().__init__(max_connections=2 * MAX_CONNECTIONS, **options)
        self._turns = asyncio.Semaphore(MAX_CONNECTIONS)

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        # Looking for a new primary may take a time-out for each node, so the call as a whole needs its own bound.
        async with asyncio.timeout(3 * TIMEOUT_S), self._turns:
            return await super().execute_command(*args, **options)


def connect_redis(settings: Settings) -> Redis:
    """Replies are bytes. A command may be sent twice, as a broken connection or a demoted primary is retried once."""
    address = Address.parse(
        REDIS,
        settings.redis_url,
        settings.redis_password,
        settings.redis_tls_dir,
        default_ports=_SCHEMES,
        tls_schemes=[scheme for scheme in _SCHEMES if scheme.startswith("rediss")],
    )
    files = address.tls
    tls = {"ssl_ca_certs": files.ca, "ssl_certfile": files.certificate, "ssl_keyfile": files.key} if files else {}
    retry = Retry(NoBackoff(), 1)
    retry.update_supported_errors([exceptions.ReadOnlyError])
    options: dict[str, Any] = tls | _connection(address.username, address.password, TIMEOUT_S) | {"retry": retry}
    pool: dict[str, Any] = {"max_connections": MAX_CONNECTIONS, "timeout": TIMEOUT_S}

    if address.scheme.endswith("+cluster"):
        if _database(address.path):
            raise BadSetting("SECKILL_REDIS_URL names a database, but Redis Cluster has only database 0.")
        # It logs each failed look at the topology. The commands that fail raise Unavailable.
        logging.getLogger("redis.asyncio.cluster").setLevel(logging.CRITICAL)
        nodes = [ClusterNode(*host) for host in address.hosts]
        # The URL's names stay the seeds, as they outlive the nodes' addresses.
        cluster = _Cluster(
            startup_nodes=nodes, dynamic_startup_nodes=False, require_full_coverage=False, ssl=bool(tls), **options
        )
        return cast(Redis, cluster)

    if address.scheme.endswith("+sentinel"):
        if not address.path:
            raise BadSetting("SECKILL_REDIS_URL must end with the name that the Sentinels know, as in /mymaster.")
        password = settings.redis_sentinel_password.get_secret_value()
        login = _connection(settings.redis_sentinel_username, password, SENTINEL_TIMEOUT_S)
        sentinels = _Sentinels(address.hosts, sentinel_kwargs=tls | login | {"ssl": bool(tls)})
        options |= {
            "db": _database(address.path[1:]),
            "connection_class": _SentinelTlsConnection if tls else _SentinelConnection,
        }
        return Redis.from_pool(_SentinelPool(address.path[0], sentinels, **pool, **options))  # type: ignore[no-untyped-call]

    if len(address.hosts) > 1:
        raise BadSetting("SECKILL_REDIS_URL lists several hosts, so it must use +sentinel:// or +cluster://.")
    host, port = address.hosts[0]
    options |= {"host": host, "port": port, "db": _database(address.path)}
    return Redis.from_pool(
        BlockingConnectionPool(connection_class=SSLConnection if tls else Connection, **pool, **options)
    )


def _connection(username: str, password: str, timeout_s: float) -> dict[str, Any]:
    login = {"username": username or None, "password": password or None}
    return login | {"socket_timeout": timeout_s, "socket_connect_timeout": timeout_s}


def _database(path: list[str]) -> int:
    if not (number := "/".join(path) or "0").isdecimal():
        raise BadSetting("The database in SECKILL_REDIS_URL must be a number.")
    return int(number)


def is_replicated(settings: Settings) -> bool:
    """Whether the URL names a topology in which a primary can be deposed."""
    return settings.redis_url.get_secret_value().partition(":")[0].endswith(("+sentinel", "+cluster"))


@contextmanager
def redis_errors() -> Iterator[None]:
    try:
        yield
    except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
        # The cluster client wraps the error of the last node that it tried.
        root = error.__cause__ if isinstance(error, exceptions.RedisClusterException) and error.__cause__ else error
        # A server that lacks a command quotes its arguments, and those of HELLO hold the password.
        text = str(root).partition(", with args")[0] or "no answer in time"
        if isinstance(root, exceptions.AuthenticationError):
            raise REDIS.failure(text, Cause.LOGIN) from None
        denied = isinstance(root, exceptions.NoPermissionError) or "ACL failure" in text
        raise REDIS.failure(text, Cause.PERMISSION if denied else Cause.OTHER) from None


async def forget_primary(redis: Redis) -> None:
    """Has the primary looked up again. Commands in flight finish where they are."""
    with redis_errors():
        if isinstance(client := cast(object, redis), RedisCluster):
            await client.nodes_manager.initialize()
        else:
            await redis.connection_pool.update_active_connections_for_reconnect()  # type: ignore[no-untyped-call]
            await redis.connection_pool.disconnect(inuse_connections=False)


async def eviction_problem(redis: Redis) -> str:
    """A sentence if Redis could evict keys that have no expiry, and otherwise nothing. CONFIG is often blocked."""
    with redis_errors():
        if isinstance(client := cast(object, redis), RedisCluster):
            await client.initialize()
            reports = await asyncio.gather(*(client.info("memory", target_nodes=n) for n in client.get_primaries()))
        else:
            reports = [await redis.info("memory")]
    for memory in reports:
        if memory.get("maxmemory") and (policy := str(memory.get("maxmemory_policy"))).startswith("allkeys"):
            return f"Redis may evict a sale's keys: set its maxmemory-policy to noeviction, not {policy}."
    return ""
