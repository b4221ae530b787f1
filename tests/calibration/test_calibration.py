import cv2
import numpy as np
import pytest

from lastream import Pipeline
from lastream.calibration.board import Heights, Pattern, calibrate_from_views, find_pattern
from lastream.calibration.file import CalibrationSettings, load_calibration, read_model, write_model
from lastream.calibration.lens_fit import BoardView
from lastream.calibration.model import Calibration, CameraModel, Distortion, Lens
from lastream.simulation.boards import Pose
from lastream.simulation.camera import Projection
from lastream.values.errors import ConfigError, InputError
from tests.lenses import CHESSBOARD, DOTS, board_pictures, camera

LENS = Lens(fx_px=530, fy_px=534, cx_px=340, cy_px=230, k1=-0.28, k2=0.1, p1=0.001, p2=-0.0005)
MODEL = CameraModel(
    width_px=640, height_px=480, camera_distance_mm=300, lens=LENS, to_plane=((0.25, 0, 0), (0, 0.25, 0), (1e-4, 0, 1))
)
FIELD = np.random.default_rng(0).uniform((0, 0), (640, 400), (200, 2))


def exact_views(board=CHESSBOARD, belt_height_mm=0.0, noise_px=0.0):
    rng = np.random.default_rng(1)
    on_board = Pattern(*board).grid * board.pitch_mm
    poses = [Pose(height_mm=belt_height_mm), *board.hand_held_poses(camera(), 8)]
    seen = [board.truth(camera(), pose) + rng.normal(0, noise_px, on_board.shape) for pose in poses]
    return [BoardView(f"view {number}", on_board, points) for number, points in enumerate(seen)]


def test_distortion_is_opencvs_and_can_be_undone():
    rays = np.column_stack([(FIELD - (LENS.cx_px, LENS.cy_px)) / (LENS.fx_px, LENS.fy_px), np.ones(len(FIELD))])
    expected = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), LENS.matrix, LENS.coefficients)[0].reshape(-1, 2)
    distortion = Distortion(LENS, 640, 480)
    assert distortion.apply(FIELD) == pytest.approx(expected, abs=1e-6)
    assert distortion.undo(expected) == pytest.approx(FIELD, abs=0.02)


@pytest.mark.parametrize("board", [CHESSBOARD, DOTS])
@pytest.mark.parametrize("saved", [lambda grey: grey, lambda grey: 255 - grey, lambda grey: grey.astype(np.uint16) * 4])
def test_a_boards_points_are_found_where_they_are(board, saved):
    found = find_pattern(saved(board_pictures(board)[0]), Pattern(*board))
    misses = np.linalg.norm(found[:, None] - board.truth(camera(), Pose()), axis=2).min(axis=0)
    assert np.sqrt(np.mean(misses**2)) < 0.06


def test_a_false_row_along_the_boards_border_is_dropped(monkeypatch):
    """OpenCV's search gives one on some photographs."""
    grown = CHESSBOARD._replace(rows=9).truth(camera(), Pose())[11:].astype(np.float32)
    monkeypatch.setattr(cv2, "findChessboardCornersSBWithMeta", lambda *_: (True, grown, np.zeros((8, 11))))
    found = find_pattern(board_pictures(CHESSBOARD)[0], Pattern(*CHESSBOARD))
    assert found == pytest.approx(CHESSBOARD.truth(camera(), Pose()), abs=0.2)


def test_a_piece_of_a_larger_grid_of_dots_is_refused():
    with pytest.raises(InputError, match="77 dots"):
        find_pattern(board_pictures(DOTS)[0], Pattern("dots", 10, 7, 9.0))


def test_a_thick_board_gives_true_lengths_at_the_parts_height():
    model = calibrate_from_views(exact_views(belt_height_mm=5), (640, 400), Heights(12, 5)).model
    true = np.column_stack(Projection(camera()).to_plane(*FIELD.T, (0, 0, 12)))
    lengths = [np.hypot(*np.diff(points, axis=0).T) for points in (Calibration.from_model(model).to_mm(FIELD), true)]
    assert lengths[0] == pytest.approx(lengths[1], abs=0.02)
    assert model.camera_distance_mm == pytest.approx(200 * np.cos(np.radians(10)), abs=0.2)


def test_the_reported_error_follows_the_noise_of_the_points():
    error = calibrate_from_views(exact_views(noise_px=0.2), (640, 400), Heights()).error
    assert error.rms_mm == pytest.approx(0.2 * 2**0.5 * 0.25, rel=0.25)
    assert error.number == 9 * 38


def test_a_bent_board_is_named():
    views = exact_views()
    views[3].image_px[:, 1] += 6 * np.sin(views[3].board_mm[:, 0] / 10)
    with pytest.raises(InputError, match="view 3"):
        calibrate_from_views(views, (640, 400), Heights())


def test_a_board_that_covers_little_is_refused():
    with pytest.raises(InputError, match="covers only"):
        calibrate_from_views(exact_views(CHESSBOARD._replace(pitch_mm=3.0))[:1], (640, 400), Heights())


def test_a_file_reads_back_however_an_editor_saves_it(tmp_path):
    path = tmp_path / "camera.yaml"
    write_model(path, MODEL, ["a name\nwidth_px: 1"])
    assert read_model(path) == MODEL
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_model(path) == MODEL


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("calibration_format: 2", "calibration_format: 3", "format 3"),
        ("calibration_format: 2", "", "not a calibration file"),
        ("part_height_mm: 0.0", "part_height_mm: 1,5", "decimal point"),
        ("part_height_mm: 0.0", "part_height_mm: 300", "not below the camera"),
        ("edge_offset_px: 0.0", "", "lacks edge_offset_px"),
        ("width_px: 640", "width_px: 640\nwidth_px: 320", "twice"),
        ("k1: -0.28", "k1: -2", "folds"),
        ("- [0.25, 0.0, 0.0]", "- [0.25, 0.0", "not valid YAML"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, old, new, words):
    path = tmp_path / "camera.yaml"
    write_model(path, MODEL)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ConfigError, match=words):
        read_model(path)


def test_a_height_needs_the_cameras_distance():
    flat = MODEL.model_copy(update={"camera_distance_mm": None})
    with pytest.raises(ConfigError, match="distance is not known"):
        load_calibration(CalibrationSettings(camera=flat, part_height_mm=30))
    raised = load_calibration(CalibrationSettings(camera=flat, part_height_mm=30, camera_distance_mm=300))
    assert raised.mm_per_px(50, 50) == pytest.approx(0.9 * Calibration.from_model(flat).mm_per_px(50, 50))


def test_a_job_may_name_the_file_by_a_path(tmp_path):
    write_model(tmp_path / "camera.yaml", MODEL)
    pipeline = Pipeline({"calibration": {"file": tmp_path / "camera.yaml"}})
    assert pipeline.config.calibration.camera == MODEL
