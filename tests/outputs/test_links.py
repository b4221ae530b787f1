"""What holds for every link that config/links/ lists."""

import subprocess
import sys
import tomllib

import pytest

import lastream
from lastream.config.links import LINKS, OutputsSettings
from lastream.sources import open_source
from tests.runs import ROOT, sim

MINIMAL_KEYS = {key: {} for key in LINKS} | {"io": {"signals": [{"coil": 0, "when": "ready"}]}}
ALL_LINKS = OutputsSettings.model_validate(MINIMAL_KEYS).links


def test_a_job_is_checked_without_loading_any_link_or_its_library():
    script = f"import sys, lastream.config as c; c.parse_config({ {'outputs': MINIMAL_KEYS} }, 'job')"
    loaded = subprocess.check_output([sys.executable, "-c", f"{script}; print(*sys.modules)"], text=True).split()
    assert "lastream.config.links" in loaded
    for link in ALL_LINKS.values():
        assert not {link.output.partition(":")[0], *link.libraries} & set(loaded)


@pytest.mark.parametrize("key", [key for key, link in ALL_LINKS.items() if link.libraries])
def test_a_missing_library_names_its_extra_and_leaves_nothing_behind(key, monkeypatch, tmp_path):
    link = ALL_LINKS[key]
    source = open_source(sim())
    closed = []
    assert link.extra in tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    monkeypatch.setitem(sys.modules, link.libraries[0], None)
    monkeypatch.setattr(source, "close", lambda: closed.append(True))
    with pytest.raises(lastream.LastreamError, match=f"--extra {link.extra}"):
        lastream.run(source, {"outputs": {key: MINIMAL_KEYS[key]}}, out=tmp_path / "run")
    assert closed and not (tmp_path / "run").exists()
