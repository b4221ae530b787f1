"""Runs tests where the only network is loopback, as camera SDKs and clusters look for peers on every interface."""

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
    """Whether this runs in a network namespace, such as that of `run_isolated` or of .ci/windows."""
    return len(socket.if_nameindex()) == 1


def can_isolate():
    try:
        return subprocess.run([*ISOLATED, "true"], capture_output=True, check=False).returncode == 0
    except OSError:
        return False


def run_isolated(package, tests, tmp_path):
    """Run a file of tests with only loopback, and return the finished process. Skip if that is impossible."""
    if os.environ.get("CI") != "true" and not (find_spec(package) and (has_only_loopback() or can_isolate())):
        pytest.skip(f"needs {package} and a network namespace")
    prefix = [] if has_only_loopback() else ISOLATED
    command = [sys.executable, "-m", "pytest", "-q", "--numprocesses", "0", "--basetemp", tmp_path / "inner", tests]
    return subprocess.run([*prefix, *command], cwd=ROOT, capture_output=True, text=True, timeout=400, check=False)
