"""asyncua's server with its insecure defaults switched off, and with limits on the memory that a client can take.

By default it listens on every address, makes an administrator of anyone who gives the name `admin`, and serves an
unencrypted channel even when it offers no such endpoint.
"""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from hmac import compare_digest
from time import perf_counter, sleep
from types import FrameType
from typing import Any

from asyncua import Server, ua
from asyncua.common.utils import Buffer, ServiceError
from asyncua.crypto.permission_rules import PermissionRuleset, User, UserRole
from asyncua.server.binary_server_asyncio import BinaryServer, OPCUAProtocol
from asyncua.server.internal_server import InternalServer
from asyncua.server.internal_session import InternalSession
from asyncua.server.user_managers import UserManager

from lastream.outputs.plant.opcua_access import OpcUaAccess
from lastream.outputs.plant.serving import MAX_CLIENTS, cannot_listen, pause_after_request
from lastream.system.scheduling import wait_for_live_frame

MAX_MESSAGE_BYTES = 65_535
SHORT_REQUEST_BYTES = 1024  # a read of some 30 variables, which takes under a millisecond
RELEASE_GIL_EVERY_S = 0.0001  # while a longer request is served
MAX_REQUESTS_WAITING = 64  # of one client
MAX_SESSIONS = 64  # a session outlives its connection, until its timeout
MAX_SUBSCRIPTIONS = 32
MAX_MONITORED_ITEMS = 1024
MAX_QUEUED_CHANGES = 32  # for each monitored item; also the unacknowledged messages of a subscription
MAX_SESSION_TIMEOUT_MS = 60_000
NO_USER = User(role=UserRole.Anonymous)

logging.getLogger("asyncua").addHandler(logging.NullHandler())  # or its complaints would go to the terminal


async def locked_down_server(access: OpcUaAccess | None) -> Server:
    """Make a server on which no client may write.

    With `access` it serves only that user, encrypted. Without it, it serves only anonymous clients.
    """
    server = Server(_LimitedServer(_Users(access)))
    server.set_server_name("lastream")
    server.application_type = ua.ApplicationType.Server
    server.limits.max_message_size = MAX_MESSAGE_BYTES
    server.limits.max_chunk_count = 64
    await server.init()
    await server.set_application_uri(access.uri if access else "urn:lastream:station")
    if access:
        server.iserver.certificate, server.iserver.private_key = access.certificate, access.key
    policies = ua.SecurityPolicyType
    policy = policies.Basic256Sha256_SignAndEncrypt if access else policies.NoSecurity
    server.set_security_policy([policy])
    server.set_identity_tokens([ua.UserNameIdentityToken if access else ua.AnonymousIdentityToken])
    return server


@asynccontextmanager
async def listening(server: Server, host: str, port: int) -> AsyncIterator[None]:
    """Listen for clients. This replaces `Server.start`, which cannot use our connection class. Raises OutputError."""
    server.set_endpoint(f"opc.tcp://[{host}]:{port}" if ":" in host else f"opc.tcp://{host}:{port}")
    await server._setup_server_nodes()
    await server.iserver.start()
    listener = _Listener(server.iserver, host, port, server.limits)
    listener.set_policies(server._policies)
    try:
        await listener.start()
    except OSError:
        raise cannot_listen("OPC UA", "opcua", host, port) from None
    yield
    for transport in list(server.iserver.asyncio_transports):
        transport.abort()  # closing would wait for a client that has stalled
    await listener.stop()


class _Users(UserManager):
    def __init__(self, access: OpcUaAccess | None) -> None:
        self._access = access

    def get_user(
        self, iserver: object, username: str | None = None, password: str | None = None, certificate: object = None
    ) -> User | None:
        """Return the user, or None to refuse the login. Nobody is an administrator."""
        if access := self._access:
            is_user = compare_digest((username or "").encode(), access.username.encode())
            has_password = compare_digest((password or "").encode(), access.password.encode())
            if not (is_user and has_password):
                return None
        return User(role=UserRole.User)


class _LimitedSession(InternalSession):
    async def create_monitored_items(self, params: ua.CreateMonitoredItemsParameters) -> Any:  # noqa: ANN401
        subscriptions = self.subscription_service.subscriptions.values()
        monitored = sum(len(subscription.monitored_item_srv._monitored_items) for subscription in subscriptions)
        if monitored + len(params.ItemsToCreate) > MAX_MONITORED_ITEMS:
            raise ServiceError(ua.StatusCodes.BadTooManyMonitoredItems)
        return await super().create_monitored_items(params)


class _LimitedServer(InternalServer):
    def __init__(self, users: UserManager) -> None:
        super().__init__(users)
        self.max_connections = MAX_CLIENTS
        self.max_pending_messages_per_connection = MAX_REQUESTS_WAITING
        self.max_subscriptions = MAX_SUBSCRIPTIONS
        self.max_monitored_item_queue_size = self.max_unacked_messages_per_subscription = MAX_QUEUED_CHANGES
        self.max_session_timeout_ms = MAX_SESSION_TIMEOUT_MS

    def create_session(self, name: str, user: User = NO_USER, external: bool = False) -> InternalSession:
        if len(self._external_sessions) >= MAX_SESSIONS:
            raise ServiceError(ua.StatusCodes.BadTooManySessions)
        return _LimitedSession(self, self.aspace, self.subscription_service, name, user=user, external=external)

    def register_server(self, server: object, conf: object = None) -> None:
        """Refuse the request, or any client could register other servers here, as with a discovery server."""
        raise ServiceError(ua.StatusCodes.BadServiceUnsupported)


class _NoRights(PermissionRuleset):
    def check_validity(self, user: object, action_type: object, body: object) -> bool:
        return False


class _ClientConnection(OPCUAProtocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # A channel that asks for none of the offered policies keeps this initial one, so it must allow nothing.
        if self.processor:
            self.processor._connection.security_policy.permissions = _NoRights()

    def data_received(self, data: bytes) -> None:
        wait_for_live_frame()
        super().data_received(data)
        if len(self._buffer) > MAX_MESSAGE_BYTES:
            self._drop()

    def pause_writing(self) -> None:
        """asyncio calls this when the client has stopped reading its answers."""
        self._drop()

    def _drop(self) -> None:
        if self.transport:
            self.transport.abort()

    async def _process_one_msg(self, header: ua.Header, buf: Buffer) -> bool:
        # asyncua takes tens of milliseconds for a long request, and only a profiler hook can interrupt it.
        sys.setprofile(_GilReleaser() if header.body_size > SHORT_REQUEST_BYTES else None)
        try:
            return await super()._process_one_msg(header, buf)
        finally:
            sys.setprofile(None)
            await pause_after_request()


class _GilReleaser:
    """A profiler hook that releases the GIL often. Left alone, Python does so only once a thread has waited 1 ms."""

    def __init__(self) -> None:
        self._due_s = 0.0

    def __call__(self, frame: FrameType, event: str, _argument: object) -> None:
        # Only within asyncua, as other code may hold a lock that the processing thread needs.
        if event == "call" and perf_counter() > self._due_s and "asyncua" in frame.f_code.co_filename:
            sleep(0)
            wait_for_live_frame()
            self._due_s = perf_counter() + RELEASE_GIL_EVERY_S


class _Listener(BinaryServer):
    def _make_protocol(self) -> OPCUAProtocol:
        return _ClientConnection(self.iserver, self._policies, self.clients, self.closing_tasks, self.limits)
