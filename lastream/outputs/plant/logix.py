"""A client of an Allen-Bradley Logix PLC. It translates between two arrays of DINTs and the handshake of plc.py.

On a thread of its own, it reads the PLC's command tag and writes its result tag, in turn.
"""

import socket
import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from time import monotonic

from pylogix import PLC
from pylogix.lgx_response import Response

from lastream.config.links.logix import LogixSettings
from lastream.outputs.link import LinkContext
from lastream.outputs.plant.commands import Command
from lastream.outputs.plant.fields import FieldValues, as_dint, field_values
from lastream.outputs.plant.plc import PlcLink
from lastream.outputs.plant.registers import COMMAND_BY_ADDRESS, REGISTERS
from lastream.outputs.plant.results import MAX_DINT
from lastream.system.scheduling import use_batch_scheduling, wait_for_live_frame
from lastream.values.errors import OutputError

# Both arrays are in the order of the Modbus registers. The PLC's scan can fall in the middle of a write, so the
# fields lie between two copies of a stamp, which changes with each write and so is also the station's heartbeat.
RESULT_DINTS = len(REGISTERS) + 2
COMMAND_TAG_LAYOUT = (Command.ACKNOWLEDGE, Command.ENCODER, *COMMAND_BY_ADDRESS.values())

DINT_TYPE_CODE = 0xC4  # in CIP
HEADER_BYTES = 24  # of an EtherNet/IP message
TIMEOUT_S = 1.0
RETRY_S = 0.5
REFRESH_S = 0.1  # the longest time between two writes
ALWAYS_CHANGING_FIELDS = ("age", "heartbeat")  # a change of these fields alone causes no write


class LogixOutput(PlcLink):
    name = "logix"

    def __init__(self, settings: LogixSettings, context: LinkContext) -> None:
        super().__init__(settings, context, f"{settings.host}-{settings.port}-{settings.command_tag}")
        self._settings = settings
        self._stamp = 0
        self._last_written: FieldValues = {}
        self._next_refresh_s = 0.0
        self._changed, self._stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._stay_connected, name="logix link", daemon=True)

    def begin(self, folder: Path) -> None:
        super().begin(folder)
        self._thread.start()

    def on_result_queued(self) -> None:
        self._changed.set()

    def disconnect(self) -> None:
        self._stop.set()
        self._changed.set()
        if self._thread.is_alive():
            self._thread.join(2 * TIMEOUT_S)  # it may be waiting for a PLC that does not answer

    def _stay_connected(self) -> None:
        use_batch_scheduling()
        settings = self._settings
        while not self._stop.is_set():
            try:
                with closing(_TagClient(settings)) as tags:
                    # Read the result tag first, so that a tag of the wrong type or size is never written.
                    tags.read(settings.result_tag, RESULT_DINTS)
                    self._serve(tags)
            except Exception as error:  # even a defect must not end this thread in silence
                cause = str(error) if isinstance(error, OutputError | OSError) else repr(error)
                self.connection_error = f"The PLC at {settings.host} port {settings.port} cannot be used: {cause}."
                self._stop.wait(RETRY_S)

    def _serve(self, tags: "_TagClient") -> None:
        while not self._stop.is_set():
            self._changed.clear()
            self._run_commands(tags.read(self._settings.command_tag, len(COMMAND_TAG_LAYOUT)))
            self._write_fields(tags)
            self.connection_error = None
            self._changed.wait(self._settings.poll_ms / 1000)
        self._write_fields(tags)  # the tags outlive the station, and must not go on saying that it is ready

    def _run_commands(self, dints: Sequence[int]) -> None:
        written = dict(zip(COMMAND_TAG_LAYOUT, dints, strict=True))
        self.call(Command.ACKNOWLEDGE, written.pop(Command.ACKNOWLEDGE))
        if self.allows_commands:
            self.call(Command.ENCODER, written.pop(Command.ENCODER))
            self.write_variables(written)

    def _write_fields(self, tags: "_TagClient") -> None:
        values = field_values(self.snapshot())
        compared = {name: value for name, value in values.items() if name not in ALWAYS_CHANGING_FIELDS}
        if compared == self._last_written and monotonic() < self._next_refresh_s:
            return
        self._stamp = self._stamp % MAX_DINT + 1
        fields = [as_dint(name, values[name]) for name in REGISTERS]
        tags.write(self._settings.result_tag, [self._stamp, *fields, self._stamp])
        self._last_written = compared
        self._next_refresh_s = monotonic() + REFRESH_S


class _TagClient:
    """One connection to the PLC. pylogix returns its failures as values; these methods raise them as OutputError."""

    def __init__(self, settings: LogixSettings) -> None:
        self._plc = PLC(settings.host, settings.slot, timeout=TIMEOUT_S, port=settings.port)
        self._plc.conn.receive_data = self._receive  # pylogix's version hangs if the PLC is lost in mid-message

    def read(self, tag: str, count: int) -> list[int]:
        wait_for_live_frame()
        response = self._plc.Read(f"{tag}[0]", count)
        self._check_response(response, f"{tag}, a DINT[{count}], cannot be read")
        if self._plc.KnownTags[tag][0] != DINT_TYPE_CODE:
            raise OutputError(f"{tag} is not an array of DINTs")
        return response.Value

    def write(self, tag: str, dints: list[int]) -> None:
        self._check_response(self._plc.Write(f"{tag}[0]", dints), f"{tag} cannot be written")

    def close(self) -> None:
        self._plc.Close()
        self._plc.conn.msg_socket.close()

    def _check_response(self, response: Response, failure: str) -> None:
        if response.Status == "Success":
            return
        if not self._plc.conn.SocketConnected:
            raise OutputError(f"it does not answer ({response.Status})")
        raise OutputError(f"{failure} ({response.Status})")

    def _receive(self) -> bytes | None:
        """Receive one whole EtherNet/IP message, or return None if the connection fails."""
        connection: socket.socket = self._plc.conn.Socket
        message = b""
        size = HEADER_BYTES
        try:
            while len(message) < size:
                more = connection.recv(size - len(message))
                if not more:
                    return None
                message += more
                size = HEADER_BYTES + int.from_bytes(message[2:4], "little")
        except OSError:
            connection.close()  # or pylogix's `Close` would wait for the PLC again
            return None
        wait_for_live_frame()
        return message
