"""The check, the quantity and the output of docs/extending.md, added to the package as it says."""

import re
import subprocess
import sys

import cv2
import pytest
import yaml

from tests.parts import WASHER, minus
from tests.runs import PACKAGE, ROOT, sim, table
from tests.scenes import canvas, expose, oval, paint

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/extending.md").read_text("utf-8")
CHECK, QUANTITY, LINK_SETTINGS, LINK = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
# Only the changed files are copies. Kernels are cached by their path, so a whole copy would compile them all again.
RUN_WITH_CHANGED_FILES = """
import sys
from importlib.util import spec_from_file_location
from pathlib import Path

import lastream

class ChangedFiles:
    def find_spec(name, path, target=None):
        top, *inner = name.split(".")
        if top != "lastream":
            return None
        changed = Path("changed", *inner).absolute()
        if changed.with_suffix(".py").exists():
            return spec_from_file_location(name, changed.with_suffix(".py"))
        if (changed / "__init__.py").exists():
            original = str(Path(lastream.__path__[0], *inner))
            return spec_from_file_location(name, changed / "__init__.py", submodule_search_locations=[original])
        return None

sys.meta_path.insert(0, ChangedFiles)
from lastream.__main__ import main

main()
"""


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extended")

    def write(file, text):
        path = folder / "changed" / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")

    def add_lines(file, lines_after):
        text = (PACKAGE / file).read_text("utf-8")
        for after, line in lines_after.items():
            before, found, rest = text.rpartition(after)
            assert found
            text = f"{before}{found}{line}\n{rest}"
        write(file, text)

    write("inspection/checks/brightness.py", CHECK)
    add_lines("inspection/checks/__init__.py", {'Check",\n': '"brightness:BrightnessCheck",'})
    write("measurement/ovality.py", QUANTITY)
    add_lines(
        "measurement/quantities.py",
        {"import math\n": "from lastream.measurement.ovality import OVALITY", "for quantity in (\n": "OVALITY,"},
    )
    write("config/links/journal.py", LINK_SETTINGS)
    write("outputs/plant/journal.py", LINK)
    add_lines("config/links/__init__.py", {"LINKS = {\n": '"journal": "journal:JournalSettings",'})

    def run(*arguments):
        command = [sys.executable, "-c", RUN_WITH_CHANGED_FILES, *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    for name, shape, level in (("good", WASHER, 190), ("dark", WASHER, 130), ("oval", oval_washer(), 190)):
        cv2.imwrite(str(folder / f"{name}.png"), expose(paint(canvas(size=(160, 160)), 80.3, 79.6, shape, level)))
    return folder, run


def oval_washer():
    return minus(oval(41, 39, 0.5), oval(20, 20, 0))


def test_the_check_and_the_quantity_have_keys_columns_and_reasons(extended):
    folder, run = extended
    (folder / "job.yaml").write_text("part: {brightness: {min_level: 150}, ovality_px: {max: 1}}")
    run("inspect", "good.png", "dark.png", "oval.png", "--config", "job.yaml", "--out", "out")
    good, dark, oval = table(folder / "out/parts.csv")
    assert [(row["verdict"], row["reasons"]) for row in (good, dark, oval)] == [
        ("PASS", ""),
        ("FAIL", "dark"),
        ("FAIL", "ovality"),
    ]
    assert (float(dark["brightness"]), float(oval["ovality_px"])) == pytest.approx((130, 4), abs=0.5)


def test_the_quantity_is_taught(extended):
    folder, run = extended
    run("teach", "good.png", "--out", "taught.yaml")
    assert 0 < yaml.safe_load((folder / "taught.yaml").read_text())["part"]["ovality_px"]["max"] < 4


def test_the_output_is_switched_on_by_the_job(extended):
    folder, run = extended
    (folder / "journal.yaml").write_text("outputs: {journal: {prefix: washer}}")
    printed = run("run", sim(frames=40, start_fill=1), "--config", "journal.yaml", "--out", "run", "--no-display")
    ids = [row["part_id"] for row in table(folder / "run/parts.csv")]
    assert ids and re.findall(r"washer (\d+)", printed) == ids
