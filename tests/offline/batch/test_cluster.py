"""Dask probes for an outside address, so its tests run where there is only loopback."""

from pathlib import Path

import pytest

from tests.desktop import WINDOWS
from tests.isolation import run_isolated

pytestmark = pytest.mark.slow


@pytest.mark.skipif(WINDOWS, reason="Dask waits for Windows's coarse clock to repeat a time, and Wine's never does")
def test_against_a_real_cluster(tmp_path):
    done = run_isolated("distributed", Path(__file__).with_name("isolated_dask.py"), tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
