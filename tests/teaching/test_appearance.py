"""What good parts look like, learned from them alone."""

from functools import cache

import cv2
import numpy as np
import pytest

import lastream
from lastream.inspection.appearance.features import CHANNELS, COLUMNS, PRINT, ROWS, SPECKS, TEXTURE, Look
from lastream.inspection.appearance.memory import FILTER_METRIC, MemoryBank
from lastream.inspection.appearance.unwrap import ANGLES, RINGS, Rings
from lastream.inspection.appearance.unwrap import ROOT as ROOT_LEVELS
from lastream.values.errors import ConfigError
from lastream.values.geometry import Circle
from tests.parts import spot
from tests.runs import ROOT
from tests.teaching.drawn import BELT, SIDE, WHITE, biscuit, cap, judged, picture, tablet, teach


@cache
def taught_on(draw):
    """Teach on 20 good parts of one kind."""
    return teach([picture(draw, seed) for seed in range(20)])


@pytest.mark.parametrize(
    ("draw", "faults"),
    [(tablet, ["speck", "stain", "tint"]), (cap, ["stroke", "mirrored"]), (biscuit, ["bitten"])],
)
def test_good_parts_pass_at_any_turn_and_anything_else_fails(draw, faults):
    result = taught_on(draw)
    good = judged(result, [picture(draw, seed) for seed in range(100, 112)])
    assert [part.verdict for part in good] == ["PASS"] * 12
    assert all(0 < part.values["appearance_score"] < 1 for part in good)
    for fault in faults:
        for part in judged(result, [picture(draw, seed, fault) for seed in range(200, 203)]):
            assert (part.verdict, "appearance" in part.reasons) == ("FAIL", True), fault
            assert part.values["appearance_score"] > 1


def test_an_irregular_part_is_judged_by_its_mean_size():
    result = taught_on(biscuit)
    assert not result.recipe.round
    assert "outer_diameter" in judged(result, [picture(biscuit, 1, "small")])[0].reasons


def test_the_defect_is_marked_where_it_is_and_the_crop_stays_clean():
    image = picture(tablet, 5, "stain")
    (part,) = judged(taught_on(tablet), [image])
    rows, columns = np.nonzero(cv2.blur(image[..., 2].astype(float) - image[..., 0], (3, 3)) > 40)
    place = part.x_px + part.values["appearance_dx_px"], part.y_px + part.values["appearance_dy_px"]
    assert place == pytest.approx((columns.mean(), rows.mean()), abs=4)
    drawn = np.argwhere((part.marked != part.crop).any(axis=2)) - np.array(part.crop.shape[:2]) / 2
    assert drawn.mean(axis=0) == pytest.approx((rows.mean() - part.y_px, columns.mean() - part.x_px), abs=5)


@pytest.mark.parametrize(("light", "verdict"), [(0.88, "PASS"), (1.12, "PASS"), (0.6, "FAIL")])
def test_the_light_may_drift(light, verdict):
    assert judged(taught_on(cap), [picture(cap, 300, light=light)])[0].verdict == verdict


def test_a_few_bad_parts_among_the_good_are_named_and_not_learned():
    result = teach([picture(tablet, seed, "speck" if seed in (3, 8, 14) else "") for seed in range(24)])
    assert [stray.name for stray in result.strays] == ["3", "8", "14"]
    assert result.proof.bad == 3
    assert result.proof.escapes == []
    assert judged(result, [picture(tablet, 99, "speck")])[0].verdict == "FAIL"


def test_a_part_that_was_taught_alone_passes_with_others_that_touch_it():
    def row(fault):
        return [(spot(50, 100, 0), WHITE), (spot(50, 100, 2), WHITE), *tablet(fault)]

    pipeline = lastream.Pipeline({"part": taught_on(tablet).recipe})
    for fault, verdict in [("", "PASS"), ("stain", "FAIL")]:
        image = cv2.copyMakeBorder(picture(row, 7, fault), *[20] * 4, cv2.BORDER_REPLICATE)
        middle = min(pipeline.inspect(image).parts, key=lambda p: abs(p.x_px - 130) + abs(p.y_px - 130))
        assert middle.verdict == verdict, middle.detail


@pytest.mark.parametrize("depth", [1, 16, 257], ids=["8 bits", "12 bits", "16 bits"])
def test_grey_pictures_of_any_depth(depth):
    def grey(seed, fault=""):
        image = cv2.cvtColor(picture(cap, seed, fault), cv2.COLOR_BGR2GRAY)
        return image if depth == 1 else image.astype(np.uint16) * depth

    result = teach([grey(seed) for seed in range(12)])
    assert [part.verdict for part in judged(result, [grey(50), grey(51, "stroke")])] == ["PASS", "FAIL"]
    with pytest.raises(ConfigError, match="taught in grey"):
        judged(result, [picture(cap, 1)])


def test_a_model_taught_in_colour_refuses_grey_pictures():
    with pytest.raises(ConfigError, match="taught in colour"):
        judged(taught_on(cap), [picture(cap, 1)[..., 2].copy()])


def test_one_part_is_enough_to_reject_another_colour():
    result = teach([picture(cap, 0)])
    same, recoloured = judged(result, [picture(cap, 0), picture(cap, 0)[..., ::-1].copy()])
    assert (same.verdict, recoloured.verdict) == ("PASS", "FAIL")


def test_glare_and_a_rail_at_the_border_of_a_still_get_no_record():
    image = np.full((SIDE, 2 * SIDE, 3), (50, BELT + 25, 45), np.float32)
    y, x = np.mgrid[:SIDE, : 2 * SIDE]
    image += 70 * np.exp(-((x - 330) ** 2) / 500 - (y - 100) ** 2 / 1800)[..., None]
    image[40:170, :9] = 190
    cv2.circle(image, (120, 110), 40, WHITE, -1)
    image = cv2.GaussianBlur(image, (0, 0), 0.8).astype(np.uint8)
    parts = lastream.Pipeline({"part": {"outer_diameter_px": {"min": 78, "max": 83}}}).inspect(image).parts
    assert [round(part.x_px) for part in parts] == [120]


@pytest.mark.parametrize("channels", [CHANNELS, 5 * CHANNELS])
@pytest.mark.parametrize("seed", range(4))
def test_the_pruned_search_finds_what_a_full_one_does(seed, channels):
    rng = np.random.default_rng(seed)
    parts = rng.standard_t(4, (7, ROWS, COLUMNS, channels)).astype(np.float32)
    metric = FILTER_METRIC._replace(noise=np.resize(FILTER_METRIC.noise, channels), weights=np.ones(channels))
    memory = MemoryBank.of(parts[1:], metric)
    ignored = rng.random((ROWS, COLUMNS)) < 0.2 * seed
    known = memory.cells.transpose(0, 1, 3, 2).reshape(ROWS, 1, -1, channels)
    cells = ((parts[0] - memory.mean) @ memory.whitening)[:, :, None]
    distances = (np.linalg.norm(cells - known, axis=3).min(axis=2) * ~ignored).ravel()
    order = np.argsort(-distances)
    areas = np.diff(np.minimum(np.cumsum((order // COLUMNS + 0.5) / ROWS), 4), prepend=0)
    found = memory.anomaly(parts[0], ignored, distances[order[30]] + 1e-4)
    assert found.distance == pytest.approx(areas @ distances[order] / 4, rel=1e-4)
    assert found.cells[:30].tolist() == order[:30].tolist()


def cell_means(samples, side=4):
    return samples.reshape(ROWS, side, COLUMNS, side).mean(axis=(1, 3))


def blurred_rings(rings, sigma, reach):
    """Blur with the ends of each ring joined."""
    wrapped = np.pad(rings, [(0, 0), (reach, reach)], "wrap")
    size = (2 * reach + 1,) * 2
    return cv2.GaussianBlur(wrapped, size, sigma, borderType=cv2.BORDER_REPLICATE)[:, reach:-reach]


def slow_texture(luma):
    for sigma in (0.7, 1.5, 3.0):
        here = blurred_rings(luma, sigma, round(2.5 * sigma))
        padded = np.pad(here, [(1, 1), (0, 0)], "edge")
        pairs = (padded[2:], padded[:-2]), (np.roll(here, -1, axis=1), np.roll(here, 1, axis=1))
        yield from (cell_means(np.abs(a - b)) * sigma / 2 for a, b in pairs)
        yield from (cell_means(np.abs(a + b - 2 * here)) * sigma**2 for a, b in pairs)


def random_rings(channels):
    coarse = np.random.default_rng(0).integers(0, 256, (RINGS // 2, ANGLES // 2, channels), np.uint8)
    return np.atleast_3d(cv2.resize(coarse, (ANGLES, RINGS)))


@pytest.mark.parametrize("channels", [1, 4])
def test_the_cells_features_match_a_slow_twin(channels):
    rings = random_rings(channels)
    blue, green, red = (ROOT_LEVELS[rings[..., c % channels]].astype(float) for c in range(3))
    luma = 0.114 * blue + 0.587 * green + 0.299 * red
    colours = [luma, red - green, blue - (red + green) / 2, luma]
    expected = np.array([*map(cell_means, colours), *slow_texture(luma)])
    expected[TEXTURE - 1] -= expected[0].mean(axis=1, keepdims=True)
    half = cv2.resize(blurred_rings(luma, 1.5, 4), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    look = Look.of(Rings(rings, None, None))
    assert np.allclose(look.cells.transpose(1, 0, 2)[:PRINT], expected, atol=1e-4)
    assert np.allclose(look.spectrum, np.fft.rfft(half - blurred_rings(half, 3.0, 8))[:, 1:], atol=2e-3)


def test_a_rotated_print_is_aligned_with_the_usual_one():
    rings = random_rings(4)
    usual, turned = (Look.of(Rings(np.roll(rings, shift, axis=1), None, None)) for shift in (0, 50))
    difference, strength = turned.features(usual.spectrum, 1.0)[..., PRINT:SPECKS].transpose(2, 0, 1)
    pattern = np.fft.irfft(np.pad(turned.spectrum, [(0, 0), (1, 0)]))
    assert difference.max() < 1e-3
    assert np.allclose(strength, cell_means(np.abs(pattern), 2), atol=1e-3)


def test_an_outline_gives_the_ellipse_with_its_moments():
    oval = Circle(50, 60, 30, oval=4 + 3j)
    like = Circle.fitted_to_polygon(oval.outline(400)[::-1])
    assert (*like[:3], like.oval) == pytest.approx((50, 60, 30, 4 + 3j), abs=0.01)


def test_a_model_of_format_version_1_scores_as_it_did():
    pipeline = lastream.Pipeline({"part": {"appearance": {"model": ROOT / "config/examples/disc.appearance.json"}}})
    parts = [pipeline.inspect(picture(tablet, 1, fault)).parts[0] for fault in ("", "speck", "tint")]
    assert [part.values["appearance_score"] for part in parts] == pytest.approx([0.929, 16.135, 6.681], rel=0.05)
