"""Dask probes for an outside address, so its tests run where there is only loopback."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.industrial.test_sdks import ISOLATED, can_isolate
from tests.runs import ROOT


def test_against_a_real_cluster(tmp_path):
    if os.environ.get("CI") != "true" and not (find_spec("distributed") and can_isolate()):
        pytest.skip("needs dask and a network namespace")
    tests = Path(__file__).with_name("isolated_dask.py")
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "inner", tests]
    done = subprocess.run([*ISOLATED, *command], cwd=ROOT, capture_output=True, text=True, timeout=400, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
