"""Serving gRPC."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from opentelemetry import trace

from seckill.runtime.rpc.wire import CODE_TRAILER, MESSAGE_SIZES, PROPAGATOR, is_credential, shop_tokens
from seckill.runtime.settings import Settings
from seckill.runtime.stores.addresses import host_and_port
from seckill.runtime.telemetry import conventions
from seckill.runtime.telemetry.traces import begin_trace, tracer
from seckill.sale.refusals import Code, Refusal

Context = grpc.aio.ServicerContext[Any, Any]

SHUTDOWN_GRACE_S = 10
_STATUSES = {
    Code.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    Code.TOO_LARGE: grpc.StatusCode.INVALID_ARGUMENT,
    Code.UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
    Code.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    Code.RATE_LIMITED: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Code.UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}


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
    context, attributes, kind = PROPAGATOR.extract(metadata), conventions.rpc(name), trace.SpanKind.SERVER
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
            *MESSAGE_SIZES,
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
    address = host_and_port(settings.host, settings.port)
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
