import re
from pathlib import Path

import cv2
import numpy as np
import pytest

from lastream.calibration.file import read_model
from lastream.simulation.belt import Belt
from lastream.simulation.boards import Pose
from tests.lenses import CHESSBOARD, DOTS, board_pictures, camera
from tests.runs import belt, sim, table

pytestmark = pytest.mark.slow

BOARD = ("calibrate", "board", "--belt", "board/0.png", "--pitch-mm", "9")
CHESS = (*BOARD, "--chessboard", "11x7")
PART = ("calibrate", "part", "--outer-mm", "12")
MASTERS = {"min_diameter_px": 48, "max_diameter_px": 48, "start_fill": 1}


def save(folder, images):
    folder.mkdir(exist_ok=True)
    for number, image in enumerate(images):
        cv2.imwrite(str(folder / f"{number}.png"), image)
    return [str(Path(folder.name, f"{number}.png")) for number in range(len(images))]


@pytest.fixture
def pictures(tmp_path):
    save(tmp_path / "board", board_pictures(CHESSBOARD))
    save(tmp_path / "master", [belt(**MASTERS).render(0)])


def inspected_errors_px(cli, tmp_path, settings, calibration):
    """Outer and inner diameters from `lastream inspect` less the truth, for parts all over the field."""
    source = Belt(settings)
    name = f"parts{len(list(tmp_path.iterdir()))}"
    names = save(tmp_path / name, [source.render(100 * number) for number in range(4)])
    (tmp_path / "job.yaml").write_text(f"calibration: {calibration}")
    assert cli("inspect", *names, "--config", "job.yaml", "--out", f"{name}-out").status == 0
    errors = []
    for row in table(tmp_path / f"{name}-out/parts.csv"):
        if row["outer_diameter_mm"]:
            place = complex(float(row["x_px"]), float(row["y_px"]))
            placed = source.placed(100 * names.index(row["source"]))
            part = min(placed, key=lambda one: abs(complex(one.x, one.y) - place)).part
            measured = np.array([float(row["outer_diameter_mm"]), float(row["inner_diameter_mm"])])
            errors.append(measured / settings.mm_per_px - (2 * part.outer_radius_px, 2 * part.inner_radius_px))
    assert len(errors) >= 15
    return np.array(errors)


def rms(errors):
    return np.sqrt(np.mean(errors**2, axis=0)).max()


@pytest.mark.parametrize(("board", "option"), [(CHESSBOARD, "--chessboard"), (DOTS, "--dots")])
def test_a_board_gives_the_same_millimetres_across_the_field_and_at_any_height(cli, tmp_path, board, option):
    save(tmp_path / "board", board_pictures(board))
    status, out, _ = cli(*BOARD, "board", option, "7X11", "--part-height-mm", "12")
    assert (status, "tilted 10.0 degrees" in out, "Pictures 9," in out) == (0, True, True)
    assert 0 < float(re.search(r"([\d.]+) mm RMS.* not fitted", out)[1]) < 0.02
    for height, override in ((12, ""), (2, "part_height_mm: 2"), (0, "part_height_mm: 0")):
        calibration = f"{{file: camera.yaml, {override}}}"
        assert rms(inspected_errors_px(cli, tmp_path, camera(part_height_mm=height), calibration)) < 0.05


@pytest.mark.parametrize("response", [{"gamma": 2.2}, {"gain": 1.8, "mixed_metals": False}])
def test_a_master_removes_the_bias_of_gamma_and_clipping(cli, tmp_path, pictures, response):
    masters = Belt(camera(min_diameter_px=60, max_diameter_px=60, seed=5, **response))
    names = save(tmp_path / "masters", [masters.render(0), masters.render(100)])
    assert cli(*CHESS, "board", "--out", "lens.yaml").status == 0
    sizes = ("--outer-mm", 15, "--inner-mm", 7.5)
    status, _, err = cli("calibrate", "part", *names, *sizes, "--calibration", "lens.yaml")
    assert (status, "picture clips" in err) == (0, "gain" in response)
    before, after = (
        inspected_errors_px(cli, tmp_path, camera(**response), f"{{file: {name}.yaml}}") for name in ("lens", "camera")
    )
    assert before[:, 0].mean() > 0.3
    assert rms(after) < 0.05


def test_one_picture_of_a_board_and_a_measured_distance_are_enough(cli, tmp_path, pictures):
    assert cli(*CHESS, "--part-height-mm", 12, "--camera-distance-mm", 197).status == 0
    assert rms(inspected_errors_px(cli, tmp_path, camera(part_height_mm=12), "{file: camera.yaml}")) < 0.1


@pytest.mark.parametrize("source", [["master/0.png"], ["master"], [sim(**MASTERS, paced=False), "--max-frames", 5]])
def test_a_part_gives_the_scale(cli, tmp_path, pictures, source):
    status, out, _ = cli(*PART, *source)
    model = read_model(tmp_path / "camera.yaml")
    assert (status, "not fitted" in out, model.width_px, model.height_px) == (0, True, 320, 200)
    assert model.to_plane[0][0] == pytest.approx(0.25, rel=1e-3)


def test_one_view_of_one_part_reports_its_error_on_rim_points(cli, tmp_path):
    source = belt(**MASTERS, layout="even", pitch_px=1000)
    index = next(n for n in range(200) if [placed for placed in source.placed(n) if 100 < placed.x < 220])
    out = cli(*PART, *save(tmp_path / "one", [source.render(index)])).out
    assert 0 < float(re.search(r"([\d.]+) mm RMS.* rim points", out)[1]) < 0.05


def test_round_things_outside_the_region_are_not_the_master(cli, tmp_path):
    image = np.hstack([belt(**MASTERS).render(0), belt(max_diameter_px=40, start_fill=1).render(0)])
    (tmp_path / "job.yaml").write_text("counting: {region: {x_px: 0, y_px: 0, width_px: 320, height_px: 200}}")
    names = save(tmp_path / "both", [image])
    assert "not clear which" in cli(*PART, *names).err
    assert cli(*PART, *names, "--config", "job.yaml").status == 0
    assert read_model(tmp_path / "camera.yaml").to_plane[0][0] == pytest.approx(0.25, rel=1e-3)


def test_a_file_is_replaced_only_when_asked(cli, tmp_path, pictures):
    (tmp_path / "camera.yaml").write_text("mine")
    status, _, err = cli(*PART, "master/0.png")
    assert (status, "--overwrite" in err, (tmp_path / "camera.yaml").read_text()) == (1, True, "mine")
    assert cli(*PART, "master/0.png", "--overwrite").status == 0
    assert "calibration_format: 2" in (tmp_path / "camera.yaml").read_text()


def test_another_resolution_is_refused(cli, tmp_path, pictures):
    assert cli(*PART, "master/0.png").status == 0
    (tmp_path / "job.yaml").write_text("calibration: {file: camera.yaml}")
    for command in (
        ("inspect", "board/0.png", "--config", "job.yaml"),
        ("run", sim(width_px=640, height_px=400, frames=3), "--config", "job.yaml"),
        (*PART, "board/0.png", "--calibration", "camera.yaml", "--out", "new.yaml"),
    ):
        status, _, err = cli(*command)
        assert (status, "320x200" in err, "640x400" in err) == (1, True, True)


def test_a_picture_without_the_board_is_named_and_left_out(cli, tmp_path, pictures):
    cv2.imwrite(str(tmp_path / "board/none.png"), Belt(camera()).render(0))
    status, _, err = cli(*CHESS, "board")
    assert (status, "none.png is left out" in err) == (0, True)


def test_boards_that_never_lean_cannot_give_a_height(cli, tmp_path):
    poses = [Pose(), Pose(8, 2), Pose(-8, 0, turn_deg=3), Pose(0, -3)]
    save(tmp_path / "board", [CHESSBOARD.render(camera(), pose, n) for n, pose in enumerate(poses)])
    status, _, err = cli(*CHESS, "board", "--part-height-mm", 12)
    assert (status, "leans too alike" in err) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((*BOARD, "--chessboard", "12x8"), "shows 11x7 inner corners"),
        ((*BOARD, "--chessboard", "9x6"), "shows 11x7 inner corners"),
        ((*BOARD, "--chessboard", "11"), "like 9x6"),
        ((*BOARD, "--dots", "11x7"), "Cannot find the grid"),
        (BOARD, "either --chessboard or --dots"),
        ((*CHESS, "--belt", "master/0.png"), "no chessboard shows"),
        ((*CHESS, "--belt", "board"), "not the folder"),
        ((*CHESS, "master/0.png"), "is 320x200 px"),
        ((*CHESS, "absent.png"), "absent.png"),
        ((*CHESS, "--pitch-mm", "9,5"), "decimal point"),
        ((*CHESS, "--pitch-mm", "nan"), "not a number"),
        ((*CHESS, "--part-height-mm", "12"), "too few"),
        ((*CHESS, "board", "--part-height-mm", "500"), "not below the camera"),
        ((*CHESS, "--out", "board"), "is a folder"),
        ((*PART, "master/0.png", "--outer-mm", "12,5"), "decimal point"),
        ((*PART, "master/0.png", "--inner-mm", "13"), "less than --outer-mm"),
        ((*PART, "master/0.png", "--inner-mm", "9"), "not the size given"),
        ((*PART, "master/0.png", "board/0.png"), "is 640x400 px"),
        ((*PART, sim(parts_in_view=0, frames=2)), "No round part"),
        ((*PART, sim(**MASTERS, bore_ratio=0, frames=2), "--inner-mm", "6"), "shows no bore"),
        ((*PART, sim(min_diameter_px=25, start_fill=1, frames=2, parts_in_view=8)), "not clear which"),
    ],
)
def test_bad_input_is_explained_and_nothing_is_written(cli, tmp_path, pictures, arguments, words):
    status, _, err = cli(*arguments)
    assert status != 0
    assert words in " ".join(err.replace("│", " ").split())
    assert not (tmp_path / "camera.yaml").exists()
