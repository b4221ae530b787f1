"""The keys of `outputs.web`, which docs/web.md describes."""

import os
from ipaddress import ip_address

from pydantic import Field

from lastream.config.links.link import LinkSettings, OwnAddress

WEB_SECRET = "LASTREAM_WEB_SECRET"


class WebSettings(LinkSettings):
    output = "lastream.web.output:WebOutput"
    extra = "web"
    libraries = ("tornado", "prometheus_client")

    host: OwnAddress = "127.0.0.1"  # the page has no login, so other machines are let in only on request
    port: int = Field(default=8080, ge=1, le=65535)
    allow_commands: bool = False  # whether the page may trigger and choose a job; off loopback it needs a secret too

    @property
    def takes_commands(self) -> bool:
        return self.allow_commands or bool(web_secret())

    @property
    def url(self) -> str:
        """For a browser on this machine."""
        address = ip_address(self.host)
        host = "localhost" if address.is_unspecified else f"[{address}]" if address.version == 6 else address
        return f"http://{host}:{self.port}/"


def web_secret() -> str:
    """Empty if there is none."""
    return os.environ.get(WEB_SECRET, "").strip()
