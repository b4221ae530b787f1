"""Ordinary input that users expect to work: folders, stacks, empty files and parts that lie still."""

from pathlib import Path

import cv2
import pytest

from tests.nests import nest, saved
from tests.peers import needs
from tests.runs import table


def test_inspect_takes_folders_and_every_page_of_a_stack(cli):
    saved(Path("shots"), [nest(40)])
    cv2.imwritemulti("shots/stack.tif", [nest(40), nest(40, 30)])
    assert cli("inspect", "shots", "--out", "out").status == 0
    sources = [Path(row["source"]).name for row in table("out/parts.csv")]
    assert sources == ["0000.png", "stack.tif, page 1", "stack.tif, page 2", "stack.tif, page 2"]
    assert Path("out/overlay/stack-page-2.png").exists()


@pytest.mark.parametrize("text", ["", "\ufeff\r\n", "# part:\n#   bore: true\n"])
def test_an_empty_job_is_an_error(cli, text):
    Path("job.yaml").write_text(text, encoding="utf-8")
    status, _, err = cli("run", "sim:frames=1", "--config", "job.yaml")
    assert (status, "job.yaml is empty" in err, Path("recordings").exists()) == (1, True, False)


@needs(modules=["jinja2", "matplotlib", "pandas"])
def test_a_report_is_not_saved_under_the_name_of_another_format(cli):
    status, _, err = cli("report", Path(__file__).parents[1] / "stored/version_1/run", "--out", "shift.PDF")
    assert (status, "print it from a browser" in err, Path("shift.PDF").exists()) == (1, True, False)


def test_the_summary_says_what_was_seen_of_parts_that_lie_still(cli):
    saved(Path("frames"), [nest(40, 30, seed=seed) for seed in range(12)])
    assert cli("run", "frames").out.startswith("Parts    2 seen, but 0 counted")
