from pydantic import BaseModel, Field


class CatalogSettings(BaseModel):
    catalog_ttl_s: float = Field(60, gt=0, description="How long a cached product counts as fresh.")
