"""A folder of jobs, several products in one job, and the PLC's commands."""

import shutil
import threading
import time
from operator import attrgetter
from pathlib import Path

import pytest

import lastream
from lastream.config.folder import JobFolder
from lastream.outputs.controls import JobState, Refusal
from lastream.sources import open_source
from lastream.values.errors import ConfigError
from tests.nests import TRIGGERED, nest, running, saved, sized
from tests.peers import Mbpoll, Mosquitto, free_port, modbus_client, needs_modbus, needs_plant
from tests.runs import line_count, manifest, sim, table, wait_until
from tests.scenes import canvas, expose, paint, ring

pytestmark = pytest.mark.slow

BELT = sim(min_diameter_px=48, max_diameter_px=48, speed_px_per_frame=8, fps=60)
ANY_DISK = {"record": {"min_free_mb": 0, "overlay": False}}


def folder_of(tmp_path, **jobs):
    """Write a file for each job, named by its keyword without the leading underscore."""
    (tmp_path / "jobs").mkdir(exist_ok=True)
    for name, keys in jobs.items():
        (tmp_path / "jobs" / f"{name[1:]}.yaml").write_text(str(keys))
    return JobFolder(tmp_path / "jobs")


def choose(run, number):
    run.controls.select(number)
    assert run.controls.job.state is JobState.CHANGING
    wait_until(lambda: run.controls.job.state is not JobState.CHANGING)
    return run.controls.job


def wait_for_parts(run, count):
    wanted = run.station.latest.result.totals.counted + count
    wait_until(lambda: run.station.latest.result.totals.counted >= wanted)


def test_jobs_change_on_a_moving_belt_and_the_replay_is_exact(cli, tmp_path):
    in_mm = {"calibration": {"mm_per_px": 0.5}, "part": {"outer_diameter_mm": {"min": 30, "max": 31}, "surface": {}}}
    jobs = folder_of(
        tmp_path, _1=ANY_DISK | {"part": sized(24)}, _2_large=in_mm, _3={"counting": {"line": {"x_px": 99}}}
    )
    with running(open_source(BELT), jobs.start(), tmp_path / "run", jobs=jobs, record=True) as run:
        for number in (2, 3, 1):
            wait_for_parts(run, 3)
            status = choose(run, number)
            assert (status.number, status.state) == (number, JobState.TAKEN)
        wait_for_parts(run, 3)
    rows = table(tmp_path / "run/parts.csv")
    assert len({row["part_id"] for row in rows}) == len(rows)
    outcomes = {
        (r["recipe"], r["job"], r["verdict"], bool(r["outer_diameter_mm"])) for r in rows if r["crossed"] == "true"
    }
    assert outcomes - {(n, "1", "UNKNOWN", False) for n in "14"} == {
        ("1", "1", "PASS", False),
        ("2", "2", "FAIL", True),
        ("3", "3", "", False),
        ("4", "1", "PASS", False),
    }
    assert [row["job_name"] for row in table(tmp_path / "run/recipes.csv")] == ["2_large", "3", "1"]
    assert cli("replay", "run", "--fast", "--out", "again").status == 0
    assert table(tmp_path / "again/parts.csv") == rows


def test_a_refused_job_says_why_and_the_old_one_goes_on(tmp_path):
    jobs = folder_of(
        tmp_path,
        _1={"part": sized(24)},
        _2={"part": {"outer_diameter_px": {"min": "big"}}},
        _3={"source": {"width_px": 99}},
        _4={"counting": {"region": {"x_px": 0, "y_px": 0, "width_px": 999, "height_px": 99}}},
        _5={"source": {"exposure_ms": 2}},
    )
    with running(open_source(BELT), jobs.start(), tmp_path / "run", jobs=jobs) as run:
        (tmp_path / "jobs/6.yaml").write_text("part: {surface: {}}")
        answers = [choose(run, number) for number in (9, 2, 3, 4, 5, 6)]
        wait_for_parts(run, 1)
    restart = Refusal.NEEDS_RESTART
    expected = [Refusal.NO_SUCH_JOB, Refusal.INVALID, restart, Refusal.DOES_NOT_FIT, restart, restart]
    assert [answer.refusal for answer in answers] == expected
    assert {(answer.number, answer.state) for answer in answers} == {(1, JobState.REFUSED)}
    assert "source.width_px" in answers[2].cause and "does not fit" in answers[3].cause
    assert [row["kind"] for row in table(tmp_path / "run/events.csv")].count("job refused") == 3 + 6
    assert table(tmp_path / "run/recipes.csv") == []


def test_a_restart_goes_on_with_the_last_choice(cli, tmp_path):
    jobs = folder_of(tmp_path, _1={}, _02_caps={})
    (tmp_path / "jobs/1-camera.yaml").write_text("calibration_format: 2\n")
    with running(open_source(BELT), jobs.start(), tmp_path / "run", jobs=jobs) as run:
        choose(run, 2)
    for name, options, number in (("a", (), 2), ("b", ("--job", 1), 1)):
        assert cli("run", BELT, "--jobs", "jobs", "--max-frames", 2, "--out", name, *options).status == 0
        assert manifest(tmp_path / name)["job"] == number


@pytest.mark.parametrize(
    ("names", "options", "words"),
    [([], (), "holds no job"), (["1-a", "01-b"], (), "are job 1"), (["1"], ("--job", 2), "no job 2")],
)
def test_a_folder_that_cannot_start_says_why(cli, tmp_path, names, options, words):
    folder_of(tmp_path, **{f"_{name}": {} for name in names})
    status, _, err = cli("run", BELT, "--jobs", "jobs", *options)
    assert status == 1 and words in " ".join(err.split()) and not (tmp_path / "recordings").exists()


@needs_plant
@pytest.mark.parametrize("order", ["high_first", "low_first"])
def test_the_plc_triggers_chooses_resets_and_gets_its_encoder_back(tmp_path, order):
    from tools.plc import Plc

    with Mosquitto(tmp_path) as broker:
        broker.start()
        broker.subscribe(leaf="triggers")
        port = free_port()
        modbus = {"port": port, "allow_commands": True, "word_order": order, "max_age_ms": 9000}
        station = {"outputs": {"modbus": modbus, "mqtt": {"port": broker.port, "topic": "line1"}}}
        counting = {"counting": {"mode": "triggered"}}
        products = {"products": {"small": sized(10), "washer": sized(24)}}
        jobs = folder_of(tmp_path, _1=station | counting | {"part": products}, _2=counting | {"part": sized(30)})
        still = sim(min_diameter_px=48, max_diameter_px=48, speed_px_per_frame=0, start_fill=1, parts_in_view=1)
        plc = Plc(port, low_first=order == "low_first")
        with running(open_source(still), jobs.start(), tmp_path / "run", jobs=jobs), plc:
            first = plc.trigger(encoder=70_000)
            wait_until(lambda: plc.taken)
            answer = attrgetter("job_in_force", "job_asked", "job_state", "job_refusal")
            assert answer(plc.select(2)) == (2, 2, 2, 0) and answer(plc.select(7)) == (2, 7, 3, 1)
            plc.reset_totals()
            second = plc.trigger(encoder=-5)
            wait_until(lambda: len(plc.taken) == 2 and len(broker.parts()) == 2)
        told = [(message["frame"], message["verdict"], message["job"]) for message in broker.parts()]
    assert [(r.trigger, r.job, r.encoder, r.verdict, r.accept, r.counted, r.product) for r in plc.taken] == [
        (first, 1, 70_000, "PASS", True, 1, 2),
        (second, 2, 2**32 - 5, "FAIL", False, 1, 0),
    ]
    assert told == [(0, "PASS", 1), (1, "FAIL", 2)]


@needs_plant
@pytest.mark.parametrize("allowed", [False, True])
def test_commands_must_be_allowed_and_act_only_when_their_register_changes(tmp_path, monkeypatch, allowed):
    monkeypatch.setattr("lastream.outputs.output.LINGER_S", 0.1)
    plc = Mbpoll(free_port())
    job = TRIGGERED | {"outputs": {"modbus": {"port": plc.port, "allow_commands": allowed}}}
    with running(open_source(BELT), job, tmp_path) as run:
        assert [plc.command(102, number) for number in (5, 5, 0, 5, 6)] == [allowed] * 5
        assert not any(plc.command(register, 1) for register in (54, 100, 101, 103, 106))
        assert "[60000]: \t0" in plc.request("-r", 60_000).stdout
        wait_until(lambda: line_count(tmp_path / "triggers.csv") == 1 + 3 * allowed)
        time.sleep(0.2)
    assert run.summary.triggers.counted == 3 * allowed


@needs_modbus
def test_a_restart_fires_no_held_trigger_and_a_refused_job_stops_no_new_one(tmp_path, monkeypatch):
    monkeypatch.setattr("lastream.outputs.output.LINGER_S", 0.1)
    plc = modbus_client()
    job = TRIGGERED | {"outputs": {"modbus": {"port": plc.port, "allow_commands": True}}}
    for name, scans in (("first", (7, 7)), ("second", (7, 7, 8, 8))):
        with running(open_source(BELT), job, tmp_path / name):
            assert all(plc.command(102, trigger, 3) for trigger in scans)
            wait_until(lambda: plc.read()["sequence"])
            read = plc.read()
        assert (read["trigger"], read["job_state"], read["refusal"]) == (scans[-1], 3, 1)
        assert line_count(tmp_path / name / "triggers.csv") == 2


def test_each_product_has_its_own_limits_and_count():
    bored = {"outer_diameter_px": {"nominal": 80, "tolerance": 1}}
    products = {
        "small": sized(25),
        "<b>wide</b>": bored | {"inner_diameter_px": {"nominal": 40, "tolerance": 1}},
        "narrow": bored | {"inner_diameter_px": {"nominal": 24, "tolerance": 1}},
    }
    pipeline = lastream.Pipeline({"counting": {"line": {"x_px": 160}}, "part": {"bore": True, "products": products}})
    rims = [(25, 12), (40, 20), (40, 12), (38, 19), (25, 12), (32, 16)]
    parts = []
    for index in range(70):
        image = canvas(size=(120, 320))
        for number, rim in enumerate(rims):
            image = paint(image, 14 * index - 60 - 110 * number, 60, ring(*rim), 190)
        parts += pipeline.step(expose(image, seed=index)).parts
    assert [(part.class_name, part.verdict) for part in parts] == [
        *[(name, "PASS") for name in products],
        ("<b>wide</b>", "FAIL"),
        ("small", "PASS"),
        ("unknown", "FAIL"),
    ]
    assert pipeline.totals.classes == {"small": 2, "<b>wide</b>": 2, "narrow": 1, "unknown": 1}


@pytest.mark.parametrize(
    ("products", "words"),
    [
        ({"a": sized(20), "b": sized(20.5)}, "must differ in a diameter"),
        ({"a": {"rim_defect_px": {"max": 1}}}, "needs a min and a max"),
        ({"a": sized(20) | {"boar": True}}, "Did you mean bore"),
    ],
)
def test_products_that_cannot_be_told_apart_are_refused(products, words):
    with pytest.raises(ConfigError, match=words):
        lastream.Pipeline({"part": {"products": products}})


def test_teach_offers_products_and_teaches_them(cli, tmp_path):
    folder = saved(tmp_path / "mixed", [nest(40, 30 + 5 * (n % 2), x=90 + n, seed=n) for n in range(14)])
    status, _, err = cli("teach", folder, "--out", "job.yaml")
    assert status == 1 and "7 of 60.0 px, 7 of 70.0 px, 14 of 80.0 px), add --products" in " ".join(err.split())
    assert cli("teach", folder, "--products", "--out", "job.yaml").status == 0
    pipeline = lastream.Pipeline(tmp_path / "job.yaml")
    parts = [pipeline.inspect(nest(radius, seed=99)).parts[0] for radius in (30, 35, 40, 37.5)]
    assert [part.class_name for part in parts[:3]] == ["60.0 px", "70.0 px", "80.0 px"]
    assert [part.verdict for part in parts] == ["PASS", "PASS", "PASS", "FAIL"]


def test_a_restart_never_changes_to_another_job_without_saying_so(cli, tmp_path):
    folder_of(tmp_path, _1={}, _2={})
    (tmp_path / "jobs/.lastream-job").mkdir()  # so it cannot be written, as in a read-only folder

    def start(name, *options):
        return cli("run", BELT, "--jobs", "jobs", "--max-frames", 2, "--out", name, *options)

    assert "No choice of job is on record, so job 1" in start("a").err
    assert start("b", "--job", 2).status == 0
    assert ("Warning" in start("c").err, manifest(tmp_path / "c")["job"]) == (False, 2)
    (tmp_path / "jobs/2.yaml").unlink()
    status, _, err = start("d")
    assert (status, "Job 2 was chosen last" in err) == (1, True)


def test_a_look_that_was_taught_in_colour_is_refused_on_a_grey_camera(tmp_path):
    jobs = folder_of(tmp_path, _1={"part": sized(24)})
    stored = Path(__file__).parents[1] / "stored/version_2"
    shutil.copy(stored / "look.appearance.json", tmp_path / "jobs")
    shutil.copy(stored / "look.yaml", tmp_path / "jobs/2.yaml")
    with running(open_source(BELT), jobs.start(), tmp_path / "run", jobs=jobs) as run:
        answer = choose(run, 2)
    assert (answer.number, answer.refusal, "taught in colour" in answer.cause) == (1, Refusal.DOES_NOT_FIT, True)


def test_a_reload_does_not_cut_off_the_parts_in_view(tmp_path):
    jobs = folder_of(tmp_path, _1={"part": sized(24)})
    with running(open_source(BELT), jobs.start(), tmp_path / "run", jobs=jobs) as run:
        wait_for_parts(run, 2)
        uncrossed = run.station.latest.result.totals.uncrossed
        folder_of(tmp_path, _1={"part": sized(24.1)})
        run.reload()
        wait_until(lambda: table(tmp_path / "run/recipes.csv"))
        wait_for_parts(run, 1)
        assert run.station.latest.result.totals.uncrossed == uncrossed
    assert table(tmp_path / "run/recipes.csv")[0]["changeover"] == "false"


def test_a_trigger_that_comes_with_a_job_that_does_not_exist_gets_its_picture(tmp_path):
    jobs = folder_of(tmp_path, _1=TRIGGERED | {"part": sized(24)})
    still = sim(min_diameter_px=48, max_diameter_px=48, speed_px_per_frame=0, start_fill=1, parts_in_view=1)
    with running(open_source(still), jobs.start(), tmp_path / "run", jobs=jobs) as run:
        run.controls.select(7)
        assert run.controls.trigger(5)
        (row,) = wait_until(lambda: table(tmp_path / "run/triggers.csv"))
        wait_until(lambda: run.controls.job.refusal is Refusal.NO_SUCH_JOB)
    assert (row["verdict"], row["job"], row["trigger"]) == ("PASS", "1", "5")


@needs_modbus
@pytest.mark.parametrize(
    ("new_job", "state"), [(TRIGGERED | {"part": sized(30)}, JobState.TAKEN), ({"part": "none"}, JobState.REFUSED)]
)
@pytest.mark.parametrize("is_added_later", [False, True])
def test_the_old_job_never_judges_a_trigger_that_is_written_with_another(
    tmp_path, monkeypatch, new_job, state, is_added_later
):
    monkeypatch.setattr("lastream.outputs.output.LINGER_S", 0.1)
    plc = modbus_client()
    may_load = threading.Event()
    station = {"outputs": {"modbus": {"port": plc.port, "allow_commands": True}}}
    jobs = folder_of(tmp_path, _1=TRIGGERED | station | {"part": sized(24)})
    if not is_added_later:
        folder_of(tmp_path, _2=new_job)
    still = sim(min_diameter_px=48, max_diameter_px=48, speed_px_per_frame=0, start_fill=1, parts_in_view=1)
    with running(open_source(still), jobs.start(), tmp_path / "run", jobs=jobs):
        folder_of(tmp_path, _2=new_job)
        load = jobs.load

        def load_when_allowed(number):
            assert may_load.wait(60)
            return load(number)

        monkeypatch.setattr(jobs, "load", load_when_allowed)
        assert plc.command(102, 5, 2)
        (row,) = wait_until(lambda: table(tmp_path / "run/triggers.csv"))
        may_load.set()
        wait_until(lambda: plc.read()["job_state"] == state)
    assert (row["verdict"], row["reasons"], row["trigger"]) == ("UNKNOWN", "no_picture", "5")
