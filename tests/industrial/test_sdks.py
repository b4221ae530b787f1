"""An SDK's search for cameras broadcasts on every interface, so its tests run where there is only loopback."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.runs import ROOT

AS_ROOT = [] if hasattr(os, "geteuid") and os.geteuid() == 0 else ["--map-root-user"]
ISOLATED = ["unshare", "--net", *AS_ROOT, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def can_isolate():
    try:
        return subprocess.run([*ISOLATED, "true"], capture_output=True, check=False).returncode == 0
    except OSError:
        return False


@pytest.mark.parametrize(("package", "tests"), [("genicam", "isolated_gentl.py"), ("pypylon", "isolated_pylon.py")])
def test_against_the_emulator(package, tests, tmp_path):
    if os.environ.get("CI") != "true" and not (find_spec(package) and can_isolate()):
        pytest.skip(f"needs {package} and a network namespace")
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "inner", Path(__file__).with_name(tests)]
    done = subprocess.run([*ISOLATED, *command], cwd=ROOT, capture_output=True, text=True, timeout=400, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
