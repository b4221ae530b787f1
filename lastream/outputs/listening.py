"""The setting that says where a server listens."""

from ipaddress import ip_address
from typing import Annotated

from pydantic import AfterValidator


def _an_address(host: str) -> str:
    try:
        return str(ip_address("127.0.0.1" if host.lower() == "localhost" else host))
    except ValueError:
        raise ValueError("give one of this machine's IP addresses, with no port, or 0.0.0.0 for all") from None


OwnAddress = Annotated[str, AfterValidator(_an_address)]
