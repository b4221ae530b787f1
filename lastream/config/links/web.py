"""The keys of `outputs.web`, which docs/web.md describes."""

import os
from ipaddress import ip_address

from pydantic import Field

from lastream.config.links.link import LinkSettings, ListenAddress

WEB_SECRET = "LASTREAM_WEB_SECRET"


class WebSettings(LinkSettings):
    output = "lastream.web.output:WebOutput"
    extra = "web"
    libraries = ("tornado", "prometheus_client")

    host: ListenAddress = "127.0.0.1"  # the page has no login, so the default keeps other machines out
    port: int = Field(default=8080, ge=1, le=65535)
    allow_commands: bool = False  # whether the page takes commands without a secret; this works only on loopback

    @property
    def is_open_to_operators(self) -> bool:
        """Whether the page can begin a lot or a start-of-shift check without the secret, even if a secret is set."""
        return self.allow_commands and ip_address(self.host).is_loopback

    @property
    def takes_commands(self) -> bool:
        return self.is_open_to_operators or bool(web_secret())

    @property
    def url(self) -> str:
        """The page's address, for a browser on this machine."""
        address = ip_address(self.host)
        if address.is_unspecified:
            host = "localhost"
        elif address.version == 6:
            host = f"[{address}]"
        else:
            host = str(address)
        return f"http://{host}:{self.port}/"


def web_secret() -> str:
    """The secret that commands from the page need. It is empty if none is set."""
    return os.environ.get(WEB_SECRET, "").strip()
