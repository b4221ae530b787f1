"""The transports of the text link: TCP clients, or a serial port. Neither keeps more than a few lines in memory."""

import asyncio
import errno
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Protocol

from lastream.config.links.text import TextSettings
from lastream.outputs.plant.serving import MAX_CLIENTS, cannot_listen
from lastream.values.errors import OutputError, require

if TYPE_CHECKING:
    from serial import Serial

READ_BYTES = 4096
SEND_BUFFER_BYTES = 8192  # small, as a line that waits there grows stale
SERIAL_READ_TIMEOUT_S = 0.1
SERIAL_WRITE_MARGIN_S = 2.0  # a write may take this much longer than the baud rate requires
REOPEN_S = 0.5
BITS_PER_BYTE = 11  # at most, with the start, parity and stop bits


class Channel(Protocol):
    """The connection to one client. `receive` and `send` raise OSError once the client has gone."""

    async def receive(self) -> bytes:
        """Wait for some bytes. Returns b"" once the client has closed the connection."""

    async def send(self, line: bytes) -> None:
        """Send a line, waiting until there is room for it."""

    async def try_send(self, line: bytes) -> bool:
        """Send a line only if that holds up no other client. Returns whether it was sent."""


ServeClient = Callable[[Channel], Awaitable[None]]


class _TcpChannel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        connection = writer.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        writer.transport.set_write_buffer_limits(0)

    async def receive(self) -> bytes:
        return await self._reader.read(READ_BYTES)

    async def send(self, line: bytes) -> None:
        self._writer.write(line)
        await self._writer.drain()

    async def try_send(self, line: bytes) -> bool:
        if self._writer.is_closing() or self._writer.transport.get_write_buffer_size():
            return False
        self._writer.write(line)
        return not self._writer.is_closing()


@asynccontextmanager
async def tcp_channels(host: str, port: int, serve_client: ServeClient) -> AsyncIterator[None]:
    """Listen on a port, and run `serve_client` for each client. Raises OutputError if it cannot listen."""
    clients: set[asyncio.StreamWriter] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        clients.add(writer)
        try:
            # Python 3.11 prints a traceback for a client's task that ends by being cancelled.
            with suppress(OSError, asyncio.CancelledError):
                if len(clients) <= MAX_CLIENTS:
                    await serve_client(_TcpChannel(reader, writer))
        finally:
            clients.remove(writer)
            writer.transport.abort()

    try:
        server = await asyncio.start_server(serve, host, port, limit=READ_BYTES)
    except OSError:
        raise cannot_listen("text", "text", host, port) from None
    yield
    server.close()
    for writer in list(clients):
        writer.transport.abort()


class _SerialChannel:
    """A serial port as a channel. pyserial blocks, so its calls run on other threads."""

    def __init__(self, settings: TextSettings) -> None:
        serial = require("serial", settings.extra)
        parity = {"none": serial.PARITY_NONE, "even": serial.PARITY_EVEN, "odd": serial.PARITY_ODD}[settings.parity]
        write_timeout_s = SERIAL_WRITE_MARGIN_S + READ_BYTES * BITS_PER_BYTE / settings.baud
        try:
            self._port: Serial = serial.Serial(
                settings.serial,
                settings.baud,
                parity=parity,
                timeout=SERIAL_READ_TIMEOUT_S,
                write_timeout=write_timeout_s,
                exclusive=True,
            )
        except Exception as error:  # pyserial lets termios.error and ValueError through
            raise OSError(_cause(error)) from None
        self._writing = asyncio.Lock()
        self._failure: OSError | None = None

    async def receive(self) -> bytes:
        while not self._failure:
            if received := await asyncio.to_thread(self._read):
                return received
        raise self._failure

    async def send(self, line: bytes) -> None:
        async with self._writing:
            if self._failure:
                raise self._failure
            try:
                await asyncio.to_thread(self._write, line)
            except Exception as error:
                self._failure = OSError(_cause(error))
                raise self._failure from None

    async def try_send(self, line: bytes) -> bool:
        with suppress(OSError):
            await self.send(line)
        return not self._failure

    def close(self) -> None:
        self._failure = OSError("it is closed")
        with suppress(Exception):  # as for a port that has been unplugged
            self._port.cancel_read()
            self._port.cancel_write()
        with suppress(OSError):
            self._port.close()

    def _read(self) -> bytes:
        first = self._port.read(1)
        return first + self._port.read(min(self._port.in_waiting, READ_BYTES))

    def _write(self, line: bytes) -> None:
        self._port.write(line)
        self._port.flush()  # or lines would grow stale in the driver's buffer


@asynccontextmanager
async def serial_channel(
    settings: TextSettings, serve_client: ServeClient, set_error: Callable[[str | None], None]
) -> AsyncIterator[None]:
    """Run `serve_client` on the serial port, and reopen the port after each failure.

    `set_error` is given the cause of a failure, and None once the port works. Raises OutputError if the first attempt
    to open the port fails.
    """

    def describe(error: OSError) -> str:
        return f"The serial port {settings.serial} cannot be used: {_cause(error)}."

    async def serve(channel: _SerialChannel | None) -> None:
        while True:
            try:
                channel = channel or _SerialChannel(settings)
                await channel.send(b"\r\n")  # ends a line that an earlier failure cut short
                set_error(None)
                await serve_client(channel)
            except OSError as error:
                set_error(describe(error))
            finally:
                if channel:
                    channel.close()
            channel = None
            await asyncio.sleep(REOPEN_S)

    try:
        task = asyncio.create_task(serve(_SerialChannel(settings)))
    except OSError as error:
        raise OutputError(f"{describe(error)} Check outputs.text.serial.") from None
    yield
    task.cancel()


def _cause(error: Exception) -> str:
    """The cause of an error from pyserial, in words for the user."""
    number = getattr(error, "errno", None)
    if "Could not configure port" in str(error):
        return "it is not a serial port, or not one that takes these settings"
    # On Windows, pyserial gives the system's error only as a class name within its message.
    if isinstance(error, OSError) and ("exclusively lock" in str(error) or "PermissionError" in str(error)):
        return "another program has it open"
    if "FileNotFoundError" in str(error):
        number = errno.ENOENT
    return os.strerror(number) if number else str(error).rstrip(".")
