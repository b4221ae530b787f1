"""An OPC UA server of plain variables and methods. It translates between those and the handshake of plc.py."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from asyncua import Node, Server, ua
from asyncua.common.callback import CallbackType, ServerItemCallback

from lastream.config.links.opcua import OpcUaSettings
from lastream.outputs.link import LinkContext
from lastream.outputs.plant.commands import Command, RefusedError
from lastream.outputs.plant.fields import FIELDS, Value, values
from lastream.outputs.plant.opcua_access import Access, load_access
from lastream.outputs.plant.opcua_server import closed_server, listening
from lastream.outputs.plant.plc import PlcLink
from lastream.outputs.plant.serving import wait_for_event
from lastream.system.network import ServerThread

NAMESPACE, NAMESPACE_INDEX = "urn:lastream", 2
STATION = "station"
REFRESH_S = 0.05  # for subscriptions; a read always gets the values of its own moment
TYPES = {
    bool: ua.VariantType.Boolean,
    int: ua.VariantType.Int32,
    float: ua.VariantType.Double,
    str: ua.VariantType.String,
}

_NODES = {name: ua.NodeId(name, NAMESPACE_INDEX) for name in FIELDS}


class OpcUaOutput(PlcLink):
    name = "opcua"

    def __init__(self, settings: OpcUaSettings, context: LinkContext) -> None:
        super().__init__(settings, context, str(settings.port))
        self._published: dict[str, Value] = {}
        self._changed = asyncio.Event()
        self._thread = ServerThread(self.name, self._serving(settings, load_access(settings)))

    def wake(self) -> None:
        self._thread.call_soon(self._changed.set)

    def disconnect(self) -> None:
        self._thread.close()

    @asynccontextmanager
    async def _serving(self, settings: OpcUaSettings, access: Access | None) -> AsyncIterator[None]:
        self._server = server = await closed_server(access)
        await self._add_nodes(server)
        server.subscribe_server_callback(CallbackType.PreRead, self._before_read)
        async with listening(server, settings.host, settings.port):
            refresher = asyncio.create_task(self._refresh_subscriptions())
            yield
            refresher.cancel()

    async def _add_nodes(self, server: Server) -> None:
        await server.register_namespace(NAMESPACE)
        station = await server.nodes.objects.add_object(*_named(STATION))
        for name, field in FIELDS.items():
            await station.add_variable(*_named(name), field.kind(), TYPES[field.kind])
        for command in Command:
            await self._add_method(station, command)

    async def _add_method(self, station: Node, command: Command) -> None:
        """Its id has a prefix, as `job` and others are variables too."""
        kinds = [TYPES[command.argument]] if command.argument else []
        inputs = [ua.Argument(Name="value", DataType=ua.NodeId(kind.value), ValueRank=-1) for kind in kinds]
        await station.add_method(*_named(f"do_{command}"), self._method(command), inputs, [])

    def _method(self, command: Command) -> Callable[..., Awaitable[ua.StatusCode]]:
        # It is async so that it runs on the server's own thread.
        async def method(_station: ua.NodeId, *arguments: ua.Variant) -> ua.StatusCode:
            given = [argument.Value for argument in arguments]
            if [type(value) for value in given] != ([command.argument] if command.argument else []):
                return ua.StatusCode(ua.StatusCodes.BadInvalidArgument)
            try:
                self.call(command, *given)
            except RefusedError:
                codes = ua.StatusCodes
                return ua.StatusCode(codes.BadInvalidState if self.allows_commands else codes.BadUserAccessDenied)
            self._changed.set()
            return ua.StatusCode()

        return method

    async def _before_read(self, request: ServerItemCallback, _service: object) -> None:
        """All the variables of one read are of one moment."""
        asked = {item.NodeId.Identifier for item in request.request_params.NodesToRead}
        if request.is_external and not asked.isdisjoint(FIELDS):
            self.hear()
            await self._refresh(reads_sequence="sequence" in asked)

    async def _refresh_subscriptions(self) -> None:
        while True:
            self._changed.clear()
            if self._server.iserver.subscription_service.subscriptions:
                await self._refresh(reads_sequence=True)
            await wait_for_event(self._changed, REFRESH_S)

    async def _refresh(self, reads_sequence: bool) -> None:
        now = datetime.now(UTC)
        for name, value in values(self.view(reads_sequence)).items():
            if self._published.get(name) != value:
                self._published[name] = value
                variant = ua.Variant(value, TYPES[FIELDS[name].kind])
                await self._server.write_attribute_value(_NODES[name], ua.DataValue(variant, SourceTimestamp=now))


def _named(name: str) -> tuple[ua.NodeId, ua.QualifiedName]:
    return ua.NodeId(name, NAMESPACE_INDEX), ua.QualifiedName(name, NAMESPACE_INDEX)
