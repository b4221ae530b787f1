"""The belt's motion, estimated from the objects on it."""

import cmath
import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from lastream.detection.detections import Detection
from lastream.geometry import Bounds, close_indices, close_pairs, dot, sideways
from lastream.tracking.track import Track, alike, slack_px

TIE = 0.3  # doubts that differ by less cannot be told apart, as misses and specks add to them
FIRST_TIE = 0.22  # for a belt with no past, where one contradiction must outweigh the preference for short steps
HOPELESS = 0.7
PROVEN_HITS = 8
PROBES = 16  # tracks that propose shifts
PROPOSALS = 8  # of each kind that get a full trial


LEG_SHARE = 0.04  # of the view's diagonal; shorter moves are shaking and say nothing of the direction
HEADING_MEMORY = 10.0  # diagonals of travel over which an old direction fades
LONE_SIZE_TOLERANCE = 0.03
LONGEST_STEP = 1 / 3  # of the diagonal, for a belt whose speed is not yet known


class Fit(NamedTuple):
    """A shift on trial."""

    shift: complex
    tracks: list[Track]  # that it carries onto a detection
    detections: list[Detection]  # in the same order
    vanished: int  # objects that it says were lost in plain view
    appeared: int  # and those that it says came from nowhere

    @property
    def contradictions(self) -> int:
        return self.vanished + self.appeared

    @property
    def doubt(self) -> float:
        return (self.contradictions + 0.5) / (len(self.tracks) + self.contradictions + 1)


class ShiftSearch:
    """Finds the one shift that best carries the last frame's objects onto this frame's. Neither list may be empty.

    A shift is judged by what contradicts it, not by how many objects it pairs: on evenly spaced parts the smallest
    shift always pairs the most. Where several shifts fit, the belt's past decides.
    """

    def __init__(self, tracks: Sequence[Track], detections: Sequence[Detection], view: Bounds) -> None:
        self._tracks, self._detections, self._view = tracks, detections, view
        self._new = [detection.position for detection in detections]
        self._reach = [2 * slack_px(track.radius) for track in tracks]

    def candidates(self, expected: complex) -> list[Fit]:
        """The shifts that fit, the likeliest first."""
        usual = self._try(expected)
        if self._is_plain(usual):
            return [usual]
        fits = [fit for fit in map(self._try, self._proposals(expected)) if fit.tracks and fit.doubt <= HOPELESS]
        if not (usual.tracks or usual.contradictions):
            # Everything may have left during lost frames. Only a pattern that fits in one way shows that it has not.
            fits = [fit for fit in fits if len(fit.tracks) > 1]
            return fits if len(fits) == 1 and len(fits[0].tracks) >= 3 and fits[0].doubt <= TIE else []
        fits.sort(key=lambda fit: _surprise(fit.shift, expected))
        fallback = [usual] if usual.tracks else []
        known = any(track.identity for track in self._tracks)
        limit = min(fit.doubt for fit in [usual, *fits]) + (TIE if known else FIRST_TIE)
        tied = [fit for fit in fallback + fits if fit.doubt <= limit]
        return _without_chance_fits(tied) + fallback

    def _is_plain(self, usual: Fit) -> bool:
        """Whether the expected shift needs no rival. Among young tracks it may rest on one false pair."""
        paired = len(usual.tracks)
        proven = 2 * paired > len(self._detections) or any(track.hits >= PROVEN_HITS for track in usual.tracks)
        return proven and paired >= usual.vanished

    def _try(self, guess: complex) -> Fit:
        tracks, detections, view = self._tracks, self._detections, self._view
        pairs = close_pairs([track.position + guess for track in tracks], self._reach, self._new)
        steps = [detections[j].position - tracks[i].position for i, j in pairs]
        shift = complex(median(s.real for s in steps), median(s.imag for s in steps)) if steps else guess
        paired = {
            i: j
            for (i, j), step in zip(pairs, steps, strict=True)
            if abs(step - shift) <= slack_px(tracks[i].radius)
            and tracks[i].resembles(detections[j].radius, detections[j].least_radius)
        }
        found = set(paired.values())
        vanished = sum(
            i not in paired and not track.misses and view.holds(track.position + shift, track.radius)
            for i, track in enumerate(tracks)
        )
        appeared = sum(j not in found and view.holds(s.position - shift, s.radius) for j, s in enumerate(detections))
        return Fit(shift, [tracks[i] for i in paired], [detections[j] for j in paired.values()], vanished, appeared)

    def _proposals(self, expected: complex) -> list[complex]:
        """Steps from a few tracks to detections of their size: the commonest, and the least surprising."""
        trusted = [track for track in self._tracks if track.identity and not track.misses] or self._tracks
        probes = trusted[:: -(-len(trusted) // PROBES)]
        steps = np.array(
            [
                s.position - t.position
                for t in probes
                for s in self._detections
                if t.resembles(s.radius, s.least_radius)
            ],
            complex,
        )
        slack = slack_px(median(track.radius for track in probes))
        rows, _ = close_indices(steps, np.full(len(steps), slack / 2), steps)
        votes = np.bincount(rows, minlength=len(steps))
        surprise = _surprise(steps, expected)
        popular = votes >= votes.max(initial=0) / 2
        chosen: list[complex] = []
        for rank in (surprise, -votes, np.where(popular, surprise, np.inf)):
            waiting = steps[np.argsort(rank, kind="stable")]
            for step in chosen:
                waiting = waiting[np.abs(waiting - step) > 2 * slack]
            for _ in range(PROPOSALS):
                if len(waiting):
                    chosen.append(complex(waiting[0]))
                    waiting = waiting[np.abs(waiting - waiting[0]) > 2 * slack]
        return chosen


def _without_chance_fits(fits: list[Fit]) -> list[Fit]:
    """A fit with half the pairs of the fullest is chance, unless the two differ as repeats along the belt would."""
    if not fits:
        return []
    fullest = max(fits, key=lambda fit: len(fit.tracks))
    slack = slack_px(fullest.tracks[0].radius)
    return [
        fit
        for fit in fits
        if 2 * len(fit.tracks) > len(fullest.tracks) or sideways(fit.shift - fullest.shift, fit.shift) <= slack
    ]


def _surprise(shift: complex | np.ndarray, expected: complex) -> np.ndarray:
    """Belts mostly go on as before; less often they stop, and least often they reverse at once."""
    stop, reverse = np.abs(shift) + 0.15 * abs(expected), np.abs(shift + expected) + 0.25 * abs(expected)
    return np.minimum(np.abs(shift - expected), np.minimum(stop, reverse))


class BeltMotion:
    """Where nothing shows the belt's motion, it is taken to go on as before."""

    def __init__(self, view: Bounds) -> None:
        self._view = view
        self.shift = 0j  # in this frame
        self.odometer = 0j  # the sum of all shifts: a part's place less this is its place on the belt
        self.velocity = 0j  # pixels a frame
        self.heading: complex | None = None  # a unit step in the main direction of travel
        self.firm = False  # several parts agree that the belt is moving
        self.measured = False  # this frame's shift is no guess
        self.blind_frames = 0  # in all, in which the shift was a guess
        self._blind_run = 0
        self._top_speed = 0.0
        self._unproven = False  # the velocity is the step between two objects that may have been specks
        self._leg = self._axis = self._net = 0j

    def advance(self, tracks: Sequence[Track], detections: Sequence[Detection], gap: int) -> None:
        """Move on by `gap` frames. `tracks` are still at their places in the last frame."""
        expected = self.velocity * gap
        fits = ShiftSearch(tracks, detections, self._view).candidates(expected) if tracks and detections else []
        fit = next((fit for fit in fits if self._credible(fit, expected, gap)), None)
        if self._unproven and not fit:
            self.velocity = expected = 0j
        self._unproven = False
        self.shift = fit.shift if fit else expected
        self.measured = fit is not None
        self.odometer += self.shift
        if fit:
            self._blind_run = 0
            self._learn(fit, gap)
        else:
            self._blind_run += gap
            self.blind_frames += gap
            self.firm = False

    def move(self, step: complex, view: Bounds) -> None:
        """The picture has moved, which changes no place on the belt."""
        self._view = view
        self.odometer += step

    def _credible(self, fit: Fit, expected: complex, gap: int) -> bool:
        """Any two like objects give a shift, so a lone pair must agree with what the belt has done so far."""
        track, length = fit.tracks[0], abs(fit.shift)
        slack = slack_px(track.radius)
        if len(fit.tracks) > 1 or abs(fit.shift - expected) <= 2 * slack:
            return True
        if track.whole_views and not alike(fit.detections[0].radius, track.radius, LONE_SIZE_TOLERANCE):
            return False
        if self.heading and sideways(fit.shift, self.heading) > slack + 0.05 * length:
            return False
        if self.heading and track.identity:
            speed = max(self._top_speed, abs(track.velocity))
            return length <= 2 * (track.radius + speed * (gap + (self._blind_run if track.misses else 0)))
        return length <= LONGEST_STEP * self._view.diagonal * gap

    def _learn(self, fit: Fit, gap: int) -> None:
        parts = sum(track.identity is not None for track in fit.tracks)
        # After a blind spell the shift also mends the guesses made in it, so it is not a speed.
        fresh = any(not track.misses for track in fit.tracks)
        maybe_specks = len(fit.tracks) == 1 and fit.tracks[0].hits == 1
        if fresh and not (maybe_specks and self.heading):
            measured = fit.shift / gap
            smooth = abs(measured - self.velocity) <= 0.2 * abs(measured)
            self.velocity = self.velocity + 0.3 * (measured - self.velocity) if smooth else measured
            self._unproven = maybe_specks
            if parts and smooth:
                self._top_speed = max(self._top_speed, abs(self.velocity))
            if parts:
                self._add_to_heading(fit.shift)
        self.firm = parts > max(2 * fit.vanished, 1) and abs(self.velocity) > 0.05 * fit.tracks[0].radius

    def _add_to_heading(self, shift: complex) -> None:
        self._leg += shift
        length, diagonal = abs(self._leg), self._view.diagonal
        if length < LEG_SHARE * diagonal:
            return
        kept = math.exp(-length / (HEADING_MEMORY * diagonal))
        self._axis = kept * self._axis + self._leg**2 / length  # squaring makes a reversal add to the axis
        self._net = kept * self._net + self._leg
        self._leg = 0j
        along = cmath.rect(1, cmath.phase(self._axis) / 2)
        self.heading = along if dot(along, self._net) >= 0 else -along
