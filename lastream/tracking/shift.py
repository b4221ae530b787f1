"""Finds the one shift that best carries the last frame's things onto this frame's.

A shift is judged by what contradicts it, not by how many things it pairs: on evenly spaced parts the smallest
shift always pairs the most. Where several shifts fit, the belt's past decides.
"""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from lastream.tracking.plane import View, close_indices, close_pairs, sideways
from lastream.tracking.sightings import Sighting
from lastream.tracking.track import Track, slack_px

TIE = 0.3  # doubts that differ by less cannot be told apart, as misses and specks add to them
FIRST_TIE = 0.22  # for a belt with no past, where one contradiction must outweigh the preference for short steps
HOPELESS = 0.7
PROVEN_HITS = 8
PROBES = 16  # tracks that propose shifts
PROPOSALS = 8  # of each kind that get a full trial


class Fit(NamedTuple):
    """A shift on trial."""

    shift: complex
    tracks: list[Track]  # that it carries onto a sighting
    sightings: list[Sighting]  # in the same order
    vanished: int  # things that it says were lost in plain view
    appeared: int  # and those that it says came from nowhere

    @property
    def contradictions(self) -> int:
        return self.vanished + self.appeared

    @property
    def doubt(self) -> float:
        return (self.contradictions + 0.5) / (len(self.tracks) + self.contradictions + 1)


class ShiftSearch:
    """The search in one frame. Neither list may be empty."""

    def __init__(self, tracks: Sequence[Track], sightings: Sequence[Sighting], view: View) -> None:
        self._tracks, self._sightings, self._view = tracks, sightings, view
        self._new = [sighting.place for sighting in sightings]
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
        proven = 2 * paired > len(self._sightings) or any(track.hits >= PROVEN_HITS for track in usual.tracks)
        return proven and paired >= usual.vanished

    def _try(self, guess: complex) -> Fit:
        tracks, sightings, view = self._tracks, self._sightings, self._view
        pairs = close_pairs([track.place + guess for track in tracks], self._reach, self._new)
        steps = [sightings[j].place - tracks[i].place for i, j in pairs]
        shift = complex(median(s.real for s in steps), median(s.imag for s in steps)) if steps else guess
        paired = {
            i: j
            for (i, j), step in zip(pairs, steps, strict=True)
            if abs(step - shift) <= slack_px(tracks[i].radius)
            and tracks[i].resembles(sightings[j].radius, sightings[j].least_radius)
        }
        found = set(paired.values())
        vanished = sum(
            i not in paired and not track.misses and view.holds(track.place + shift, track.radius)
            for i, track in enumerate(tracks)
        )
        appeared = sum(j not in found and view.holds(s.place - shift, s.radius) for j, s in enumerate(sightings))
        return Fit(shift, [tracks[i] for i in paired], [sightings[j] for j in paired.values()], vanished, appeared)

    def _proposals(self, expected: complex) -> list[complex]:
        """Steps from a few tracks to sightings of their size: the commonest, and the least surprising."""
        trusted = [track for track in self._tracks if track.identity and not track.misses] or self._tracks
        probes = trusted[:: -(-len(trusted) // PROBES)]
        steps = np.array(
            [s.place - t.place for t in probes for s in self._sightings if t.resembles(s.radius, s.least_radius)],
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
