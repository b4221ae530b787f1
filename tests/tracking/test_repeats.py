"""Whether one picture is a copy of another."""

import numpy as np
import pytest

from lastream import Frame
from lastream.tracking.repeats import is_copy


@pytest.mark.parametrize("shape", [(37, 45), (37, 45, 3), (40, 64, 4)])
@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257)])
def test_noise_leaves_a_copy_but_a_faint_patch_anywhere_does_not(shape, dtype, scale):
    def frame(levels):
        return Frame((levels * scale).astype(dtype), 0, 0.0, white_level=255 * scale)

    rng = np.random.default_rng(0)
    picture = rng.integers(40, 200, shape)
    speckled = picture + rng.integers(-3, 4, shape)
    speckled[::5, ::5] += 30
    assert is_copy(frame(picture), frame(speckled))

    for top, left in [(0, 0), (13, 18), (shape[0] - 7, shape[1] - 7)]:
        for change in (-8, 8):
            changed = picture.copy()
            np.atleast_3d(changed)[top : top + 7, left : left + 7, -1] += change
            assert not is_copy(frame(picture), frame(changed))
