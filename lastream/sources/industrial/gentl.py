"""Finding cameras through the GenTL producers that vendors install."""

import os
import threading
from functools import cache, partial
from pathlib import Path
from typing import Any

from lastream.errors import SourceError
from lastream.extras import require
from lastream.sources.industrial.device import Discovery, Found, plain_errors
from lastream.sources.industrial.gentl_device import GenTLDevice, optional

SEARCH_PATH = "GENICAM_GENTL64_PATH"
DISCOVERY_MS = 500

_lock = threading.Lock()
_interfaces: dict[tuple[Path, str], Any] = {}  # GenTL lets a process open each only once


def discover() -> Discovery:
    gentl, genapi = require("genicam.gentl", "genicam"), require("genicam.genapi", "genicam")
    discovery, files = Discovery(), _producer_files()
    if not files:
        remedy = "Install the GenTL producer of the camera's vendor, and put the folder of its .cti file there."
        discovery.problems.append(f"{SEARCH_PATH} names no GenTL producer. {remedy}")
    for file in files:
        try:
            with _lock, plain_errors(gentl.GenericException):
                for info in _devices(gentl, file):
                    serial = optional(gentl, info, "serial_number") or info.id_
                    model = " ".join(optional(gentl, info, key) or "" for key in ("vendor", "model"))
                    discovery.cameras.append(Found(serial.strip(), model, partial(GenTLDevice, gentl, genapi, info)))
        except SourceError as error:
            discovery.problems.append(f"The producer {file} cannot be used: {error}.")
    return discovery


def _producer_files() -> list[Path]:
    entries = [Path(entry) for entry in os.environ.get(SEARCH_PATH, "").split(os.pathsep) if entry]
    files = (file for entry in entries for file in ([entry] if entry.suffix == ".cti" else sorted(entry.glob("*.cti"))))
    return list(dict.fromkeys(file.resolve() for file in files))


@cache
def _system(gentl: Any, file: Path) -> Any:
    """Kept for the life of the process, as a producer cannot be unloaded while a read hangs in it."""
    producer = gentl.GenTLProducer.create_producer()
    producer.open(str(file))
    system = producer.create_system()
    system.open()
    return system


def _devices(gentl: Any, file: Path) -> list[Any]:
    system, devices = _system(gentl, file), []
    system.update_interface_info_list(DISCOVERY_MS)
    for info in system.interface_info_list:
        key = file, info.id_
        try:
            if key not in _interfaces:
                interface = info.create_interface()
                interface.open()
                _interfaces[key] = interface
            _interfaces[key].update_device_info_list(DISCOVERY_MS)
            devices += _interfaces[key].device_info_list
        except gentl.GenericException:  # a network port that is down must not hide the cameras on the others
            _interfaces.pop(key, None)
    return devices
