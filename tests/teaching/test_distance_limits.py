"""How wide the appearance limit may be, when the good parts vary much or are few."""

import numpy as np
import pytest

from lastream.inspection.appearance.distance_limits import PASS_RATE, cell_limit
from tests.parts import spot
from tests.scenes import disc
from tests.teaching.drawn import judged, picture, teach


def apple(seed, fault=""):
    """Its skin has any shade from red to yellow, and up to five patches of other such shades."""
    rng = np.random.default_rng(seed)
    shades = rng.uniform((50, 50, 130), (120, 220, 240), (6, 3))
    spots = [spot(*rng.uniform((4, 0, 0), (18, 30, 2 * np.pi))) for _ in range(rng.integers(6))]
    bruises = [(spot(12, 20, 3), 0.3 * shades[0])] if fault else []
    return picture(lambda _: [*zip([disc(50), *spots], shades, strict=False), *bruises], seed, belt=20)


def test_parts_that_vary_much_do_not_widen_the_limit_until_a_bruise_passes():
    result = teach([apple(seed) for seed in range(16)])
    bruised = judged(result, [apple(seed, "bruise") for seed in range(100, 108)])
    assert [part.verdict for part in bruised] == ["FAIL"] * 8
    good = judged(result, [apple(seed) for seed in range(100, 108)])
    assert sum(part.verdict == "PASS" for part in good) >= 6


@pytest.mark.parametrize(
    ("distances", "limit"),
    [
        ([2.9, 3.0, 4.7, 5.9, 25.9], 5.9),  # the last is an outlier
        ([4.0, 4.1, 5.0, 6.0, 6.5], 6.5),
        ([5.0, 5.0, 5.0, 5.0, 5.1], 6.11),  # so few may be alike by chance
    ],
)
def test_the_limit_of_a_few_parts_ends_at_the_worst_that_is_no_outlier(distances, limit):
    assert cell_limit(np.array(distances), PASS_RATE, len(distances)) == pytest.approx(limit, abs=0.01)


def test_two_outliers_among_a_few_parts_leave_room_beyond_the_rest():
    assert 8 < cell_limit(np.array([2.8, 3.1, 3.5, 4.2, 4.3, 4.8, 12.4, 19.7]), PASS_RATE, 8) < 12


def test_the_limit_of_more_parts_ends_at_the_worst_unless_they_come_in_packs():
    distances = np.linspace(4, 8, 16)
    assert cell_limit(distances, PASS_RATE, 16) == pytest.approx(8.1, abs=0.1)
    assert cell_limit(distances, PASS_RATE ** (1 / 10), 16) > 10
