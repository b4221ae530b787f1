"""`teach` tries its recipe, keeps its model beside it, and takes more good parts later."""

import json
import shutil

import pytest

from tests.parts import spot
from tests.runs import sim, table
from tests.teaching.drawn import picture, save, tablet

pytestmark = pytest.mark.slow


def speckled(fault):
    return [*tablet(""), *[(spot(4, 25, 0), (202,) * 3)] * bool(fault)]


def verdicts(cli, tmp_path, folder):
    shutil.rmtree(tmp_path / "out", ignore_errors=True)
    assert cli("inspect", *sorted(folder.iterdir()), "--config", "recipe.yaml", "--out", "out").status == 0
    return [row["verdict"] for row in table(tmp_path / "out/parts.csv")]


@pytest.fixture
def good(tmp_path):
    return save(tmp_path / "good", [picture(tablet, seed) for seed in range(12)])


def test_the_yield_and_the_bad_parts_are_reported(cli, tmp_path, good):
    bad = save(tmp_path / "bad", [picture(tablet, 20, "speck"), picture(tablet, 21, "stain")])
    status, out, _ = cli("teach", good, "--bad", bad)
    assert (status, "12 of 12 good parts passed" in out, "2 of 2 bad parts" in out) == (0, True, True)
    assert verdicts(cli, tmp_path, bad) == ["FAIL", "FAIL"]
    crops = sorted(path.name for path in (tmp_path / "out/rejects").iterdir())
    assert sorted(path.name for path in (tmp_path / "out/marked").iterdir()) == crops


def test_a_bad_part_that_passes_or_is_not_found_is_named_and_is_an_error(cli, tmp_path, good):
    bad = save(tmp_path / "bad", [picture(tablet, 20, "speck"), picture(tablet, 21), picture(lambda _: [], 22)])
    status, out, err = cli("teach", good, "--bad", bad)
    assert (status, out.count("ESCAPE"), "1.png passes" in out, "found in 2.png" in out) == (1, 2, True, True)
    assert ("does not reject 2 bad parts" in err, "ESCAPE" in (tmp_path / "recipe.yaml").read_text()) == (True, True)


def test_a_faint_defect_that_is_shown_tightens_the_limit(cli, tmp_path, good):
    bad = save(tmp_path / "bad", [picture(speckled, seed, "speck") for seed in (30, 31)])
    assert cli("teach", good).status == 0
    assert verdicts(cli, tmp_path, bad) == ["PASS", "PASS"]
    assert cli("teach", good, "--bad", bad, "--overwrite").status == 0
    assert (verdicts(cli, tmp_path, bad), set(verdicts(cli, tmp_path, good))) == (["FAIL", "FAIL"], {"PASS"})


def test_rejects_that_prove_good_are_added_unless_bad_parts_would_then_pass(cli, tmp_path, good):
    def stamped(_):
        return [*tablet(""), (spot(6, 20, 0), (197, 197, 197))]

    later = save(tmp_path / "later", [picture(stamped, seed) for seed in range(40, 44)])
    model, stained = tmp_path / "recipe.appearance.json", save(tmp_path / "bad", [picture(tablet, 1, "stain")])
    assert cli("teach", good).status == 0
    assert verdicts(cli, tmp_path, later) == ["FAIL"] * 4
    before = model.read_text()
    status, _, err = cli("teach", "out/rejects", "--add", "--config", "recipe.yaml", "--bad", later)
    assert (status, "unchanged" in err, model.read_text()) == (1, True, before)
    assert cli("teach", "out/rejects", "--add", "--config", "recipe.yaml", "--bad", stained).status == 0
    assert verdicts(cli, tmp_path, save(tmp_path / "more", [picture(stamped, 60)])) == ["PASS"]
    assert (tmp_path / "recipe.appearance.before.json").read_text() == before
    status, _, err = cli("teach", stained, "--add", "--config", "recipe.yaml")
    assert (status, "Not added, as it scores" in err) == (1, True)


def edited(key, value):
    return lambda text: json.dumps(json.loads(text) | {key: value})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda _: None, "is missing"),
        (lambda text: text[:9000], "is damaged"),
        (lambda text: text[:90000] + "AB"[text[90000] == "A"] + text[90001:], "is damaged"),
        (lambda _: "[1]", "no appearance model"),
        (lambda text: text + " " * 5_000_000, "over 5 MB"),
        (edited("limit", 1000), "is damaged"),
        (edited("format_version", 2), "later format"),
        (edited("id", "other"), "was taught with"),
        (lambda text: "\ufeff" + text.replace("\n", "\r\n"), None),
    ],
)
def test_a_model_that_cannot_be_used_is_a_clear_error(cli, tmp_path, good, change, words):
    assert cli("teach", good, "--parts", 2).status == 0
    model = tmp_path / "recipe.appearance.json"
    text = change(model.read_text())
    model.unlink() if text is None else model.write_bytes(text.encode())
    status, _, err = cli("inspect", good / "0.png", "--config", "recipe.yaml", "--out", "out")
    assert (status, words is None or words in " ".join(err.split())) == (int(bool(words)), True), err
    assert cli("teach", good, "--parts", 2, "--config", "recipe.yaml", "--overwrite").status == 0


def test_a_recording_replays_exactly_without_the_models_file(cli, tmp_path, record):
    washers = {"min_diameter_px": 52, "max_diameter_px": 52, "paced": False}
    assert cli("teach", sim(**washers), "--parts", 12, *record[1:]).status == 0
    marked = sim(**washers, seed=2, frames=120, bad_share=0.5, faults=["stain"])
    assert cli("run", marked, "--config", "recipe.yaml", "--record", "--out", "run").status == 0
    assert {"", "appearance"} <= {row["reasons"] for row in table(tmp_path / "run/parts.csv")}
    (tmp_path / "recipe.appearance.json").unlink()
    assert "gives the same circles and parts" in cli("replay", "run").out
