"""Printed faces, shapes, patterned belts, the fiducial, the bump and drifting light."""

from typing import get_args

import cv2
import numpy as np
import pytest

from lastream.imaging.template import best_match
from lastream.simulation.belt import Belt, BeltSettings
from lastream.simulation.settings import FACE_FAULTS, Pattern

SMALL = {"width_px": 400, "height_px": 300, "start_fill": 1, "parts_in_view": 4, "noise_levels": 0}


def belt(**settings):
    return Belt(BeltSettings(**SMALL | settings))


@pytest.mark.parametrize("view", [{}, {"colour": True, "tilt_deg": 10}])
@pytest.mark.parametrize("fault", FACE_FAULTS)
def test_a_fault_of_the_face_shows_and_leaves_the_rims_alone(fault, view):
    good, bad = (belt(logo=True, bad_share=share, faults=[fault], **view) for share in (1e-9, 1))
    assert good.truth(5) == bad.truth(5)
    changed = np.abs(good.render(5).astype(int) - bad.render(5)) > 15
    assert 0 < changed.mean() < 0.03


def test_a_fault_of_the_logo_is_refused_without_a_logo():
    with pytest.raises(ValueError, match="no_logo needs logo"):
        belt(faults=["no_logo"])


def test_a_bump_moves_the_mark_and_the_parts_alike():
    still, bumped = belt(fiducial_px=(60, 36)), belt(fiducial_px=(60, 36), bump_frame=10, bump_px=(7.5, -4.25))
    assert np.array_equal(still.render(9), bumped.render(9))
    found = best_match(bumped.render(10), still.render(0)[16:57, 40:81])
    assert found[:2] == pytest.approx((67.5, 31.75), abs=0.1)
    before = {placed.part: placed for placed in still.placed(10)}
    moves = [(x - before[part].x, y - before[part].y) for part, x, y in bumped.placed(10) if part in before]
    assert np.array(moves) == pytest.approx(np.tile((7.5, -4.25), (len(moves), 1)))
    assert all(circle.y - circle.radius > 60 for circle in still.truth(10))


def test_the_light_drifts_evenly_and_stays():
    steady, drifting = belt(), belt(drift_gain=0.5, drift_start_frame=10, drift_frames=20)
    ratios = [drifting.render(index).mean() / steady.render(index).mean() for index in (10, 20, 30, 90)]
    assert ratios == pytest.approx([1, 0.75, 0.5, 0.5], abs=0.01)


@pytest.mark.parametrize("view", [{}, {"tilt_deg": 66, "camera_distance_mm": 800}])
@pytest.mark.parametrize("shape", [{"oval_ratio": 0.6}, {"oval_ratio": 0.7, "teeth": 21, "ragged_share": 0.1}])
def test_the_truth_of_a_shaped_part_is_what_the_image_shows(shape, view):
    shaped = belt(bore_ratio=0, **shape, **view)
    true = cv2.fillPoly(
        np.zeros((300, 400), np.uint8), [np.int32(16 * c.outline()) for c in shaped.truth(3)], 1, shift=4
    )
    shown = shaped.render(3) > 115
    assert (shown & true).sum() > 0.85 * (shown | true).sum()


@pytest.mark.parametrize("surface", [*({"pattern": name} for name in get_args(Pattern)), {"oil_spots": 9}])
def test_a_pattern_rides_with_the_belt(surface):
    riding = belt(parts_in_view=0, speed_ripple=0, pattern_pitch_px=21, pattern_angle_deg=20, colour=True, **surface)
    first, later = riding.render(0).astype(int), riding.render(5)
    assert (first < 0.7 * np.median(first, axis=(0, 1))).mean() > 0.01
    assert np.abs(first[:, :-40] - later[:, 40:]).max() <= 2
