"""The keys of `outputs.modbus`."""

from pydantic import BaseModel, ConfigDict, Field

from lastream.outputs.listening import OwnAddress


class ModbusSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    host: OwnAddress = "127.0.0.1"  # Modbus has no authentication, so other machines are let in only on request
    port: int = Field(default=5020, ge=1, le=65535)
    max_age_ms: float = Field(default=250.0, gt=0, le=3_600_000)  # from capture; an older result is not accepted
    queue_results: int = Field(default=256, ge=1, le=30_000)
