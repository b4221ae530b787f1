"""Round parts that look oval."""

import cv2
import numpy as np
import pytest

from lastream.calibration.model import Calibration, CameraModel
from lastream.imaging.rectification import Rectification
from lastream.inspection.recipe import Recipe
from lastream.pipeline import Pipeline
from lastream.simulation.belt import Belt, BeltSettings
from lastream.simulation.camera import Projection
from lastream.values.errors import ConfigError
from lastream.values.frame import Frame
from lastream.values.geometry import Circle, Roi
from tests.scene.segmentation.lines import Thing, one_each, pictures, run
from tests.scenes import oval

WINDOW = Roi(0, 0, 640, 400)


def tilted(tilt_deg, **more):
    """A belt of 15 mm washers, and its exact calibration."""
    sizes = {"width_px": 640, "height_px": 400, "min_diameter_px": 60, "max_diameter_px": 60}
    settings = BeltSettings(**sizes, tilt_deg=tilt_deg, camera_distance_mm=170, **more)
    corners = WINDOW.points(0, 1)
    on_belt_mm = np.array([Projection(settings).pixel_to_top_face(*corner) for corner in corners]) * settings.mm_per_px
    return Belt(settings), CameraModel(
        width_px=640, height_px=400, to_plane=cv2.findHomography(corners, on_belt_mm)[0].tolist()
    )


def test_a_view_section_counts_ovals_in_a_region():
    things = [Thing(oval(40, 22, -0.2), -60 - 130 * n, 120 + 40 * n) for n in range(3)]
    travels = range(0, 900, 18)
    view = {"oval_ratio": 0.55, "oval_angle_deg": -11.5}
    region = {"x_px": 40, "y_px": 60, "width_px": 400, "height_px": 200}
    results, records = run(pictures(things, travels), part=None, view=view, counting={"region": region})
    for thing, record in zip(things, one_each(records, things, travels), strict=True):
        assert record.crossed
        assert (record.x_px - travels[record.frame], record.y_px) == pytest.approx((thing.x, thing.y), abs=0.5)
        assert record.outer_diameter_px == pytest.approx(80, abs=1)
    assert sorted(cv2.fitEllipse(results[14].outlines[0].points)[1]) == pytest.approx([44, 80], abs=1)


@pytest.mark.parametrize(("tilt_deg", "direction_deg"), [(10, 90), (20, 270), (30, 90), (30, 180)])
def test_a_calibration_alone_undoes_a_tilt(tilt_deg, direction_deg):
    flow = {"frames": 80, "speed_px_per_frame": 22, "start_fill": 0, "end_empty": True, "exposure": 0.05}
    mix = {"bad_share": 0.3, "faults": ("bolt", "broken"), "parts_in_view": 10}
    belt, camera = tilted(tilt_deg, tilt_direction_deg=direction_deg, **flow, **mix)
    recipe = Recipe.model_validate({"outer_diameter_mm": {"min": 14.9, "max": 15.1}, "rim_defect_mm": {"max": 0.3}})
    pipeline = Pipeline({"part": recipe, "calibration": {"camera": camera}})
    records = [r for index in range(80) for r in pipeline.step(Frame(belt.render(index), index, 0.0)).parts]
    assert len(records + pipeline.finish()) == len(belt.parts) > 5
    assert sum(record.verdict == "PASS" for record in records) == sum(not part.fault for part in belt.parts)


def test_a_slight_tilt_is_not_warped():
    assert Rectification.from_plane(WINDOW, Calibration.from_model(tilted(10)[1]).to_mm) is None


def test_an_oval_is_a_circle_on_the_belt():
    calibration = Calibration.from_model(tilted(30)[1])
    rectification = Rectification.from_plane(WINDOW, calibration.to_mm)
    (circle,) = rectification.circles_to_image([Circle(200, 120, 30)])
    outline = rectification.oval(circle)
    assert cv2.contourArea(outline) == pytest.approx(np.pi * circle.radius**2, rel=0.01)
    assert np.ptp(np.hypot(*(calibration.to_mm(outline) - calibration.to_mm(np.array([circle[:2]]))).T)) < 0.001


def test_a_view_that_nears_the_horizon_is_refused():
    calibration = Calibration(np.array([[1, 0, 0], [0, 1, 0], [0, -1 / 410, 1]]))
    with pytest.raises(ConfigError, match=r"counting\.region"):
        Rectification.from_plane(WINDOW, calibration.to_mm)
