"""An SDK's search for cameras broadcasts on every interface, so its tests run where there is only loopback."""

from pathlib import Path

import pytest

from tests.isolation import run_isolated

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("package", "tests"),
    [("genicam", "isolated_gentl.py"), ("pypylon", "isolated_pylon.py"), ("pypylon", "isolated_triggers.py")],
)
def test_against_the_emulator(package, tests, tmp_path):
    done = run_isolated(package, Path(__file__).with_name(tests), tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
