"""What the links that serve clients share: their limits, and how they keep out of the processing thread's way."""

import asyncio
from contextlib import suppress

from lastream.system.network import PORT_IN_USE, listen, why_not_listening
from lastream.system.scheduling import stand_aside
from lastream.values.errors import OutputError

MOST_CLIENTS = 16
REST_S = 0.001  # after each request, so that a client which floods cannot keep the GIL busy


async def rest() -> None:
    """Call it after each request."""
    await asyncio.sleep(REST_S)
    stand_aside()


async def wait_for_event(event: asyncio.Event, timeout_s: float | None) -> None:
    """Returns when the event is set, or the time is up."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()


def cannot_listen(protocol: str, key: str, host: str, port: int) -> OutputError:
    """The libraries hide or reword the cause, so this asks the system again."""
    cause = PORT_IN_USE
    try:
        listen(host, port).close()
    except OSError as error:
        cause = why_not_listening(error)
    return OutputError(f"Cannot serve {protocol} on {host} port {port}: {cause}. Check outputs.{key}.host and .port.")
