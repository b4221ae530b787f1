"""The keys of `outputs.web`."""

from ipaddress import ip_address

from pydantic import BaseModel, ConfigDict, Field

from lastream.outputs.listening import OwnAddress


class WebSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    host: OwnAddress = "127.0.0.1"  # the page has no login, so other machines are let in only on request
    port: int = Field(default=8080, ge=1, le=65535)

    @property
    def url(self) -> str:
        """For a browser on this machine."""
        address = ip_address(self.host)
        host = "localhost" if address.is_unspecified else f"[{address}]" if address.version == 6 else address
        return f"http://{host}:{self.port}/"
