"""What servers and clients agree on."""

import hmac
from collections.abc import Sequence

from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from seckill.runtime.settings import Settings
from seckill.sale.refusals import Code, Refusal, Unavailable

MAX_MESSAGE_BYTES = 32 << 20
# The refusal's own code, which is finer than gRPC's.
CODE_TRAILER = "seckill-code"

PROPAGATOR = TraceContextTextMapPropagator()
MESSAGE_SIZES = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
]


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
