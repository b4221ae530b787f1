"""The search: the automaton picks among actions, and only its winners are measured and judged."""

from typing import NamedTuple

import numpy as np

from lastream.detection import automaton
from lastream.detection.actions import NO_HINT, POINTS, sample_rim
from lastream.detection.rim import ovality, rescale
from lastream.detection.suppression import AcceptedRims, enter, rim_width
from lastream.detection.verification import BEST, REVIEW_AGE, TRIAL, verify
from lastream.imaging.edges import mask_ring
from lastream.imaging.pyramid import Pyramid, level_of, to_level
from lastream.jit import Record, boolean, glue, inline, int64, kernel, step

_RATE = 0.6  # theta of Eq. 1
_WINNING_PROBABILITY = 0.6
_FLOOR = 0.4  # the mean reward of the least arc worth measuring; the paper's M_th
_PATIENCE = 2.0  # hits by which an action may fall short of that before it is retired
_LEAD = 3.0  # hits by which it must exceed that to win
MAX_DRAWS = 24
_ROUGH_SCATTER = 0.1  # pixels, until a new rim has been measured

STATE = np.dtype(
    [
        *((name, np.float64) for name in ("min_radius", "max_radius", "slip_x", "slip_y")),
        *((name, np.int64) for name in ("hints_held", "rewards", "inquiries")),
    ],
    align=True,
)


class Workspace(NamedTuple):
    """What a search works in."""

    state: np.ndarray  # one STATE
    actions: np.ndarray
    tree: np.ndarray
    rng: np.ndarray
    trials: np.ndarray  # rims, for the inquiry
    probe: np.ndarray
    register: AcceptedRims


@kernel
def search(pyramid: Pyramid, hints: np.ndarray, count: int, marks: np.ndarray, arena: Workspace) -> None:
    """Run the automaton on the first `count` actions until each has won, been masked or been retired.

    `marks` is the edge map from which the actions that are not hints came.
    """
    tree = arena.tree[: automaton.tree_length(count)]
    state = arena.state[0]
    state.slip_x, state.slip_y, state.hints_held = 0.0, 0.0, 0
    automaton.set_priors(tree, arena.actions[:count])
    while automaton.has_actions(tree):
        chosen = automaton.select(tree, arena.rng)
        action = arena.actions[chosen]
        if is_masked(action, marks):
            automaton.set_weight(tree, chosen, 0.0)
            continue
        reward = try_action(pyramid, action, arena)
        if is_hopeless(action):
            automaton.set_weight(tree, chosen, 0.0)
            continue
        automaton.reinforce(tree, chosen, _RATE, reward)
        if (
            automaton.probability(tree, chosen) > _WINNING_PROBABILITY and is_clear(action)
        ) or action.draws >= MAX_DRAWS:
            automaton.set_weight(tree, chosen, 0.0)
            accept(pyramid, action, hints, marks, arena)


@inline
def try_action(pyramid: Pyramid, action: Record, arena: Workspace) -> float:
    hits, trials = sample_rim(level_of(pyramid, action.level), action, arena.rng)
    action.hits += hits
    action.trials += trials
    action.draws += 1
    arena.state[0].rewards += 1
    return hits / max(trials, POINTS // 2)


@inline
def is_masked(action: Record, marks: np.ndarray) -> bool:
    return action.hint == NO_HINT and marks[action.seed_y, action.seed_x] == 0


@inline
def is_hopeless(action: Record) -> bool:
    return action.hits < _FLOOR * action.trials - _PATIENCE or action.trials == 0


@inline
def is_clear(action: Record) -> bool:
    """Measuring costs as much as a hundred rewards, so a winner must also be well above the floor."""
    return action.hits >= _FLOOR * action.trials + _LEAD or action.hint != NO_HINT


@glue
def accept(pyramid: Pyramid, action: Record, hints: np.ndarray, marks: np.ndarray, arena: Workspace) -> None:
    """Measure and judge a winner. A circle is masked, and registered if it is of a wanted size."""
    best, state = arena.trials[BEST], arena.state[0]
    _start_trial(action, hints, state, arena.trials)
    for side in range(2):
        state.inquiries += 1
        if not verify(pyramid, arena.trials, arena.probe[0]):
            break
        _start_other_side(arena.trials)
        rescale(best, best.level, int64(0))
        if best.hint == NO_HINT:
            mask_rim(best, marks, action.level, (int64(0), marks.shape[0] * (action.hint == NO_HINT)), boolean(False))
        else:
            _note_slip(best.x - hints[action.hint].x, best.y - hints[action.hint].y, state)
        if state.min_radius <= best.radius + best.correction <= state.max_radius:
            enter(arena.register, best)
        if side == 1 or best.wall == 0 or best.age % REVIEW_AGE != 0:
            break


@step
def _start_trial(action: Record, hints: np.ndarray, state: Record, trials: np.ndarray) -> None:
    trial, slip = trials[TRIAL], 0.0
    if action.hint == NO_HINT:
        trial.oval_cos, trial.oval_sin, trial.level, trial.age, trial.strength = (
            0.0,
            0.0,
            action.level,
            0,
            action.strength,
        )
        trial.scatter = _ROUGH_SCATTER
        trial.polarity[0] = trial.polarity[1] = trial.polarity[2] = 0.0
    else:
        trials[TRIAL] = hints[action.hint]
        rescale(trial, int64(0), trial.level)
        trial.age, slip = trial.age + 1, 1 / (1 << trial.level)
    trial.x, trial.y = action.x + slip * state.slip_x, action.y + slip * state.slip_y
    trial.radius, trial.hint = action.radius, action.hint


@inline
def _start_other_side(trials: np.ndarray) -> None:
    """A coarse scan shows a thin ring as one line, so its second rim would never become an action."""
    trials[TRIAL] = trials[BEST]
    trial = trials[TRIAL]
    trial.radius, trial.hint, trial.age = trial.radius + trial.wall, NO_HINT, 0
    for plane in range(3):
        trial.polarity[plane] = -trial.polarity[plane]


@inline
def _note_slip(dx: float, dy: float, state: Record) -> None:
    """Parts on one belt share the error of their predicted motion, so each hint that holds corrects the rest."""
    state.hints_held += 1
    state.slip_x += (dx - state.slip_x) / state.hints_held
    state.slip_y += (dy - state.slip_y) / state.hints_held


@step
def mask_rim(rim: Record, marks: np.ndarray, level: int, rows: tuple[int, int], with_face: bool) -> None:
    """Erase a circle's edges from the edge map of a level, and if asked all that lies within them."""
    radius = (rim.radius + rim.correction) / (1 << level)
    width = max(rim_width(rim) / (1 << level), 1.3) + min(ovality(rim) * radius, 2.0)
    inner = 0.0 if with_face else radius - width
    mask_ring(marks, to_level(rim.x, level), to_level(rim.y, level), inner, radius + width, rows[0], rows[1])
