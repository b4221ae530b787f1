"""`teach --example`: from a box round one part to a first model of it."""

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

LEAST_SIDE_PX = 8
BOX_SPREAD = 0.12  # of the radius: how far a part's size and shape may be from those of the ellipse in its box
TOO_ROUGH = "The example is too oval or ragged to gauge. To judge the look, teach again with this job as --config."
MIN_OVERLAP = 0.5  # of the box and the part's own, as intersection over union
LEAST_RADIUS_SHARE = 0.7  # of the example's radius; the detector must look for parts this small


class BoxedPart(NamedTuple):
    """A box round one part, in the image's pixels."""

    frame: int
    left: float
    top: float
    width: float
    height: float

    @classmethod
    def of(cls, example: Sequence[float] | str) -> Self:
        """From the command's text, or from five numbers. Raises InputError."""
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
        """
        >>> BoxedPart.parse("12: 40, 30, 64, 48.5")
        BoxedPart(frame=12, left=40.0, top=30.0, width=64.0, height=48.5)
        """
        number = r"\s*(-?\d{1,6}(?:\.\d+)?)\s*"
        if not (match := re.fullmatch(rf"\s*(\d{{1,9}})\s*:{number},{number},{number},{number}", text, re.ASCII)):
            raise InputError(
                f"--example must be FRAME:X,Y,WIDTH,HEIGHT, as in 120:340,200,64,48, not '{text[:60]}'. "
                "Frames count from 0, and X and Y are the box's top left corner in pixels."
            )
        return cls(int(match[1]), *map(float, match.groups()[1:])).checked()

    def checked(self) -> Self:
        if min(self.width, self.height) < LEAST_SIDE_PX:
            raise InputError(f"The box of --example must be at least {LEAST_SIDE_PX} px wide and high.")
        if abs(self.ellipse.oval) >= MAX_OVALITY * self.ellipse.radius:
            raise InputError("The box of --example is too long and thin for a round or oval part. Box one part.")
        return self

    @property
    def ellipse(self) -> Circle:
        x, y = self.left + self.width / 2, self.top + self.height / 2
        return Circle(x, y, (self.width + self.height) / 4, oval=(self.width - self.height) / 4)


def with_example(config: Config, example: BoxedPart, image: np.ndarray) -> tuple[Config, bool]:
    """The configuration with a model of the example, and whether an outline was found that fills its box."""
    viewport = Viewport((image.shape[1], image.shape[0]), config.counting.region, config.view, Job(config).calibration)
    boxed = _in_picture(example.ellipse, viewport)
    least, detector = max(math.floor(LEAST_RADIUS_SHARE * boxed.radius), LEAST_RADIUS), config.detector
    if least < detector.min_radius_px and "min_radius_px" not in detector.model_fields_set:
        detector = detector.model_copy(update={"min_radius_px": least})
    radii = detector.min_radius_px, detector.max_radius_px
    if not (radii[0] <= boxed.half_axes[0] and boxed.radius <= (radii[1] or math.inf)):
        raise InputError(
            f"The example has a radius of {boxed.radius:.0f} px, which detector.min_radius_px or max_radius_px "
            "rules out. Remove them from the configuration."
        )
    finder = Finder(*radii, seed=0)  # so that the kind of job does not depend on the seed
    rims = finder.find(viewport.rectify(image), 0, NO_HINTS)
    spreads = dict.fromkeys(("radius_spread_px", "oval_spread_px"), BOX_SPREAD * boxed.radius)
    loose = _model_of(boxed, finder.pyramid).model_copy(update=spreads)
    PartModel(finder.model, loose).compare_with_background(finder.pyramid, rims, finder.rng)
    found = Sightings(gives_ovals=True).read(finder.find_more())
    best = max(found, key=lambda each: _overlap(each, boxed), default=None)
    is_found = best is not None and _overlap(best, boxed) >= MIN_OVERLAP
    model = _model_of(best, finder.pyramid) if best and is_found else loose
    return config.model_copy(update={"detector": detector, "part_model": model}), is_found


def is_rough(example: PartModelSettings) -> bool:
    """Whether a stream of such parts is only to be counted, as their rims cannot be gauged."""
    return example.crisp_share < 1


def for_counting(config: Config, samples: Sequence[Sample]) -> Config:
    """A job that only counts has no scene, and needs a part model. That is None if the samples give none."""
    return config.model_copy(update={"part_model": config.part_model or _model_of_stills(samples), "scene": None})


def _model_of_stills(samples: Sequence[Sample]) -> PartModelSettings | None:
    """The part model, which a stream learns as it runs, fitted to the parts in stills."""
    model, make_planes = PartModel(np.zeros(1, MODEL)), PlaneMaker()
    views = [sample.view for sample in sort_by_size(samples)[0] if sample.view] if samples else []
    for key, view in enumerate(views, 1):
        planes = make_planes(view.frame.image)
        rims = _as_rims(view.part.ellipse)
        rims["key"] = key
        model.add_views(PyramidMaker(planes.shape, LEVELS)(planes), rims)
    return model.settings


def _in_picture(ellipse: Circle, viewport: Viewport) -> Circle:
    """Raises InputError if its centre lies outside the region."""
    left, top, width, height = viewport.roi
    if not (left <= ellipse.x < left + width and top <= ellipse.y < top + height) or ellipse.radius > max(
        width, height
    ):
        where = "counting.region" if viewport.region else f"the {width}x{height} image"
        raise InputError(f"The box of --example lies outside {where}. Give its top left corner, width and height.")
    outline = complex(ellipse.x, ellipse.y) + ellipse.radius * AROUND + ellipse.oval * AROUND.conj()
    points = viewport.rectification.points_from_image(outline.view(float).reshape(-1, 2)) @ [1, 1j]
    centre, turned, oval = points.mean(), (points * AROUND.conj()).mean(), (points * AROUND).mean()
    return Circle(centre.real, centre.imag, abs(turned), score=0.0, oval=oval * turned / abs(turned))


def _model_of(part: Circle, pyramid: Pyramid) -> PartModelSettings:
    model = PartModel(np.zeros(1, MODEL))
    model.add_views(pyramid, _as_rims(part))
    assert model.settings
    return model.settings


def _as_rims(part: Circle) -> np.ndarray:
    rims = np.zeros(1, RIM)
    rims["centre"], rims["radius"], rims["oval"] = complex(part.x, part.y), part.radius, part.oval
    rims["coverage"], rims["visible"] = part.score, 1.0
    return rims


def _overlap(a: Circle, b: Circle) -> float:
    """Of their boxes, as intersection over union."""
    lows, highs = (np.array([side(each.outline(), axis=0) for each in (a, b)]) for side in (np.min, np.max))
    shared = np.maximum(highs.min(axis=0) - lows.max(axis=0), 0).prod()
    return float(shared / ((highs - lows).prod(axis=1).sum() - shared))
