"""`teach` tries its recipe, keeps its model beside it, and takes more good parts later."""

import json
import re
import shutil
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from lastream.station import challenge
from tests.parts import spot
from tests.runs import sim, table
from tests.scenes import disc, expose
from tests.teaching.drawn import WHITE, bar, cap, picture, save, tablet

pytestmark = pytest.mark.slow


def speckled(fault):
    faint_speck = [(spot(4, 25, 0), (202,) * 3)] if fault else []
    return [*tablet(""), *faint_speck]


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
    assert status == 0
    assert "12 of 12 good parts passed" in out
    assert "2 of 2 bad parts" in out
    assert verdicts(cli, tmp_path, bad) == ["FAIL", "FAIL"]
    crops = sorted(path.name for path in (tmp_path / "out/rejects").iterdir())
    assert sorted(path.name for path in (tmp_path / "out/marked").iterdir()) == crops


def test_a_bad_part_that_passes_or_is_not_found_is_named_and_is_an_error(cli, tmp_path, good):
    bad = save(tmp_path / "bad", [picture(tablet, 20, "speck"), picture(tablet, 21), picture(lambda _: [], 22)])
    status, out, err = cli("teach", good, "--bad", bad)
    assert status == 1
    assert out.count("ESCAPE") == 2
    assert "1.png passes" in out
    assert "found in 2.png" in out
    assert "does not reject 2 bad parts" in err
    assert "ESCAPE" in (tmp_path / "recipe.yaml").read_text()


def test_a_faint_defect_that_is_shown_tightens_the_limit(cli, tmp_path, good):
    bad = save(tmp_path / "bad", [picture(speckled, seed, "speck") for seed in (30, 31)])
    assert cli("teach", good).status == 0
    assert verdicts(cli, tmp_path, bad) == ["PASS", "PASS"]
    assert cli("teach", good, "--bad", bad, "--overwrite").status == 0
    assert verdicts(cli, tmp_path, bad) == ["FAIL", "FAIL"]
    assert set(verdicts(cli, tmp_path, good)) == {"PASS"}


def test_rejects_that_prove_good_are_added_unless_bad_parts_would_then_pass(cli, tmp_path, good):
    def stamped(_):
        return [*tablet(""), (spot(6, 20, 0), (197, 197, 197))]

    later = save(tmp_path / "later", [picture(stamped, seed) for seed in range(40, 44)])
    model = tmp_path / "recipe.appearance.json"
    stained = save(tmp_path / "bad", [picture(tablet, 1, "stain")])
    assert cli("teach", good).status == 0
    assert verdicts(cli, tmp_path, later) == ["FAIL"] * 4
    before = model.read_text()
    status, _, err = cli("teach", "out/rejects", "--add", "--config", "recipe.yaml", "--bad", later)
    assert status == 1
    assert "unchanged" in err
    assert model.read_text() == before
    assert cli("teach", "out/rejects", "--add", "--config", "recipe.yaml", "--bad", stained).status == 0
    assert verdicts(cli, tmp_path, save(tmp_path / "more", [picture(stamped, 60)])) == ["PASS"]
    assert model.read_text() != before
    status, _, err = cli("teach", stained, "--add", "--config", "recipe.yaml")
    assert status == 1
    assert "Not added, as it scores" in err


def test_an_addition_reads_each_bad_picture_once(cli, tmp_path, good, monkeypatch):
    assert cli("teach", good).status == 0
    later = save(tmp_path / "later", [picture(tablet, 40)])
    stained = save(tmp_path / "bad", [picture(tablet, 1, "stain")])
    read = Mock(wraps=challenge.frame_of)
    monkeypatch.setattr(challenge, "frame_of", read)
    assert cli("teach", later, "--add", "--config", "recipe.yaml", "--bad", stained).status == 0
    assert read.call_count == 1


def test_only_a_new_escape_refuses_an_addition(cli, tmp_path, good):
    passes_already = save(tmp_path / "bad", [picture(tablet, 21)])
    assert cli("teach", good).status == 0
    assert cli("teach", good, "--add", "--config", "recipe.yaml", "--bad", passes_already).status == 0


def test_parts_are_added_to_their_own_product(cli, tmp_path):
    def small(fault):
        stamp = [(spot(6, 20, 0), (197, 197, 197))] if fault else []
        return [(disc(38), WHITE), *stamp]

    both = save(tmp_path / "both", [picture(draw, seed) for seed in range(12) for draw in (tablet, small)])
    stamped = save(tmp_path / "stamped", [picture(small, seed, "stamp") for seed in range(40, 44)])
    assert cli("teach", both, "--products").status == 0
    assert verdicts(cli, tmp_path, stamped) == ["FAIL"] * 4
    before = {path: path.read_text() for path in tmp_path.glob("*.appearance.json")}
    assert cli("teach", stamped, "--add", "--config", "recipe.yaml").status == 0
    assert verdicts(cli, tmp_path, stamped) == ["PASS"] * 4
    assert [path.name[:9] for path, text in before.items() if path.read_text() != text] == ["recipe.76"]


def test_two_looks_are_named_and_shown(cli, tmp_path):
    def upside_down(_):
        return cap("")[:1]

    shown = save(tmp_path / "shown", [picture(upside_down if seed % 7 < 3 else cap, seed) for seed in range(28)])
    status, out, _ = cli("teach", shown)
    assert status == 0
    assert "two looks" in out
    assert "16 are like" in " ".join(out.split())
    printed, blank = np.vsplit(cv2.imread(str(tmp_path / "recipe.appearance.png")), 2)
    assert printed[..., 0].max() > 180
    assert not (blank[..., 0].max() > 180)


def test_one_look_gets_no_warning_and_stills_no_advice_on_motion(cli, tmp_path):
    out = cli("teach", save(tmp_path / "caps", [picture(cap, seed) for seed in range(28)])).out
    assert "Warning" not in out
    assert "Motion" not in out
    assert "Focus" in out
    assert not (tmp_path / "recipe.appearance.png").exists()


def test_many_pictures_of_few_parts_lower_the_expected_yield(cli, tmp_path):
    shots = [expose(picture(cap, seed).astype(np.float32), seed=shot) for seed in range(3) for shot in range(10)]
    out = " ".join(cli("teach", save(tmp_path / "shots", shots)).out.split())
    assert "pictures of only 3" in out
    assert int(re.search(r"expect about (\d+) %", out)[1]) <= 75
    assert len(cv2.imread(str(tmp_path / "recipe.appearance.png"))) == 3 * 128


def test_a_second_record_for_a_piece_of_a_good_part_lowers_the_expected_yield(cli, tmp_path):
    def with_crumb(_):
        return [*tablet(""), (bar(72, 0, 7, 14), WHITE)]

    shown = save(tmp_path / "shown", [picture(with_crumb if seed % 4 == 0 else tablet, seed) for seed in range(20)])
    assert "15 of 20 good parts passed" in cli("teach", shown).out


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
        (edited("format_version", 3), "later format"),
        (edited("id", "other"), "was taught with"),
        (lambda text: "\ufeff" + text.replace("\n", "\r\n"), None),
    ],
)
def test_a_model_that_cannot_be_used_is_a_clear_error(cli, tmp_path, good, change, words):
    assert cli("teach", good, "--parts", 2).status == 0
    model = tmp_path / "recipe.appearance.json"
    shutil.rmtree(tmp_path / ".lastream-versions")  # as when the job was copied without its history
    text = change(model.read_text())
    if text is None:
        model.unlink()
    else:
        model.write_bytes(text.encode())
    status, _, err = cli("inspect", good / "0.png", "--config", "recipe.yaml", "--out", "out")
    assert status == (1 if words else 0), err
    assert words is None or words in " ".join(err.split())
    assert cli("teach", good, "--parts", 2, "--config", "recipe.yaml", "--overwrite").status == 0


def test_a_recording_replays_exactly_without_the_models_file(cli, tmp_path, record):
    washers = {"min_diameter_px": 52, "max_diameter_px": 52, "paced": False}
    assert cli("teach", sim(**washers), "--parts", 12, *record[1:]).status == 0
    marked = sim(**washers, seed=2, frames=120, bad_share=0.5, faults=["stain"])
    assert cli("run", marked, "--config", "recipe.yaml", "--record", "--out", "run").status == 0
    assert {"", "appearance"} <= {row["reasons"] for row in table(tmp_path / "run/parts.csv")}
    (tmp_path / "recipe.appearance.json").unlink()
    assert "gives the same circles and parts" in cli("replay", "run").out
