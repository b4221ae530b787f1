"""The section `outputs`: the links to other machines that a job can ask for. To add one, list its settings here.

Only a link's settings are loaded with the job, so a job is checked without the link's library.
"""

from pkgutil import resolve_name
from typing import Any

from pydantic import create_model

from lastream.config.links.link import LinkSettings
from lastream.values.settings import Settings

# Each link's key in the job, and its settings as "module:Class". Links are opened and closed in this order.
LINKS = {
    "modbus": "modbus:ModbusSettings",
    "io": "io:IoSettings",
    "text": "text:TextSettings",
    "opcua": "opcua:OpcUaSettings",
    "logix": "logix:LogixSettings",
    "mqtt": "mqtt:MqttSettings",
    "web": "web:WebSettings",
}

# Each link becomes an optional key, whose default is None.
_FIELDS: dict[str, Any] = {key: (resolve_name(f"{__name__}.{name}") | None, None) for key, name in LINKS.items()}
_DeclaredKeys: Any = create_model("_DeclaredKeys", __base__=Settings, **_FIELDS)


class OutputsSettings(_DeclaredKeys):
    """The job's section `outputs`. Each link is off unless its key is given."""

    @property
    def links(self) -> dict[str, LinkSettings]:
        """The settings of the links that are switched on, by their keys in the job."""
        return {key: settings for key, settings in self if settings is not None}
