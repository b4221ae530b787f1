"""The kernel cache, in processes of their own and with a kernel that is quick to compile."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
from lastream.kernels import jit

@jit.kernel
def double(x):
    return 2 * x

jit.load(lambda: print(double(21)), lambda: print("compiling"))
"""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME"),
]


@pytest.fixture
def start(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)

    def run():
        env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, tmp_path / "script.py"], env=env, text=True).split()

    return run


def test_only_the_first_start_compiles_and_a_damaged_cache_is_replaced(start, tmp_path):
    assert [start(), start()] == [["compiling", "42"], ["42"]]
    damages = [
        ("*.nb?", lambda data: data[:40]),
        ("*.nbi", lambda data: bytes(4)),
        ("*.nbc", lambda data: data[:200] + bytes(300) + data[500:]),
    ]
    for pattern, damage in damages:
        for path in (tmp_path / "cache").rglob(pattern):
            path.write_bytes(damage(path.read_bytes()))
        assert [start(), start()] == [["compiling", "42"], ["42"]]


def test_it_starts_where_no_cache_can_be_written(start, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert [start(), start()] == [["compiling", "42"]] * 2
