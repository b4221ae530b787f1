"""What the links that are servers share: their limits, and how they keep out of the processing thread's way."""

import asyncio
from contextlib import suppress

from lastream.system.network import PORT_IN_USE, listen, why_not_listening
from lastream.system.scheduling import wait_for_live_frame
from lastream.values.errors import OutputError

MAX_CLIENTS = 16
PAUSE_S = 0.001  # after each request, so that a client which floods cannot keep the GIL busy


async def pause_after_request() -> None:
    """Sleep briefly, and then wait while the processing thread works on a frame."""
    await asyncio.sleep(PAUSE_S)
    wait_for_live_frame()


async def wait_for_event(event: asyncio.Event, timeout_s: float | None) -> None:
    """Wait until the event is set or the time is up."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()


def cannot_listen(protocol: str, key: str, host: str, port: int) -> OutputError:
    """The error for a server that failed to start. The libraries hide or reword the cause, so this binds once more."""
    cause = PORT_IN_USE
    try:
        listen(host, port).close()
    except OSError as error:
        cause = why_not_listening(error)
    return OutputError(f"Cannot serve {protocol} on {host} port {port}: {cause}. Check outputs.{key}.host and .port.")
