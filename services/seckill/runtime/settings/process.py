from pathlib import Path

from pydantic import BaseModel, Field, SecretStr


class ProcessSettings(BaseModel):
    prefix: str = Field(
        "seckill",
        pattern=r"^[a-z0-9][a-z0-9._-]*$",
        description="Starts every topic, group and key, so that releases can share stores.",
    )
    release_id: str = Field(
        "", max_length=255, description="Marks the database as this release's. The chart and the local stack make one."
    )
    take_database: str = Field("", description="The code with which the migration takes another release's database.")
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(0, description="The process's main port: buyers' HTTP for the gateway, gRPC for a service.")
    admin_port: int = Field(0, description="Serves /livez, /readyz and /metrics; 0 takes any free port.")
    shutdown_delay_s: float = Field(0, description="How long to keep serving after readiness starts to fail.")
    inventory_target: str = Field("", description="The inventory service's gRPC target.")
    order_target: str = Field("", description="The gRPC target of the order service, which also serves the catalog.")
    image_target: str = Field("", description="The image service's gRPC target.")
    internal_token: SecretStr = Field(SecretStr(""), description="The credential of calls between Seckill's parts.")
    shop_token: SecretStr = Field(SecretStr(""), description="The credential of the shop's API.")
    shop_token_previous: SecretStr = Field(SecretStr(""), description="Also accepted, while the shop token rotates.")
    grpc_tls_dir: Path | None = Field(None, description="A folder with tls.crt, tls.key and ca.crt for gRPC.")
    event: str = Field("", description="The event that a worker stores.")
    check_interval_s: float = Field(5, gt=0, description="How often inventory compares Redis with the ledger.")
    outage_grace_s: float = Field(
        30,
        ge=0,
        description="The least time after an outage in which the shop can repeat payments before holds expire.",
    )
    gate_retention_s: float = Field(
        86_400, ge=0, description="How long an ended sale stays in Redis after its last hold."
    )
