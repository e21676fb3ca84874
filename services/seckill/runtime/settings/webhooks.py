import base64

from pydantic import BaseModel, Field, HttpUrl, SecretStr, field_validator

MIN_WEBHOOK_KEY_BYTES = 24


class WebhookSettings(BaseModel):
    webhook_url: str = Field("", description="Where the change feed is posted. Empty sends no webhooks.")
    webhook_secret: SecretStr = Field(SecretStr(""), description="The whsec_ key that signs webhooks.")
    webhook_secret_previous: SecretStr = Field(SecretStr(""), description="Also signs, while the key rotates.")
    webhook_concurrency: int = Field(16, ge=2, le=256, description="The most webhooks in flight, over all replicas.")
    webhook_timeout_s: float = Field(15, gt=0, le=60, description="How long the receiver has to answer a webhook.")
    webhook_max_backoff_s: float = Field(300, gt=0, description="The longest wait before a webhook is tried again.")

    @field_validator("webhook_url")
    @classmethod
    def _is_http_url(cls, url: str) -> str:
        if url := url.strip():
            try:
                HttpUrl(url)
            except ValueError:
                raise ValueError("must be an http:// or https:// URL") from None
        return url

    @field_validator("webhook_secret", "webhook_secret_previous")
    @classmethod
    def _is_webhook_key(cls, secret: SecretStr) -> SecretStr:
        # The signing library skips characters that are not base64, which would sign with a key that nobody chose.
        text = secret.get_secret_value().strip()
        encoded = text.removeprefix("whsec_").rstrip("=")
        try:
            key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        except ValueError:
            key = b""
        if text and len(key) < MIN_WEBHOOK_KEY_BYTES:
            raise ValueError(
                f"must be whsec_ and at least {MIN_WEBHOOK_KEY_BYTES} bytes in base64,"
                ' as from: echo "whsec_$(openssl rand -base64 32)"'
            )
        return SecretStr(text)
