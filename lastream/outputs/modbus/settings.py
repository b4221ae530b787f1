"""The keys of `outputs.modbus`."""

from ipaddress import ip_address

from pydantic import BaseModel, ConfigDict, Field, field_validator


class ModbusSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    host: str = "127.0.0.1"  # Modbus has no authentication, so other machines are let in only on request
    port: int = Field(default=5020, ge=1, le=65535)
    max_age_ms: float = Field(default=250.0, gt=0, le=3_600_000)  # from capture; an older result is not accepted
    queue_results: int = Field(default=256, ge=1, le=30_000)

    @field_validator("host")
    @classmethod
    def _is_an_address(cls, host: str) -> str:
        try:
            return str(ip_address("127.0.0.1" if host.lower() == "localhost" else host))
        except ValueError:
            raise ValueError("give one of this machine's IP addresses, with no port, or 0.0.0.0 for all") from None
