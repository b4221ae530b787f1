"""Makes a part model, by which the detector finds the part: from the box of `teach --example`, or from stills."""

import math
import operator
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from lastream.config import Config
from lastream.config.job import Job
from lastream.detection.ellipse import AROUND, MAX_OVALITY
from lastream.detection.finder import NO_HINTS, Finder
from lastream.detection.hints import Sightings
from lastream.detection.part_model import PartModel, PartModelSettings
from lastream.detection.rim import LEAST_RADIUS, RIM
from lastream.detection.tones import MODEL
from lastream.imaging.planes import PlaneMaker
from lastream.imaging.pyramid import LEVELS, Pyramid, PyramidMaker
from lastream.scene.viewport import Viewport
from lastream.teaching.samples import Sample, sort_by_size
from lastream.values.errors import InputError
from lastream.values.geometry import Circle

MIN_BOX_SIDE_PX = 8
BOX_SPREAD = 0.12  # in radii: how far a part's size and shape may be from those of the ellipse in its box
MIN_OVERLAP = 0.5  # of the user's box and that of the outline found, as intersection over union
MIN_RADIUS_SHARE = 0.7  # of the example's radius; the detector must look for parts this small
TOO_ROUGH = "The example is too oval or ragged to gauge. To judge the look, teach again with this job as --config."


class BoxedPart(NamedTuple):
    """A box round one part, in the image's pixels."""

    frame: int  # counted from 0
    left: float
    top: float
    width: float
    height: float

    @classmethod
    def of(cls, example: Sequence[float] | str) -> Self:
        """Read the command's text, or five numbers. Raises InputError."""
        if isinstance(example, str):
            return cls.parse(example)
        try:
            frame, *box = example
            boxed = cls(operator.index(frame), *map(float, box))  # type: ignore[arg-type]
        except (TypeError, ValueError):
            boxed = None
        if boxed is None or boxed.frame < 0 or not all(map(math.isfinite, boxed)):
            raise InputError(
                f"`example` must be (frame, x, y, width, height), as in (0, 340, 200, 64, 48), not {example!r:.60}. "
                "Frames count from 0, and x and y are the box's top left corner in pixels."
            )
        return boxed.checked()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read the text of --example. Raises InputError.

        >>> BoxedPart.parse("12: 40, 30, 64, 48.5")
        BoxedPart(frame=12, left=40.0, top=30.0, width=64.0, height=48.5)
        """
        number = r"\s*(-?\d{1,6}(?:\.\d+)?)\s*"
        match = re.fullmatch(rf"\s*(\d{{1,9}})\s*:{number},{number},{number},{number}", text, re.ASCII)
        if not match:
            raise InputError(
                f"--example must be FRAME:X,Y,WIDTH,HEIGHT, as in 120:340,200,64,48, not '{text[:60]}'. "
                "Frames count from 0, and X and Y are the box's top left corner in pixels."
            )
        return cls(int(match[1]), *map(float, match.groups()[1:])).checked()

    def checked(self) -> Self:
        """Return this box, or raise InputError if it cannot be round one part."""
        if min(self.width, self.height) < MIN_BOX_SIDE_PX:
            raise InputError(f"The box of --example must be at least {MIN_BOX_SIDE_PX} px wide and high.")
        if abs(self.ellipse.oval) >= MAX_OVALITY * self.ellipse.radius:
            raise InputError("The box of --example is too long and thin for a round or oval part. Box one part.")
        return self

    @property
    def ellipse(self) -> Circle:
        """The upright ellipse that fills the box."""
        x, y = self.left + self.width / 2, self.top + self.height / 2
        return Circle(x, y, (self.width + self.height) / 4, oval=(self.width - self.height) / 4)


def with_example(config: Config, example: BoxedPart, image: np.ndarray) -> tuple[Config, bool]:
    """Return the configuration with a part model of the example, and whether an outline was found that fills its box.

    If none was, the model is that of the ellipse in the box. Raises InputError.
    """
    viewport = Viewport((image.shape[1], image.shape[0]), config.counting.region, config.view, Job(config).calibration)
    boxed = _rectified(example.ellipse, viewport)
    detector = config.detector
    needed_radius_px = max(math.floor(MIN_RADIUS_SHARE * boxed.radius), LEAST_RADIUS)
    if needed_radius_px < detector.min_radius_px and "min_radius_px" not in detector.model_fields_set:
        detector = detector.model_copy(update={"min_radius_px": needed_radius_px})
    if boxed.half_axes[0] < detector.min_radius_px or boxed.radius > (detector.max_radius_px or math.inf):
        raise InputError(
            f"The example has a radius of {boxed.radius:.0f} px, which detector.min_radius_px or max_radius_px "
            "rules out. Remove them from the configuration."
        )
    # The seed is fixed, so that whether the job counts or judges does not depend on it.
    finder = Finder(detector.min_radius_px, detector.max_radius_px, seed=0)
    rims = finder.find(viewport.rectify(image), 0, NO_HINTS)
    spreads = dict.fromkeys(("radius_spread_px", "oval_spread_px"), BOX_SPREAD * boxed.radius)
    box_model = _model_of(boxed, finder.pyramid).model_copy(update=spreads)
    PartModel(finder.model, box_model).compare_with_background(finder.pyramid, rims, finder.rng)
    outlines = Sightings(gives_ovals=True).read(finder.find_more())
    best = max(outlines, key=lambda outline: _box_overlap(outline, boxed), default=None)
    is_found = best is not None and _box_overlap(best, boxed) >= MIN_OVERLAP
    model = _model_of(best, finder.pyramid) if best and is_found else box_model
    return config.model_copy(update={"detector": detector, "part_model": model}), is_found


def is_rough(example: PartModelSettings) -> bool:
    """Return whether such parts are not always crisp circles, so that their rims cannot be gauged."""
    return example.crisp_share < 1


def for_counting(config: Config, samples: Sequence[Sample]) -> Config:
    """Return the configuration of a job that only counts: with a part model, if one can be had, and no scene."""
    return config.model_copy(update={"part_model": config.part_model or _model_of_stills(samples), "scene": None})


def _model_of_stills(samples: Sequence[Sample]) -> PartModelSettings | None:
    """Fit a part model to the parts in stills. A stream's pipeline learns its own as it runs."""
    model = PartModel(np.zeros(1, MODEL))
    make_planes = PlaneMaker()
    parts = sort_by_size(samples).parts if samples else []
    views = [sample.view for sample in parts if sample.view]
    for key, view in enumerate(views, 1):
        planes = make_planes(view.frame.image)
        rims = _as_rims(view.part.ellipse)
        rims["key"] = key
        model.add_views(PyramidMaker(planes.shape, LEVELS)(planes), rims)
    return model.settings


def _rectified(ellipse: Circle, viewport: Viewport) -> Circle:
    """Map an ellipse from the camera's image to the picture that the detector gets.

    Raises InputError if it lies outside the region.
    """
    left, top, width, height = viewport.roi
    is_inside = left <= ellipse.x < left + width and top <= ellipse.y < top + height
    if not is_inside or ellipse.radius > max(width, height):
        where = "counting.region" if viewport.region else f"the {width}x{height} image"
        raise InputError(f"The box of --example lies outside {where}. Give its top left corner, width and height.")
    outline = complex(ellipse.x, ellipse.y) + ellipse.radius * AROUND + ellipse.oval * AROUND.conj()
    points = viewport.rectification.points_from_image(outline.view(float).reshape(-1, 2)) @ [1, 1j]
    # The outline's Fourier terms 0, 1 and -1 are its centre, its radius with a phase, and its ovality.
    centre = points.mean()
    turned_radius = (points * AROUND.conj()).mean()
    oval = (points * AROUND).mean() * turned_radius / abs(turned_radius)
    return Circle(centre.real, centre.imag, abs(turned_radius), score=0.0, oval=oval)


def _model_of(part: Circle, pyramid: Pyramid) -> PartModelSettings:
    """Return the part model that one view of one part gives."""
    model = PartModel(np.zeros(1, MODEL))
    model.add_views(pyramid, _as_rims(part))
    assert model.settings
    return model.settings


def _as_rims(part: Circle) -> np.ndarray:
    """Return the part as an array of one of the detector's rim records."""
    rims = np.zeros(1, RIM)
    rims["centre"] = complex(part.x, part.y)
    rims["radius"] = part.radius
    rims["oval"] = part.oval
    rims["coverage"] = part.score
    rims["visible"] = 1.0
    return rims


def _box_overlap(a: Circle, b: Circle) -> float:
    """Return the intersection over union of the two outlines' bounding boxes."""
    outlines = a.outline(), b.outline()
    lows = np.array([outline.min(axis=0) for outline in outlines])
    highs = np.array([outline.max(axis=0) for outline in outlines])
    intersection = np.maximum(highs.min(axis=0) - lows.max(axis=0), 0).prod()
    union = (highs - lows).prod(axis=1).sum() - intersection
    return float(intersection / union)
