"""asyncua's server with its open defaults closed, and with bounds on what a client can make it hold.

As it comes, it listens on every address, makes an administrator of anyone who gives the name `admin`, and serves an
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

from lastream.outputs.plant.opcua_access import Access
from lastream.outputs.plant.serving import MOST_CLIENTS, cannot_listen, rest
from lastream.system.scheduling import stand_aside

MOST_MESSAGE_BYTES = 65_535
SHORT_REQUEST_BYTES = 1024  # a read of some 30 variables, which takes under a millisecond
PAUSE_EVERY_S = 0.0001  # while a longer request is served
MOST_REQUESTS_WAITING = 64  # of one client
MOST_SESSIONS = 64  # a session outlives its connection, until its timeout
MOST_SUBSCRIPTIONS = 32
MOST_MONITORED_ITEMS = 1024
MOST_QUEUED_CHANGES = 32  # of a monitored item, and messages of a subscription
LONGEST_SESSION_TIMEOUT_MS = 60_000
NO_USER = User(role=UserRole.Anonymous)

logging.getLogger("asyncua").addHandler(logging.NullHandler())  # or its complaints would go to the terminal


async def closed_server(access: Access | None) -> Server:
    """With `access` it serves only that user, encrypted, and without it only anonymous clients. No client may write."""
    server = Server(_Services(_Users(access)))
    server.set_server_name("lastream")
    server.application_type = ua.ApplicationType.Server
    server.limits.max_message_size = MOST_MESSAGE_BYTES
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
    """In place of `Server.start`, which cannot be given our connections. Raises OutputError if it cannot listen."""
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
    def __init__(self, access: Access | None) -> None:
        self._access = access

    def get_user(
        self, iserver: object, username: str | None = None, password: str | None = None, certificate: object = None
    ) -> User | None:
        """Gives None to refuse the login. Nobody is an administrator."""
        if access := self._access:
            is_user = compare_digest((username or "").encode(), access.username.encode())
            has_password = compare_digest((password or "").encode(), access.password.encode())
            if not (is_user and has_password):
                return None
        return User(role=UserRole.User)


class _Session(InternalSession):
    async def create_monitored_items(self, params: ua.CreateMonitoredItemsParameters) -> Any:  # noqa: ANN401
        subscriptions = self.subscription_service.subscriptions.values()
        monitored = sum(len(each.monitored_item_srv._monitored_items) for each in subscriptions)
        if monitored + len(params.ItemsToCreate) > MOST_MONITORED_ITEMS:
            raise ServiceError(ua.StatusCodes.BadTooManyMonitoredItems)
        return await super().create_monitored_items(params)


class _Services(InternalServer):
    def __init__(self, users: UserManager) -> None:
        super().__init__(users)
        self.max_connections = MOST_CLIENTS
        self.max_pending_messages_per_connection = MOST_REQUESTS_WAITING
        self.max_subscriptions = MOST_SUBSCRIPTIONS
        self.max_monitored_item_queue_size = self.max_unacked_messages_per_subscription = MOST_QUEUED_CHANGES
        self.max_session_timeout_ms = LONGEST_SESSION_TIMEOUT_MS

    def create_session(self, name: str, user: User = NO_USER, external: bool = False) -> InternalSession:
        if len(self._external_sessions) >= MOST_SESSIONS:
            raise ServiceError(ua.StatusCodes.BadTooManySessions)
        return _Session(self, self.aspace, self.subscription_service, name, user=user, external=external)

    def register_server(self, server: object, conf: object = None) -> None:
        """Refused, or any client could register other servers here, as with a discovery server."""
        raise ServiceError(ua.StatusCodes.BadServiceUnsupported)


class _NoRights(PermissionRuleset):
    def check_validity(self, user: object, action_type: object, body: object) -> bool:
        return False


class _Connection(OPCUAProtocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self.processor:  # a channel keeps this first policy if it asks for none of those on offer
            self.processor._connection.security_policy.permissions = _NoRights()

    def data_received(self, data: bytes) -> None:
        stand_aside()
        super().data_received(data)
        if len(self._buffer) > MOST_MESSAGE_BYTES:
            self._drop()

    def pause_writing(self) -> None:
        """The client has stopped reading its answers."""
        self._drop()

    def _drop(self) -> None:
        if self.transport:
            self.transport.abort()

    async def _process_one_msg(self, header: ua.Header, buf: Buffer) -> bool:
        # A long request takes asyncua tens of milliseconds, and only a profiler's hook lets it pause on the way.
        sys.setprofile(_Pauses() if header.body_size > SHORT_REQUEST_BYTES else None)
        try:
            return await super()._process_one_msg(header, buf)
        finally:
            sys.setprofile(None)
            await rest()


class _Pauses:
    """A profiler's hook that lets go of the GIL often. Unasked, Python does so only after a millisecond's wait."""

    def __init__(self) -> None:
        self._due_s = 0.0

    def __call__(self, frame: FrameType, event: str, _argument: object) -> None:
        # Only within asyncua, as other code may hold a lock that the processing thread needs.
        if event == "call" and perf_counter() > self._due_s and "asyncua" in frame.f_code.co_filename:
            sleep(0)
            stand_aside()
            self._due_s = perf_counter() + PAUSE_EVERY_S


class _Listener(BinaryServer):
    def _make_protocol(self) -> OPCUAProtocol:
        return _Connection(self.iserver, self._policies, self.clients, self.closing_tasks, self.limits)
