"""The keys of `outputs.modbus`, which docs/plc.md describes."""

from typing import Literal

from pydantic import Field

from lastream.config.links.link import ListenAddress, PlcSettings


class ModbusSettings(PlcSettings):
    output = "lastream.outputs.plant.modbus:ModbusOutput"
    extra = "modbus"
    libraries = ("pymodbus",)

    host: ListenAddress = "127.0.0.1"  # Modbus has no authentication, so the default keeps other machines out
    port: int = Field(default=5020, ge=1, le=65535)
    word_order: Literal["high_first", "low_first"] = "high_first"  # of each 32-bit value in two registers
