"""The kernel cache, in processes of their own and with a kernel that is quick to compile."""

import os
import subprocess
import sys

import pytest

from lastream.kernels.loading import kernel_groups, load_kernels

SCRIPT = """
from lastream.kernels import jit

@jit.kernel
def double(x):
    return 2 * x

jit.load(lambda: print(double(21)), lambda: print("compiling"))
"""
LOAD_ALL = """
import sys
from lastream.kernels.loading import kernel_groups, warm_up

warm_up(kernel_groups("la", gauging=True))
print(*sys.modules)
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


def test_a_start_from_the_cache_does_not_import_the_compiler():
    """A cached kernel imports the part of Numba that it calls. That for `np.angle`, say, brings 20 MB of SciPy."""
    load_kernels(kernel_groups("la", gauging=True), print)
    modules = subprocess.check_output([sys.executable, "-c", LOAD_ALL], text=True).split()
    assert "lastream.tracking.line_watch" in modules
    assert "numba.np.arraymath" not in modules
