"""The search loop: the automaton chooses among the actions, and only the winners are measured and verified."""

from typing import NamedTuple

import numpy as np

from lastream.detection import automaton
from lastream.detection.actions import NO_HINT, POINTS, sample_rim
from lastream.detection.attention import DRAW_WORK, VERIFY_WORK
from lastream.detection.relocation import relocate
from lastream.detection.rim import ovality, rescale
from lastream.detection.suppression import AcceptedRims, add_rim, rim_width
from lastream.detection.verification import BEST, REVIEW_FRAMES, TRIAL, verify
from lastream.imaging.edges import mask_ring
from lastream.imaging.pyramid import Pyramid, from_level, level_of, to_level
from lastream.kernels.jit import Record, inline, int64, kernel, step

_RATE = 0.6  # theta of Eq. 1
_WINNING_PROBABILITY = 0.6
_MIN_MEAN_REWARD = 0.4  # that of the shortest arc worth measuring; the paper's M_th
_RETIRE_MARGIN = 2.0  # an action is retired when it is this many hits short of that mean
_WIN_MARGIN = 3.0  # it can win only when it is this many hits above that mean
MAX_DRAWS = 24  # an action that is drawn this often without being retired wins anyway
_WHOLE_REWARD = 0.7  # an action with this mean reward looks whole
_INITIAL_SCATTER_PX = 0.1  # assumed until a new rim has been measured

STATE = np.dtype(
    [
        *((name, np.float64) for name in ("min_radius", "max_radius")),  # of the circles wanted
        *((name, np.float64) for name in ("prediction_error_x", "prediction_error_y")),  # mean over the verified hints
        ("hints_verified", np.int64),
        ("last_frame", np.int64),  # as RIM.frame
        ("undersized", np.int64),  # rows filled in `Workspace.undersized`
        *((name, np.int64) for name in ("rewards", "verifications")),  # counted for benchmarks
    ],
    align=True,
)


class Workspace(NamedTuple):
    """The memory that a search works in. It is allocated once, since kernels allocate nothing."""

    state: np.ndarray  # one STATE
    actions: np.ndarray
    tree: np.ndarray  # the automaton's weights
    rng: np.ndarray
    trials: np.ndarray  # the four rims that `verify` works on
    probe: np.ndarray  # scratch space for measuring one rim
    accepted: AcceptedRims
    tiles: np.ndarray  # of the attention, which are charged for the work that gives no circle
    undersized: np.ndarray  # x, y and radius of circles that were too small


@kernel
def search(pyramid: Pyramid, hints: np.ndarray, count: int, marks: np.ndarray, workspace: Workspace) -> None:
    """Run the automaton on the first `count` actions until each has won, been masked or been retired.

    `marks` is the edge map from which the actions that are not hints came.
    """
    tree = workspace.tree[: automaton.tree_length(count)]
    state = workspace.state[0]
    state.prediction_error_x, state.prediction_error_y, state.hints_verified = 0.0, 0.0, 0
    automaton.set_priors(tree, workspace.actions[:count])
    while automaton.has_actions(tree):
        chosen = automaton.select(tree, workspace.rng)
        action = workspace.actions[chosen]
        if is_masked(action, marks):
            automaton.set_weight(tree, chosen, 0.0)
            continue
        reward = try_action(pyramid, action, workspace)
        is_circle = False
        if not is_hopeless(action):
            automaton.reinforce(tree, chosen, _RATE, reward)
            has_won = automaton.probability(tree, chosen) > _WINNING_PROBABILITY and is_clear(action)
            if not (has_won or action.draws >= MAX_DRAWS):
                continue
            is_circle = accept(pyramid, action, hints, marks, workspace)
        if is_circle or not _try_nearby(pyramid, action, hints, state):
            automaton.set_weight(tree, chosen, 0.0)


@inline
def _try_nearby(pyramid: Pyramid, action: Record, hints: np.ndarray, state: Record) -> bool:
    """Give a circle of the last frame one more try, if a place nearby matches it."""
    if action.hint == NO_HINT or action.is_relocated or hints[action.hint].frame != state.last_frame:
        return False
    action.hits, action.trials, action.draws, action.is_relocated = 0, 0, 0, True
    return relocate(pyramid, hints[action.hint], action)


@inline
def try_action(pyramid: Pyramid, action: Record, workspace: Workspace) -> float:
    """Sample the action once more, and give the reward, from 0 to 1."""
    hits, trials = sample_rim(level_of(pyramid, action.level), action, workspace.rng)
    action.hits += hits
    action.trials += trials
    action.draws += 1
    workspace.state[0].rewards += 1
    _charge(action, DRAW_WORK, workspace)
    return hits / max(trials, POINTS // 2)


@inline
def _charge(action: Record, work: float, workspace: Workspace) -> None:
    if action.hint == NO_HINT:
        workspace.tiles[action.tile].refused += work


@inline
def is_masked(action: Record, marks: np.ndarray) -> bool:
    """Whether the edge that the action came from has since been erased, as part of an accepted circle."""
    return action.hint == NO_HINT and marks[action.seed_y, action.seed_x] == 0


@inline
def is_hopeless(action: Record) -> bool:
    return action.hits < _MIN_MEAN_REWARD * action.trials - _RETIRE_MARGIN or action.trials == 0


@inline
def is_clear(action: Record) -> bool:
    """Whether the rewards are well above the minimum. This is worth testing, as a measurement costs 100 rewards."""
    return action.hits >= _MIN_MEAN_REWARD * action.trials + _WIN_MARGIN or action.hint != NO_HINT


@step
def accept(pyramid: Pyramid, action: Record, hints: np.ndarray, marks: np.ndarray, workspace: Workspace) -> bool:
    """Verify a winner. If it is a circle, mask its edges, and add it to the accepted rims if its size is wanted.

    If it is one side of a thin wall, the other side is verified next.
    """
    best, state = workspace.trials[BEST], workspace.state[0]
    _start_trial(action, hints, state, workspace.trials)
    for side in range(2):
        state.verifications += 1
        is_captured = side == 0 and action.hint != NO_HINT and not action.is_relocated
        looks_whole = side == 0 and action.hint == NO_HINT and action.hits >= _WHOLE_REWARD * action.trials
        if not verify(pyramid, workspace.trials, workspace.probe[0], is_captured, looks_whole):
            _charge(action, VERIFY_WORK, workspace)
            return side == 1
        _start_other_side(workspace.trials)
        rescale(best, best.level, int64(0))
        if action.hint == NO_HINT:  # a hint has no edge map
            mask_rim(best, marks, action.level)
        elif best.hint != NO_HINT:
            _update_prediction_error(best.x - hints[action.hint].x, best.y - hints[action.hint].y, state)
            action.is_seen = abs(best.radius - hints[action.hint].radius) < rim_width(best)  # not a concentric rim
        _keep(action, best, workspace)
        if side == 1 or best.wall == 0 or best.age % REVIEW_FRAMES != 0:
            break
    return True


@step
def _keep(action: Record, rim: Record, workspace: Workspace) -> None:
    """Add a verified rim to the accepted ones if it is new and its size is wanted. Otherwise it is clutter."""
    state, radius = workspace.state[0], rim.radius + rim.correction
    if state.min_radius <= radius <= state.max_radius and add_rim(workspace.accepted, rim):
        _charge(action, -2 * np.pi * radius / (1 << action.level), workspace)  # its edge points were no waste
        return
    _charge(action, VERIFY_WORK, workspace)
    if radius < state.min_radius and state.undersized < len(workspace.undersized):
        row = workspace.undersized[state.undersized]
        row[0], row[1], row[2] = rim.x, rim.y, radius
        state.undersized += 1


@step
def _start_trial(action: Record, hints: np.ndarray, state: Record, trials: np.ndarray) -> None:
    """Fill trials[TRIAL] from an action. A hint also brings its shape and polarity from the last frame."""
    trial, scale = trials[TRIAL], 0.0
    if action.hint == NO_HINT:
        trial.oval_cos, trial.oval_sin, trial.age, trial.is_toothed = 0.0, 0.0, 0, False
        trial.level, trial.strength = action.level, action.strength
        trial.scatter, trial.found_level = _INITIAL_SCATTER_PX, action.level
        trial.found_x, trial.found_y = from_level(action.x, action.level), from_level(action.y, action.level)
        trial.polarity[0] = trial.polarity[1] = trial.polarity[2] = 0.0
    else:
        trials[TRIAL] = hints[action.hint]
        rescale(trial, int64(0), trial.level)
        trial.age, scale = trial.age + 1, 0.0 if action.is_relocated else 1 / (1 << trial.level)
    trial.x = action.x + scale * state.prediction_error_x
    trial.y = action.y + scale * state.prediction_error_y
    trial.radius, trial.hint = action.radius, action.hint


@inline
def _start_other_side(trials: np.ndarray) -> None:
    """Try the other side of a thin wall. A coarse scan sees the wall as one line, so it makes no action for it."""
    trials[TRIAL] = trials[BEST]
    trial = trials[TRIAL]
    trial.radius, trial.hint, trial.age = trial.radius + trial.wall, NO_HINT, 0
    trial.is_toothed = False
    for plane in range(3):
        trial.polarity[plane] = -trial.polarity[plane]


@inline
def _update_prediction_error(dx: float, dy: float, state: Record) -> None:
    """Parts on one belt share the error of their predicted motion, so each verified hint corrects the rest."""
    state.hints_verified += 1
    state.prediction_error_x += (dx - state.prediction_error_x) / state.hints_verified
    state.prediction_error_y += (dy - state.prediction_error_y) / state.hints_verified


@step
def mask_rim(rim: Record, marks: np.ndarray, level: int) -> None:
    """Erase a circle's edges from a level's edge map."""
    radius = (rim.radius + rim.correction) / (1 << level)
    width = max(rim_width(rim) / (1 << level), 1.3) + min(ovality(rim) * radius, 2.0)
    mask_ring(marks, to_level(rim.x, level), to_level(rim.y, level), radius - width, radius + width)
