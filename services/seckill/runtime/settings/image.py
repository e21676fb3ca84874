from pydantic import BaseModel, Field


class ImageSettings(BaseModel):
    image_store_url: str = Field("", description="Where originals and renditions are kept: file:///... or s3://...")
