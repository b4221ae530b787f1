"""A camera's own description of its features, as a GenApi node map."""

import io
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from lastream.errors import SourceError


def load_nodes(gentl: Any, genapi: Any, port: Any) -> tuple[Any, Any]:
    """The node map, and its link to the port, which the caller must keep alive."""

    class Link(genapi.AbstractPort):
        # An exception cannot cross GenApi's C++, so a failure is kept for the caller to raise.
        failure: Exception | None = None

        def get_access_mode(self) -> int:
            return genapi.EAccessMode.RW

        def read(self, address: int, size: int) -> bytes:
            try:
                return port.read(address, size)[1]
            except gentl.GenericException as error:
                self.failure = error
                return bytes(size)

        def write(self, address: int, data: bytes) -> None:
            try:
                port.write(address, data)
            except gentl.GenericException as error:
                self.failure = error

    nodes, link = genapi.NodeMap(), Link()
    nodes.load_xml_from_string(read_description(port))
    nodes.connect(link, port.name)
    return nodes, link


def read_description(port: Any) -> str:
    """From `local:NAME;ADDRESS;LENGTH` in the camera or from `file:PATH`, zipped or not. Nothing is downloaded."""
    urls = [urlsplit(info.url) for info in port.url_info_list]
    url = next((url for url in urls if url.scheme in ("local", "file")), None)
    if url is None:
        raise SourceError("the description of its features is neither in the camera nor in a file")
    try:
        if url.scheme == "local":
            address, length = (int(number, 16) for number in url.path.split(";")[1:3])
            data = port.read(address, length)[1]
        else:
            data = Path(url2pathname(url.path)).read_bytes()
        if data.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                data = archive.read(next(name for name in archive.namelist() if name.lower().endswith(".xml")))
    except (OSError, ValueError, StopIteration, zipfile.BadZipFile) as error:
        raise SourceError(f"the description of its features cannot be read: {error}") from None
    return data.rstrip(b"\0").decode("utf-8-sig", "replace")
