from pydantic import BaseModel, Field


class CatalogSettings(BaseModel):
    catalog_ttl_s: float = Field(60, ge=1, le=86_400, description="How long a cached product counts as fresh.")
    catalog_jitter: float = Field(0.15, ge=0, le=0.9, description="Each lifetime varies by up to this share of itself.")
    catalog_max_stale_s: float = Field(
        300, ge=0, le=86_400, description="How long past its lifetime a product is served while it cannot be reloaded."
    )
    catalog_local_mib: int = Field(32, ge=1, description="The size of the product cache in each order process.")
    catalog_shared_mib: int = Field(64, ge=1, description="The size of the product cache in Redis.")
    catalog_loads_per_second: float = Field(
        50, ge=1, description="The most queries that each replica makes in a second for products that are not cached."
    )
    catalog_capture: bool = Field(True, description="Whether to follow MySQL's binlog for edits made in SQL.")
    catalog_compare_interval_s: float = Field(
        5,
        gt=0,
        description="How often the cache is compared with the table; a twelfth as often while the binlog is followed.",
    )
