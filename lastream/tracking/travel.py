"""The belt's motion, as told by the things on it."""

import cmath
import math
from collections.abc import Sequence

from lastream.tracking.plane import View, dot, sideways
from lastream.tracking.shift import Fit, ShiftSearch
from lastream.tracking.sightings import Sighting
from lastream.tracking.track import Track, alike, slack_px

LEG_SHARE = 0.04  # of the view's diagonal; shorter moves are shaking and say nothing of the direction
HEADING_MEMORY = 10.0  # diagonals of travel over which an old direction fades
LONE_SIZE_TOLERANCE = 0.03
LONGEST_STEP = 1 / 3  # of the diagonal, for a belt whose speed is not yet known


class Travel:
    """Where nothing shows the belt's motion, it is taken to go on as before."""

    def __init__(self, view: View) -> None:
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
        self._unproven = False  # the velocity is the step between two things that may have been specks
        self._leg = self._axis = self._net = 0j

    def advance(self, tracks: Sequence[Track], sightings: Sequence[Sighting], gap: int) -> None:
        """Move on by `gap` frames. `tracks` are still at their places in the last frame."""
        expected = self.velocity * gap
        fits = ShiftSearch(tracks, sightings, self._view).candidates(expected) if tracks and sightings else []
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

    def move(self, step: complex, view: View) -> None:
        """The picture has moved, which changes no place on the belt."""
        self._view = view
        self.odometer += step

    def _credible(self, fit: Fit, expected: complex, gap: int) -> bool:
        """Any two like things give a shift, so a lone pair must agree with what the belt has done so far."""
        track, length = fit.tracks[0], abs(fit.shift)
        slack = slack_px(track.radius)
        if len(fit.tracks) > 1 or abs(fit.shift - expected) <= 2 * slack:
            return True
        if track.whole_views and not alike(fit.sightings[0].radius, track.radius, LONE_SIZE_TOLERANCE):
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
