"""On the same pictures, aarch64 finds what this machine does. `.ci/arm` sets ARM_PYTHON to an emulated Python."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

DECIMAL = re.compile(r"-?\d+\.\d+(?:e-?\d+)?")


def results(python: str, pictures: Path) -> str:
    """Return what print_results.py prints, without the first line, which describes the compiler."""
    output = subprocess.check_output([python, Path(__file__).with_name("print_results.py"), pictures], text=True)
    return output.partition("\n")[2]


def decimals(text: str) -> list[float]:
    return [float(number) for number in DECIMAL.findall(text)]


def test_ids_and_verdicts_are_equal_and_measurements_agree(tmp_path: Path) -> None:
    """NumPy, OpenCV and the C library round differently on each architecture, so the last digits may differ."""
    native = results(sys.executable, tmp_path)
    on_arm = results(os.environ["ARM_PYTHON"], tmp_path)
    assert all(verdict in native for verdict in ("PASS", "FAIL"))
    assert DECIMAL.sub("#", on_arm).splitlines() == DECIMAL.sub("#", native).splitlines()
    assert decimals(on_arm) == pytest.approx(decimals(native), abs=1e-3)
