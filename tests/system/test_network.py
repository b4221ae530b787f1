"""A port belongs to one station."""

import pytest

import lastream
from lastream.sources import open_source
from lastream.values.errors import OutputError
from tests.nests import running
from tests.peers import free_port, listens
from tests.runs import sim


@pytest.mark.slow
@pytest.mark.parametrize("link", ["web", "modbus", "text", "opcua"])
def test_a_second_station_is_refused_the_port(link, tmp_path):
    port = free_port()
    job = {"outputs": {link: {"port": port}}}
    with running(open_source(sim()), job, tmp_path / "first"):
        with pytest.raises(OutputError, match=f"port {port}: Address already in use"):
            lastream.run(sim(frames=3), job, out=tmp_path / "second")
        assert listens(port)
