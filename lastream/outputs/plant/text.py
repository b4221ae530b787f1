"""The link `outputs.text`. It translates between lines of text and the handshake of plc.py."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from time import monotonic
from urllib.parse import quote, unquote

from lastream.config.links.text import TextSettings
from lastream.outputs.controls import RefusedError
from lastream.outputs.link import LinkContext
from lastream.outputs.plant.commands import Command
from lastream.outputs.plant.fields import FIELDS, RESULT_FIELDS, STATION_FIELDS, FieldValue, FieldValues, field_values
from lastream.outputs.plant.plc import PlcLink
from lastream.outputs.plant.serving import pause_after_request, wait_for_event
from lastream.outputs.plant.text_channels import Channel, serial_channel, tcp_channels
from lastream.system.network import ServerThread
from lastream.values.errors import ConfigError
from lastream.values.part import decimals_of

REPEAT_S = 1.0  # a result is sent again until it is acknowledged, in case a line or its answer was lost
RETRY_S = 0.02  # for a client that had no room for a line
MAX_REQUEST_BYTES = 1024
STATUS = "status"
HANDSHAKE_FIELDS = ("run", "sequence")  # every result line starts with these
# Any web page can make a browser send an HTTP request to loopback, with commands as its body. Such a client is dropped.
HTTP_LINE_STARTS = (b"POST ", b"Host:")
WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,10}")


class TextOutput(PlcLink):
    name = "text"

    def __init__(self, settings: TextSettings, context: LinkContext) -> None:
        super().__init__(settings, context, settings.serial or str(settings.port))
        if unknown := [name for name in settings.fields or () if name not in FIELDS]:
            raise ConfigError(f"outputs.text.fields has no {unknown[0][:60]!r}. Choose from {', '.join(FIELDS)}.")
        self._settings = settings
        self._fields = tuple(dict.fromkeys((*HANDSHAKE_FIELDS, *(settings.fields or RESULT_FIELDS))))
        self._last_sent: dict[Channel, tuple[int, float]] = {}  # for each client, the sequence number and the time
        self._changed = asyncio.Event()
        self._server = ServerThread(self.name, self._serving())

    def on_result_queued(self) -> None:
        self._server.call_soon(self._changed.set)

    def disconnect(self) -> None:
        self._server.close()

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[None]:
        settings = self._settings
        if settings.serial:
            channels = serial_channel(settings, self._serve_client, self._set_connection_error)
        else:
            channels = tcp_channels(settings.host, settings.port, self._serve_client)
        async with channels:
            sender = asyncio.create_task(self._send_results())
            yield
            sender.cancel()

    def _set_connection_error(self, connection_error: str | None) -> None:
        self.connection_error = connection_error

    async def _send_results(self) -> None:
        while True:
            self._changed.clear()
            wait_s = await self._offer_oldest()
            await wait_for_event(self._changed, wait_s)

    async def _offer_oldest(self) -> float | None:
        """Send the oldest result to the clients that have not had it, or have had it REPEAT_S ago.

        Returns the time until the next try, or None if there is nothing to do until a client or a result comes.
        """
        if not self._last_sent:  # there is no client
            return None
        snapshot = self.snapshot()
        if not snapshot.queue.shown:
            return None
        sequence = snapshot.shown.sequence
        now_s = monotonic()
        due = [
            channel
            for channel, (sent_sequence, sent_s) in self._last_sent.items()
            if sent_sequence != sequence or now_s >= sent_s + REPEAT_S
        ]
        line = _format_line("result", field_values(snapshot), self._fields)
        sent_count = 0
        for channel in due:
            was_sent = await channel.try_send(line)
            if was_sent:
                sent_count += 1
                if channel in self._last_sent:  # the client may have gone meanwhile
                    self._last_sent[channel] = (sequence, now_s)
        if sent_count and not self._settings.acknowledge:
            self.call(Command.ACKNOWLEDGE, sequence)
            await pause_after_request()
            return 0
        return RETRY_S if sent_count < len(due) else REPEAT_S

    async def _serve_client(self, channel: Channel) -> None:
        """Serve one client until it disconnects. No more requests are read while an answer waits to be sent."""
        self._last_sent[channel] = (0, 0.0)
        self._changed.set()
        try:
            async for request in _read_lines(channel):
                if request.startswith(HTTP_LINE_STARTS):
                    return
                if answer := self._answer(request):
                    await channel.send(answer)
                self._changed.set()
                await pause_after_request()
        finally:
            del self._last_sent[channel]

    def _answer(self, request: bytes) -> bytes | None:
        """Carry out a request, and return the line to answer with. An answer never repeats what the client sent.

        An empty line has no answer, nor has an acknowledgement: the next result follows it.
        """
        try:
            word, argument = _split_request(request)
            if not word:
                return None
            if (word, argument) == (STATUS, ""):
                self.note_contact()
                return _format_line(STATUS, field_values(self.snapshot(reads_sequence=False)), STATION_FIELDS)
            command = _parse_command(word)
            self.call(command, _parse_value(command, argument))
        except RefusedError as error:
            one_line = " ".join(str(error).split())
            return f"error {one_line}\r\n".encode("ascii", "replace")
        return None if command is Command.ACKNOWLEDGE else f"ok {command}\r\n".encode()


async def _read_lines(channel: Channel) -> AsyncIterator[bytes]:
    """Yield lines that end with CR, LF or both. Of an overlong line, just enough is kept to tell that it is."""
    unfinished = b""
    while received := await channel.receive():
        *lines, unfinished = re.split(rb"[\r\n]+", unfinished + received)
        unfinished = unfinished[: MAX_REQUEST_BYTES + 1]
        for line in lines:
            yield line
        if not lines:
            await pause_after_request()


def _split_request(request: bytes) -> tuple[str, str]:
    """A request's first word, in lower case, and the rest. Raises RefusedError."""
    if len(request) > MAX_REQUEST_BYTES:
        raise RefusedError(f"A line may have at most {MAX_REQUEST_BYTES} bytes.")
    try:
        word, _, argument = request.decode().strip().partition(" ")
    except UnicodeError:
        raise RefusedError("A line is text in UTF-8.") from None
    return word.lower(), argument.strip()


def _parse_command(word: str) -> Command:
    try:
        return Command(word)
    except ValueError:
        raise RefusedError(f"The commands are {', '.join(Command)}, and {STATUS} with no value.") from None


def _parse_value(command: Command, argument: str) -> int | str:
    if command.argument_type is str:
        try:
            return unquote(argument, errors="strict")
        except UnicodeError:
            raise RefusedError("A name is text in UTF-8.") from None
    if command.argument_type is None:
        if argument:
            raise RefusedError(f"Give {command} no value.")
        return 0
    if not WHOLE_NUMBER.fullmatch(argument):
        raise RefusedError(f"Give {command} a whole number.")
    return int(argument)


def _format_line(word: str, values: FieldValues, fields: Iterable[str]) -> bytes:
    """A line of `name=value` pairs. Its last word, `end`, shows the client that the line was not cut short."""
    pairs = " ".join(f"{name}={_format_value(name, values[name])}" for name in fields)
    return f"{word} {pairs} end\r\n".encode()


def _format_value(name: str, value: FieldValue) -> str:
    if isinstance(value, str):
        return quote(value, safe="")  # so that a user's text can neither end a line nor begin a field
    return f"{value:.{decimals_of(name)}f}" if isinstance(value, float) else str(int(value))
