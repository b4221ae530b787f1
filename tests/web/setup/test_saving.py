"""The set-up never saves a wrong job in silence."""

import cv2
import pytest

import lastream
from lastream.config import load_config
from lastream.config.history import History
from tests.nests import nest, saved
from tests.peers import needs
from tests.runs import sim

pytestmark = [pytest.mark.slow, needs(modules=["tornado", "prometheus_client"])]

OUTER = ["part", "outer_diameter_px"]


@pytest.fixture
def washers(tmp_path):
    return saved(tmp_path / "washers", [nest(40, x=90 + n, seed=n) for n in range(5)])


@pytest.fixture
def pairs(tmp_path):
    return saved(tmp_path / "pairs", [nest(40, 30, x=90 + n, seed=n) for n in range(8)])


@pytest.fixture
def job(tmp_path):
    return tmp_path / "jobs/job.yaml"


def verdicts(job, *images):
    return [part.verdict for image in images for part in lastream.Pipeline(job).inspect(image).parts]


def test_parts_that_are_struck_out_are_not_in_the_saved_job(open_setup, tmp_path, job):
    radii = [40 + 0.1 * (n % 3) for n in range(9)] + [40.4, 40.45]
    setup = open_setup(saved(tmp_path / "parts", [nest(radius, x=90 + n, seed=n) for n, radius in enumerate(radii)]))
    assert setup.do("run_good") == ""
    assert setup.state()["limits"][0]["high"] > 82
    assert setup.do("strike", number=9) == ""
    assert setup.do("strike", number=10) == ""
    state = setup.state()
    assert state["must_learn"]
    assert not (state["yield"] or state["messages"]["teach"] or state["limits"][0]["values"])
    assert "0009.png (x 99, y 100) is struck out, but passes" in setup.save()
    assert not job.exists()
    assert setup.save(anyway=True) == ""
    assert setup.state()["job"]["is_saved"]
    assert load_config(job).part.outer_diameter_px.max == setup.state()["limits"][0]["high"] < 81.8
    assert load_config(job).part.appearance.model.parts == 9
    assert verdicts(job, nest(40.1, seed=20), nest(40.95, seed=21)) == ["PASS", "FAIL"]
    assert setup.do("region", box=[0, 0, 250, 200]) == ""
    assert setup.do("run_good") == ""
    assert [part["number"] for part in setup.state()["gallery"] if part["struck"]] == [9, 10]


@pytest.mark.parametrize(
    ("step", "arguments", "words"),
    [
        ("region", {"box": [0, 0, 200, 200]}, "the region"),
        ("line", {"ends": [[99, 0], [99, 150]]}, "the line"),
        ("mode", {"triggered": True}, "the mode"),
        ("master", {"stop": 0, "outer_mm": 20}, "the size"),
        ("box", {"stop": 0, "box": [50, 60, 80, 80]}, "the part"),
    ],
)
def test_a_change_outdates_the_teaching_and_stays_when_it_is_taught_again(
    open_setup, washers, job, step, arguments, words
):
    setup = open_setup(washers)
    assert setup.do("run_good") == ""
    assert setup.do("try_out") == ""
    assert setup.do(step, **arguments) == ""
    state = setup.state()
    assert state["changes"] == words
    assert not any((state["yield"], state["trial"], state["gallery"], state["messages"]["teach"]))
    assert words in setup.do("learn")
    assert words in setup.save()
    assert not job.exists()
    changed = setup.draft.config
    assert setup.do("run_good") == ""
    assert setup.save() == ""
    assert not setup.state()["changes"]
    config = load_config(job)
    assert all(getattr(config.counting, key) == getattr(changed.counting, key) for key in ("region", "line", "mode"))
    assert bool(config.part.outer_diameter_mm) == (step == "master")
    assert verdicts(job, nest(40, seed=20), nest(42, seed=21)) == ["PASS", "FAIL"]


def test_the_number_of_parts_is_the_users_or_else_taught_afresh(open_setup, tmp_path, job):
    setup = open_setup(saved(tmp_path / "parts", [nest(40, 40, x=90 + n, seed=n) for n in range(4)]))
    assert setup.do("mode", triggered=True) == ""
    assert setup.do("run_good") == ""
    assert setup.do("mode", triggered=True, expect_parts=3) == ""
    assert setup.state()["changes"] == "the number of parts"
    assert setup.do("run_good") == ""
    assert setup.draft.config.counting.expect_parts == 3
    assert "Only 0 of 4 pictures passed when it was tried: part_count 4" in setup.save()
    assert not job.exists()
    assert setup.do("mode", triggered=True) == ""
    assert setup.do("run_good") == ""
    assert setup.draft.config.counting.expect_parts == 2
    assert setup.do("region", box=[0, 0, 146, 200]) == ""
    assert setup.do("run_good") == ""
    assert setup.save() == ""
    assert load_config(job).counting.expect_parts == 1


def test_parts_that_the_border_of_a_still_cuts_raise_no_doubt(open_setup, tmp_path):
    setup = open_setup(saved(tmp_path / "belt", [nest(40, 40, x=10 + n, seed=n) for n in range(5)]))
    assert setup.do("run_good") == ""
    assert setup.save() == ""


def test_a_job_that_cannot_start_is_never_saved(open_setup, washers, job):
    setup = open_setup(washers)
    assert setup.do("region", box=[0, 0, 900, 200]) == ""
    assert "cannot run" in setup.save()
    assert "cannot run" in setup.save(anyway=True)
    assert not job.exists()


def test_limits_that_reject_the_taught_parts_or_pass_bad_ones_are_saved_only_when_confirmed(open_setup, washers, job):
    setup = open_setup(washers)
    stained = cv2.imencode(".png", cv2.circle(nest(40), (130, 100), 5, 90, -1))[1].tobytes()
    assert setup.request("/api/upload?pile=bad&name=stain.png", stained)[0] == 200
    assert setup.do("run_good") == ""
    assert setup.do("limit", path=["part", "appearance", "max_score"], keys={"max": 99}) == ""
    assert "stain.png passes" in setup.save()
    assert setup.do("limit", path=OUTER, keys={"nominal": 70, "tolerance": 1}) == ""
    assert not setup.state()["doubts"]
    assert "Only 0 of the 5 taught parts" in setup.save()
    assert not job.exists()
    assert setup.save(anyway=True) == ""
    assert load_config(job).part.outer_diameter_px.max == 71


def test_a_reopened_job_keeps_the_drawings_limits_and_names_when_it_is_taught_again(open_setup, pairs, tmp_path, job):
    setup = open_setup(pairs)
    assert setup.do("purpose", judges=True, several=True) == ""
    assert setup.do("run_good") == ""
    large = ["part", "products", "80.0 px", "outer_diameter_px"]
    assert setup.do("limit", path=large, keys={"nominal": 83, "tolerance": 2}) == ""
    assert "Only 0 of the 8 taught parts of 80.0 px" in setup.save()
    assert setup.do("limit", path=large, keys={"nominal": 80, "tolerance": 2}) == ""
    assert setup.save() == ""
    first = load_config(job).part.products["60.0 px"]
    text = job.read_text().replace("  80.0 px:\n", "  'M10 #2':  # the large one\n")
    text = text.replace("tolerance: 2.0}", "tolerance: 2}  # rev. C")
    job.write_text(text.replace(f"max_blur_px: {first.max_blur_px}", "max_blur_px: 7.5", 1))

    setup = open_setup(saved(tmp_path / "later", [nest(40.5, 30.5, x=90 + n, seed=n) for n in range(8)]))
    assert setup.do("run_good") == ""
    assert setup.save() == ""
    products = load_config(job).part.products
    text = job.read_text()
    assert list(products) == ["60.0 px", "M10 #2"]
    assert text.count("# rev. C") == 1
    assert text.count('# the large one\n    "M10 #2":') == 1
    assert products["M10 #2"].outer_diameter_px.max == 82
    assert products["60.0 px"].max_blur_px == 7.5
    assert products["60.0 px"].outer_diameter_px.min > first.outer_diameter_px.max
    assert text.count("Taught by lastream") == 1
    assert "median 60.0" not in text
    assert setup.do("use_taught", path=[*large[:2], "M10 #2", large[3]]) == ""
    assert setup.draft.config.part.products["M10 #2"].outer_diameter_px.max < 81.9


def test_the_user_chooses_between_counting_and_judging(open_setup, job):
    setup = open_setup(sim(frames=70, paced=False, min_diameter_px=50, max_diameter_px=50, start_fill=1))
    assert setup.do("purpose", judges=False) == ""
    assert setup.do("run_good") == ""
    assert setup.save() == ""
    assert load_config(job).part_model
    assert not (load_config(job).part or setup.state()["job"]["judges"])
    assert setup.do("purpose", judges=True) == ""
    assert setup.state()["changes"] == "what the job does"
    assert setup.do("run_good") == ""
    assert setup.state()["job"]["judges"]
    recipe = setup.draft.config.part
    assert setup.do("purpose", judges=False) == ""
    assert setup.save() == ""
    assert load_config(job).part is None
    assert setup.do("purpose", judges=True) == ""
    assert setup.draft.config.part == recipe


def test_a_file_edited_meanwhile_is_replaced_only_on_request_and_stays_in_the_history(open_setup, washers, job):
    job.write_text("part: {outer_diameter_px: {min: 70, max: 90}}\n")
    setup = open_setup(washers)
    job.write_text("part: {outer_diameter_px: {min: 75, max: 90}}\n")
    doubt = setup.save()
    assert "edited since it was opened here" in doubt
    assert "min: 75" in doubt
    edited = "part: {outer_diameter_px: {min: 76, max: 90}}\n"
    job.write_text(edited)
    assert "min: 76" in setup.save(anyway=True)
    assert job.read_text() == edited
    assert setup.save(anyway=True) == ""
    assert load_config(job).part.outer_diameter_px.min == 70
    history = History(job)
    assert history.find(history.entries()[0].job_id).text == edited


@pytest.mark.parametrize("name", ["job", "copy"])
def test_a_new_escape_from_the_challenge_set_is_refused_under_any_name(open_setup, washers, job, name):
    saved(job.parent / "bad", [nest(43)])
    text = "part: {outer_diameter_px: {min: 78, max: 82}}\nchallenge: {bad: bad}\n"
    job.write_text(text)
    setup = open_setup(washers)
    assert setup.do("limit", path=OUTER, keys={"min": 78, "max": 90}) == ""
    assert "0000.png" in setup.save(name)
    assert "0000.png" in setup.save(name, anyway=True)
    assert list(job.parent.glob("*.yaml")) == [job]
    assert job.read_text() == text


def test_a_copy_under_a_new_name_outlives_the_first_job(open_setup, washers, tmp_path, job):
    setup = open_setup(washers)
    assert setup.do("master", stop=0, outer_mm=20) == ""
    assert setup.do("run_good") == ""
    assert setup.save() == ""
    assert not setup.state()["changes"]
    assert setup.state()["yield"]
    assert open_setup(washers).save("copy") == ""
    setup = open_setup(saved(tmp_path / "small", [nest(30, x=90 + n, seed=n) for n in range(8)]))
    assert setup.do("master", stop=0, outer_mm=10) == ""
    assert setup.do("run_good") == ""
    assert setup.save() == ""
    images = nest(40, seed=20), nest(30, seed=21)
    assert verdicts(job.with_name("copy.yaml"), *images) == ["PASS", "FAIL"]
    assert verdicts(job, *images) == ["FAIL", "PASS"]
