"""Telling the user where the live page is."""

from ipaddress import ip_address
from typing import TYPE_CHECKING

from lastream.cli.terminal import note

if TYPE_CHECKING:
    from lastream.outputs.web.settings import WebSettings


def note_page(page: "WebSettings") -> None:
    reach = "this machine only" if ip_address(page.host).is_loopback else "anyone who can reach this machine"
    note(f"The live page is at {page.url} for {reach}.")
