"""The kernels give the same results, bit for bit, however they are compiled.

These tests compile everything several times, so only `.ci/run` runs them. It sets LOWEST_NUMBA to a folder that holds
the lowest Numba that pyproject.toml allows.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import llvmlite.binding
import numba
import pytest

# A later Numba may rename any of these. Each is renamed throughout a copy of Numba, which itself still works.
PRIVATE_NAMES = {
    "the option _nrt": r"\b_nrt(?= ?=[^=])|(?<=['\"])_nrt(?=['\"])",
    "the options for wrappers": r"\bno_(cpython|cfunc)_wrapper\b",
    "the option forceinline": r"\bforceinline\b",
    "the compiler's flags": r"\bparse_as_flags\b",
    "the dispatcher's cache": r"(?<=self\.)_cache\b",
    "the cache's loader": r"\b_load_overload\b",
    "the cache's folder": r"\bcache_path\b",
    "the entry point": r"\bentry_point\b",
    "the library's class": r"\bJITCodeLibrary\b",
    "the library's modules": r"\b_(final|shared)_module\b",
    "the library's callees": r"\b_linking_libraries\b",
    "the module for linking": r"\b_get_module_for_linking\b",
    "the compiler's passes": r"\b(NopythonRewrites|InlineClosureLikes)\b",
    "the resolved calls": r"\b_impl_keys\b",
    "the table of functions": r"\binsert_user_function\b",
}
SMALL_PROGRAM = """
import numpy as np
from lastream.kernels import jit

@jit.inline
def second(values):
    return values[1]

@jit.step
def doubled(values):
    return 2 * second(values)

@jit.kernel
def doubled_second(values):
    return doubled(values)

print(*(doubled_second(np.arange(4, dtype=dtype)[::stride]) for dtype in ("<i4", ">i4") for stride in (1, 1, 2)))
"""

needs_avx2 = pytest.mark.skipif(not llvmlite.binding.get_host_cpu_features().get("avx2"), reason="needs AVX2")


def output_of(*command: Path, **environment: object) -> list[str]:
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.check_output([sys.executable, *command], env=variables, text=True).splitlines()


def results(pictures: Path, **environment: object) -> tuple[dict[str, object], list[str]]:
    """Run print_results.py, and return its description of the compiler and its lines of results."""
    compiler, *lines = output_of(Path(__file__).with_name("print_results.py"), pictures, **environment)
    return json.loads(compiler), lines


def numba_without(patterns: list[str], folder: Path) -> Path:
    """Copy Numba into a folder, rename whatever matches the patterns in the copy, and return the folder."""
    copy = shutil.copytree(Path(numba.__file__).parent, folder / "numba", ignore=shutil.ignore_patterns("tests"))
    names = re.compile("|".join(patterns))
    renamed = 0
    for path in copy.rglob("*.py"):
        source, count = names.subn(r"\g<0>_renamed", path.read_text("utf-8"))
        if count:
            path.write_text(source, "utf-8")
            renamed += count
    assert renamed
    return folder


@pytest.fixture(scope="module")
def usual_pictures(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("pictures")


@pytest.fixture(scope="module")
def usual(usual_pictures: Path) -> list[str]:
    """The results with the installed Numba on this processor, which the other results must equal."""
    lines = results(usual_pictures)[1]
    assert sum(line.startswith("part") for line in lines) > 20
    return lines


def test_numba_without_any_of_its_private_names(usual: list[str], tmp_path: Path) -> None:
    """This takes longest, so it comes first: the other worker then does the rest meanwhile."""
    changed = numba_without([*PRIVATE_NAMES.values()], tmp_path / "changed")
    compiler, lines = results(tmp_path, PYTHONPATH=changed, XDG_CACHE_HOME=tmp_path)
    assert "_nrt" not in compiler
    assert lines == usual


def test_the_lowest_numba(usual: list[str], usual_pictures: Path, tmp_path: Path) -> None:
    """Its older NumPy simulates slightly different pictures, so it is given those of the installed Numba."""
    lowest = re.search(r"numba[^;]*>=([\d.]+)", ";".join(requires("lastream")))[1]
    environment = {"PYTHONPATH": os.environ["LOWEST_NUMBA"], "XDG_CACHE_HOME": tmp_path}
    compiler, lines = results(usual_pictures, **environment)
    assert compiler["numba"] in (lowest, f"{lowest}.0")
    assert lines == usual
    assert results(usual_pictures, **environment)[1] == usual  # the second run loads from the cache


@needs_avx2
@pytest.mark.parametrize(("processor", "registers"), [("x86-64", "xmm"), ("x86-64-v3", "ymm")], ids=["SSE2", "AVX2"])
def test_another_processor(usual: list[str], processor: str, registers: str, tmp_path: Path) -> None:
    """The run shares its cache with this processor's kernels, so this also tests that the keys differ."""
    compiler, lines = results(tmp_path, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES="")
    assert compiler["registers"] == registers
    assert lines == usual


@pytest.mark.parametrize("pattern", PRIVATE_NAMES.values(), ids=PRIVATE_NAMES)
def test_numba_without_one_private_name(pattern: str, tmp_path: Path) -> None:
    program = tmp_path / "program.py"
    program.write_text(SMALL_PROGRAM)
    environment = {"PYTHONPATH": numba_without([pattern], tmp_path / "changed"), "XDG_CACHE_HOME": tmp_path}
    first = output_of(program, **environment)
    from_the_cache = output_of(program, **environment)
    assert first == from_the_cache == ["2 2 4 2 2 4"]
