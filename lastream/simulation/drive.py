"""How far the belt has travelled in each frame, in closed form, so that any frame can be made alone."""

from bisect import bisect_right
from itertools import accumulate
from random import Random

from lastream.simulation.settings import BeltSettings, Phase

RIPPLE_BOUND = 1.5**0.5  # two uniform offsets of this bound differ by a standard deviation of 1


class Drive:
    """The belt's motor."""

    def __init__(self, settings: BeltSettings) -> None:
        self._settings = settings
        self._phases = settings.profile or (Phase(frames=1),)
        self._starts = [0, *accumulate(phase.frames for phase in self._phases)]
        self._covered = [0.0, *accumulate(phase.frames * phase.speed for phase in self._phases)]

    def speed(self, index: int) -> float:
        """Pixels a frame, without ripple or shaking."""
        return self._phases[self._phase_number(index)].speed * self._settings.speed_px_per_frame

    def travel(self, index: int) -> float:
        """Pixels along the belt's direction since frame 0."""
        cycles, within = divmod(index, self._starts[-1])
        number = self._phase_number(index)
        phase = self._phases[number]
        steps = cycles * self._covered[-1] + self._covered[number] + (within - self._starts[number]) * phase.speed
        wobble = phase.shake_px + RIPPLE_BOUND * self._settings.speed_ripple * abs(self.speed(index))
        chance = Random(f"{self._settings.seed} {index}").uniform(-1, 1)
        return steps * self._settings.speed_px_per_frame + wobble * chance

    def _phase_number(self, index: int) -> int:
        return bisect_right(self._starts, index % self._starts[-1]) - 1
