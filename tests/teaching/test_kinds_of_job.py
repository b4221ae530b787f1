"""Whether `teach` writes a job that judges or one that only counts."""

import re

import pytest

from lastream.config import load_config
from tests.nests import nest, saved
from tests.runs import sim, table

BELT = {"frames": 120, "width_px": 400, "height_px": 240, "parts_in_view": 5, "end_empty": True}
BELT |= {"min_diameter_px": 52, "max_diameter_px": 52}


def test_count_only_writes_the_parts_model_and_no_recipe(cli, tmp_path):
    assert cli("teach", sim(**BELT), "--count-only", "--no-display", "--out", "job.yaml").status == 0
    job = load_config(tmp_path / "job.yaml")
    assert job.part is None
    assert job.scene is None
    assert round(job.part_model.radius_px) == 26
    assert not list(tmp_path.glob("*.appearance.json"))
    assert cli("run", sim(**BELT), "--config", "job.yaml", "--no-display", "--out", "run").status == 0
    assert "verdict" not in table(tmp_path / "run" / "parts.csv")[0]


def test_the_report_gives_the_size_that_is_sought_and_names_the_job(cli):
    out = cli("teach", sim(**BELT), "--no-display", "--out", "job.yaml").out
    lines = {line[:9].strip(): line[9:] for line in out.splitlines()}
    assert re.fullmatch(r"the detector looks for parts of about 5\d by 5\d px", lines["Model"])
    assert lines["Job"].startswith("job.yaml;")


def test_count_only_learns_from_stills(cli, tmp_path):
    folder = saved(tmp_path / "good", [nest(30, x=90 + n, seed=n) for n in range(5)])
    assert cli("teach", folder, "--count-only", "--out", "job.yaml").status == 0
    job = load_config(tmp_path / "job.yaml")
    assert job.part is None
    assert job.part_model.parts == 5
    assert round(job.part_model.radius_px) == 30


@pytest.mark.parametrize("option", [["--products"], ["--add"], ["--bad", "good"]])
def test_count_only_is_refused_with_what_needs_a_recipe(cli, tmp_path, option):
    saved(tmp_path / "good", [nest(30)])
    status, _, err = cli("teach", "good", "--count-only", *option)
    assert status
    assert "--count-only writes no recipe" in " ".join(err.split())
