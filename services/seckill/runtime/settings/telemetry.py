from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field

Level = Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"]


class TelemetrySettings(BaseModel):
    log_level: Annotated[Level, BeforeValidator(lambda name: str(name).strip().upper())] = Field(
        "INFO", description="The least severe level that is logged."
    )
    traces_per_second: float = Field(
        5, ge=0, allow_inf_nan=False, description="How many traces each process may start in a second."
    )
