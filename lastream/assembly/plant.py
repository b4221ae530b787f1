"""The outputs that talk to other machines."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from lastream.assembly.job import Job
from lastream.extras import require
from lastream.outputs.part_rows import PartRows
from lastream.outputs.plant_settings import PlantSettings
from lastream.outputs.web.settings import WebSettings
from lastream.runtime.health import Health
from lastream.runtime.worker import Destination


@contextmanager
def opening_plant(
    settings: PlantSettings, health: Health, columns: Sequence[str], run_id: str
) -> Iterator[list[Destination[Any]]]:
    """Make the run's folder and its station within this block. If that fails, the plant hears nothing.

    Raises LastreamError, before the block, for a missing extra or certificate, or a port in use.
    """
    destinations: list[Destination[Any]] = []
    with ExitStack() as undo:
        if settings.modbus:
            require("pymodbus", "modbus")
            from lastream.outputs.modbus.output import ModbusOutput

            destinations.append(ModbusOutput(settings.modbus, health, run=int(run_id[-8:], 16)))
            undo.callback(destinations[-1].close)
        if settings.mqtt:
            require("paho.mqtt", "mqtt")
            from lastream.outputs.mqtt.output import MqttOutput

            mqtt = MqttOutput(settings.mqtt, health, PartRows(columns, run_id), run_id)
            destinations.append(mqtt)
        yield destinations
        undo.pop_all()
    if settings.mqtt:
        mqtt.connect()


@contextmanager
def opening_page(
    settings: WebSettings | None, health: Health, job: Job, run_id: str, source_name: str
) -> Iterator[list[Destination[Any]]]:
    """As `opening_plant`, for the live page."""
    if settings is None:
        yield []
        return
    require("tornado", "web")
    require("prometheus_client", "web")
    from lastream.outputs.web.ledger import Ledger
    from lastream.outputs.web.output import WebOutput

    page = WebOutput(settings, health, Ledger(job.tally, job.config.part), run_id, source_name)
    with ExitStack() as undo:
        undo.callback(page.close)
        yield [page]
        undo.pop_all()
