"""The examples in docstrings are run."""

import doctest
from importlib import import_module

import pytest

from tests.runs import PACKAGE

WITH_EXAMPLES = [path for path in sorted(PACKAGE.rglob("*.py")) if ">>> " in path.read_text("utf-8")]


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_of_a_module(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testmod(import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)))
    assert outcome.attempted and not outcome.failed
