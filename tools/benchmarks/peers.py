"""Other detectors, to compare lastream with. Each takes a frame as the camera gives it, and returns rows of x, y, r."""

import sys
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from tools.benchmarks.belts import points_on

Finder = Callable[[np.ndarray], Sequence[Sequence[float]]]
Radii = tuple[int, int]
_MIN_AXIS_RATIO = 0.85  # short over long, for an ellipse to count as a circle


def grey(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def hough(radii: Radii, alt: bool) -> Finder:
    """HoughCircles, with the thresholds that did best on the simulated belt."""
    if alt:
        method = cv2.HOUGH_GRADIENT_ALT
        options = {"dp": 1.5, "param1": 300, "param2": 0.85, "minDist": radii[0]}
    else:
        method = cv2.HOUGH_GRADIENT
        options = {"dp": 1, "param1": 150, "param2": 24, "minDist": 2 * radii[0]}

    def find(image: np.ndarray) -> list[list[float]]:
        smooth = cv2.GaussianBlur(grey(image), (5, 5), 0)
        found = cv2.HoughCircles(smooth, method, minRadius=radii[0], maxRadius=radii[1], **options)
        return [] if found is None else found.reshape(-1, 3).tolist()

    return find


def edcircles(radii: Radii, gradient_threshold: int, roundness: float = _MIN_AXIS_RATIO) -> Finder:
    """OpenCV's EDCircles. Its default threshold is 20. A higher one is faster, and loses faint rims."""
    if not hasattr(cv2, "ximgproc"):
        sys.exit("EDCircles needs OpenCV's contrib modules: uv run --with opencv-contrib-python-headless ...")
    detector = cv2.ximgproc.createEdgeDrawing()
    settings = cv2.ximgproc.EdgeDrawing.Params()
    settings.GradientThresholdValue = gradient_threshold
    detector.setParams(settings)

    def find(image: np.ndarray) -> np.ndarray:
        detector.detectEdges(grey(image))
        found = detector.detectEllipses()
        table = np.zeros((0, 6)) if found is None else np.reshape(found, (-1, 6))
        axes = (
            table[:, 3:5] + table[:, 2:3]
        )  # the half-axes; a circle's row has zeros for those, and an ellipse's for the radius
        radius = axes.mean(axis=1)
        keep = (axes.min(axis=1) >= roundness * axes.max(axis=1)) & (radius >= radii[0]) & (radius <= radii[1])
        return np.column_stack([table[:, :2], radius])[keep]

    return find


def contours(radii: Radii, level: int = 120) -> Finder:
    """A fixed threshold, findContours and an ellipse for each outline: it needs separate parts on a plain belt."""

    def find(image: np.ndarray) -> list[tuple[float, float, float]]:
        binary = cv2.threshold(grey(image), level, 255, cv2.THRESH_BINARY)[1]
        outlines = cv2.findContours(binary, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        boxes = [cv2.fitEllipse(outline) for outline in outlines if len(outline) > 4 * radii[0]]
        circles = [(*centre, sum(axes) / 4) for centre, axes, _ in boxes if min(axes) >= _MIN_AXIS_RATIO * max(axes)]
        return [circle for circle in circles if radii[0] <= circle[2] <= radii[1]]

    return find


def tracked_count(images: Sequence[np.ndarray], line: str, radii: Radii, threshold: int, blur_px: int) -> int:
    """Count crossings of a line, such as x=560, with EDCircles' circles and ovals, ByteTrack and supervision."""
    import supervision  # these two are heavy, and only this peer needs them
    from trackers import ByteTrackTracker

    find = edcircles(radii, threshold, roundness=0.0)
    tracker = ByteTrackTracker()
    ends = [supervision.Point(end.real, end.imag) for end in points_on(line, (0, max(images[0].shape)))]
    zone = supervision.LineZone(*ends, [supervision.Position.CENTER])
    for image in images:
        circles = np.asarray(find(cv2.GaussianBlur(grey(image), (blur_px, blur_px), 0)))
        corners = np.hstack([circles[:, :2] - circles[:, 2:], circles[:, :2] + circles[:, 2:]])
        boxes = supervision.Detections(corners, confidence=np.ones(len(circles)), class_id=np.zeros(len(circles), int))
        tracks = tracker.update(boxes.with_nms(0.4))
        zone.trigger(tracks[tracks.tracker_id >= 0])
    return abs(zone.in_count - zone.out_count)


def canny(image: np.ndarray) -> list[list[float]]:
    """Only find edges, as a yardstick for how time grows with the size of the frame."""
    cv2.Canny(grey(image), 100, 200)
    return []
