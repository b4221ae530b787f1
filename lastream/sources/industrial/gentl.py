"""Any vendor's camera, through the GenTL producer that the vendor installs."""

import io
import os
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from lastream.sources.industrial.device import (
    BUFFER_COUNT,
    FEATURE_KINDS,
    Device,
    Discovery,
    Feature,
    FoundCamera,
    Grab,
    NodeMap,
    translating_errors,
)
from lastream.values.errors import SourceError, require

POLL_S = 0.001
ENDLESS = -1  # as a number of frames to acquire
PATH_VARIABLE = "GENICAM_GENTL64_PATH"
DISCOVERY_MS = 500

_lock = threading.Lock()
_interfaces: dict[tuple[Path, str], Any] = {}  # GenTL lets a process open each only once


def discover() -> Discovery:
    """Search for cameras through every installed GenTL producer."""
    gentl = require("genicam.gentl", "genicam")
    genapi = require("genicam.genapi", "genicam")
    discovery = Discovery()
    files = _producer_files()
    if not files:
        remedy = "Install the GenTL producer of the camera's vendor, and put the folder of its .cti file there."
        discovery.problems.append(f"{PATH_VARIABLE} names no GenTL producer. {remedy}")
    for file in files:
        try:
            with _lock, translating_errors(gentl.GenericException):
                for info in _devices(gentl, file):
                    serial = _optional_attribute(gentl, info, "serial_number") or info.id_
                    model = " ".join(_optional_attribute(gentl, info, key) or "" for key in ("vendor", "model"))
                    open_camera = partial(_GenTLDevice, gentl, genapi, info)
                    discovery.cameras.append(FoundCamera(serial.strip(), model, open_camera))
        except SourceError as error:
            discovery.problems.append(f"The producer {file} cannot be used: {error}.")
    return discovery


def _producer_files() -> list[Path]:
    entries = [Path(entry) for entry in os.environ.get(PATH_VARIABLE, "").split(os.pathsep) if entry]
    files: list[Path] = []
    for entry in entries:
        files += [entry] if entry.suffix == ".cti" else sorted(entry.glob("*.cti"))
    return list(dict.fromkeys(file.resolve() for file in files))


@cache
def _system(gentl: Any, file: Path) -> Any:
    """Open a producer's system module. It is kept for good, as a producer cannot be unloaded while a read hangs."""
    producer = gentl.GenTLProducer.create_producer()
    producer.open(str(file))
    system = producer.create_system()
    system.open()
    return system


def _devices(gentl: Any, file: Path) -> list[Any]:
    system = _system(gentl, file)
    devices = []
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


class _GenTLNodes(NodeMap):
    def __init__(self, gentl: Any, genapi: Any) -> None:
        self._gentl = gentl
        self._genapi = genapi
        self._port_adapter: Any = None

    def connect(self, port: Any) -> Callable[[], object]:
        """Load the features through this port. Return the function that disconnects them."""
        with self._errors():
            self._nodes, self._port_adapter = _load_nodes(self._gentl, self._genapi, port)
        return self._nodes.disconnect

    def names(self) -> list[str]:
        with self._errors():
            return [value.node.name for value in self._nodes.nodes if value.node.is_feature()]

    def describe(self, name: str) -> Feature | None:
        genapi = self._genapi
        with self._errors():
            try:
                value = self._nodes.get_node(name)
            except genapi.LogicalErrorException:
                return None
            kind = FEATURE_KINDS.get(value.node.principal_interface_type) if genapi.is_available(value) else None
            if kind is None:
                return None
            readable = kind != "command" and genapi.is_readable(value)
            limits = None
            if readable and kind in ("integer", "float"):
                step = value.inc if kind == "integer" or value.has_inc() else 0
                limits = value.min, value.max, step
            choices = tuple(value.symbolics) if kind == "enumeration" else ()
            return Feature(kind, readable, genapi.is_writable(value), name.endswith("Selector"), limits, choices)

    def get(self, name: str) -> str:
        with self._errors():
            return str(self._nodes.get_node(name).get_value(False, True))  # without verifying, and ignoring the cache

    def set(self, name: str, value: str) -> None:
        with self._errors():
            self._nodes.get_node(name).from_string(value)

    def execute(self, name: str) -> None:
        with self._errors():
            self._nodes.get_node(name).execute()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Turn the SDK's exceptions into SourceError, including one that the port adapter had to keep."""
        with translating_errors(self._gentl.GenericException, self._genapi.GenericException):
            try:
                yield
            finally:
                if self._port_adapter is not None and self._port_adapter.failure:
                    failure = self._port_adapter.failure
                    self._port_adapter.failure = None
                    raise failure


class _GenTLDevice(_GenTLNodes, Device):
    def __init__(self, gentl: Any, genapi: Any, info: Any) -> None:
        super().__init__(gentl, genapi)
        self._cleanup = ExitStack()
        self._held_buffer: Any = None  # the last grab's buffer
        try:
            with self._errors():
                self._device = info.create_device()
                self._device.open(gentl.DEVICE_ACCESS_FLAGS_LIST.DEVICE_ACCESS_EXCLUSIVE)
                self._on_close(self._device.close)
                self._on_close(self.connect(self._device.remote_port))
                self._stream = self._device.create_data_stream()
                self._stream.open(self._device.data_stream_ids[0])
                self._on_close(self._stream.close)
        except SourceError:
            self.close()
            raise
        with suppress(SourceError), self._errors():  # a producer need not describe its stream
            stream = _GenTLNodes(gentl, genapi)
            self._on_close(stream.connect(self._stream.port))
            self.stream = stream

    def start(self) -> None:
        gentl = self._gentl
        stream = self._stream
        with self._errors():
            self._width_px, self._height_px = int(self.get("Width")), int(self.get("Height"))
            reported_ticks_per_s = _optional_attribute(gentl, self._device, "timestamp_frequency")
            self._ticks_per_s = reported_ticks_per_s or self.number("GevTimestampTickFrequency")
            self._announce_buffers()
            self._arrivals = gentl.EventManagerNewBuffer(stream.register_event(gentl.EVENT_TYPE_LIST.EVENT_NEW_BUFFER))
            self._on_close(self._arrivals.unregister_event)
            if self.describe("TLParamsLocked"):
                self.set("TLParamsLocked", "1")
                self._on_close(self.set, "TLParamsLocked", "0")
            stream.start_acquisition(gentl.ACQ_START_FLAGS_LIST.ACQ_START_FLAGS_DEFAULT, ENDLESS)
            self._on_close(stream.stop_acquisition, gentl.ACQ_STOP_FLAGS_LIST.ACQ_STOP_FLAGS_KILL)
            self.execute("AcquisitionStart")
            self._on_close(self.execute, "AcquisitionStop")

    def grab(self, wait_s: float) -> Grab | None:
        until_s = time.perf_counter() + wait_s
        with self._errors():
            if self._held_buffer is not None:
                self._stream.queue_buffer(self._held_buffer, False)
                self._held_buffer = None
            while True:
                try:
                    self._arrivals.update_event_data(0)  # with a timeout it would keep the GIL while it waits
                except self._gentl.TimeoutException:
                    if time.perf_counter() >= until_s:
                        return None
                    time.sleep(POLL_S)
                else:
                    self._held_buffer = self._arrivals.buffer
                    return self._to_grab(self._held_buffer)

    def close(self) -> None:
        self._held_buffer = None
        self._cleanup.close()

    def _announce_buffers(self) -> None:
        """Allocate the buffers that the camera will fill, and queue them."""
        gentl = self._gentl
        stream = self._stream
        payload_bytes = 0
        with suppress(gentl.GenericException):
            if stream.defines_payload_size():  # GenTL 1.6, 5.2.1: otherwise the camera's own size holds
                payload_bytes = stream.payload_size
        payload_bytes = payload_bytes or int(self.get("PayloadSize"))
        min_buffers = _optional_attribute(gentl, stream, "buffer_announce_min") or 0
        for number in range(max(BUFFER_COUNT, min_buffers)):
            buffer = stream.announce_buffer(gentl.BufferToken(bytes(payload_bytes), number))
            self._on_close(stream.revoke_buffer, buffer)
            stream.queue_buffer(buffer, False)
        self._on_close(stream.flush_buffer_queue, gentl.ACQ_QUEUE_TYPE_LIST.ACQ_QUEUE_ALL_DISCARD)

    def _to_grab(self, buffer: Any) -> Grab:
        info = partial(_optional_attribute, self._gentl, buffer)
        width = info("width") or self._width_px
        height = info("height") or self._height_px
        if not buffer.is_complete() or 0 < (info("delivered_image_height") or 0) < height:
            return Grab(None)
        # The bytes after `size_filled` are left over from an earlier frame.
        data = memoryview(buffer.raw_buffer)[info("image_offset") or 0 : info("size_filled") or None]
        stamp_s = (info("timestamp_ns") or 0) / 1e9
        if not stamp_s and self._ticks_per_s:
            stamp_s = (info("timestamp") or 0) / self._ticks_per_s
        return Grab(data, width, height, info("padding_x") or 0, info("frame_id"), stamp_s)

    def _on_close(self, step: Callable[..., object], *arguments: object) -> None:
        """Add a step for `close`. The steps run in reverse order, and each is tried even if the camera is gone."""

        def attempt() -> None:
            with suppress(SourceError), self._errors():
                step(*arguments)

        self._cleanup.callback(attempt)


def _load_nodes(gentl: Any, genapi: Any, port: Any) -> tuple[Any, Any]:
    """Return the features as a GenApi node map, and its adapter to the port, which the caller must keep alive."""

    class NodeMapPort(genapi.AbstractPort):
        # An exception cannot cross GenApi's C++, so a failure is kept for the caller to raise.
        failure: Exception | None = None

        def get_access_mode(self) -> int:
            return genapi.EAccessMode.RW

        def read(self, address: int, size: int) -> bytes:
            try:
                return port.read(address, size)[1]
            except gentl.GenericException as error:
                self.failure = error
                return bytes(size)

        def write(self, address: int, data: bytes) -> None:
            try:
                port.write(address, data)
            except gentl.GenericException as error:
                self.failure = error

    nodes = genapi.NodeMap()
    adapter = NodeMapPort()
    nodes.load_xml_from_string(read_description(port))
    nodes.connect(adapter, port.name)
    return nodes, adapter


def read_description(port: Any) -> str:
    """Read the XML that describes the features, zipped or not, from the camera or a file. Nothing is downloaded.

    Its address is `local:NAME;ADDRESS;LENGTH` or `file:PATH`.
    """
    urls = [urlsplit(info.url) for info in port.url_info_list]
    url = next((url for url in urls if url.scheme in ("local", "file")), None)
    if url is None:
        raise SourceError("the description of its features is neither in the camera nor in a file")
    try:
        if url.scheme == "local":
            address, length = (int(number, 16) for number in url.path.split(";")[1:3])
            data = port.read(address, length)[1]
        else:
            from urllib.request import url2pathname  # here, as it would load SSL and HTTP at every start

            data = Path(url2pathname(url.path)).read_bytes()
        if data.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                data = archive.read(next(name for name in archive.namelist() if name.lower().endswith(".xml")))
    except (OSError, ValueError, StopIteration, zipfile.BadZipFile) as error:
        raise SourceError(f"the description of its features cannot be read: {error}") from None
    return data.rstrip(b"\0").decode("utf-8-sig", "replace")


def _optional_attribute(gentl: Any, module: Any, name: str) -> Any:
    """Return an attribute of a device, stream or buffer, or None. GenTL lets a producer leave most of them out."""
    try:
        return getattr(module, name)
    except gentl.GenericException:
        return None
