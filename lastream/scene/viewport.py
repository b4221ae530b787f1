"""The region of the image in which objects are looked for, and conversions between the two.

The *image* is the camera's whole frame. The *picture* is the region, cut out and rectified.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lastream.calibration.model import Calibration
from lastream.detection.detections import Detection, Detections, outline_detection
from lastream.imaging.rectification import Rectification, ViewSettings
from lastream.measurement.material import BeltMarks
from lastream.scene.segmentation.pattern import BeltPattern, MarkPredictor
from lastream.tracking.zone import BeltEdges, Region
from lastream.values.frame import Frame
from lastream.values.geometry import Circle, Roi
from lastream.values.part import Contour

MIN_SIDE_PX = 16
BORDER_CELLS = 2  # an outline this near the region's border is cut by it


class Viewport:
    """The job's region, or the whole image, rectified so that parts in an oblique view look round.

    Raises ConfigError if the calibration does not fit images of this size.
    """

    def __init__(
        self, size: tuple[int, int], region: Region | None, view: ViewSettings, calibration: Calibration | None
    ) -> None:
        self.size = size
        self.region = region
        self._view = view
        self._calibration = calibration
        self.roi = Roi(*dict(region).values()) if region else Roi(0, 0, *size)
        self._home_roi = self.roi  # before the camera moved
        self.rectification = self._rectification()

    def rectify(self, image: np.ndarray) -> np.ndarray:
        """Return the picture in which circles and objects are looked for."""
        return self.rectification.apply(image)

    def to_picture(self, predictions: np.ndarray, belt_step: complex) -> tuple[np.ndarray, complex]:
        """Convert the tracker's predictions and the belt's step, from the image's pixels to the picture's."""
        if not self.rectification.moves_points:
            return predictions, belt_step
        middle = complex(*self.roi.points(0.5)[0])
        count = len(predictions)
        places = np.concatenate([predictions["centre"], predictions["seen_at"], [middle, middle + belt_step]])
        points = self.rectification.points_from_image(places.view(float).reshape(-1, 2))
        places = points[:, 0] + 1j * points[:, 1]
        moved = predictions.copy()
        moved["centre"] = places[:count]
        moved["seen_at"] = places[count:-2]
        if count and self.rectification.oblique:
            units = self.rectification.circles_to_image([Circle(x, y, 1.0) for x, y in points[:count].tolist()])
            moved["radius"] /= [unit.radius for unit in units]
        return moved, complex(places[-1] - places[-2])

    def to_image(self, circles: list[Circle], found: Detections, cell_px: int) -> tuple[list[Circle], Detections]:
        """Convert from the picture's pixels to the image's. `cell_px` is the grid on which outlines were traced."""
        if not self.rectification.moves_points:
            return circles, found
        in_image = self.rectification.circles_to_image(circles)
        moved = dict(zip(circles, in_image, strict=True))
        border_px = BORDER_CELLS * cell_px
        objects = [self._to_image(each, [moved[rim] for rim in each.rims], border_px) for each in found.objects]
        return in_image, Detections.of(objects, found.numbers)

    def belt_marks(self, frame: Frame, pattern: BeltPattern, cell_px: int) -> BeltMarks:
        """Return where the belt's pattern lies in this frame, for positions in the image."""
        predictor = pattern.predictor(cell_px)
        marks = _MarksInImage(predictor, self.rectification)
        return BeltMarks(marks.cover, marks.copies, predictor.colour, frame)

    def ovals(self, found: Detections, track_ids: list[int | None]) -> list[Contour]:
        """Return the outline of each round object if the view is oblique, and otherwise none."""
        if not self.rectification.oblique:
            return []
        ids = dict(zip(found.numbers, track_ids, strict=True))
        rounds = ((n, detection) for n, detection in enumerate(found.objects) if detection.outline is None)
        return [Contour(ids[n], self.rectification.oval(detection.rims[0])) for n, detection in rounds]

    def beside_belt(self, belt: BeltEdges | None) -> np.ndarray | None:
        """Return a mask of the picture's pixels that lie beyond the belt's edges."""
        left, top, width, height = self.roi
        return self.rectify(belt.outside_mask(left + width, top + height)) if belt else None

    def move(self, step: complex, from_home: complex) -> complex:
        """Follow a camera that has moved by `step`. Return how far the scene has moved within the picture."""
        home = self._home_roi
        left, width = _moved_span(home.left, home.width, round(from_home.real), self.size[0])
        top, height = _moved_span(home.top, home.height, round(from_home.imag), self.size[1])
        before = self.rectification
        middle = self.roi.points(0.5)
        self.roi = Roi(left, top, width, height)
        if self.region:
            self.region = Region(x_px=left, y_px=top, width_px=width, height_px=height)
        self.rectification = self._rectification()
        now = self.rectification.points_from_image(np.add(middle, (step.real, step.imag)))
        return complex(*(now - before.points_from_image(middle))[0])

    def _rectification(self) -> Rectification:
        """Rectify by the calibration, which is more exact, if it shows a steep tilt, and else by the `view` section."""
        calibration = self._calibration
        if calibration and not calibration.uniform:
            calibration.check_size(*self.size)
            if rectification := Rectification.from_plane(self.roi, calibration.to_mm):
                return rectification
        return Rectification.from_settings(self.roi, self._view)

    def _to_image(self, detection: Detection, rims: list[Circle], border_px: float) -> Detection:
        if detection.outline is None:
            attached = None if detection.attached is None else self.rectification.points_to_image(detection.attached)
            return Detection(complex(rims[0].x, rims[0].y), detection.radius, rims, attached=attached)
        outline = self.rectification.points_to_image(detection.outline)
        first, *_, last = self.roi.points(0, 1)
        # In a rectified picture the region's border runs through the inside, where the cells do not show it.
        meets_border = self.rectification.oblique and min((outline - first).min(), (last - outline).min()) < border_px
        return outline_detection(outline, rims, detection.cut or bool(meets_border), detection.faint)


def _moved_span(start: int, length: int, shift: int, limit: int) -> tuple[int, int]:
    """Return the start and length of a shifted span, clipped to the image. One that fills the image does not move."""
    if length == limit:
        return start, length
    first = min(max(start + shift, 0), limit - MIN_SIDE_PX)
    return first, max(min(start + shift + length, limit) - first, MIN_SIDE_PX)


class _MarksInImage(NamedTuple):
    """Wraps a predictor of the belt's marks, which works in the picture, so that it takes and gives image positions."""

    predictor: MarkPredictor
    rectification: Rectification

    def cover(self, positions: np.ndarray) -> np.ndarray:
        return self.predictor.on_marks(self._in_picture(positions)).reshape(positions.shape)

    def copies(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, in_view = self.predictor.copies_of(self._in_picture(positions))
        if self.rectification.moves_points:
            points = self.rectification.points_to_image(points.reshape(-1, 2))
        return points.view(np.complex64).reshape(*positions.shape, -1), in_view.reshape(positions.shape)

    def _in_picture(self, positions: ArrayLike) -> np.ndarray:
        points = np.ascontiguousarray(positions, complex).view(float).reshape(-1, 2)
        return self.rectification.points_from_image(points) if self.rectification.moves_points else points
