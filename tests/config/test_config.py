"""Loading a job file, and the messages for its mistakes."""

import re

import pytest

from lastream.config import Config, load_config
from lastream.config.job import Job
from lastream.inspection.recipe import Recipe
from lastream.values.errors import ConfigError
from tests.runs import ROOT

EXAMPLES = sorted((ROOT / "config").glob("*.yaml"))


@pytest.fixture
def load(tmp_path):
    def load_text(text, base=None):
        path = tmp_path / "job.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, base)

    return load_text


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_every_example_loads_as_a_job(path):
    config = load_config(path)
    assert config.model_fields_set
    assert Job(config).judges == ("\npart:" in path.read_text())


def test_the_reference_example_holds_the_defaults():
    assert load_config(ROOT / "config/defaults.yaml") == Config()


def test_the_reference_example_names_every_key_but_the_simulators():
    given = load_config(ROOT / "config/defaults.yaml").model_dump(exclude_unset=True)
    assert given == Config().model_dump(exclude={"simulator", "part", "part_model", "scene"})


def test_the_reference_examples_recipe_names_every_limit_once_uncommented(load):
    text = re.sub(r"(?m)^# (?=part:|  \w+:)", "", (ROOT / "config/defaults.yaml").read_text())
    text = text.replace("examples/", f"{ROOT.as_posix()}/config/examples/")
    assert load(text).part.model_fields_set == {
        key for key in Recipe.model_fields if not key.endswith(("_px", "_percent"))
    } | {"max_blur_px"}


@pytest.mark.parametrize("text", ["{}", "---\n{}\n", "detector:\n  # seed: 1\n"])
def test_every_key_has_a_default(load, text):
    assert load(text) == Config()


@pytest.mark.parametrize(
    "text",
    [
        "```yaml\ndetector:\n  min_radius_px: 12\n```\n",
        "detector:\u00a0\n\u00a0\u00a0min_radius_px:\u00a012\u00a0# px\n",
        "detector\u202f: {\u00a0seed: 0,\u00a0min_radius_px:\u300012\u00a0}",
        "detector:\t\n\t\n\t# px\n  min_radius_px:\t12\t# px\n\t",
    ],
)
def test_a_job_that_was_pasted_from_a_page_or_lined_up_with_tabs(load, text):
    assert load(text) == load("detector: {min_radius_px: 12}")


def test_an_odd_space_within_a_files_name_is_kept(load):
    assert load("calibration:\n  file:\u00a0at 9\u202fAM.yaml").calibration.file.endswith("at 9\u202fAM.yaml")


@pytest.mark.parametrize("twelve", ["12", "12.0", "012", "1.2e1", "'12'", "+12"])
def test_a_file_from_windows_and_any_spelling_of_a_number(load, twelve):
    text = f"\ufeff# Größe\r\ndetector:\r\n  min_radius_px: {twelve}  \r\n  warm_start: FALSE\r\n"
    detector = load(text).detector
    assert (detector.min_radius_px, detector.warm_start) == (12, False)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("source:\n  exposure_ms: 0", ["line 2", "source.exposure_ms is 0", "greater than 0"]),
        ("detector: {min_radius_px: -3}", ["detector.min_radius_px is -3", "greater than"]),
        ("detector: {min_radius_px: .nan}", ["detector.min_radius_px is .nan", "number"]),
        ("detector: {min_radius_px: NaN}", ["detector.min_radius_px is NaN", "finite"]),
        ("detector: {min_radius_px: yes}", ["detector.min_radius_px is yes", "number"]),
        ("detector: {min_radius_px: 50, max_radius_px: 20}", ["min_radius_px", "50", "max_radius_px", "20"]),
        ("detector:\n  min_radius_px: 8,5", ["is 8,5", "decimal point"]),
        ("detector: {min_radius_px: 8,5}", ["unknown key detector.5", "decimal point"]),
        ("detector:\n  min_radius_px:", ["is empty", "number"]),
        ("detector: {warm_start: maybe}", ["is maybe", "true or false"]),
        ("detector:\n  warm_start:", ["is empty", "true or false"]),
        ("detector: {min_raduis_px: 9}", ["detector.min_raduis_px", "9", "Did you mean min_radius_px", "warm_start"]),
        ("Detector: {seed: 1}", ["Did you mean detector"]),
        ("min_radius_px: 9", ["belongs under detector"]),
        ("counting: {line: {x: 5}}", ["counting.line.x", "x_px, y_px, through_px"]),
        ("counting: {line: 5}", ["counting.line is 5", "x_px"]),
        ("counting: {region: {x_px: 0}}", ["counting.region.width_px is missing"]),
        ("simulator: {layout: heap}", ["is heap", "'scattered'"]),
        ("simulator: {profile: [{frames: 1, sped: 2}]}", ["simulator.profile.0.sped", "Did you mean speed"]),
        ("detector:\n  seed: 1\n  seed: 2", ["line 3", "detector.seed is given twice", "1 on line 2", "as 2"]),
        ("detector: {seed: 1}\ndetector: {seed: 2}", ["detector is given twice"]),
        ("detector:\n\tseed: 1", ["line 2", "tabs"]),
        ("detector:\n  seed:1", ["detector is seed:1", "key: value"]),
        ("part:\n  # rim_defect_px: {max: 1}", ["line 1", "in part, no limit is set", "remove the section"]),
        ("part: {guard_sigmas: 4}", ["no limit is set"]),
        ("part: {outer_diameter_mm: {min: 21, max: 19}}", ["part.outer_diameter_mm", "21", "19"]),
        ("part: {outer_diameter_mm: 20}", ["part.outer_diameter_mm is 20", "min, max"]),
        ("part: {outer_diameter: {max: 20}}", ["Did you mean outer_diameter_"]),
        ("part: {rim_defect_mm: {max: 0,25}}", ["decimal point"]),
        ("part:\n  outer_diameter_px: {max: 9}\n  rim_defect_px:\n", ["rim_defect_px is empty"]),
        ("part:\n  outer_diameter_px:\n    min: 9\n    max:\n", ["line 4", "outer_diameter_px.max is empty", "number"]),
        ("part: {rim_defect_mm: {min: 0.2}}", ["rim_defect_mm has only min: 0.2", "Give max"]),
        ("part: {outer_diameter_px: {max: 9}, inner_diameter_px: {min: 19}}", ["inner_diameter_px", "19", "outer 9"]),
        ("part:\n  bore: true\n  outline:\n", ["line 3", "part.outline is empty", "a picture"]),
        ("part: {rim_defect_mm: {max:0.2}}", ["max:0.2", "space after the colon"]),
        ("source: {pixel_format: MJPG.}", ["source.pixel_format", "MJPG.", "letters and digits"]),
        ("part: {outer_diameter_mm: {nominal: 20}}", ["outer_diameter_mm.tolerance is missing"]),
        ("part: {outer_diameter_mm: {nominal: 20, tolerance: '0,1'}}", ["tolerance", "decimal point"]),
        ("part: {outer_diameter_mm: {nominal: 20, max: 21}}", ["not both"]),
        ("part: {outer_diameter_mm: {target: 20}}", ["outer_diameter_mm.target", "{nominal: 20, tolerance: 0.1}"]),
        ("calibration: {mm_per_px: 0}", ["calibration.mm_per_px is 0", "greater than"]),
        ("- 1", ["must be a YAML mapping"]),
        ("[1]: 2", ["a key must be a name"]),
        ("seed: 1".encode("utf-16"), ["Save it as UTF-8"]),
        ("a: &a [*a]", ["nested too deeply"]),
        pytest.param("#" * 200_000, ["limit"], id="long"),
        pytest.param(
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)),
            ["limit"],
            id="aliases",
        ),
    ],
)
def test_an_error_names_the_key_the_value_and_what_is_allowed(load, text, words):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert [word for word in ["job.yaml", *words] if word not in str(raised.value)] == []


@pytest.mark.parametrize(
    "text", ["source: rtsp://me:hunter2@127.0.0.1/a", "source: {password: hunter2}", "camera: {password: hunter2}"]
)
def test_an_error_shows_no_password(load, text):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert "hunter2" not in str(raised.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=re.escape("none.yaml: No such file")):
        load_config(tmp_path / "none.yaml")


def test_a_file_replaces_only_its_own_keys_of_a_base(load):
    base = load("detector: {seed: 5, min_radius_px: 10}\ncounting: {line: {x_px: 9}}")
    merged = load("detector: {min_radius_px: 12}\ncounting: {line: {y_px: 4}}", base)
    assert (merged.detector.seed, merged.detector.min_radius_px) == (5, 12)
    assert (merged.counting.line.x_px, merged.counting.line.y_px) == (None, 4)


def test_a_new_recipe_or_calibration_inherits_nothing(load):
    base = load("calibration: {file: a.yaml, part_height_mm: 2}\npart: {rim_defect_mm: {max: 1}, bore: true}")
    merged = load("calibration: {mm_per_px: 0.5}\npart: {rim_defect_px: {max: 3}}", base)
    assert merged == load("calibration: {mm_per_px: 0.5}\npart: {rim_defect_px: {max: 3}}")
    adjusted = load("calibration: {edge_offset_px: 0.1}", base)
    assert (adjusted.part, adjusted.calibration.part_height_mm) == (base.part, 2)


def test_a_path_is_relative_to_the_file(load, tmp_path):
    assert load("calibration: {file: cameras/a.yaml}").calibration.file == str(tmp_path / "cameras/a.yaml")
