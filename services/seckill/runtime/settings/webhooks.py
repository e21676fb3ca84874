from pydantic import BaseModel, Field, SecretStr


class WebhookSettings(BaseModel):
    webhook_url: str = Field("", description="Where the change feed is posted. Empty sends no webhooks.")
    webhook_secret: SecretStr = Field(SecretStr(""), description="The whsec_ key that signs webhooks.")
