"""What the station has learned of its part: its size, its shape and its look.

The look is a normal distribution of tone on each of two rings of the face. Set against the tones of the background, it
gives each pixel the odds of being a part's.
"""

import cmath
import math
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from lastream.detection.automaton import uniform
from lastream.detection.ovals.ellipse import RAYS, all_around, at_level, holds, level_for, spokes
from lastream.imaging.pyramid import Level, Pyramid, from_level, level_of
from lastream.kernels.jit import Record, float32, inline, int32, kernel, step, uint8
from lastream.kernels.simd import Vector, bits, convert, count_bits, gather, lane, ramp, total, where
from lastream.values.settings import Settings

RING_RADII = (0.35, 0.72)
INNER, OUTER = 0, 1
MAX_ODDS = 2.5  # as a logarithm

_PEDESTAL = 24.0  # added to luma, so that noise on a black belt is no change of tone
_LOG_LUMA = np.log(np.arange(256) + _PEDESTAL).astype(np.float32)
_BINS, _REACH = 9, 4.05  # along each axis of tone, out to this many standard deviations
_BACKGROUND_DRAWS = 38  # of RAYS pixels each
_SCATTER = (0.7548776662, 0.5698402910)  # steps in x and y that cover a square evenly: Roberts' R2 sequence
_RAREST_BACKGROUND = 2e-4  # the share assumed for a bin that no sample fell into
_BIN_MIDDLES = _REACH * np.linspace(-1, 1, 2 * _BINS + 1)[1::2]
_WIDE_VARIANCE = 1.3

_VIEWS_KEPT = 192
_SAME_SIZE = 0.25  # views whose log radii differ by less are of one kind of part
_ALL_CRISP = 0.9  # among parts that are so often crisp circles, a poor outline is something else
_TAUGHT_VIEWS = 24  # a taught model weighs as much as this many
# Parts may differ by this much more than those seen, and by more while few have been seen.
_RADIUS_SLACK, _OVAL_SLACK, _TONE_SLACK = 0.06, 0.04, np.array([0.1, 0.01, 0.01])
_NOVICE_RADIUS, _NOVICE_OVAL, _NOVICE_TONE = 1, 4, 4

# One part in one frame. A tone is log luma, then the two chromas over luma, which shading changes little.
VIEW = np.dtype(
    [
        *((name, np.complex128) for name in ("centre", "oval")),
        ("radius", np.float64),
        ("key", np.int64),  # of its track
        ("is_crisp", np.bool_),  # the search for circles saw it well
        ("tone", np.float64, (2, 3)),  # the mean on each ring
        ("products", np.float64, (2, 3, 3)),  # the second moments
    ],
    align=True,
)
MODEL = np.dtype(
    [
        ("oval", np.complex128),
        *((name, np.float64) for name in ("radius", "radius_sigma", "oval_sigma")),  # the radius is 0 until it is known
        ("is_needed", np.bool_),  # the parts are not all crisp circles
        ("tone", np.float64, (2, 3)),
        ("whitening", np.float64, (2, 3, 3)),
        ("shares", np.float64, (2, 3, _BINS)),  # of a part's pixels, along each axis
        ("odds", np.float32, (2, _BINS**3)),
    ],
    align=True,
)

Tones = tuple[Vector, Vector, Vector]
_Triple = tuple[float, float, float]
_Spread = Annotated[float, Field(ge=0, le=10_000)]


class PartModelSettings(Settings):
    """The `part_model` section, which `lastream teach` writes. Spreads are standard deviations."""

    format_version: Annotated[Literal[1, "1"], Field(description="Of this section.")] = 1
    parts: int = Field(ge=1, description="How many parts it was learned from.")
    radius_px: float = Field(ge=3, le=32_000, description="The mean of the two half-axes.")
    radius_spread_px: _Spread = 0.0
    oval_ratio: float = Field(default=1.0, ge=0.29, le=1, description="The short axis over the long one, on average.")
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
        least = np.linalg.eigvalsh(covariances + np.diag(_TONE_SLACK**2) / 2).min()
        if least <= 0 or max(np.abs(covariances).max(), np.abs(self.tones).max()) > 100:
            raise ValueError("the tones are not as `lastream teach` wrote them. Teach again, or remove the section")
        return self

    @property
    def oval(self) -> complex:
        size = self.radius_px * (1 - self.oval_ratio) / (1 + self.oval_ratio)
        return cmath.rect(size, 2 * math.radians(self.oval_angle_deg))


class PartModel:
    """Learns from the latest views of parts. With a taught model, only parts of about its size count."""

    def __init__(self, taught: PartModelSettings | None = None) -> None:
        self.record = np.zeros(1, MODEL)  # for the kernels
        self.views_seen = 0
        self.is_needed = True  # until the parts have proved to be crisp circles
        self._taught = taught
        self._views = np.zeros(_VIEWS_KEPT, VIEW)
        self._learned: _Statistics | None = None
        self._estimate()

    @property
    def settings(self) -> PartModelSettings | None:
        """What a job needs to start from this model."""
        return self._learned.as_settings() if self._learned else None

    def add_views(self, pyramid: Pyramid, views: np.ndarray) -> None:
        """`views` give the shapes and keys of whole parts in this picture. Their looks are read here."""
        views = views[:_VIEWS_KEPT]
        _read_looks(pyramid, views)
        self._views[(self.views_seen + np.arange(len(views))) % _VIEWS_KEPT] = views
        self.views_seen += len(views)
        self._estimate()

    def compare_with_background(self, pyramid: Pyramid, found: np.ndarray, rng: np.ndarray) -> None:
        """Work out the odds anew. `found` are the ellipses in this picture, which are no background."""
        if self._learned:
            _set_odds(pyramid, found, self.record, rng)

    def _estimate(self) -> None:
        views = self._views[: self.views_seen]
        if not (len(views) or self._taught):
            return
        sizes = np.log(views["radius"])
        if self._taught:
            views = views.compress(np.abs(sizes - math.log(self._taught.radius_px)) < 2 * _SAME_SIZE)
        else:  # the size that covers the most area, so that crumbs and holes do not outvote the parts
            alike = np.abs(sizes[:, None] - sizes) < _SAME_SIZE
            views = views.compress(alike[(alike @ views["radius"] ** 2).argmax()])
        self._learned = learned = _Statistics(views, self._taught)
        radius, parts, record = learned.radius, learned.parts, self.record[0]
        record["radius"], record["oval"], record["tone"] = radius, learned.oval, learned.tones
        record["is_needed"] = self.is_needed = learned.crisp_share < _ALL_CRISP
        radius_slack, oval_slack = _RADIUS_SLACK * radius, _OVAL_SLACK * radius
        record["radius_sigma"] = math.sqrt(learned.radius_variance + radius_slack**2 * (1 + _NOVICE_RADIUS / parts))
        record["oval_sigma"] = math.sqrt(learned.oval_variance + oval_slack**2 * (1 + _NOVICE_OVAL / parts))
        covariances = learned.tone_covariances + np.diag(_TONE_SLACK**2) * (1 + _NOVICE_TONE / parts)
        record["whitening"] = whitening = np.linalg.inv(np.linalg.cholesky(covariances))
        # As wide as parts may be, and as peaked as they were. Without the peak, the parts that are not yet found in a
        # picture would outweigh the model in their own bins.
        seen = np.einsum("rab,rbc,rac->ra", whitening, learned.tone_covariances, whitening).clip(0.01)
        shares = np.exp(-0.5 * _BIN_MIDDLES**2 / np.stack([seen, np.full_like(seen, _WIDE_VARIANCE)])[..., None])
        record["shares"] = (shares / shares.sum(axis=-1, keepdims=True)).max(axis=0)


class _Statistics:
    """Of some views, pooled with a taught model."""

    def __init__(self, views: np.ndarray, taught: PartModelSettings | None) -> None:
        radii, ovals = views["radius"], views["oval"]
        sums = [radii.sum(), radii @ radii, ovals.sum(), np.vdot(ovals, ovals).real]
        sums += [views["tone"].sum(axis=0), views["products"].sum(axis=0), views["is_crisp"].sum()]
        count, self.parts = len(views), len(set(views["key"].tolist()))
        if taught:
            weight, tones = min(2 * taught.parts, _TAUGHT_VIEWS), np.array(taught.tones)
            moments = [taught.radius_px, taught.radius_px**2 + taught.radius_spread_px**2]
            moments += [taught.oval, abs(taught.oval) ** 2 + 2 * taught.oval_spread_px**2]  # type: ignore[list-item]
            moments += [tones, taught.tone_covariances + _outer(tones), taught.crisp_share]  # type: ignore[list-item]
            sums = [total + weight * moment for total, moment in zip(sums, moments, strict=True)]
            count, self.parts = count + weight, self.parts + taught.parts
        means = (total / count for total in sums)
        self.radius, radius_square, self.oval, oval_square, self.tones, products, self.crisp_share = means
        self.radius_variance = max(radius_square - self.radius**2, 0.0)
        self.oval_variance = max(oval_square - abs(self.oval) ** 2, 0.0) / 2  # of each of its two components
        self.tone_covariances = products - _outer(self.tones)

    def as_settings(self) -> PartModelSettings:
        return PartModelSettings(
            parts=self.parts,
            radius_px=round(self.radius, 2),
            radius_spread_px=round(math.sqrt(self.radius_variance), 2),
            oval_ratio=round((self.radius - abs(self.oval)) / (self.radius + abs(self.oval)), 3),
            oval_angle_deg=round(math.degrees(cmath.phase(self.oval)) / 2, 1),
            oval_spread_px=round(math.sqrt(self.oval_variance), 2),
            crisp_share=round(self.crisp_share, 2),
            tones=(self.tones.round(4) + 0.0).tolist(),
            tone_covariances=(self.tone_covariances.round(6) + 0.0).tolist(),
        )


def views_of(centres: ArrayLike, radii: ArrayLike, ovals: ArrayLike, keys: np.ndarray) -> np.ndarray:
    """For `PartModel.add_views`."""
    views = np.zeros(len(keys), VIEW)
    views["centre"], views["radius"], views["oval"], views["key"] = centres, radii, ovals, keys
    return views


def _outer(tones: np.ndarray) -> np.ndarray:
    return tones[:, :, None] * tones[:, None, :]


@inline
def fits_model(ellipse: Record, model: Record) -> bool:
    """Whether it has the size and shape of the learned part, and that part needs the model to be found."""
    has_size = model.is_needed and abs(ellipse.radius - model.radius) < 3 * model.radius_sigma
    return has_size and abs(ellipse.oval - model.oval) < 3.5 * model.oval_sigma


@inline
def tones_of(luma: Vector, red: Vector, blue: Vector) -> Tones:
    scale = 1 / (luma + _PEDESTAL)
    return gather(_LOG_LUMA, convert(luma + 0.5, int32), float32), (red - 128) * scale, (blue - 128) * scale


@step
def read_tones(image: Level, x: Vector, y: Vector) -> Tones:
    """Of the pixels nearest to positions in the level."""
    planes, height, width = image.planes.shape
    at = convert(min(max(y + 0.5, 0), height - 1), int32) * width + convert(min(max(x + 0.5, 0), width - 1), int32)
    luma = convert(gather(image.planes, at, uint8), float32)
    red = blue = 0 * luma + 128
    if planes > 1:
        red, blue = (
            convert(gather(image.planes[1], at, uint8), float32),
            convert(gather(image.planes[2], at, uint8), float32),
        )
    return tones_of(luma, red, blue)


@step
def log_odds(model: Record, ring: int, tones: Tones) -> Vector:
    """That pixels of these tones lie on that ring of a part, rather than on the background."""
    bins = _bins_of(model, ring, tones)
    return where(bins >= 0, gather(model.odds[ring], max(bins, 0), float32), -MAX_ODDS)


@inline
def _bins_of(model: Record, ring: int, tones: Tones) -> Vector:
    """-1 for a tone that is far from the part's."""
    mean, whitening = model.tone[ring], model.whitening[ring]
    a, b, c = tones[0] - mean[0], tones[1] - mean[1], tones[2] - mean[2]
    bins, is_near = convert(0 * a, int32), a == a
    for axis in range(3):
        sigmas = whitening[axis, 0] * a + whitening[axis, 1] * b + whitening[axis, 2] * c
        is_near &= abs(sigmas) < _REACH
        bins = bins * _BINS + convert(min(max((sigmas + _REACH) * (_BINS / (2 * _REACH)), 0), _BINS - 1), int32)
    return where(is_near, bins, -1)


@inline
def random_places(image: Level, rng: np.ndarray) -> tuple[Vector, Vector]:
    """RAYS positions that are spread evenly over a level."""
    x, y = uniform(rng) + _SCATTER[0] * ramp(float32, RAYS), uniform(rng) + _SCATTER[1] * ramp(float32, RAYS)
    x, y = x - convert(convert(x, int32), float32), y - convert(convert(y, int32), float32)
    return (image.planes.shape[2] - 1) * x, (image.planes.shape[1] - 1) * y


@kernel
def _read_looks(pyramid: Pyramid, views: np.ndarray) -> None:
    cos, sin = all_around()
    for view in views:
        level = level_for(pyramid, view.radius)
        centre = at_level(view.centre, level)
        for ring in range(2):
            x, y = spokes(view, cos, sin, RING_RADII[ring] / (1 << level))
            tones = read_tones(level_of(pyramid, level), centre.real + x, centre.imag + y)
            for a in range(3):
                tone = convert(tones[a], np.float64)
                view.tone[ring, a] = total(tone) / RAYS
                for b in range(3):
                    view.products[ring, a, b] = total(tone * convert(tones[b], np.float64)) / RAYS


@kernel
def _set_odds(pyramid: Pyramid, found: np.ndarray, models: np.ndarray, rng: np.ndarray) -> None:
    """Count random pixels of the background in the model's bins, and set each count against a part's share of it."""
    model = models[0]
    level = level_for(pyramid, model.radius)
    image, counts, samples = level_of(pyramid, level), model.odds, 1e-6
    planes = image.planes.shape[0]
    for index in range(_BINS**3):
        counts[INNER, index] = counts[OUTER, index] = 0.0
    for _ in range(_BACKGROUND_DRAWS):
        x, y = random_places(image, rng)
        is_free, tones = x == x, read_tones(image, x, y)
        for ellipse in found:
            is_free &= ~holds(ellipse, from_level(x, level), from_level(y, level), 1.0)
        samples += count_bits(bits(is_free))
        for ring in range(2):
            bins = where(is_free, _bins_of(model, ring, tones), -1)
            for i in range(RAYS):
                counts[ring, max(lane(bins, i), 0)] += lane(bins, i) >= 0
    for index in range(_BINS**3):
        for ring in range(2):
            share = model.shares[ring, 0, index // _BINS**2]
            if planes > 1:
                share *= model.shares[ring, 1, index // _BINS % _BINS] * model.shares[ring, 2, index % _BINS]
            odds = share / (counts[ring, index] / samples + _RAREST_BACKGROUND)
            counts[ring, index] = min(np.log(odds), MAX_ODDS) if odds > np.exp(-MAX_ODDS) else -MAX_ODDS
