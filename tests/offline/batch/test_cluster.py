"""Dask probes for an outside address, so its tests run where there is only loopback."""

from pathlib import Path

import pytest

from tests.isolation import run_isolated

pytestmark = pytest.mark.slow


def test_against_a_real_cluster(tmp_path):
    done = run_isolated("distributed", Path(__file__).with_name("isolated_dask.py"), tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
