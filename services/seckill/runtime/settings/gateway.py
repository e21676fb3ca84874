from pydantic import BaseModel, Field, SecretStr


class GatewaySettings(BaseModel):
    shop_port: int = Field(0, description="The port of the shop's API.")
    buyer_secret: SecretStr = Field(SecretStr(""), description="The HS256 key of buyer tokens.")
