from pydantic import BaseModel, Field


class OperatorSettings(BaseModel):
    namespace: str = Field("default", description="The one namespace that the operator serves.")
    worker_template: str = Field("", description="The path of a YAML file with the workers' pod template.")
