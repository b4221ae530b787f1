"""An OPC UA server with a variable for each field and a method for each command of the handshake in plc.py."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from asyncua import Node, Server, ua
from asyncua.common.callback import CallbackType, ServerItemCallback

from lastream.config.links.opcua import OpcUaSettings
from lastream.outputs.controls import RefusedError
from lastream.outputs.link import LinkContext
from lastream.outputs.plant.commands import Command
from lastream.outputs.plant.fields import FIELDS, FieldValue, field_values
from lastream.outputs.plant.opcua_access import OpcUaAccess, load_access
from lastream.outputs.plant.opcua_server import listening, locked_down_server
from lastream.outputs.plant.plc import PlcLink
from lastream.outputs.plant.serving import wait_for_event
from lastream.system.network import ServerThread

NAMESPACE, NAMESPACE_INDEX = "urn:lastream", 2
STATION_NODE = "station"
REFRESH_S = 0.05  # how often subscriptions are updated; a read always gets the current values
VARIANT_TYPES = {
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
        self._published: dict[str, FieldValue] = {}
        self._changed = asyncio.Event()
        self._thread = ServerThread(self.name, self._serving(settings, load_access(settings)))

    def on_result_queued(self) -> None:
        self._thread.call_soon(self._changed.set)

    def disconnect(self) -> None:
        self._thread.close()

    @asynccontextmanager
    async def _serving(self, settings: OpcUaSettings, access: OpcUaAccess | None) -> AsyncIterator[None]:
        self._server = server = await locked_down_server(access)
        await self._add_nodes(server)
        server.subscribe_server_callback(CallbackType.PreRead, self._before_read)
        async with listening(server, settings.host, settings.port):
            refresher = asyncio.create_task(self._refresh_subscriptions())
            yield
            refresher.cancel()

    async def _add_nodes(self, server: Server) -> None:
        await server.register_namespace(NAMESPACE)
        station = await server.nodes.objects.add_object(*_id_and_name(STATION_NODE))
        for name, field in FIELDS.items():
            await station.add_variable(*_id_and_name(name), field.value_type(), VARIANT_TYPES[field.value_type])
        for command in Command:
            await self._add_method(station, command)

    async def _add_method(self, station: Node, command: Command) -> None:
        """Add the method `do_COMMAND`. It needs the prefix, because `job` and other commands name variables too."""
        inputs = []
        if command.argument_type:
            data_type = ua.NodeId(VARIANT_TYPES[command.argument_type].value)
            inputs.append(ua.Argument(Name="value", DataType=data_type, ValueRank=-1))
        await station.add_method(*_id_and_name(f"do_{command}"), self._method(command), inputs, [])

    def _method(self, command: Command) -> Callable[..., Awaitable[ua.StatusCode]]:
        # It is async so that it runs on the server's own thread.
        async def method(_station: ua.NodeId, *arguments: ua.Variant) -> ua.StatusCode:
            given = [argument.Value for argument in arguments]
            expected_types = [command.argument_type] if command.argument_type else []
            if [type(value) for value in given] != expected_types:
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
        """Update the variables before a client reads them, so that all of one read are from the same moment."""
        asked = {item.NodeId.Identifier for item in request.request_params.NodesToRead}
        if request.is_external and not asked.isdisjoint(FIELDS):
            self.note_contact()
            await self._refresh(reads_sequence="sequence" in asked)

    async def _refresh_subscriptions(self) -> None:
        while True:
            self._changed.clear()
            if self._server.iserver.subscription_service.subscriptions:
                await self._refresh(reads_sequence=True)
            await wait_for_event(self._changed, REFRESH_S)

    async def _refresh(self, reads_sequence: bool) -> None:
        now = datetime.now(UTC)
        for name, value in field_values(self.snapshot(reads_sequence)).items():
            if self._published.get(name) != value:
                self._published[name] = value
                variant = ua.Variant(value, VARIANT_TYPES[FIELDS[name].value_type])
                await self._server.write_attribute_value(_NODES[name], ua.DataValue(variant, SourceTimestamp=now))


def _id_and_name(name: str) -> tuple[ua.NodeId, ua.QualifiedName]:
    return ua.NodeId(name, NAMESPACE_INDEX), ua.QualifiedName(name, NAMESPACE_INDEX)
