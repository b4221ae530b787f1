"""Results and commands as lines of text. It translates between those and the handshake of plc.py."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from time import monotonic
from urllib.parse import quote, unquote

from lastream.config.links.text import TextSettings
from lastream.outputs.link import LinkContext
from lastream.outputs.plant.commands import Command, RefusedError
from lastream.outputs.plant.fields import FIELDS, RESULT_FIELDS, STATION_FIELDS, Value, Values, values
from lastream.outputs.plant.plc import PlcLink
from lastream.outputs.plant.serving import rest, wait_for_event
from lastream.outputs.plant.text_channels import Channel, serial_channel, tcp_channels
from lastream.system.network import ServerThread
from lastream.values.errors import ConfigError
from lastream.values.part import decimals_of

REPEAT_S = 1.0  # a result is sent again until it is acknowledged, in case a line or its answer was lost
RETRY_S = 0.02  # for a client that had no room for a line
LONGEST_LINE = 1024  # of a request, in bytes
STATUS = "status"
FIRST_FIELDS = ("run", "sequence")  # which the handshake needs
FROM_A_BROWSER = (b"POST ", b"Host:")  # any web page can send such a request to loopback, with commands as its body
WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,10}")


class TextOutput(PlcLink):
    name = "text"

    def __init__(self, settings: TextSettings, context: LinkContext) -> None:
        super().__init__(settings, context, settings.serial or str(settings.port))
        if unknown := [name for name in settings.fields or () if name not in FIELDS]:
            raise ConfigError(f"outputs.text.fields has no {unknown[0][:60]!r}. Choose from {', '.join(FIELDS)}.")
        self._settings = settings
        self._fields = tuple(dict.fromkeys((*FIRST_FIELDS, *(settings.fields or RESULT_FIELDS))))
        self._sent: dict[Channel, tuple[int, float]] = {}  # for each client, its last result's sequence and when
        self._changed = asyncio.Event()
        self._server = ServerThread(self.name, self._serving())

    def wake(self) -> None:
        self._server.call_soon(self._changed.set)

    def disconnect(self) -> None:
        self._server.close()

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[None]:
        settings = self._settings
        if settings.serial:
            channels = serial_channel(settings, self._converse, self._note_trouble)
        else:
            channels = tcp_channels(settings.host, settings.port, self._converse)
        async with channels:
            sender = asyncio.create_task(self._send_results())
            yield
            sender.cancel()

    def _note_trouble(self, trouble: str | None) -> None:
        self.trouble = trouble

    async def _send_results(self) -> None:
        while True:
            self._changed.clear()
            wait_s = await self._offer_oldest()
            await wait_for_event(self._changed, wait_s)

    async def _offer_oldest(self) -> float | None:
        """Send the oldest result to the clients that need it. Gives the time until the next try, or None for no try."""
        if not self._sent:  # there is no client
            return None
        view = self.view()
        if not view.queue.shown:
            return None
        sequence, now_s = view.shown.sequence, monotonic()
        due = [each for each, (last, at_s) in self._sent.items() if last != sequence or now_s >= at_s + REPEAT_S]
        line = _line("result", values(view), self._fields)
        took = [channel for channel in due if await channel.offer(line)]
        self._sent.update({channel: (sequence, now_s) for channel in took if channel in self._sent})
        if took and not self._settings.acknowledge:
            self.call(Command.ACKNOWLEDGE, sequence)
            await rest()
            return 0
        return RETRY_S if len(took) < len(due) else REPEAT_S

    async def _converse(self, channel: Channel) -> None:
        """Serve one client until it goes. Nothing more is read while an answer waits for it."""
        self._sent[channel] = (0, 0.0)
        self._changed.set()
        try:
            async for request in _requests(channel):
                if request.startswith(FROM_A_BROWSER):
                    return
                if answer := self._answer(request):
                    await channel.send(answer)
                self._changed.set()
                await rest()
        finally:
            del self._sent[channel]

    def _answer(self, request: bytes) -> bytes | None:
        """An acknowledgement has no answer but the next result. No answer repeats what the client sent."""
        try:
            word, argument = _split(request)
            if not word:
                return None
            if (word, argument) == (STATUS, ""):
                self.hear()
                return _line(STATUS, values(self.view(reads_sequence=False)), STATION_FIELDS)
            command = _command(word)
            self.call(command, _value(command, argument))
        except RefusedError as error:
            return f"error {' '.join(str(error).split())}\r\n".encode("ascii", "replace")
        return None if command is Command.ACKNOWLEDGE else f"ok {command}\r\n".encode()


async def _requests(channel: Channel) -> AsyncIterator[bytes]:
    """Lines that end with CR, LF or both. Of one that is too long, only enough is kept to tell that it was."""
    unfinished = b""
    while received := await channel.receive():
        *lines, unfinished = re.split(rb"[\r\n]+", unfinished + received)
        unfinished = unfinished[: LONGEST_LINE + 1]
        for line in lines:
            yield line
        if not lines:
            await rest()


def _split(request: bytes) -> tuple[str, str]:
    if len(request) > LONGEST_LINE:
        raise RefusedError(f"A line has up to {LONGEST_LINE} bytes.")
    try:
        word, _, argument = request.decode().strip().partition(" ")
    except UnicodeError:
        raise RefusedError("A line is text in UTF-8.") from None
    return word.lower(), argument.strip()


def _command(word: str) -> Command:
    try:
        return Command(word)
    except ValueError:
        raise RefusedError(f"The commands are {', '.join(Command)}, and {STATUS} alone.") from None


def _value(command: Command, argument: str) -> int | str:
    if command.argument is str:
        try:
            return unquote(argument, errors="strict")
        except UnicodeError:
            raise RefusedError("A name is text in UTF-8.") from None
    if command.argument is None:
        if argument:
            raise RefusedError(f"Give {command} no value.")
        return 0
    if not WHOLE_NUMBER.fullmatch(argument):
        raise RefusedError(f"Give {command} a whole number.")
    return int(argument)


def _line(word: str, named: Values, fields: Iterable[str]) -> bytes:
    """The last word, `end`, shows the client that the line was not cut short."""
    pairs = " ".join(f"{name}={_written(name, named[name])}" for name in fields)
    return f"{word} {pairs} end\r\n".encode()


def _written(name: str, value: Value) -> str:
    if isinstance(value, str):
        return quote(value, safe="")  # so that a user's text can neither end a line nor begin a field
    return f"{value:.{decimals_of(name)}f}" if isinstance(value, float) else str(int(value))
