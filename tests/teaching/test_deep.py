"""`teach --deep`, with the real weights."""

import json
import os
import shutil
import sys

import cv2
import numpy as np
import pytest

import lastream
from lastream.config import load_config
from lastream.config.folder import JobFolder
from lastream.inspection.appearance import deep
from lastream.inspection.appearance.form import Attempt, Specimen
from lastream.inspection.appearance.network import Network
from lastream.inspection.appearance.weights import FILE, checksum_of, find_weights, read_weights
from lastream.outputs.controls import JobState
from lastream.sources import open_source
from lastream.values.errors import LastreamError
from lastream.values.geometry import Circle
from tests.nests import nest, running
from tests.parts import spot
from tests.peers import needs
from tests.runs import sim, table, wait_until
from tests.teaching.drawn import cap, picture, save, tablet

pytestmark = [pytest.mark.slow, needs(modules=["huggingface_hub", "onnx", "onnxruntime", "safetensors"])]


@pytest.fixture(scope="module")
def weights():
    try:
        return find_weights(None)
    except LastreamError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def taught(weights, tmp_path_factory):
    """A folder with five caps, the weights, and the job taught from them."""
    from typer.testing import CliRunner

    from lastream.cli import app

    folder = tmp_path_factory.mktemp("deep")
    good = save(folder / "good", [picture(cap, seed) for seed in range(5)])
    (folder / "net").mkdir()
    (folder / "net" / FILE).symlink_to(weights)
    options = [good, "--deep", "--weights", folder / "net", "--out", folder / "job.yaml"]
    outcome = CliRunner().invoke(app, ["teach", *map(str, options)], catch_exceptions=False)
    (folder / "report.txt").write_text(outcome.stdout)
    return folder


@pytest.fixture
def station(taught, tmp_path):
    """A copy of the `taught` folder, where the commands run."""
    shutil.copytree(taught, tmp_path, symlinks=True, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture
def few_turns(monkeypatch):
    """Make teaching quick, for tests that do not check how well it judges."""
    monkeypatch.setattr(deep.DeepDescriber, "most_turns", 2)


def error_text(outcome):
    assert outcome.status
    assert "Traceback" not in outcome.err
    return " ".join(outcome.err.split())


def test_the_network_gives_what_transformers_does(weights):
    """The numbers are of `Dinov2Model` in transformers 5.27: its last normalisation, of `hidden_states[6]`."""
    y, x, channel = np.mgrid[:280, :280, :3]
    network = Network(read_weights(weights, checksum_of(weights)), (20, 20), 6)
    patches = network.describe(127 + 100 * np.sin(x * (channel + 1) / 17 + y * y / 900))
    found = patches[[0, 3, 11, 19], [0, 16, 5, 19], [0, 100, 200, 383]]
    assert found == pytest.approx([3.813, 0.024, -0.990, -22.027], abs=0.005)


def test_teach_names_the_weights_and_says_how_long_a_part_takes(taught, weights):
    assert json.loads((taught / "job.appearance.json").read_text())["weights_sha256"] == checksum_of(weights)
    assert 'weights: "net"' in (taught / "job.yaml").read_text()
    assert "ms a part" in (taught / "report.txt").read_text()


def test_good_parts_pass_at_any_turn_and_bad_ones_are_marked(station):
    pipeline = lastream.Pipeline(station / "job.yaml")
    good = [pipeline.inspect(picture(cap, seed, light=0.9 + seed / 200)).parts[0] for seed in range(10, 30, 2)]
    assert {part.verdict for part in good} == {"PASS"}
    for fault in ("stroke", "mirrored"):
        assert pipeline.inspect(picture(cap, 40, fault)).parts[0].reasons == ("appearance",)
    image = picture(cap, 41)
    (clean,) = pipeline.inspect(image).parts
    cv2.circle(image, (round(clean.x_px + 40), round(clean.y_px - 42)), 4, (30, 30, 60), -1)
    values = pipeline.inspect(image).parts[0].values
    assert (values["appearance_dx_px"], values["appearance_dy_px"]) == pytest.approx((40, -42), abs=6)


def test_a_cell_is_described_by_the_patch_that_it_lies_in_at_any_phase(taught):
    form = load_config(taught / "job.yaml").part.appearance.loaded().form
    plain = cv2.circle(np.full((220, 220, 3), 60, np.uint8), (110, 110), 70, (50, 50, 190), -1, cv2.LINE_AA)
    stained = cv2.circle(plain.copy(), (110, 155), 4, (255, 255, 255), -1)
    for phase, column in ((0, 16), (160, 40)):
        a, b = (
            form.unwrap(Specimen(each, 255, Circle(110, 110, 70)), Attempt(rescales=False), phase).look
            for each in (plain, stained)
        )
        change = np.linalg.norm(a.learned.astype(float) - b.learned, axis=2)
        assert np.unravel_index(change.argmax(), change.shape) == pytest.approx((9, column), abs=1.5)


def test_the_network_sees_neither_belt_nor_neighbour(taught):
    form = load_config(taught / "job.yaml").part.appearance.loaded().form
    other = Circle(200, 110, 30)

    def shown(belt, neighbour):
        image = cv2.circle(belt, (110, 110), 70, (50, 50, 190), -1)
        cv2.circle(image, (200, 110), 30, neighbour, -1)
        specimen = Specimen(image, 255, Circle(110, 110, 70), [other.outline()])
        placed = form.place(specimen)
        material = form.material(specimen, specimen.rough, placed.outline, placed.picture.blur_px)
        return deep.material_picture(placed.picture, specimen.rough, material)

    busy = np.random.default_rng(0).integers(0, 255, (220, 220, 3), np.uint8)
    assert np.array_equal(shown(np.zeros_like(busy), (0, 0, 0)), shown(busy, (0, 255, 0)))


def test_a_triggered_run_replays_without_the_models_file(cli, station):
    with (station / "job.yaml").open("a") as job:
        job.write("\ncounting: {mode: triggered}\nrecord: {min_free_mb: 0}\n")
    save(station / "shots", [picture(cap, 50), picture(cap, 51, "stroke")])
    assert cli("run", "shots", "--config", "job.yaml", "--record", "--out", "run").status == 0
    assert [row["verdict"] for row in table(station / "run/parts.csv")] == ["PASS", "FAIL"]
    assert not list((station / "run").rglob(FILE))
    (station / "job.appearance.json").unlink()
    assert "gives the same circles and parts" in cli("replay", "run").out


def test_a_belts_stream_is_refused(cli, station):
    assert "too slow for a belt's stream" in error_text(cli("run", sim(frames=5), "--config", "job.yaml"))
    assert "too slow for a belt's stream" in error_text(cli("teach", sim(frames=5), "--deep"))
    (station / "jobs").mkdir(exist_ok=True)
    for name in ("job.yaml", "job.appearance.json"):
        shutil.copy(station / name, station / "jobs" / name.replace("job.yaml", "2.yaml"))
    (station / "jobs/net").symlink_to(station / "net")
    (station / "jobs/1.yaml").write_text("part: {outer_diameter_px: {min: 100}}")
    jobs = JobFolder(station / "jobs")
    with running(open_source(sim()), jobs.start(), station / "belt", jobs=jobs) as run:
        run.controls.select(2)
        wait_until(lambda: run.controls.job.state is JobState.REFUSED)
    assert "too slow" in run.controls.job.cause


def test_good_rejects_can_be_added(cli, station):
    def dotted(_):
        return [*cap(""), (spot(3, 55, 1.5), (70, 70, 215))]

    def verdicts():
        pipeline = lastream.Pipeline(station / "job.yaml")
        return [pipeline.inspect(each).parts[0].verdict for each in (picture(dotted, 60), picture(cap, 61, "stroke"))]

    assert verdicts() == ["FAIL", "FAIL"]
    save(station / "more", [picture(dotted, 60)])
    assert cli("teach", "more", "--add", "--config", "job.yaml").status == 0
    assert verdicts() == ["PASS", "FAIL"]


def test_products_and_bad_parts_with_the_hubs_weights(cli, tmp_path, weights, few_turns):
    save(tmp_path / "good", [nest(30 + 10 * (n % 2), x=90 + n, seed=n) for n in range(8)])
    save(tmp_path / "bad", [cv2.circle(nest(40, x=100, seed=9), (130, 100), 4, 60, -1)])
    status, out, _ = cli("teach", "good", "--deep", "--products", "--bad", "bad")
    assert status == 0
    assert "1 of 1 bad parts" in out
    looks = [recipe.appearance for recipe in load_config(tmp_path / "recipe.yaml").part.products.values()]
    assert [(look.model.weights_sha256, look.weights) for look in looks] == [(checksum_of(weights), None)] * 2


def test_teaching_again_keeps_the_folder_or_says_that_the_look_will_be_plain(cli, station, few_turns):
    assert cli("teach", "good", "--parts", 2, "--deep", "--config", "job.yaml", "--out", "again.yaml").status == 0
    assert load_config(station / "again.yaml").part.appearance.weights == str(station / "net")
    status, out, err = cli("teach", "good", "--parts", 2, "--config", "job.yaml", "--out", "plain.yaml")
    assert status == 0
    assert "To keep one, add --deep" in " ".join((out + err).split())
    assert "is not deep" in error_text(cli("teach", "good", "--add", "--deep", "--config", "plain.yaml"))


@pytest.mark.parametrize(("content", "words"), [(None, "Cannot read the network's"), (b"other", "has the checksum")])
def test_a_job_needs_the_weights_that_it_was_taught_with(cli, station, content, words):
    (station / "net" / FILE).unlink()
    if content:
        (station / "net" / FILE).write_bytes(content)
    assert words in error_text(cli("inspect", "good/0.png", "--config", "job.yaml"))


def test_teach_refuses_a_file_that_holds_no_such_network(cli, tmp_path):
    from safetensors.numpy import save_file

    good = save(tmp_path / "good", [picture(tablet, 0)])
    (tmp_path / FILE).write_text("cut short")
    assert "is damaged" in error_text(cli("teach", good, "--deep", "--weights", "."))
    save_file({"embeddings.position_embeddings": np.zeros((1, 1370, 768), np.float32)}, tmp_path / FILE)
    assert "another network" in error_text(cli("teach", good, "--deep", "--weights", "."))


@pytest.mark.parametrize("module", ["onnx", "onnxruntime", "safetensors"])
def test_without_the_extra_the_error_names_it(cli, station, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert "The extra 'deep' is needed" in error_text(cli("inspect", "good/0.png", "--config", "job.yaml"))


def test_offline_the_error_says_how_to_give_the_weights(spawn, tmp_path):
    good = save(tmp_path / "good", [picture(tablet, 0)])
    process = spawn("teach", good, "--deep", env={"HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"})
    err = " ".join(process.communicate(timeout=60)[1].split())
    assert process.returncode == 1
    assert "not on this computer" in err
    assert "--weights" in err
    assert "Traceback" not in err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--deep", "--count-only"], "teaches no look"),
        (["--weights", "."], "names the network of --deep"),
        (["--deep", "--weights", ".", "--add"], "Leave out --weights"),
    ],
)
def test_options_that_do_not_go_together_are_refused(cli, tmp_path, options, words):
    assert words in error_text(cli("teach", save(tmp_path / "good", [picture(tablet, 0)]), *options))


def test_the_default_look_needs_none_of_the_extra(cli, tmp_path, monkeypatch):
    for module in ("huggingface_hub", "onnx", "onnxruntime", "safetensors"):
        monkeypatch.setitem(sys.modules, module, None)
    good = save(tmp_path / "good", [picture(tablet, seed) for seed in range(3)])
    assert cli("teach", good).status == 0
    assert cli("inspect", good / "0.png", "--config", "recipe.yaml").status == 0
