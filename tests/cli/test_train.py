import itertools
import json
import os
import shutil
import time

import cv2
import numpy as np
import pytest

from lastream import Classifier, train
from lastream.analysis.recognition.classifier import load_model
from lastream.outputs.output import PartReport
from lastream.outputs.run_tables import PartRows
from lastream.simulation.belt import Belt, BeltSettings
from lastream.values.part import Observation, Part
from tests.filesystem import allowed_name
from tests.peers import needs
from tests.runs import ROOT, manifest, table
from tools.trials.sorting import BELT, MIXED, TAUGHT, answer, sorted_parts, write_examples

pytestmark = pytest.mark.slow

MODEL = ROOT / "config/examples/fasteners.json"
SIMULATOR = BELT | MIXED | {"frames": 90, "end_empty": True, "seed": 2}


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    write_examples(folder, seed=7)
    return folder


@pytest.fixture
def examples(taught, tmp_path):
    return shutil.copytree(taught, tmp_path / "examples")


@pytest.fixture
def job(tmp_path):
    def write(**sections):
        text = json.dumps({"simulator": SIMULATOR, **sections}, default=str, ensure_ascii=False)
        (tmp_path / "job.yaml").write_text(text, "utf-8")
        return "--config", "job.yaml"

    return write


def truth():
    return [part.fault or "washer" for part in Belt(BeltSettings(**SIMULATOR)).parts]


def test_each_classifier_sorts_a_belt_and_calls_the_untaught_plates_unknown(taught):
    model = train(taught).model
    parts = list(itertools.islice(sorted_parts(model, Belt(BeltSettings(**BELT | MIXED, seed=9))), 110))
    wanted = [kind if kind in TAUGHT else "unknown" for kind, _ in parts]
    assert set(wanted) == {*TAUGHT, "unknown"}
    assert [part.class_name for _, part in parts] == wanted
    assert [answer(Classifier(model, "nearest_mean"), part) for _, part in parts] == wanted


def test_class_names_like_markup_or_formulas_stay_text_in_a_run_and_its_replay(cli, job, examples, tmp_path):
    markup = allowed_name("&<b>x [red]")
    for old, new in (("nut", "e\u0301crou"), ("bolt", "=1+1"), ("washer", markup)):
        (examples / old).rename(examples / new)
    assert "90 of 90 right" in cli("train", examples, "--out", "m.json").out
    assert cv2.imread("m.png").std() > 5
    options = job(identify={"model": "m.json"}, record={"min_free_mb": 0})
    outcome = cli("run", "sim:paced=false", *options, "--out", "a", "--record")
    class_of_kind = {"washer": markup, "bolt": "=1+1", "nut": "écrou", "plate": "unknown"}
    counts = {name: truth().count(kind) for kind, name in class_of_kind.items()}
    assert manifest("a")["totals"]["classes"] == counts
    assert f"Classes  {markup} {counts[markup]}, =1+1" in outcome.out
    assert "Verdicts" not in outcome.out
    assert {row["class"] for row in table("a/parts.csv")} == {markup, "'=1+1", "écrou", "unknown"}
    (tmp_path / "m.json").unlink()
    assert cli("replay", "a", "--fast", "--out", "b").status == 0


@needs(modules=["paho"])
def test_an_mqtt_message_has_the_class_name_without_the_quote_that_guards_spreadsheets():
    from lastream.outputs.plant.mqtt import part_payload

    part = Part(1, 0, 0, 0, 0, 9, None, True, verdict=None, observations=[Observation({"class": "=1+1"})])
    payload = part_payload(PartReport(part, time.perf_counter_ns()), PartRows(["class"]))
    assert json.loads(payload)["class"] == "=1+1"


def test_only_the_listed_classes_pass(cli, job):
    options = job(identify={"model": MODEL}, part={"class": ["nut", "washer"]}, record={"min_free_mb": 0})
    cli("run", "sim:paced=false", *options, "--out", "a", "--record")
    assert {(row["class"], row["verdict"], row["reasons"]) for row in table("a/parts.csv")} == {
        *(("nut", "PASS", ""), ("washer", "PASS", "")),
        *(("bolt", "FAIL", "wrong_class"), ("unknown", "FAIL", "unknown_class")),
    }
    assert cli("replay", "a", "--fast", "--out", "b").status == 0


def test_limits_on_features_need_no_model(cli, job):
    shape = {"holes": {"min": 1, "max": 1}, "elongation": {"min": 1.08}, "length_mm": {"min": 7, "max": 12}}
    cli("run", "sim:paced=false", *job(calibration={"mm_per_px": 0.125}, part={"shape": shape}), "--out", "a")
    totals = manifest("a")["totals"]
    nuts = truth().count("nut")
    assert (totals["verdicts"]["PASS"], totals["reasons"]) == (nuts, {"shape": len(truth()) - nuts})


@pytest.mark.parametrize(
    ("key", "longest", "verdict"),
    [
        ("box_length_px", 81, "PASS"),
        ("box_length_px", 80.1, "UNKNOWN"),
        ("box_length_px", 79, "FAIL"),
        ("length_px", 85, "UNKNOWN"),
    ],
)
def test_a_feature_near_its_limit_does_not_pass(cli, job, key, longest, verdict):
    """The bar is 80 long, and 85.4 from corner to corner."""
    cv2.imwrite("bar.png", np.pad(np.full((30, 80), 200, np.uint8), 60, constant_values=40))
    cli("inspect", "bar.png", *job(part={"shape": {key: {"max": longest}}}), "--out", "a")
    assert [row["verdict"] for row in table("a/parts.csv")] == [verdict]


def test_pictures_kept_from_a_belt_can_be_trained_on(cli, job, tmp_path):
    belt = SIMULATOR | {"bad_share": 1, "faults": ["bolt"]}
    cli("run", "sim:paced=false", *job(simulator=belt, identify={"keep_pictures": True}), "--out", "a")
    shutil.copytree("a/pictures", "examples/bolt")
    assert len(list(tmp_path.glob("examples/bolt/*"))) == len(table("a/parts.csv"))
    assert "There is one class" in cli("train", "examples").out
    cli("run", "sim:paced=false", *job(identify={"model": "parts.json"}), "--out", "b")
    bolts = truth().count("bolt")
    assert manifest("b")["totals"]["classes"] == {"bolt": bolts, "unknown": len(truth()) - bolts}


def test_a_rod_is_one_part_although_its_eye_is_a_ring(cli, job, tmp_path):
    def rod(degrees):
        image = np.full((300, 300), 230, np.uint8)
        cv2.rectangle(image, (100, 142), (220, 158), 20, -1)
        for radius, level in ((30, 20), (18, 230)):
            cv2.circle(image, (100, 150), radius, level, -1, cv2.LINE_AA)
        return cv2.warpAffine(image, cv2.getRotationMatrix2D((150, 150), degrees, 1), (300, 300), borderValue=230)

    (tmp_path / "examples/rod").mkdir(parents=True)
    for degrees in range(0, 360, 50):
        cv2.imwrite(f"examples/rod/{degrees}.png", rod(degrees))
    cli("train", "examples")
    cv2.imwrite("rod.png", rod(17))
    cli("inspect", "rod.png", *job(identify={"describe": True}), "--out", "a")
    cli("inspect", "rod.png", *job(identify={"model": "parts.json"}), "--out", "b")
    assert len(table("a/parts.csv")) == 2
    assert [row["class"] for row in table("b/parts.csv")] == ["rod"]


def test_what_cannot_be_used_is_named_and_left_out(cli, examples):
    nut = cv2.imread(str(examples / "nut/00.png"))
    for name, image in (("none", nut[:20, :20]), ("two", np.hstack([nut, nut])), ("cut", nut[:, :64])):
        cv2.imwrite(str(examples / f"nut/{name}.png"), image)
    cv2.imwrite(str(examples / "washer/misfiled.png"), nut)
    for name in (".DS_Store", "nut/Thumbs.db", "nut/._00.png", "nut/notes.txt", "nut/broken.PNG"):
        (examples / name).write_text("x")
    (examples / "bolt").rename(examples / "Unknown")
    outcome = cli("train", examples)
    left_out = [line.rpartition(os.sep)[2] for line in outcome.out.splitlines() if line.startswith("Left out")]
    causes = ["broken.PNG: it is damaged", "cut.png: its border cuts", "none.png: no part"]
    causes += ["two.png: it shows 2 parts", "misfiled.png: it is unlike"]
    assert "nut: notes.txt." in outcome.err and "Thumbs" not in outcome.err
    assert [line[: len(cause)] for line, cause in zip(left_out, causes, strict=True)] == causes
    assert [(each.name, each.examples) for each in load_model("parts.json").classes] == [("nut", 30), ("washer", 30)]
    assert ["unknown", "0", "0", "30"] in [line.split() for line in outcome.out.splitlines()]


def test_copies_of_one_picture_give_a_model_and_warnings(cli, taught, tmp_path):
    for name, number in itertools.product(("nut", "washer"), range(3)):
        (tmp_path / "few" / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(taught / name / "00.png", f"few/{name}/{number}.png")
    out = cli("train", "few", "--features", "holes,elongation").out
    assert all(words in out for words in ("6 of 6 right", "holes never varies", "With few pictures"))
    (tmp_path / "few/nut/0.png").unlink()
    outcome = cli("train", "few", "--out", "other.json")
    assert (outcome.status, "nut has 2" in outcome.err, (tmp_path / "other.json").exists()) == (1, True, False)


@pytest.mark.parametrize("name", ["parts.json", "parts.png"])
def test_no_file_is_replaced_without_overwrite(cli, taught, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert "--overwrite" in cli("train", taught).err
    assert (tmp_path / name).read_text() == "mine"
    assert cli("train", taught, "--overwrite").status == 0


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"identify": {"model": "gone.json"}}, "cannot read the model gone.json"),
        ({"identify": {"model": MODEL, "priors": {"nut": 1}}}, "priors must name each of bolt, nut, washer"),
        ({"part": {"class": "nut"}}, "part.class needs identify.model"),
        ({"identify": {"model": MODEL}, "part": {"class": "Nut"}}, "The classes are bolt, nut, washer"),
        ({"identify": {"model": MODEL}, "part": {"class": "unknown"}}, "never passes"),
        ({"part": {"shape": {"area_mm2": {"min": 1}}}}, "needs a calibration"),
        ({"part": {"shape": {"circularity": {"min": 0.9}}}}, "at most 0.0796"),
        ({"part": {"shape": {"lenght_px": {"min": 1}}}}, "Did you mean length_px"),
        ({"part": {"shape": {"holes": {"max": ""}}}}, "part.shape.holes.max is empty"),
    ],
)
def test_a_job_that_cannot_work_is_refused(cli, job, sections, words):
    outcome = cli("run", "sim:paced=false", *job(**sections))
    assert outcome.status == 1
    assert words in outcome.err
