from pydantic import BaseModel, Field, SecretStr


class StoreSettings(BaseModel):
    redis_url: SecretStr = Field(SecretStr(""), description="redis://USER:PASSWORD@HOST:PORT/DB")
    broker_url: SecretStr = Field(SecretStr(""), description="kafka://HOST:PORT,HOST:PORT or amqp://...")
    database_url: SecretStr = Field(
        SecretStr(""), description="mysql://USER:PASSWORD@HOST:PORT/NAME or postgresql://..."
    )
    database_pool_size: int = Field(8, ge=2, description="The most connections that one process opens.")
    database_recycle_s: int = Field(1800, gt=0, description="The age at which a connection is replaced.")
