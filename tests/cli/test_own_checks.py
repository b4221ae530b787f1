"""`--check`, and that nothing else loads code."""

import json
import shlex
import sys
from pathlib import Path

import cv2
import pytest

import lastream
from lastream.cli.watching import run_to_end
from lastream.config.job import Job
from lastream.inspection.check_loading import NamedChecks, load_checks
from lastream.outputs.output import RecipeChange
from lastream.station.run import RunOptions
from tests.manual import examples, run_examples
from tests.offline.batch.archive import statuses, tables, video
from tests.peers import needs
from tests.runs import manifest, sim, table
from tests.test_python_interface import still

BELT = sim(paced="false", frames=70, end_empty=True, min_diameter_px=48, max_diameter_px=48)
MINE = """
from neighbour_limits import LEAST

def bright(view):
    level = view.image[view.mask].mean()
    return {"level": level, "reason": "dark" if level < LEAST else None}

def size(view):
    return {"radius": view.part.radius}
"""


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def set_least(level, folder="my checks"):
    """Write the limit that the check imports, and forget the imported one, as a new process would."""
    write(f"{folder}/neighbour_limits.py", f"LEAST = {level}")
    sys.modules.pop("neighbour_limits", None)


@pytest.fixture(autouse=True)
def own_files(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write("my checks/mine.py", MINE)
    set_least(10)
    cv2.imwrite("part.png", still())
    yield
    for name, module in list(sys.modules.items()):
        if name == "plant" or str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


BRIGHT = ("--check", "my checks/mine.py:bright")
SIZE = ("--check", "my checks/mine.py:size")


def record_run(*checks):
    names = [name for _, name in checks]
    lastream.run(
        BELT, {"record": {"min_free_mb": 0, "overlay": False}}, checks=load_checks(names), out="run", record=True
    )


def test_inspect_runs_each_named_check_once_and_records_them(cli):
    status, out, _ = cli("inspect", "part.png", *BRIGHT, *SIZE, *BRIGHT, "--out", "out")
    (row,) = table("out/parts.csv")
    assert (status, row["verdict"]) == (0, "PASS")
    assert float(row["level"]) > 150 and f"radius {float(row['radius']):.6g}" in out
    recorded = manifest("out")
    assert (recorded["checks"], recorded["job_id"]) == (["bright", "size"], row["job_id"])
    assert [len(each) for each in recorded["check_hashes"]] == [16, 16]


def test_a_module_is_found_in_the_working_folder_with_its_package(cli):
    write("plant/limits.py", "REASON = 'dull'")
    write("plant/own.py", "def check(view):\n    from .limits import REASON\n    return REASON")
    assert cli("inspect", "part.png", "--check", "plant.own:check", "--out", "out").status == 0
    assert table("out/parts.csv")[0]["reasons"] == "dull"
    write("plant/limits.py", "REASON = 'dim'")
    assert [load_checks(["plant.own:check"])[0].source_hash] != manifest("out")["check_hashes"]


def test_a_path_may_hold_a_colon_and_a_file_may_be_named_like_a_library():
    path = Path("select.py" if sys.platform == "win32" else "C:/select.py").absolute()
    write(path, "import select\ndef check(view):\n    return select.select.__name__")
    assert load_checks([f"{path}:check"])[0](None) == "select"


def test_a_checks_hash_depends_on_its_source_and_not_on_its_place_or_line_ends():
    (first,) = load_checks([BRIGHT[1]])
    assert Job.of(None, [first.function]).id == Job.of(None, [first]).id
    Path("copy").mkdir()
    Path("copy/mine.py").write_bytes(MINE.replace("\n", "\r\n").encode())
    sys.path.pop()
    set_least(10, "copy")
    assert load_checks(["copy/mine.py:bright"])[0].source_hash == first.source_hash
    set_least(11, "copy")
    assert load_checks(["copy/mine.py:bright"])[0].source_hash != first.source_hash


def test_another_job_keeps_the_hash_of_the_code_that_is_running():
    pipeline = lastream.Pipeline(checks=[load_checks([BRIGHT[1]])[0].function])
    before = pipeline.job_id
    set_least(250)
    pipeline.change_job(None)
    assert pipeline.job_id == before


@pytest.mark.parametrize(
    ("name", "text", "told"),
    [
        ("absent.py:f", "", "There is no file"),
        ("absent:f", "", "No module named 'absent'"),
        ("bad.py", "", "file.py:function"),
        ("C:\\checks\\bad.py", "", "file.py:function"),
        ("bad.py:f()", "", "file.py:function"),
        ("my checks/mine:f", "", "file.py:function"),
        ("", "", "file.py:function"),
        ("bad.py:f", "\ndef f(view)\n    pass", "bad.py, line 2: expected ':'"),
        ("bad:f", "\n1 / 0", "bad.py, line 2: ZeroDivisionError"),
        ("bad.py:f", "import not_installed", "line 1: ModuleNotFoundError"),
        ("bad.py:f", "import sys\nsys.exit(0)", "Importing it exits at"),
        ("bad.py:f", "def g(view): pass", "has no f. Its functions are g."),
        ("bad.py:f", "f = 3", "f is no function"),
        ("bad.py:f", "def f(image, mask): pass", "must take one argument"),
        ("bad.py:f", "import json\ndef f(view): pass", "json.py. Rename that"),
    ],
)
def test_a_check_that_cannot_be_loaded_is_refused_with_its_cause(cli, name, text, told):
    write("bad.py", text)
    write("json.py", "")
    status, _, err = cli("inspect", "part.png", "--check", name, "--out", "out")
    assert status == 1 and f"Cannot load the check {name}." in err and told in err
    assert not Path("out").exists()


def test_verify_proves_a_job_with_its_checks(cli):
    write("job.yaml", "part: {bore: true}")
    set_least(250)
    assert cli("verify", "job.yaml", "--bad", "part.png").status == 1
    assert cli("verify", "job.yaml", "--bad", "part.png", *BRIGHT).status == 0


def test_a_replay_compares_measurements_and_says_how_its_checks_differ(cli):
    record_run(BRIGHT, SIZE)
    status, _, err = cli("replay", "run", "--fast", *BRIGHT, *SIZE)
    assert (status, "Warning" in err) == (0, False)
    write("more.py", "def other(view): pass")
    status, out, err = cli("replay", "run", "--fast", *BRIGHT, "--check", "more.py:other")
    assert status == 4 and "radius was" in out and "also judged by the Python checks size." in err
    set_least(250)
    status, out, err = cli("replay", "run", "--fast", *BRIGHT, *SIZE, "--check", "more.py:other")
    assert status == 3 and "PASS to FAIL" in out
    assert "did not have the Python checks other. The source of bright, size has changed" in err


@needs(modules=["jinja2", "matplotlib", "pandas"])
def test_no_job_version_or_run_folder_loads_code(cli):
    record_run(BRIGHT)
    names = ["trap.py:check", "trap:check", f"{Path('trap.py').absolute()}:check"]
    for folder in (".", "run"):
        write(f"{folder}/trap.py", "open('loaded', 'w').close()\ndef check(view): pass")
    write("run/run.json", json.dumps(manifest("run") | {"checks": names}))
    status, _, err = cli("replay", "run", "--fast")
    assert status == 3 and "Give them with --check" in err
    assert cli("report", "run", "--out", "report.html").status == 0

    jobs = [f"checks: {names}", f"part: {{checks: {names}}}", "part: !!python/object/apply:trap.check [1]"]
    for text in [*jobs, "part: !!python/name:trap.check", "part: !!python/module:trap"]:
        write("job.yaml", text)
        assert cli("inspect", "part.png", "--config", "job.yaml").status == 1

    write("job.yaml", "part: {bore: true}")
    assert cli("inspect", "part.png", "--config", "job.yaml", *BRIGHT).status == 0
    (version,) = Path().rglob("*.job.json")
    assert "mine.py" not in version.read_text()
    write("carried.job.json", json.dumps(json.loads(version.read_text()) | {"checks": names}))
    assert cli("inspect", "part.png", "--config", "carried.job.json", "--out", "carried").status == 0
    assert manifest("carried")["checks"] == []

    assert not Path("loaded").exists()
    load_checks(names[:1])
    assert Path("loaded").exists()


GRADED = "grades: {by: level, from: {dull: 0, bright: 100}}\nrecord: {min_free_mb: 0, overlay: false}\n"


def test_the_manuals_examples_run_as_printed(cli):
    write("job.yaml", "part: {bore: true}")
    names = run_examples("checks.md", "Write one", lastream=lastream)
    bright, dark = (names["pipeline"].inspect(image).parts[0] for image in (still(), still() // 2))
    assert (bright.verdict, dark.reasons) == ("PASS", ("too_dark",))
    assert bright.values["level"] > 150 > dark.values["level"]

    write("mine.py", examples("checks.md", "Write one")[0] + examples("checks.md", "Measurements")[0])
    write("job.yaml", GRADED)
    video(Path("belt.mp4"))
    (command,) = examples("checks.md", "Load one", "sh")
    assert cli(*shlex.split(command)[1:]).status == 0
    (parts,) = Path("recordings").glob("*/parts.csv")
    assert {row["grade"] for row in table(parts) if row["level"]} == {"bright"}


def test_a_job_that_grades_by_a_measurement_can_be_changed_and_replayed(cli):
    write("my checks/mine.py", MINE + "bright.measures = ['level']")
    for most in (90, 95):  # the second is tried against the first
        write("job.yaml", GRADED + f"challenge: {{bad: part.png}}\npart: {{outer_diameter_px: {{max: {most}}}}}")
        assert cli("inspect", "part.png", "--config", "job.yaml", *BRIGHT).status == 0

    job = Job.of("job.yaml", load_checks([BRIGHT[1]]))
    later = Job.of({"grades": job.config.grades.model_dump(), "part": {"bore": True}}, job.own_checks)
    pipeline = lastream.Pipeline(job)
    pipeline.change_job({"grades": job.config.grades.model_dump()})
    assert pipeline.inspect(still()).parts[0].grade == "bright"

    options = RunOptions(out=Path("run"), record=True, changes=[RecipeChange(2, 5, later, False)])
    run_to_end(lastream.open_source(BELT), job, options, with_window=False)
    assert later.id in {row["job_id"] for row in table("run/parts.csv")}
    assert cli("replay", "run", "--fast", *BRIGHT, "--out", "again").status == 0
    assert table("again/parts.csv") == table("run/parts.csv")
    assert table("again/recipes.csv") == table("run/recipes.csv")


def test_each_job_of_a_folder_has_the_checks(cli):
    write("jobs/1-washers.yaml", "part: {bore: true}")
    assert cli("run", BELT, "--jobs", "jobs", *SIZE, "--out", "out").status == 0
    assert {round(float(row["radius"])) for row in table("out/parts.csv")} == {24}


@pytest.mark.slow
def test_a_batchs_workers_load_the_checks_and_a_changed_one_runs_again(cli):
    video(Path("belt.avi"))
    record_run(SIZE)
    batch = "batch", "belt.avi", "run", "--out", "out", "--workers", 1, *BRIGHT
    status, _, err = cli(*batch)
    assert status == 0 and "also judged by the Python checks size" in err
    cli("run", "belt.avi", "--out", "single", *BRIGHT)
    assert tables(Path("out/belt")) == tables(Path("single"))
    assert "Keeping the results of 2" in cli(*batch).err
    set_least("float('nothing')")
    assert "ValueError" in cli(*batch).err
    set_least("None")
    _, _, err = cli(*batch)
    assert "Moved 2 earlier runs" in err and "the check bright raised TypeError" in err
    assert set(statuses(Path("out")).values()) == {"done"}
    assert {row["verdict"] for row in table("out/belt/parts.csv")} == {"UNKNOWN"}


def test_a_worker_refuses_a_check_that_was_edited_meanwhile():
    named = NamedChecks.of([BRIGHT[1]])
    assert [check.name for check in named.load()] == ["bright"]
    set_least(11)
    with pytest.raises(lastream.LastreamError, match="was edited after the start"):
        named.load()
