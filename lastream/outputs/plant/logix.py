"""The tags of an Allen-Bradley Logix PLC. It translates between two arrays of DINTs and the handshake of plc.py.

The station is the client. It reads the PLC's commands and writes its own fields, in turn, on a thread of its own.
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
from lastream.outputs.plant.fields import Values, as_dint, values
from lastream.outputs.plant.plc import PlcLink
from lastream.outputs.plant.registers import COMMANDS, REGISTERS
from lastream.outputs.plant.results import LARGEST
from lastream.system.scheduling import spare_the_core, stand_aside
from lastream.values.errors import OutputError

# Both arrays are in the order of the Modbus registers. The PLC's scan can fall in the middle of a write, so the
# fields lie between two copies of a stamp, which changes with each write. That also shows that the station lives.
RESULT_DINTS = len(REGISTERS) + 2
COMMAND_TAG = (Command.ACKNOWLEDGE, Command.ENCODER, *COMMANDS.values())

DINT = 0xC4  # its code in CIP
HEADER_BYTES = 24  # of an EtherNet/IP message
TIMEOUT_S = 1.0
RETRY_S = 0.5
REFRESH_S = 0.1  # the longest time between two writes
EVER_CHANGING = ("age", "heartbeat")  # a change of these fields alone causes no write


class LogixOutput(PlcLink):
    name = "logix"

    def __init__(self, settings: LogixSettings, context: LinkContext) -> None:
        super().__init__(settings, context, f"{settings.host}-{settings.port}-{settings.command_tag}")
        self._settings = settings
        self._stamp = 0
        self._shown: Values = {}
        self._refresh_s = 0.0
        self._changed, self._stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._stay_connected, name="logix link", daemon=True)

    def begin(self, folder: Path) -> None:
        super().begin(folder)
        self._thread.start()

    def wake(self) -> None:
        self._changed.set()

    def disconnect(self) -> None:
        self._stop.set()
        self._changed.set()
        if self._thread.is_alive():
            self._thread.join(2 * TIMEOUT_S)  # it may be waiting for a PLC that does not answer

    def _stay_connected(self) -> None:
        spare_the_core()
        settings = self._settings
        while not self._stop.is_set():
            try:
                with closing(_Tags(settings)) as tags:
                    tags.read(settings.result_tag, RESULT_DINTS)  # so that no tag of another type or size is written
                    self._serve(tags)
            except Exception as error:  # even a defect must not end this thread in silence
                cause = str(error) if isinstance(error, OutputError | OSError) else repr(error)
                self.trouble = f"The PLC at {settings.host} port {settings.port} cannot be used: {cause}."
                self._stop.wait(RETRY_S)

    def _serve(self, tags: "_Tags") -> None:
        while not self._stop.is_set():
            self._changed.clear()
            self._obey(tags.read(self._settings.command_tag, len(COMMAND_TAG)))
            self._show(tags)
            self.trouble = None
            self._changed.wait(self._settings.poll_ms / 1000)
        self._show(tags)  # the tags outlast the station, and must not go on saying that it is ready

    def _obey(self, dints: Sequence[int]) -> None:
        written = dict(zip(COMMAND_TAG, dints, strict=True))
        self.call(Command.ACKNOWLEDGE, written.pop(Command.ACKNOWLEDGE))
        if self.allows_commands:
            self.call(Command.ENCODER, written.pop(Command.ENCODER))
            self.write_variables(written)

    def _show(self, tags: "_Tags") -> None:
        named = values(self.view())
        news = {name: value for name, value in named.items() if name not in EVER_CHANGING}
        if news == self._shown and monotonic() < self._refresh_s:
            return
        self._stamp = self._stamp % LARGEST + 1
        fields = [as_dint(name, named[name]) for name in REGISTERS]
        tags.write(self._settings.result_tag, [self._stamp, *fields, self._stamp])
        self._shown = news
        self._refresh_s = monotonic() + REFRESH_S


class _Tags:
    """One connection. pylogix returns its failures; these methods raise them as OutputError."""

    def __init__(self, settings: LogixSettings) -> None:
        self._plc = PLC(settings.host, settings.slot, timeout=TIMEOUT_S, port=settings.port)
        self._plc.conn.receive_data = self._receive  # pylogix's own loops for ever if the PLC goes in mid-message

    def read(self, tag: str, count: int) -> list[int]:
        stand_aside()
        response = self._plc.Read(f"{tag}[0]", count)
        self._require(response, f"{tag}, a DINT[{count}], cannot be read")
        if self._plc.KnownTags[tag][0] != DINT:
            raise OutputError(f"{tag} is not an array of DINTs")
        return response.Value

    def write(self, tag: str, dints: list[int]) -> None:
        self._require(self._plc.Write(f"{tag}[0]", dints), f"{tag} cannot be written")

    def close(self) -> None:
        self._plc.Close()
        self._plc.conn.msg_socket.close()

    def _require(self, response: Response, failure: str) -> None:
        if response.Status == "Success":
            return
        if not self._plc.conn.SocketConnected:
            raise OutputError(f"it does not answer ({response.Status})")
        raise OutputError(f"{failure} ({response.Status})")

    def _receive(self) -> bytes | None:
        """One whole message, or None."""
        connection: socket.socket = self._plc.conn.Socket
        message, size = b"", HEADER_BYTES
        try:
            while len(message) < size:
                if not (more := connection.recv(size - len(message))):
                    return None
                message += more
                size = HEADER_BYTES + int.from_bytes(message[2:4], "little")
        except OSError:
            connection.close()  # or saying goodbye would wait for it again
            return None
        stand_aside()
        return message
