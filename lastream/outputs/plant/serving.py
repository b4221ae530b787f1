"""The thread on which a link serves its clients, and how it keeps out of the processing thread's way."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, suppress

from lastream.system.network import PORT_IN_USE, listen, run_event_loop, why_not_listening
from lastream.system.scheduling import spare_the_core, stand_aside
from lastream.values.errors import OutputError

MOST_CLIENTS = 16
REST_S = 0.001  # after each request, so that a client which floods cannot keep the GIL busy


class ServerThread:
    """Enters a context on an event loop of its own, and stays in it until `close`. Raises what entering raises."""

    def __init__(self, name: str, serving: AbstractAsyncContextManager[object]) -> None:
        self._stop = asyncio.Event()
        started: Future[asyncio.AbstractEventLoop] = Future()
        self._thread = threading.Thread(
            target=lambda: run_event_loop(self._serve(serving, started)), name=name, daemon=True
        )
        self._thread.start()
        self._loop = started.result()

    def call_soon(self, function: Callable[[], object]) -> None:
        """For any thread."""
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(function)

    def close(self) -> None:
        self.call_soon(self._stop.set)
        self._thread.join()

    async def _serve(
        self, serving: AbstractAsyncContextManager[object], started: Future[asyncio.AbstractEventLoop]
    ) -> None:
        spare_the_core()
        try:
            await serving.__aenter__()
        except Exception as error:  # the thread that waits for the start raises it
            started.set_exception(error)
            return
        started.set_result(asyncio.get_running_loop())
        await self._stop.wait()
        await serving.__aexit__(None, None, None)


async def rest() -> None:
    await asyncio.sleep(REST_S)
    stand_aside()


def cannot_listen(protocol: str, key: str, host: str, port: int) -> OutputError:
    """The libraries hide or reword the cause, so this asks the system again."""
    cause = PORT_IN_USE
    try:
        listen(host, port).close()
    except OSError as error:
        cause = why_not_listening(error)
    return OutputError(f"Cannot serve {protocol} on {host} port {port}: {cause}. Check outputs.{key}.host and .port.")
