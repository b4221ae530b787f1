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
    allow_commands: bool = False  # whether the page takes commands without a secret, which it can only on loopback

    @property
    def is_open_to_operators(self) -> bool:
        """Whether a lot or a start-of-shift check can be begun with no secret, even if there is one."""
        return self.allow_commands and ip_address(self.host).is_loopback

    @property
    def takes_commands(self) -> bool:
        return self.is_open_to_operators or bool(web_secret())

    @property
    def url(self) -> str:
        """The page's address, for a browser on this machine."""
        address = ip_address(self.host)
        host = "localhost" if address.is_unspecified else f"[{address}]" if address.version == 6 else address
        return f"http://{host}:{self.port}/"


def web_secret() -> str:
    """The secret that commands from the page need. It is empty if none is set."""
    return os.environ.get(WEB_SECRET, "").strip()
