"""Each fault is measured in the rendered image, and compared with what the part says of itself."""

import cv2
import numpy as np
import pytest
from pydantic import ValidationError

from lastream.simulation.belt import FAULTS, Belt, BeltSettings

ONE_PART = {"width_px": 160, "height_px": 160, "min_diameter_px": 80, "max_diameter_px": 80, "layout": "even"}
CLEAN = {"noise_levels": 0, "texture_levels": 0, "exposure": 0, "blur_px": 0, "pitch_px": 1000, "start_fill": 0.7}
RADII = np.arange(0, 50, 0.05)


def bad_part(fault):
    """The part, its share of each pixel, and that share along the ray at an angle from the fault."""
    belt = Belt(BeltSettings(**ONE_PART, **CLEAN, bad_share=1, faults=[fault], min_fault_px=3, max_fault_px=3))
    ((part, x, y),) = belt.placed(0)
    image = belt.render(0).astype(np.float32)
    cover = (image - image.min()) / (image.max() - image.min())

    def ray(turn):
        at = (complex(x, y) + RADII * np.exp(1j * (part.fault_rad + turn))).astype(np.complex64)[None]
        return cv2.remap(cover, at.real.copy(), at.imag.copy(), cv2.INTER_LINEAR)[0]

    return part, cover, ray


def wall(profile):
    """The least and the greatest radius at which a ray is in the material."""
    inside = RADII[profile > 0.5]
    return inside.min(), inside.max()


@pytest.mark.parametrize(
    ("fault", "at_fault", "square_to_it"),
    [
        ("oversize", (20, 41.5), (20, 41.5)),
        ("undersize", (20, 38.5), (20, 38.5)),
        ("tight_bore", (18.5, 40), (18.5, 40)),
        ("wide_bore", (21.5, 40), (21.5, 40)),
        ("no_bore", (0, 40), (0, 40)),
        ("eccentric", (23, 40), (391**0.5, 40)),
        ("oval", (21.5, 41.5), (18.5, 38.5)),
        ("burr", (20, 43), (20, 40)),
        ("chip", (20, 37), (20, 40)),
        ("inner_burr", (17, 40), (20, 40)),
        ("inner_chip", (23, 40), (20, 40)),
        ("nut", (18, 40), (18, 34.64)),
        ("plate", (0, 32), (0, 24)),
        ("bolt", (0, 36), (0, 8.8)),
    ],
)
def test_a_fault_of_3_px_moves_the_rims_as_defined(fault, at_fault, square_to_it):
    part, _, ray = bad_part(fault)
    assert part.fault == fault
    assert wall(ray(0)) == pytest.approx(at_fault, abs=0.45 if fault == "nut" else 0.2)  # pixels blunt a corner
    assert wall(ray(np.pi / 2)) == pytest.approx(square_to_it, abs=0.2)


def test_a_gap_cuts_through_one_wall():
    _, cover, ray = bad_part("gap")
    assert ray(0).max() < 0.1
    assert wall(ray(np.pi)) == pytest.approx((20, 40), abs=0.2)
    assert np.pi * (40**2 - 20**2) - cover.sum() == pytest.approx(3 * 20, abs=3)


def test_a_broken_piece_lacks_one_side_and_has_no_true_circle():
    part, _, ray = bad_part("broken")
    assert ray(0)[40 - part.fault_px + 1 < RADII].max() < 0.1
    assert wall(ray(np.pi))[1] == pytest.approx(40, abs=0.2)
    assert part.rims == []


def test_the_share_of_bad_parts_is_as_asked_and_every_fault_occurs():
    parts = Belt(BeltSettings(bad_share=0.3, frames=3000, speed_px_per_frame=60)).parts
    assert np.mean([bool(part.fault) for part in parts]) == pytest.approx(0.3, abs=0.04)
    assert {part.fault for part in parts} == {"", *FAULTS}


def test_discs_have_no_faults_of_the_bore():
    parts = Belt(BeltSettings(bad_share=1, bore_ratio=0, faults=["inner_chip", "burr"], frames=300)).parts
    assert {part.fault for part in parts} == {"burr"}
    with pytest.raises(ValidationError, match="bore_ratio is 0"):
        BeltSettings(bad_share=1, bore_ratio=0, faults=["inner_chip"])
