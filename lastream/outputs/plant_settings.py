"""The section `outputs`. Each one is off until its key is given."""

from pydantic import BaseModel, ConfigDict

from lastream.outputs.modbus.settings import ModbusSettings
from lastream.outputs.mqtt.settings import MqttSettings
from lastream.outputs.web.settings import WebSettings


class PlantSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    modbus: ModbusSettings | None = None
    mqtt: MqttSettings | None = None
    web: WebSettings | None = None
