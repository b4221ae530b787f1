"""The polar view of a part."""

import numpy as np
import pytest

from lastream.imaging.polar import PolarView, from_radii, to_pose_coordinates
from lastream.imaging.sampling import directions
from lastream.values.frame import Frame
from lastream.values.geometry import Circle


@pytest.mark.parametrize("radius", [40, 300])
def test_each_ring_follows_the_oval_at_any_size(radius):
    pose = Circle(2.0 * radius, 1.9 * radius, radius, oval=0.1 * radius * np.exp(0.7j))
    rows, columns = np.indices((4 * radius, 4 * radius))
    image = np.rint(150 * np.abs(to_pose_coordinates(pose, columns + 1j * rows))).clip(0, 255).astype(np.uint8)
    polar = PolarView(Frame(image), pose)
    radii = polar.radii(0.2 * radius, 1.3 * radius)
    assert np.abs(polar.rings(radii, 90) - 150 * radii[:, None] / radius).max() < 1


def test_from_radii_and_in_radii_undo_each_other():
    pose = Circle(5.0, 7.0, 30.0, oval=3 - 4j)
    units = directions(16)
    assert to_pose_coordinates(pose, from_radii(pose, 0.8, units)) == pytest.approx(0.8 * units)
