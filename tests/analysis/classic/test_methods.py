import subprocess
import sys

import cv2
import numpy as np
import pytest

import lastream
from lastream.analysis.classic import problem
from lastream.detector import DetectorSettings, edge_map
from lastream.kernels import jit
from lastream.values.errors import InputError
from tests.runs import manifest, sim, table

pytestmark = pytest.mark.slow

DISCS = [(70.3, 80.6, 45.2), (200.5, 90.1, 60.0)]
each_method = pytest.mark.parametrize("method", ["paper", "ga", "irht", "hough"])


def picture(discs=DISCS, shape=(180, 360)):
    y, x = np.indices(shape)
    depth = np.max([radius - np.hypot(x - cx, y - cy) for cx, cy, radius in discs], axis=0)
    image = (200 - 150 * np.clip(depth + 0.5, 0, 1)).astype(np.uint8)
    cv2.fillPoly(image, [np.array([(280, 30), (345, 50), (300, 150)])], 60)
    return cv2.GaussianBlur(image, (0, 0), 0.8)


def positions(circles):
    return np.array(sorted(circle[:3] for circle in circles))


@each_method
def test_finds_the_discs_and_not_the_triangle(method):
    for seed in range(5):
        circles = lastream.detect(picture(), seed=seed, method=method)
        assert positions(circles) == pytest.approx(np.array(DISCS), abs=1.5)
        assert all(type(c) is lastream.Circle and c.score > 0.9 and c.arcs and not c.warm for c in circles)


@each_method
def test_keeps_to_the_range_of_radii(method):
    assert positions(lastream.detect(picture(), 40, 50, method=method)) == pytest.approx(np.array(DISCS[:1]), abs=1.5)


@pytest.mark.parametrize("method", ["paper", "ga", "irht"])
def test_the_seed_and_the_frame_index_alone_decide_the_result(method):
    detector = lastream.Detector(seed=1, method=method)
    first, second = detector.detect(picture()), detector.detect(picture())
    assert first == lastream.detect(picture(), seed=1, method=method.upper())
    assert second == lastream.Detector(seed=1, method=method).detect(picture(), frame_index=1) != first
    assert first != lastream.detect(picture(), seed=2, method=method)


@each_method
def test_any_image_is_taken_without_compiling_again(method):
    detector = lastream.Detector(method=method)
    signatures = jit.signature_count()
    assert len(detector.detect(np.dstack([picture().astype(np.uint16) * 16] * 3)[:, ::-1])) == 2
    for shape in [(1, 1), (1, 50), (50, 1), (6, 6), (50, 50)]:
        assert detector.detect(np.zeros(shape, np.uint8)) == []
    assert detector.detect(picture()[70:82, 20:32]) == []
    assert lastream.detect(picture(), 500, method=method) == []
    assert jit.signature_count() == signatures


def test_warming_up_hough_alone_loads_all_that_it_needs(tmp_path):
    """In a new process, since here the other methods have loaded the kernel that it shares with them."""
    np.save(tmp_path / "image.npy", picture())
    check = (
        "import sys, numpy, lastream, lastream.kernels.jit as jit; detector = lastream.Detector(method='hough');"
        "before = jit.signature_count(); circles = detector.detect(numpy.load(sys.argv[1]));"
        "assert (len(circles), jit.signature_count()) == (2, before)"
    )
    subprocess.run([sys.executable, "-c", check, tmp_path / "image.npy"], check=True)


@each_method
def test_the_search_ends_when_its_budget_is_spent(method, monkeypatch):
    image = picture([(x, y, 25) for x in (40, 110, 180) for y in (40, 110)])[:, :240]
    assert len(lastream.detect(image, max_radius=30, method=method)) == 6
    monkeypatch.setattr(problem, "BUDGET", 300_000)
    with pytest.warns(UserWarning, match="budget"):
        assert len(lastream.detect(image, max_radius=30, method=method)) < 4


def test_hough_finds_a_circle_in_an_image_that_it_shrinks():
    disc = (700.2, 500.7, 300.4)
    circles = lastream.detect(picture([disc], (1000, 1200)), 100, method="hough")
    assert positions(circles) == pytest.approx(np.array([disc]), abs=2)


def test_hough_finds_hundreds_of_circles_among_its_false_ones():
    image = np.zeros((450, 600), np.uint8)
    for x, y in np.ndindex(19, 14):
        cv2.circle(image, (25 + 30 * x, 25 + 30 * y), 11, 200, -1, cv2.LINE_AA)
    assert [c.radius for c in lastream.detect(image, method="hough")] == pytest.approx([11.5] * 19 * 14, abs=1)


@pytest.mark.parametrize("seed", range(5))
def test_a_few_circles_approximate_an_ellipse(seed):
    image = cv2.ellipse(np.full((300, 400), 200, np.uint8), (200, 150), (140, 100), 20, 0, 360, 50, -1, cv2.LINE_AA)
    y, x = np.nonzero(edge_map(image))
    circles = lastream.approximate(image, count=4, seed=seed)
    distances = np.array([np.abs(np.hypot(x - c.x, y - c.y) - c.radius) for c in circles])
    assert len(circles) == 4
    assert (distances[0] < 4).mean() < 0.6 < 0.85 < (distances.min(axis=0) < 4).mean()


@pytest.mark.parametrize("arguments", [{"count": 0}, {"count": 2.5}, {"method": "hough"}, {"min_radius": 0}])
def test_approximation_names_a_wrong_argument(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        lastream.approximate(picture(), **arguments)


@pytest.mark.parametrize("method", ["rht", "", None])
def test_the_error_for_a_wrong_method_lists_the_right_ones(method):
    with pytest.raises(InputError, match="one of la, paper, ga, irht, hough"):
        lastream.Detector(method=method)


def test_the_error_for_a_wrong_method_in_a_job_lists_the_right_ones(cli, tmp_path):
    (tmp_path / "job.yaml").write_text("detector: {method: RHT}")
    status, _, err = cli("run", "sim:", "--config", "job.yaml")
    assert status == 1
    assert all(word in err for word in ("detector.method", "'irht'"))


@each_method
def test_a_run_by_a_configured_method_replays_exactly(method, cli, tmp_path):
    job = f"detector: {{method: {method.title()}, max_radius_px: 60}}\nrecord: {{overlay: false, min_free_mb: 0}}"
    (tmp_path / "job.yaml").write_text(job)
    source = sim(frames=6, paced=False, start_fill=1, end_empty=False)
    assert cli("run", source, "--record", "--config", "job.yaml", "--out", "run").status == 0
    assert manifest(tmp_path / "run")["config"]["detector"]["method"] == method
    assert cli("replay", "run", "--fast", "--out", "again").status == 0
    assert table(tmp_path / "run/circles.csv") == table(tmp_path / "again/circles.csv") != []


def test_the_default_is_la_and_imports_no_other_method():
    assert DetectorSettings().method == "la"
    check = "import sys, lastream.station.run; sys.exit('lastream.analysis.classic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
