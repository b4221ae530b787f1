"""The warm start: predicts where the circles of the last frames will be in the next one.

A hint only says where to look first, so a wrong one costs time but does not put a circle in the result. Which part is
which is the tracker's job.
"""

import numpy as np

from lastream.detection.rim import RIM
from lastream.jit import Record, inline, kernel, step

_MAX_MISSES = 5  # frames for which a circle that was not found is still looked for
_VOTERS = 8  # about this many circles vote on a new common velocity
_MATCH_PX = 2.0

_MOTION = np.dtype([("vx", np.float64), ("vy", np.float64), ("misses", np.int64), ("found", np.bool_)], align=True)
_Memory = tuple[np.ndarray, np.ndarray]  # rims and their motion


class HintMemory:
    """The circles of recent frames, each with its velocity in pixels a frame."""

    def __init__(self) -> None:
        self._count = 0
        self._elapsed = 1.0
        self._common_velocity = np.zeros(2)  # given to circles that are new
        self._rims, self._motion = np.zeros(0, RIM), np.zeros(0, _MOTION)
        self._spare_rims, self._spare_motion = np.zeros(0, RIM), np.zeros(0, _MOTION)

    def predict(self, frames_elapsed: int) -> np.ndarray:
        """Move the circles on by their velocities, and give them as hints. Call `learn` before the next `predict`."""
        self._elapsed = float(frames_elapsed)
        hints = self._rims[: self._count]
        _advance(hints, self._motion, self._elapsed)
        return hints

    def learn(self, found: np.ndarray) -> None:
        """Remember the rims that were found with those hints, and update their velocities."""
        if self._spare_rims.size < found.size + self._count:
            capacity = 2 * (found.size + self._count)
            self._spare_rims, self._spare_motion = np.zeros(capacity, RIM), np.zeros(capacity, _MOTION)
        old, new = (self._rims[: self._count], self._motion), (self._spare_rims, self._spare_motion)
        self._count = _learn(found, old, new, self._common_velocity, self._elapsed)
        self._spare_rims, self._spare_motion, self._rims, self._motion = self._rims, self._motion, *new


@kernel
def _advance(rims: np.ndarray, motion: np.ndarray, elapsed: float) -> None:
    for i in range(rims.size):
        rims[i].x += motion[i].vx * elapsed
        rims[i].y += motion[i].vy * elapsed
        motion[i].found = False


@kernel
def _learn(found: np.ndarray, old: _Memory, new: _Memory, common: np.ndarray, elapsed: float) -> int:
    """Fill `new` with the rims found and the hints missed lately. Gives their number, and updates `common`."""
    (hints, motion), (rims, next_motion) = old, new
    followed, sum_x, sum_y = 0, 0.0, 0.0
    for i in range(found.size):
        rims[i] = found[i]
        if found[i].hint >= 0:
            _update_velocity(found[i], hints[found[i].hint], motion[found[i].hint], elapsed, next_motion[i])
            followed, sum_x, sum_y = followed + 1, sum_x + next_motion[i].vx, sum_y + next_motion[i].vy
    lost_track = 2 * followed < found.size and _vote_on_velocity(found, hints, motion, elapsed, common)
    if followed and not lost_track:
        common[0], common[1] = sum_x / followed, sum_y / followed
    for i in range(found.size):
        if found[i].hint < 0:
            next_motion[i].vx, next_motion[i].vy, next_motion[i].misses = common[0], common[1], 0
    return found.size if lost_track else _keep_missed(old, new, found.size)


@inline
def _update_velocity(rim: Record, hint: Record, before: Record, elapsed: float, after: Record) -> None:
    frames = elapsed + before.misses
    after.vx, after.vy = before.vx + (rim.x - hint.x) / frames, before.vy + (rim.y - hint.y) / frames
    after.misses, before.found = 0, True


@inline
def _keep_missed(old: _Memory, new: _Memory, count: int) -> int:
    (hints, motion), (rims, next_motion) = old, new
    for i in range(hints.size):
        if not motion[i].found and motion[i].misses < _MAX_MISSES:
            rims[count], next_motion[count] = hints[i], motion[i]
            next_motion[count].misses += 1
            count += 1
    return count


@step
def _vote_on_velocity(
    found: np.ndarray, hints: np.ndarray, motion: np.ndarray, elapsed: float, common: np.ndarray
) -> bool:
    """Find the common velocity again after most hints missed, as when the belt changes speed. False if that fails.

    Of the shifts from a hint to a circle of its size, the one that matches the most circles wins.
    """
    voters = found[:: max(1, found.size // _VOTERS)]
    best = 0.0
    for v in range(0, voters.size, 3):
        for h in range(hints.size):
            dx, dy = voters[v].x - hints[h].x, voters[v].y - hints[h].y
            if _same_size(voters[v], hints[h]) and max(abs(dx), abs(dy)) < 12 * hints[h].radius:
                score = _votes(voters, hints, dx, dy) + 1 / (2 + abs(dx) + abs(dy))  # a tie goes to the shortest
                if score > best:
                    best = score
                    common[0], common[1] = motion[h].vx + dx / elapsed, motion[h].vy + dy / elapsed
    return best > 0


@inline
def _same_size(rim: Record, hint: Record) -> bool:
    return abs(rim.radius - hint.radius) < 0.5 + 0.02 * rim.radius


@inline
def _votes(voters: np.ndarray, hints: np.ndarray, dx: float, dy: float) -> int:
    votes = 0
    for v in range(voters.size):
        x, y = voters[v].x - dx, voters[v].y - dy
        for h in range(hints.size):
            if abs(hints[h].x - x) < _MATCH_PX and abs(hints[h].y - y) < _MATCH_PX and _same_size(voters[v], hints[h]):
                votes += 1
                break
    return votes
