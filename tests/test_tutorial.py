"""docs/tutorial.md, followed with the installed command. The belt ends by itself where a user would press Ctrl-C."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
import yaml

from lastream.config import load_config
from tests.manual import examples
from tests.peers import free_port, listens, needs
from tests.runs import table, wait_until
from tests.web.setup.conftest import SetupClient

pytestmark = [pytest.mark.slow, needs(modules=["tornado", "prometheus_client", "pandas", "jinja2", "matplotlib"])]

PAGE = "tutorial.md"
BY_COMMANDS = "The same on the command line"
CAMERA = examples(PAGE, "From a camera to a judged line", "sh")[0].partition("CAMERA=")[2].split()[0]


def words_of(line, camera):
    return shlex.split(line.replace("$CAMERA", camera))


def type_in(block, camera):
    """Run a block of commands without a shell, as Windows has no `sh`, and return what they printed."""
    printed = ""
    for line in block.splitlines():
        match words_of(line, camera):
            case ["echo", text, ">", file]:
                Path(file).write_text(text + "\n")
            case [name, *arguments]:
                program = shutil.which(name, path=sysconfig.get_path("scripts"))
                env = os.environ | {"DISPLAY": "", "WAYLAND_DISPLAY": ""}
                done = subprocess.run([program, *arguments], env=env, capture_output=True, text=True, timeout=500)
                assert done.returncode == 0, line + "\n" + done.stdout + done.stderr
                printed += done.stdout
    return " ".join(printed.split())


def test_the_commands_lead_from_a_count_to_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    count, calibrate, teach, judge, review = examples(PAGE, BY_COMMANDS, "sh")
    assert re.search(r"Parts \d+ counted", type_in(count, CAMERA + ",frames=60"))
    type_in(calibrate, CAMERA + ",frames=40")
    type_in(teach, CAMERA + ",frames=320,paced=false")
    job = yaml.safe_load(Path("job.yaml").read_text("utf-8"))
    job["part"] |= yaml.safe_load(examples(PAGE, BY_COMMANDS, "yaml")[0])
    job["record"] = {"min_free_mb": 0}  # record even on a nearly full disk
    Path("job.yaml").write_text(yaml.safe_dump(job))

    type_in(judge, CAMERA + ",bad_share=0.2,frames=200,paced=false")
    rows = [row for row in table("recordings/first/parts.csv") if row["crossed"] == "true"]
    sizes_mm = [float(row["outer_diameter_mm"]) for row in rows if row["verdict"] == "PASS"]
    assert sizes_mm == pytest.approx([20] * len(sizes_mm), abs=0.02) and len(sizes_mm) > len(rows) / 2
    rejects = [row for row in rows if row["verdict"] == "FAIL"]
    assert rejects and all(Path("recordings/first", row["crop"]).is_file() for row in rejects)

    reviewed = type_in(review, CAMERA)
    assert "gives the same circles and parts" in reviewed and f"{len(rows)} parts in 1 run" in reviewed
    assert Path("first.html").is_file()


def test_the_set_up_leads_to_a_saved_job_that_runs(spawn, tmp_path):
    """The requests are those that the page makes, so this needs no browser."""
    (command,) = examples(PAGE, "In the browser", "sh")
    small_belt = "width_px=480,height_px=300,speed_px_per_frame=12,start_fill=1,exposure=0.02,frames=200,paced=false"
    setup = SetupClient(free_port())
    process = spawn(*words_of(command, f"{CAMERA},{small_belt}")[1:], "--port", setup.port, "--no-browser")
    wait_until(lambda: listens(setup.port), 200)
    assert setup.do("master", stop=0, outer_mm=20, inner_mm=10) == ""
    assert setup.do("run_good") == ""
    assert setup.do("limit", path=["part", "outer_diameter_mm"], keys={"nominal": 20, "tolerance": 0.1}) == ""
    assert setup.request("/api/save", {"name": "job", "run": True})[0] == 200
    errors = process.communicate(timeout=200)[1]
    assert process.returncode == 0, errors

    assert load_config(tmp_path / "job.yaml").part.outer_diameter_mm.max == pytest.approx(20.1)
    (parts,) = tmp_path.glob("recordings/*/parts.csv")
    passed = [row for row in table(parts) if row["verdict"] == "PASS"]
    assert len(passed) > 10 and all(abs(float(row["outer_diameter_mm"]) - 20) < 0.1 for row in passed)
