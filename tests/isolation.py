"""Camera SDKs and clusters look for others on every interface, so their tests run where there is only loopback."""

import os
import socket
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.runs import ROOT

AS_ROOT = [] if hasattr(os, "geteuid") and os.geteuid() == 0 else ["--map-root-user"]
ISOLATED = ["unshare", "--net", *AS_ROOT, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def has_only_loopback():
    """As in the namespace that `run_isolated` makes, and in the one that .ci/windows gives to Wine."""
    return len(socket.if_nameindex()) == 1


def can_isolate():
    try:
        return subprocess.run([*ISOLATED, "true"], capture_output=True, check=False).returncode == 0
    except OSError:
        return False


def run_isolated(package, tests, tmp_path):
    """Runs a file of tests where there is only loopback, and gives the finished process."""
    if os.environ.get("CI") != "true" and not (find_spec(package) and (has_only_loopback() or can_isolate())):
        pytest.skip(f"needs {package} and a network namespace")
    within = [] if has_only_loopback() else ISOLATED
    command = [sys.executable, "-m", "pytest", "-q", "--numprocesses", "0", "--basetemp", tmp_path / "inner", tests]
    return subprocess.run([*within, *command], cwd=ROOT, capture_output=True, text=True, timeout=400, check=False)
