"""What the station has learned of its part: its size at each place in the picture, its shape and its tones."""

import cmath
import math
from functools import cache
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from lastream.detection.part_statistics import (
    MAX_LOBES,
    SAME_SIZE,
    STATISTICS,
    TONE_SLACK,
    VIEW,
    VIEWS_AT_ONCE,
    choose_due,
    estimate,
    read_views,
)
from lastream.detection.rim import RIM
from lastream.detection.tones import MODEL, set_odds
from lastream.imaging.planes import PlaneMaker
from lastream.imaging.pyramid import Pyramid, PyramidMaker
from lastream.values.settings import Settings

_VIEWS_KEPT = 192
_CLEAN_IN_STILL, _SAME_SIZE_IN_STILL = 0.7, 0.55  # one picture has few views, so it is less choosy than a stream
_USUAL_COVER = 0.08  # the share of a still that its clean parts cover
_LONGEST_REST_FRAMES = 24  # the model is renewed less often as it settles

_Triple = tuple[float, float, float]
_Spread = Annotated[float, Field(ge=0, le=10_000)]
_Place = Annotated[float, Field(ge=-100_000, le=100_000)]
_Slope = Annotated[float, Field(ge=-1, le=1)]


class PartModelSettings(Settings):
    """The `part_model` section, which `lastream teach` writes. Spreads are standard deviations."""

    format_version: Annotated[Literal[1, "1", 2, "2"], Field(description="Of this section.")] = 2
    parts: int = Field(ge=1, le=10**15, description="How many parts it was learned from.")
    radius_px: float = Field(ge=3, le=32_000, description="The mean of the two half-axes.")
    radius_spread_px: _Spread = 0.0
    centre_px: tuple[_Place, _Place] = Field(default=(0.0, 0.0), description="Where a part has that radius.")
    radius_slope: tuple[_Slope, _Slope] = Field(default=(0.0, 0.0), description="Its growth for each pixel in x and y.")
    oval_ratio: float = Field(default=1.0, ge=0.2, le=1, description="The short axis over the long one, on average.")
    oval_angle_deg: float = Field(default=0.0, ge=-180, le=180)
    oval_spread_px: _Spread = 0.0
    crisp_share: float = Field(default=0.0, ge=0, le=1, description="Of the views: those that were crisp circles.")
    tones: tuple[_Triple, _Triple] = Field(
        description="The look of the middle of the face, and of a ring near its rim."
    )
    tone_covariances: tuple[tuple[_Triple, _Triple, _Triple], tuple[_Triple, _Triple, _Triple]]

    @model_validator(mode="after")
    def _check(self) -> Self:
        covariances = np.array(self.tone_covariances)
        least = np.linalg.eigvalsh(covariances + np.diag(TONE_SLACK**2) / 2).min()
        if least <= 0 or max(np.abs(covariances).max(), np.abs(self.tones).max()) > 100:
            raise ValueError("the tones are not as `lastream teach` wrote them. Teach again, or remove the section")
        return self

    @property
    def oval(self) -> complex:
        """As a share of the radius."""
        return cmath.rect((1 - self.oval_ratio) / (1 + self.oval_ratio), 2 * math.radians(self.oval_angle_deg))


class PartModel:
    """Learns from the latest views of parts. With a taught model, only parts of about its size count.

    It keeps `record`, one MODEL, up to date for the kernels.
    """

    def __init__(self, record: np.ndarray, taught: PartModelSettings | None = None) -> None:
        self._record = record
        record.view(np.uint8)[:] = 0
        self._taught = _as_statistics(taught)
        self._learned = np.zeros(1, STATISTICS)
        self._views = np.zeros(_VIEWS_KEPT, VIEW)  # a ring buffer
        self._views_seen = 0
        self._due = np.zeros(VIEWS_AT_ONCE + 1, RIM)
        self._size_range = SAME_SIZE
        self._rest_frames = 0
        self.is_known = False
        if taught:
            self._estimate()

    @property
    def settings(self) -> PartModelSettings | None:
        """What a job needs to start from this model."""
        return _as_settings(self._learned[0]) if self.is_known else None

    def learn_from_frame(self, pyramid: Pyramid, rims: np.ndarray, rng: np.ndarray) -> None:
        """Learn from the rims of a stream's frame. Only those with a key, which are confirmed parts, are viewed."""
        self._rest_frames -= 1
        if self._rest_frames > 0:
            return
        count = choose_due(rims, self._views[: self._views_seen], self._record, self._due)
        if count:
            self.add_views(pyramid, self._due[:count])
        self.compare_with_background(pyramid, rims, rng)
        if self.is_known and not self._record["is_needed"][0]:
            self._rest_frames = 5 * _LONGEST_REST_FRAMES
        else:
            self._rest_frames = min(self._views_seen // 4, _LONGEST_REST_FRAMES)

    def learn_from_picture(self, pyramid: Pyramid, rims: np.ndarray, rng: np.ndarray) -> bool:
        """Learn from the clean outlines of a still, if several are alike. Gives whether it has learned the part."""
        clean = _alike_outer_rims(rims)
        if not len(clean):
            return False
        self._size_range = _SAME_SIZE_IN_STILL
        clean["key"] = 1 + np.arange(len(clean))
        self.add_views(pyramid, clean, may_be_crisp=False)
        self.compare_with_background(pyramid, rims, rng)
        covered = np.pi * np.square(clean["radius"]).sum() / pyramid.levels[0][0].size
        self._record["crowding"] = np.clip(np.log(covered / _USUAL_COVER), -0.5, 2)
        return True

    def add_views(self, pyramid: Pyramid, rims: np.ndarray, may_be_crisp: bool = True) -> None:
        """Read the tones of these rims, which are of whole parts in this picture, and estimate the model again."""
        read_views(pyramid, rims, may_be_crisp, self._views, self._views_seen)
        self._views_seen += len(rims)
        if self._views_seen:
            self._estimate()

    def compare_with_background(self, pyramid: Pyramid, rims: np.ndarray, rng: np.ndarray) -> None:
        """Work out the odds of each tone anew. The background is what lies outside `rims` in this picture."""
        if self.is_known:
            set_odds(pyramid, rims, self._record, rng)

    def _estimate(self) -> None:
        estimate(self._views[: self._views_seen], self._size_range, self._taught, self._learned, self._record)
        self.is_known = True


def _alike_outer_rims(rims: np.ndarray) -> np.ndarray:
    """The clean rims of a still that are no bore of another, and that share their size with two more such."""
    clean = rims.compress((rims["coverage"] >= _CLEAN_IN_STILL) & (rims["lobes"] < MAX_LOBES))
    clean = clean.take(np.argsort(-clean["radius"], kind="stable")[:_VIEWS_KEPT])
    ratios = clean["radius"][:, None] / clean["radius"]
    distances = np.abs(clean["centre"][:, None] - clean["centre"])
    is_inside = (ratios < 1) & (ratios > 1 / 4) & (distances < 0.5 * clean["radius"])
    is_outer = ~is_inside.any(axis=1)
    alike = (is_outer & (np.abs(np.log(ratios)) < SAME_SIZE)).sum(axis=1)
    return clean.compress(is_outer & (alike >= 3))


def _as_statistics(taught: PartModelSettings | None) -> np.ndarray:
    """One STATISTICS, which is all zeros if nothing was taught."""
    statistics = np.zeros(1, STATISTICS)
    if taught:
        statistics["parts"] = taught.parts
        statistics["centre"] = complex(*taught.centre_px)
        statistics["radius"] = taught.radius_px
        statistics["slope"] = complex(*taught.radius_slope)
        statistics["radius_variance"] = (taught.radius_spread_px / taught.radius_px) ** 2
        statistics["oval"] = taught.oval
        statistics["oval_variance"] = (taught.oval_spread_px / taught.radius_px) ** 2
        statistics["crisp_share"] = taught.crisp_share
        statistics["tone"] = taught.tones
        statistics["tone_covariance"] = taught.tone_covariances
    return statistics


def _as_settings(learned: np.void) -> PartModelSettings:
    """Adding 0.0 keeps "-0.0" out of the job file."""
    radius = float(learned["radius"])
    centre = complex(learned["centre"])
    slope = complex(learned["slope"])
    oval = complex(learned["oval"])
    return PartModelSettings(
        parts=int(learned["parts"]),
        radius_px=round(radius, 2),
        radius_spread_px=round(radius * math.sqrt(learned["radius_variance"]), 2),
        centre_px=(round(centre.real, 1), round(centre.imag, 1)),
        radius_slope=(round(slope.real, 4) + 0.0, round(slope.imag, 4) + 0.0),
        oval_ratio=round((1 - abs(oval)) / (1 + abs(oval)), 3),
        oval_angle_deg=round(math.degrees(cmath.phase(oval)) / 2, 1),
        oval_spread_px=round(radius * math.sqrt(learned["oval_variance"]), 2),
        crisp_share=round(float(learned["crisp_share"]), 2),
        tones=(learned["tone"].round(4) + 0.0).tolist(),
        tone_covariances=(learned["tone_covariance"].round(6) + 0.0).tolist(),
    )


@cache
def exercise_part_model() -> np.ndarray:
    """Run each kernel once, so that none compiles in mid-stream. Returns the MODEL of a rough part."""
    planes = PlaneMaker()(np.zeros((64, 64), np.uint8))
    pyramid = PyramidMaker(planes.shape, 1)(planes)
    rims = np.zeros(1, RIM)
    rims["centre"] = 32 + 32j
    rims["radius"] = 20
    models = np.zeros(1, MODEL)
    model = PartModel(models)
    model.add_views(pyramid, rims, may_be_crisp=False)
    model.learn_from_frame(pyramid, rims, np.ones(1, np.uint64))
    return models
