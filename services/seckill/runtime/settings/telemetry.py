from pydantic import BaseModel, Field


class TelemetrySettings(BaseModel):
    log_level: str = Field("INFO", description="The least severe level that is logged.")
    traces_per_second: float = Field(10, ge=0, description="How many traces each process may start in a second.")
