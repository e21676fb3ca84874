"""gRPC, with the same rules on every hop: a credential, a deadline, trace context, and refusals as statuses."""

import asyncio
import hmac
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from typing import Any, TypeVar

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from seckill.runtime import conventions
from seckill.runtime.breaker import Breaker
from seckill.runtime.settings import Settings
from seckill.runtime.traces import begin_trace, tracer
from seckill.sale.refusals import Code, Refusal, Unavailable

log = logging.getLogger(__name__)
Request = TypeVar("Request")
Response = TypeVar("Response")
Context = grpc.aio.ServicerContext[Any, Any]

DEADLINE_S = 5.0
MAX_MESSAGE_BYTES = 32 << 20
SHUTDOWN_GRACE_S = 10
# The refusal's own code, which is finer than gRPC's.
CODE_TRAILER = "seckill-code"

_PROPAGATOR = TraceContextTextMapPropagator()
_STATUSES = {
    Code.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    Code.TOO_LARGE: grpc.StatusCode.INVALID_ARGUMENT,
    Code.UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
    Code.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    Code.RATE_LIMITED: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Code.UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}
_SIZES = [("grpc.max_receive_message_length", MAX_MESSAGE_BYTES), ("grpc.max_send_message_length", MAX_MESSAGE_BYTES)]


class Outdated(Unavailable):
    """In a rolling upgrade, a replica of the release before lacks the call. Its other calls work."""


def is_credential(header: str, tokens: Sequence[str]) -> bool:
    """Whether an Authorization value is "Bearer" and one of the tokens. An empty token matches nothing."""
    scheme, _, offered = header.partition(" ")
    return scheme.lower() == "bearer" and any(
        token and hmac.compare_digest(offered.encode(), token.encode()) for token in tokens
    )


def refusal_of(code: str, detail: str) -> Refusal:
    return Unavailable(detail) if code == Code.UNAVAILABLE else Refusal(Code(code), detail)


def shop_tokens(settings: Settings) -> list[str]:
    return [settings.shop_token.get_secret_value(), settings.shop_token_previous.get_secret_value()]


class _Rules(grpc.aio.ServerInterceptor):
    def __init__(self, settings: Settings, open_to_shop: Sequence[str]) -> None:
        self._internal = [settings.internal_token.get_secret_value()]
        self._shop = self._internal + shop_tokens(settings)
        self._open_to_shop = open_to_shop

    async def intercept_service(self, continuation: Any, details: Any) -> Any:
        handler = await continuation(details)
        _, service, method = details.method.split("/", 2)
        if handler is None or not service.startswith("seckill."):
            return handler
        metadata = dict(details.invocation_metadata)
        tokens = self._shop if service in self._open_to_shop else self._internal

        @asynccontextmanager
        async def rules(context: Context) -> AsyncIterator[None]:
            try:
                if not is_credential(metadata.get("authorization", ""), tokens):
                    raise Refusal(Code.UNAUTHENTICATED, "Send the metadata 'authorization: Bearer TOKEN'.")
                internal = is_credential(metadata["authorization"], self._internal)
                with _server_span(f"{service}/{method}", metadata, internal=internal):
                    yield
            except Refusal as refusal:
                status = _STATUSES.get(refusal.code, grpc.StatusCode.FAILED_PRECONDITION)
                await context.abort(status, refusal.detail, ((CODE_TRAILER, refusal.code.value),))

        kind = "_".join("stream" if s else "unary" for s in (handler.request_streaming, handler.response_streaming))
        behaviour = getattr(handler, kind)

        async def answer(request: Any, context: Context) -> Any:
            async with rules(context):
                return await behaviour(request, context)

        async def stream(request: Any, context: Context) -> None:
            async with rules(context):
                responses = behaviour(request, context)
                try:
                    async for response in responses:
                        await context.write(response)
                finally:
                    await responses.aclose()

        return handler._replace(**{kind: stream if handler.response_streaming else answer})


def _server_span(name: str, metadata: dict[str, str], *, internal: bool) -> AbstractContextManager[object]:
    """Continues the caller's trace. Only Seckill's own parts can say that it is sampled; their polls bring none."""
    if internal and "traceparent" not in metadata:
        return nullcontext()
    context, attributes, kind = _PROPAGATOR.extract(metadata), conventions.rpc(name), trace.SpanKind.SERVER
    if internal:
        return tracer.start_as_current_span(name, context, kind, attributes)
    caller = trace.get_current_span(context).get_span_context()
    if not caller.is_valid:
        return begin_trace(name, attributes, kind)
    return begin_trace(name, attributes, kind, trace_id=f"{caller.trace_id:032x}", parent_id=f"{caller.span_id:016x}")


@asynccontextmanager
async def serve_grpc(
    settings: Settings,
    services: dict[str, Callable[[grpc.aio.Server], None]],
    *,
    open_to_shop: Sequence[str] = (),
) -> AsyncIterator[int]:
    """Serves, with health and reflection, and yields the port. `services` maps a full name to what registers it.

    A method says no by raising Refusal. One that streams its responses is an async generator.
    """
    server = grpc.aio.server(
        interceptors=[_Rules(settings, open_to_shop)],
        options=[
            *_SIZES,
            ("grpc.so_reuseport", 0),
            # Clients look for new replicas only when a connection ends.
            ("grpc.max_connection_age_ms", 30_000),
            ("grpc.http2.min_ping_interval_without_data_ms", 1000),
        ],
    )
    for register in services.values():
        register(server)
    status = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    for name in services:
        await status.set(name, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection([*services, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    address = f"[{settings.host}]:{settings.port}" if ":" in settings.host else f"{settings.host}:{settings.port}"
    if tls := settings.grpc_tls_dir:
        pair = ((tls / "tls.key").read_bytes(), (tls / "tls.crt").read_bytes())
        port = server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
    else:
        port = server.add_insecure_port(address)
    await server.start()
    try:
        yield port
    finally:
        await status.enter_graceful_shutdown()
        await server.stop(SHUTDOWN_GRACE_S)


class Downstream:
    """A channel to all replicas of one service, behind a breaker. Its calls raise only Refusal."""

    def __init__(self, name: str, target: str, settings: Settings) -> None:
        self._name = name
        self._credential = ("authorization", f"Bearer {settings.internal_token.get_secret_value()}")
        self.breaker = Breaker(name)
        options = [
            *_SIZES,
            ("grpc.service_config", '{"loadBalancingConfig": [{"round_robin": {}}]}'),
            ("grpc.service_config_disable_resolution", 1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 500),
            # This is the timeout of a connection attempt. A deleted pod's address drops packets instead of refusing.
            ("grpc.min_reconnect_backoff_ms", 3000),
            ("grpc.dns_min_time_between_resolutions_ms", 1000),
            # Takes a frozen or vanished replica out of the rotation.
            ("grpc.keepalive_time_ms", 5000),
            ("grpc.keepalive_timeout_ms", 5000),
            ("grpc.http2.ping_timeout_ms", 5000),
        ]
        if tls := settings.grpc_tls_dir:
            credentials = grpc.ssl_channel_credentials((tls / "ca.crt").read_bytes())
            self.channel = grpc.aio.secure_channel(target, credentials, options)
        else:
            self.channel = grpc.aio.insecure_channel(target, options)

    def metadata(self) -> tuple[tuple[str, str], ...]:
        carrier: dict[str, str] = {}
        _PROPAGATOR.inject(carrier)
        return (self._credential, *carrier.items())

    async def call(
        self,
        method: "grpc.aio.UnaryUnaryMultiCallable[Request, Response]",
        request: Request,
        *,
        timeout_s: float = DEADLINE_S,
    ) -> Response:
        with self.guard():
            response: Awaitable[Response] = method(request, timeout=timeout_s, metadata=self.metadata())
            return await response

    @contextmanager
    def guard(self) -> Iterator[None]:
        """For streams, which pass `metadata()` and a deadline themselves.

        Only silence counts against the breaker. A service that answers "unavailable" for one event, or for one of
        its stores, is alive and quick, and may well serve the next call.
        """
        refusal: Refusal | None = None
        with self.breaker:
            try:
                yield
            except grpc.aio.AioRpcError as error:
                code = dict(tuple(error.trailing_metadata() or ())).get(CODE_TRAILER)
                if code == Code.UNAUTHENTICATED:
                    raise Unavailable(f"The {self._name} service refused SECKILL_INTERNAL_TOKEN.") from error
                if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                    refusal = Outdated(f"The {self._name} service is of an older release.")
                elif code is None:
                    raise Unavailable(f"The {self._name} service did not answer: {error.details()}") from error
                else:
                    refusal = refusal_of(str(code), error.details() or "")
            except (TimeoutError, asyncio.InvalidStateError) as error:  # the second is a write to a finished stream
                raise Unavailable(f"The {self._name} service did not answer in time.") from error
        if refusal:
            raise refusal

    async def close(self) -> None:
        await self.channel.close()
