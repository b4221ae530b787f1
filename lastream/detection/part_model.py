"""What the station has learned of its part: its size at each place in the picture, its shape and its tones."""

import cmath
import math
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from lastream.detection.tones import BINS, REACH, VIEW, read_looks, set_odds
from lastream.imaging.pyramid import Pyramid
from lastream.values.settings import Settings

_BIN_MIDDLES = REACH * np.linspace(-1, 1, 2 * BINS + 1)[1::2]
_WIDE_VARIANCE = 1.3

_VIEWS_KEPT = 192
_SAME_SIZE = 0.25  # views whose radii differ from the part's by a smaller share are of the part
_ALL_CRISP = 0.9  # among parts that are so often crisp circles, a poor outline is something else
_TAUGHT_VIEWS = 24  # a taught model weighs as much as this many
_LEVEL_RADII = 6.0  # the size is taken not to change with the place, as firmly as by one view so many radii off
# Parts may differ by this much more than those seen, and by more while few have been seen.
_RADIUS_SLACK, _OVAL_SLACK, _TONE_SLACK = 0.06, 0.04, np.array([0.1, 0.01, 0.01])
_NOVICE = 4  # parts

# A part teaches once it has travelled, which machinery does not, and again each time it has gone a good way further.
_FIRST_TRAVEL_RADII, _NEXT_TRAVEL_RADII = 0.3, 1.5
_CLEAN, _FAIR = 0.8, 0.5  # coverages. Only a clean outline teaches a new size.
_CLEAN_IN_STILL, _SAME_SIZE_IN_STILL = 0.7, 0.55  # one picture has few views, so it is less choosy
_USUAL_COVER = 0.08  # the share of a still that its clean parts cover
_VIEWS_AT_ONCE = 4  # the largest, so that a crowd of small things does not push the parts out of the model
_LONGEST_REST_FRAMES = 24  # the model is renewed less often as it settles

_Triple = tuple[float, float, float]
_Spread = Annotated[float, Field(ge=0, le=10_000)]
_Place = Annotated[float, Field(ge=-100_000, le=100_000)]
_Slope = Annotated[float, Field(ge=-1, le=1)]


class PartModelSettings(Settings):
    """The `part_model` section, which `lastream teach` writes. Spreads are standard deviations."""

    format_version: Annotated[Literal[1, "1", 2, "2"], Field(description="Of this section.")] = 2
    parts: int = Field(ge=1, description="How many parts it was learned from.")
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
        least = np.linalg.eigvalsh(covariances + np.diag(_TONE_SLACK**2) / 2).min()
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
        self._record, self._taught = record, taught
        record.view(np.uint8)[:] = 0
        self._views = np.zeros(_VIEWS_KEPT, VIEW)
        self._reach = _SAME_SIZE
        self._views_seen = self._rest_frames = 0
        self._taught_at_px: dict[int, float] = {}  # by track: how far it had travelled when it last taught
        self._learned: _Statistics | None = None
        self._estimate()

    @property
    def settings(self) -> PartModelSettings | None:
        """What a job needs to start from this model."""
        return self._learned.as_settings() if self._learned else None

    @property
    def is_known(self) -> bool:
        return self._learned is not None

    def radius_at(self, places: np.ndarray) -> np.ndarray:
        assert self._learned
        return self._learned.size.at(places)

    def learn_from_frame(self, pyramid: Pyramid, rims: np.ndarray, rng: np.ndarray) -> None:
        """From the rims of a stream's frame, of which those with a key are of confirmed parts."""
        self._rest_frames -= 1
        if self._rest_frames > 0:
            return
        if len(teachers := self._travelling(rims.compress(rims["key"] > 0))):
            self.add_views(pyramid, teachers)
        self.compare_with_background(pyramid, rims, rng)
        is_idle = self._learned and not self._record["is_needed"][0]
        self._rest_frames = 5 * _LONGEST_REST_FRAMES if is_idle else min(self._views_seen // 4, _LONGEST_REST_FRAMES)

    def learn_from_picture(self, pyramid: Pyramid, rims: np.ndarray, rng: np.ndarray) -> bool:
        """From the clean outlines of a still, if several are alike. Gives whether it has learned the part."""
        clean = rims.compress((rims["coverage"] >= _CLEAN_IN_STILL) & (rims["lobes"] < 0.35))
        clean = clean.take(np.argsort(-clean["radius"], kind="stable")[:_VIEWS_KEPT])
        ratios, apart = clean["radius"][:, None] / clean["radius"], np.abs(clean["centre"][:, None] - clean["centre"])
        is_outer = ~((ratios < 1) & (ratios > 1 / 4) & (apart < 0.5 * clean["radius"])).any(axis=1)
        clean = clean.compress(is_outer & ((is_outer & (np.abs(np.log(ratios)) < _SAME_SIZE)).sum(axis=1) >= 3))
        if not len(clean):
            return False
        self._reach = _SAME_SIZE_IN_STILL
        clean["key"] = 1 + np.arange(len(clean))
        self.add_views(pyramid, clean, may_be_crisp=False)
        self.compare_with_background(pyramid, rims, rng)
        covered = np.pi * np.square(clean["radius"]).sum() / pyramid.levels[0][0].size
        self._record["crowding"] = np.clip(np.log(covered / _USUAL_COVER), -0.5, 2)
        return True

    def add_views(self, pyramid: Pyramid, rims: np.ndarray, may_be_crisp: bool = True) -> None:
        """`rims` are of whole parts in this picture. Their tones are read here."""
        views = np.zeros(len(rims), VIEW)
        for name in ("centre", "radius", "oval", "key"):
            views[name] = rims[name]
        views["is_crisp"] = may_be_crisp & _is_crisp(rims)
        read_looks(pyramid, views)
        self._views[(self._views_seen + np.arange(len(views))) % _VIEWS_KEPT] = views
        self._views_seen += len(views)
        self._estimate()

    def compare_with_background(self, pyramid: Pyramid, rims: np.ndarray, rng: np.ndarray) -> None:
        """Work out the odds of each tone anew. `rims` are those in this picture, and hold no background."""
        if self._learned:
            set_odds(pyramid, rims, self._record, rng)

    def _travelling(self, rims: np.ndarray) -> np.ndarray:
        """Those that are due to teach, and were seen well."""
        keys, radii = rims["key"].tolist(), rims["radius"]
        self._taught_at_px = {key: self._taught_at_px[key] for key in keys if key in self._taught_at_px}
        last = np.array([self._taught_at_px.get(key, -math.inf) for key in keys])
        teaches = rims["travelled_px"] > np.maximum(_FIRST_TRAVEL_RADII * radii, last + _NEXT_TRAVEL_RADII * radii)
        is_alike = np.zeros(len(rims), bool)
        if self._learned:
            is_alike = np.abs(radii / self.radius_at(rims["centre"]) - 1) < 3 * self._record["radius_sigma"]
        teaches &= _is_clean(rims) | (is_alike & (rims["coverage"] >= _FAIR) & (rims["visible"] >= 0.9))
        teaches[np.argsort(-radii * teaches, kind="stable")[_VIEWS_AT_ONCE:]] = False
        rims = rims.compress(teaches)
        self._taught_at_px.update(rims[["key", "travelled_px"]].tolist())
        return rims

    def _estimate(self) -> None:
        views, taught = self._views[: self._views_seen], self._taught
        if not (len(views) or taught):
            return
        self._learned = learned = _Statistics(*_of_the_part(views, taught, self._reach), taught)
        record, novice = self._record[0], 1 + _NOVICE / learned.parts
        record["centre"], record["radius"], record["slope"] = learned.size
        record["oval"], record["tone"], record["is_needed"] = (
            learned.oval,
            learned.tones,
            learned.crisp_share < _ALL_CRISP,
        )
        record["monopoly"] = (self._reach == _SAME_SIZE) / novice
        record["radius_sigma"] = math.sqrt(learned.radius_variance + _RADIUS_SLACK**2 * (1 + 1 / learned.parts))
        record["oval_sigma"] = math.sqrt(learned.oval_variance + _OVAL_SLACK**2 * novice)
        covariances = learned.tone_covariances + np.diag(_TONE_SLACK**2) * novice
        record["whitening"] = whitening = np.linalg.inv(np.linalg.cholesky(covariances))
        # As wide as parts may be, and as peaked as they were. Without the peak, the parts that are not yet found in a
        # picture would outweigh the model in their own bins.
        seen = np.einsum("rab,rbc,rac->ra", whitening, learned.tone_covariances, whitening).clip(0.01)
        shares = np.exp(-0.5 * _BIN_MIDDLES**2 / np.stack([seen, np.full_like(seen, _WIDE_VARIANCE)])[..., None])
        record["shares"] = (shares / shares.sum(axis=-1, keepdims=True)).max(axis=0)


def _is_clean(rims: np.ndarray) -> np.ndarray:
    return (rims["coverage"] >= _CLEAN) & (rims["plain_evidence"] > 0) & (rims["lobes"] < 0.35)


def _is_crisp(rims: np.ndarray) -> np.ndarray:
    return (
        (rims["coverage"] >= 0.9 * rims["visible"])
        & (rims["lean"] < 0.1)
        & (np.abs(rims["oval"]) < 0.05 * rims["radius"])
    )


class _SizeByPlace(NamedTuple):
    centre: complex
    radius: float
    slope: complex

    @classmethod
    def of(cls, views: np.ndarray, taught: PartModelSettings | None) -> "_SizeByPlace":
        """By least squares, drawn towards the taught size and slope, or else towards no slope."""
        places, radii = views["centre"], views["radius"]
        weights, slope = np.ones(len(views)), complex(*taught.radius_slope) if taught else 0j
        firmness = 1.0
        if taught:
            firmness = min(2 * taught.parts, _TAUGHT_VIEWS)
            at = complex(*taught.centre_px) if slope or not len(views) else places.mean()
            places, radii, weights = (
                np.append(places, at),
                np.append(radii, taught.radius_px),
                np.append(weights, firmness),
            )
        centre, radius = np.average(places, weights=weights), np.average(radii, weights=weights)
        offsets = (places - centre).view(float).reshape(-1, 2)
        stiffness = firmness * (_LEVEL_RADII * radius) ** 2 / 4
        normal = offsets.T * weights @ offsets + stiffness * np.eye(2)
        right = offsets.T * weights @ (radii - radius) + stiffness * np.array([slope.real, slope.imag])
        return cls(complex(centre), float(radius), complex(*np.linalg.solve(normal, right)))

    def at(self, places: np.ndarray) -> np.ndarray:
        radii = self.radius + ((places - self.centre) * self.slope.conjugate()).real
        return np.clip(radii, self.radius / 3, 3 * self.radius)


def _of_the_part(views: np.ndarray, taught: PartModelSettings | None, reach: float) -> tuple[np.ndarray, _SizeByPlace]:
    """The views that are of one kind, and their size. Without a taught model, that kind covers the most area."""
    sizes = np.log(views["radius"])
    if taught:
        size, reach = _SizeByPlace.of(views[:0], taught), 2 * _SAME_SIZE
    else:
        alike = np.abs(sizes[:, None] - sizes) < _SAME_SIZE
        size = _SizeByPlace.of(views.compress(alike[(alike @ views["radius"] ** 2).argmax()]), None)
    own = views
    for _ in range(3):  # each round takes in more of a row that recedes
        misfits = np.abs(sizes - np.log(size.at(views["centre"])))
        own = views.compress(misfits <= max(reach, 0 if taught else misfits.min()))
        size = _SizeByPlace.of(own, taught)
    return own, size


class _Statistics:
    """Of some views, pooled with a taught model. The oval and both variances are in shares of the radius."""

    def __init__(self, views: np.ndarray, size: _SizeByPlace, taught: PartModelSettings | None) -> None:
        misfits, ovals = views["radius"] / size.at(views["centre"]) - 1, views["oval"] / views["radius"]
        sums = [misfits @ misfits, ovals.sum(), np.vdot(ovals, ovals).real]
        sums += [views["tone"].sum(axis=0), views["products"].sum(axis=0), views["is_crisp"].sum()]
        count, self.parts, self.size = len(views), len(set(views["key"].tolist())), size
        if taught:
            weight, tones = min(2 * taught.parts, _TAUGHT_VIEWS), np.array(taught.tones)
            moments = [(taught.radius_spread_px / taught.radius_px) ** 2, taught.oval]
            moments += [abs(taught.oval) ** 2 + 2 * (taught.oval_spread_px / taught.radius_px) ** 2]
            moments += [tones, taught.tone_covariances + _outer(tones), taught.crisp_share]  # type: ignore[list-item]
            sums = [total + weight * moment for total, moment in zip(sums, moments, strict=True)]
            count, self.parts = count + weight, self.parts + taught.parts
        self.radius_variance, self.oval, oval_square, self.tones, products, self.crisp_share = (
            total / count for total in sums
        )
        self.oval_variance = max(oval_square - abs(self.oval) ** 2, 0.0) / 2  # of each of its two components
        self.tone_covariances = products - _outer(self.tones)

    def as_settings(self) -> PartModelSettings:
        centre, radius, slope = self.size
        return PartModelSettings(
            parts=self.parts,
            radius_px=round(radius, 2),
            radius_spread_px=round(radius * math.sqrt(self.radius_variance), 2),
            centre_px=(round(centre.real, 1), round(centre.imag, 1)),
            radius_slope=(round(slope.real, 4) + 0.0, round(slope.imag, 4) + 0.0),
            oval_ratio=round((1 - abs(self.oval)) / (1 + abs(self.oval)), 3),
            oval_angle_deg=round(math.degrees(cmath.phase(self.oval)) / 2, 1),
            oval_spread_px=round(radius * math.sqrt(self.oval_variance), 2),
            crisp_share=round(self.crisp_share, 2),
            tones=(self.tones.round(4) + 0.0).tolist(),
            tone_covariances=(self.tone_covariances.round(6) + 0.0).tolist(),
        )


def _outer(tones: np.ndarray) -> np.ndarray:
    return tones[:, :, None] * tones[:, None, :]
