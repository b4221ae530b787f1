"""What makes a kernel compile again, and what is removed from the cache."""

import importlib
import os
import sys
import time

import numba
import numpy as np
import pytest

from lastream.kernels import cache, cache_key, jit
from lastream.kernels.arguments import type_of

SOURCES = {
    "sizes": """
import numpy as np
from typing import NamedTuple
BASE = 2
GAIN = 5 * BASE
OFFSET = 1
UNUSED = 0
TABLE = np.array([100, 200])
class Pair(NamedTuple):
    first: int
    second: int
""",
    "steps": """
import sizes
from sizes import GAIN, TABLE, Pair
from lastream.kernels.jit import step
@step
def inner(x):
    return GAIN * x + sizes.OFFSET + TABLE[0]
@step
def outer(x):
    return Pair(inner(x), 0).first
@step
def other(x):
    return x - 7
""",
    "program": """
from steps import outer
from lastream.kernels.jit import kernel
@kernel
def answer(x):
    return outer(x)
""",
}
RELEVANT_CHANGES = {
    "a constant behind a constant": ("BASE = 2", "BASE = 3"),
    "a module's attribute": ("OFFSET = 1", "OFFSET = 4"),
    "an array": ("[100,", "[101,"),
    "a step of a step": ("GAIN * x", "GAIN + x"),
    "the order of fields": ("first: int\n    second", "second: int\n    first"),
}
IRRELEVANT_CHANGES = {
    "another constant": ("UNUSED = 0", "UNUSED = 1"),
    "another step": ("x - 7", "x - 8"),
    "a comment": ("import sizes\n", "import sizes  # a comment\n\n"),
}


@pytest.fixture
def load(tmp_path, monkeypatch, own_cache):
    """Imports the program afresh, with one text replaced by another, and gives its kernel."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(old="", new=""):
        assert any(old in source for source in SOURCES.values())
        for name, source in SOURCES.items():
            if old in source or not (tmp_path / f"{name}.py").exists():
                (tmp_path / f"{name}.py").write_text(source.replace(old, new))
        importlib.invalidate_caches()
        forget()
        return importlib.import_module("program").answer

    def forget():
        for name in SOURCES:
            sys.modules.pop(name, None)

    yield load
    forget()


def key_of(kernel, argument=1):
    return cache_key.cache_key(kernel.__wrapped__, {}, type_of((argument,)))


def answer_and_compilations(kernel):
    answers, compilations = [], []
    jit.load(lambda: answers.append(kernel(1)), lambda: compilations.append(1))
    return answers[0], len(compilations)


def test_changing_a_constant_in_another_file_compiles_the_kernel_again(load):
    assert answer_and_compilations(load()) == (111, 1)
    assert answer_and_compilations(load(*IRRELEVANT_CHANGES["another step"])) == (111, 0)
    assert answer_and_compilations(load("BASE = 2", "BASE = 3")) == (116, 1)


@pytest.mark.parametrize("change", RELEVANT_CHANGES.values(), ids=RELEVANT_CHANGES)
def test_the_key_changes_with_what_a_kernel_uses(load, change):
    assert key_of(load()) != key_of(load(*change))


@pytest.mark.parametrize("change", IRRELEVANT_CHANGES.values(), ids=IRRELEVANT_CHANGES)
def test_the_key_stays_when_anything_else_changes(load, change):
    assert key_of(load()) == key_of(load(*change))


def test_the_key_changes_with_the_fields_of_an_argument(load):
    kernel = load()
    records = [np.zeros(1, [(name, np.int64) for name in names]) for names in ("ab", "ba")]
    assert key_of(kernel, records[0]) != key_of(kernel, records[1])


@pytest.mark.parametrize(("setting", "value"), [("CPU_NAME", "core2"), ("CPU_FEATURES", "-avx"), ("BOUNDSCHECK", 2)])
def test_the_key_changes_with_numbas_settings(setting, value, monkeypatch):
    before = cache_key.installation_key.__wrapped__()
    monkeypatch.setattr(numba.config, setting, value)
    assert cache_key.installation_key.__wrapped__() != before


@pytest.mark.parametrize(("name", "features", "keys"), [(None, None, 2), ("generic", None, 2), ("generic", "", 1)])
def test_two_processors_share_a_key_only_if_the_settings_name_the_target_in_full(name, features, keys, monkeypatch):
    monkeypatch.setattr(numba.config, "CPU_NAME", name)
    monkeypatch.setattr(numba.config, "CPU_FEATURES", features)
    before = cache_key.installation_key.__wrapped__()
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_name", lambda: "another")
    assert len({before, cache_key.installation_key.__wrapped__()}) == keys


def test_only_folders_that_were_long_unused_are_removed(own_cache):
    def folder(path, days_ago):
        (path / "inner").mkdir(parents=True)
        (path / "inner" / "code").write_text("machine code")
        for each in (path / "inner" / "code", path):
            os.utime(each, (time.time() - days_ago * 24 * 3600,) * 2)
        return path

    old, recent = cache.UNUSED_DAYS + 1, cache.UNUSED_DAYS - 1
    removed = [folder(own_cache / "old", old), folder(own_cache.parent / "kernels-0123", old)]
    kept = [folder(own_cache / "recent", recent), folder(own_cache / "used", old), folder(own_cache.parent / "x", old)]
    if sys.platform == "win32" and (removed[0] / "inner" / "code").stat().st_atime > time.time() - 3600:
        pytest.skip("Wine does not keep the time of a file's last use")
    cache.Entry(own_cache / "used").note_use()
    cache.remove_unused.__wrapped__()
    assert [path for path in removed + kept if path.exists()] == kept


def test_a_kernel_runs_when_its_code_cannot_be_saved(load, monkeypatch):
    kernel = load()

    def disk_is_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "replace", disk_is_full)
    assert [kernel(1), kernel(2)] == [111, 121]


def test_the_cache_of_a_windows_service_has_no_path_that_is_too_long_for_windows(load, own_cache):
    service_cache = "C:/Windows/ServiceProfiles/NetworkService/AppData/Local/lastream/lastream/Cache/kernels/"
    long_name = "k" * 30
    answer = load("@kernel\ndef answer(x):", f"def answer(x):\n    return {long_name}(x)\n@kernel\ndef {long_name}(x):")
    answer(1)
    longest = max(len(str(path.relative_to(own_cache))) for path in own_cache.rglob("*.nbc"))
    # A kernel's folder and module may each have a name of 20 letters, and Numba adds 21 while it writes.
    assert len(service_cache) + longest - len(own_cache.parents[1].name) - len("program") + 2 * 20 + 21 < 260
