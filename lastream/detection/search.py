"""The search loop: the automaton chooses among the actions, and only the winners are measured."""

from typing import NamedTuple

import numpy as np

from lastream.detection import automaton
from lastream.detection.actions import NO_SCAN, POINTS, has_parts_tones, sample_rim
from lastream.detection.attention import DRAW_WORK, VERIFY_WORK
from lastream.detection.ellipse import length, ovality, place_at_level, place_in_image
from lastream.detection.evidence import NEAR_MISS
from lastream.detection.relocation import relocate
from lastream.detection.rim import CIRCLE_OVALITY, NO_HINT, rescale, rim_width
from lastream.detection.suppression import Candidates, add_candidate, is_known
from lastream.detection.tones import expected_oval, radius_at
from lastream.detection.verification import BEST, REVIEW_FRAMES, TRIAL, verify
from lastream.imaging.edges import mask_ring
from lastream.imaging.pyramid import Pyramid, level_of
from lastream.kernels.jit import Record, inline, int64, kernel, step

_RATE = 0.6  # theta of Eq. 1
_WINNING_PROBABILITY = 0.6
MIN_MEAN_REWARD = 0.4  # that of the shortest arc worth measuring; the paper's M_th
_RIVAL_MEAN_REWARD = 0.75  # that of an outline unlike the learned part, which is kept only if it is clean
_RETIRE_MARGIN = 2.0  # an action is retired when it is this many hits short of that mean
_WIN_MARGIN = 3.0  # it can win only when it is this many hits above that mean
_MAX_DRAWS = 24  # an action that is drawn this often without being retired wins anyway
_WHOLE_REWARD = 0.7  # an action with this mean reward is worth measuring at coarser levels too

# How far a fit may stray from what is expected of it: standard deviations, as shares of the radius.
_FREE, _CIRCLE_PLAY, _OVAL_PLAY, _HINT_PLAY = 1e3, 0.09, 0.2, 0.04

STATE = np.dtype(
    [
        *((name, np.float64) for name in ("min_radius", "max_radius")),  # of the rims wanted
        ("least_reward", np.float64),  # the mean that a new outline needs in this frame, unless it is like the part
        ("prediction_error", np.complex128),  # mean over the verified hints
        ("hints_verified", np.int64),
        ("last_frame", np.int64),  # as RIM.frame
        ("guesses_left", np.int64),  # rough actions that may still be measured in this frame
        ("patches", np.int64),  # places filled in `Workspace.patches`
        ("undersized", np.int64),  # rows filled in `Workspace.undersized`
    ],
    align=True,
)


class Workspace(NamedTuple):
    """The memory that a search works in. It is allocated once, since kernels allocate nothing."""

    state: np.ndarray  # one STATE
    model: np.ndarray  # one MODEL
    actions: np.ndarray
    tree: np.ndarray  # the automaton's weights
    rng: np.ndarray
    trials: np.ndarray  # the rims that `verify` works on
    probe: np.ndarray  # scratch space for measuring one rim
    found: Candidates
    tiles: np.ndarray  # of the attention, which are charged for the work that gives no rim
    patches: np.ndarray  # places with the part's tones that no rim explains
    undersized: np.ndarray  # x, y and radius of circles that were too small


@kernel
def search(
    pyramid: Pyramid, hints: np.ndarray, count: int, marks: np.ndarray, level: int, workspace: Workspace
) -> None:
    """Run the automaton on the first `count` actions until each has won, been explained or been retired.

    `marks` is the edge map of the `level` whose scan gave the actions, if one did.
    """
    tree = workspace.tree[: automaton.tree_length(count)]
    state = workspace.state[0]
    state.prediction_error, state.hints_verified = 0j, 0
    automaton.set_priors(tree, workspace.actions[:count])
    while automaton.has_actions(tree):
        chosen = automaton.select(tree, workspace.rng)
        action = workspace.actions[chosen]
        if _is_explained(action, marks, workspace):
            automaton.set_weight(tree, chosen, 0.0)
            continue
        reward = _try_action(pyramid, action, workspace)
        is_rim = False
        least_reward = _least_reward(action, workspace.model[0], state)
        if not _is_hopeless(action, least_reward):
            automaton.reinforce(tree, chosen, _RATE, reward)
            has_won = automaton.probability(tree, chosen) > _WINNING_PROBABILITY and _is_clear(action, least_reward)
            if not (has_won or action.draws >= _MAX_DRAWS):
                continue
            if _is_worth_measuring(pyramid, action, workspace.model[0]):
                is_rim = _accept(pyramid, action, hints, marks, level, workspace)
        if is_rim or not _try_nearby(pyramid, action, hints, state):
            automaton.set_weight(tree, chosen, 0.0)


@inline
def _try_nearby(pyramid: Pyramid, action: Record, hints: np.ndarray, state: Record) -> bool:
    """Give a rim of the last frame one more try, if a place nearby matches it."""
    if action.hint == NO_HINT or action.is_relocated or hints[action.hint].frame != state.last_frame:
        return False
    action.hits, action.trials, action.draws, action.is_relocated = 0, 0, 0, True
    return relocate(pyramid, hints[action.hint], action)


@inline
def _try_action(pyramid: Pyramid, action: Record, workspace: Workspace) -> float:
    """Sample the action once more, and give the reward, from 0 to 1."""
    hits, trials = sample_rim(level_of(pyramid, action.level), action, workspace.model[0], workspace.rng)
    action.hits += hits
    action.trials += trials
    action.draws += 1
    _charge(action, DRAW_WORK, workspace)
    return hits / max(trials, POINTS // 2)


@inline
def _charge(action: Record, work: float, workspace: Workspace) -> None:
    if action.tile != NO_SCAN:
        workspace.tiles[action.tile].refused += work


@inline
def _is_explained(action: Record, marks: np.ndarray, workspace: Workspace) -> bool:
    """Whether the action's edge has since been erased as part of a rim, or a rough action is one that is known."""
    if action.tile != NO_SCAN and marks[action.seed_y, action.seed_x] == 0:
        return True
    if action.hint != NO_HINT or not (action.is_rough or workspace.found.filled[1]):
        return False
    centre, radius = place_in_image(action.centre, action.level), action.radius * (1 << action.level)
    return workspace.state[0].guesses_left <= 0 or is_known(workspace.found, centre, radius, action.by_model)


@inline
def _least_reward(action: Record, model: Record, state: Record) -> float:
    """The mean reward that an action needs in order to be measured."""
    if action.by_model or action.hint != NO_HINT:
        return MIN_MEAN_REWARD
    return max(_rival_reward(model), state.least_reward)


@inline
def _rival_reward(model: Record) -> float:
    """The bar for an outline unlike the part rises as the model grows sure that a poor one is nothing."""
    return MIN_MEAN_REWARD + (_RIVAL_MEAN_REWARD - MIN_MEAN_REWARD) * model.is_needed * model.monopoly


@inline
def _is_worth_measuring(pyramid: Pyramid, action: Record, model: Record) -> bool:
    """A new outline of the part's size that lacks the part's tones must clear the bar for any other outline."""
    if action.hint != NO_HINT or not action.by_model or model.monopoly == 0:
        return True
    if has_parts_tones(level_of(pyramid, action.level), action, model):
        return True
    return not action.is_guess and action.hits >= _rival_reward(model) * action.trials


@inline
def _is_hopeless(action: Record, least_reward: float) -> bool:
    return action.hits < least_reward * action.trials - _RETIRE_MARGIN or action.trials == 0


@inline
def _is_clear(action: Record, least_reward: float) -> bool:
    """Whether the rewards are well above the minimum. This is worth testing, as a measurement costs 100 rewards."""
    return action.hits >= least_reward * action.trials + _WIN_MARGIN or action.hint != NO_HINT


@step
def _accept(
    pyramid: Pyramid, action: Record, hints: np.ndarray, marks: np.ndarray, level: int, workspace: Workspace
) -> bool:
    """Measure a winner, and make it a candidate unless it is hopeless. Gives whether it has evidence enough.

    If so, its edges are masked. If it is one side of a thin wall, the other side is measured next.
    """
    best, state, model, probe = workspace.trials[BEST], workspace.state[0], workspace.model[0], workspace.probe[0]
    state.guesses_left -= action.is_rough and action.hint == NO_HINT
    _start_trial(action, hints, workspace)
    for side in range(2):
        is_captured = side == 0 and action.hint != NO_HINT and not (action.is_relocated or action.by_model)
        looks_whole = side == 0 and action.hint == NO_HINT and action.hits >= _WHOLE_REWARD * action.trials
        verify(pyramid, workspace.trials, model, probe, is_captured, looks_whole)
        if best.evidence > NEAR_MISS:
            _start_other_side(workspace.trials)
            rescale(best, best.level, int64(0))
            _keep(action, best, workspace)
        if best.evidence <= 0:
            _charge(action, VERIFY_WORK, workspace)
            return side == 1
        if action.tile != NO_SCAN and (best.coverage > 0.8 * best.visible or not action.is_rough):
            mask_rim(best, marks, level)
        elif action.hint != NO_HINT and side == 0:
            # Parts on one belt share the error of their predicted motion, so each verified hint corrects the rest.
            state.hints_verified += 1
            state.prediction_error += (
                best.centre - hints[action.hint].centre - state.prediction_error
            ) / state.hints_verified
            action.is_seen = abs(best.radius - hints[action.hint].radius) < rim_width(best)  # not a concentric rim
        if side == 1 or best.wall == 0 or best.age % REVIEW_FRAMES != 0 or best.plain_evidence <= 0:
            break
    return True


@step
def _keep(action: Record, rim: Record, workspace: Workspace) -> None:
    """Make a measured rim a candidate if its size and shape are wanted. Otherwise it is clutter."""
    state, radius = workspace.state[0], rim.radius + rim.correction
    long_radius = radius + length(rim.oval) * (ovality(rim) > CIRCLE_OVALITY)
    if state.min_radius <= long_radius and radius <= state.max_radius:
        add_candidate(workspace.found, rim)
        if rim.evidence > 0:
            _charge(action, -2 * np.pi * radius / (1 << action.level), workspace)  # its edge points were no waste
    elif rim.evidence > 0:
        _charge(action, VERIFY_WORK, workspace)
        if long_radius < state.min_radius and state.undersized < len(workspace.undersized):
            row = workspace.undersized[state.undersized]
            row[0], row[1], row[2] = rim.centre.real, rim.centre.imag, radius
            state.undersized += 1


@step
def _start_trial(action: Record, hints: np.ndarray, workspace: Workspace) -> None:
    """Fill trials[TRIAL] from an action. A hint also brings its polarity and its past from the last frame."""
    trials, model = workspace.trials, workspace.model[0]
    trial, scale, error = trials[TRIAL], 1 << action.level, 0j
    place = place_in_image(action.centre, action.level)
    if action.hint == NO_HINT:
        trial.age, trial.key, trial.credit, trial.strength, trial.scatter = 0, 0, 0.0, action.strength, 0.1
        trial.found_at, trial.found_level = place, action.level
        trial.polarity[0] = trial.polarity[1] = trial.polarity[2] = 0.0
    else:
        trials[TRIAL] = hints[action.hint]
        rescale(trial, int64(0), action.level)
        trial.age += 1
        error = 0j if action.is_relocated else workspace.state[0].prediction_error * (1 / scale)
    trial.centre, trial.radius, trial.oval = action.centre + error, action.radius, action.oval
    trial.level, trial.hint, trial.by_model = action.level, action.hint, action.by_model

    # A circle is expected, unless an arc or an earlier frame has shown a plain oval, or it is like the part.
    is_oval = ovality(action) > CIRCLE_OVALITY or (action.is_rough and action.hint == NO_HINT)
    trial.expected_radius, trial.radius_play = action.radius, _FREE
    trial.expected_oval = action.oval * (is_oval / action.radius)
    trial.oval_play = _OVAL_PLAY if is_oval else _CIRCLE_PLAY
    if action.by_model:
        trial.expected_radius, trial.radius_play = radius_at(model, place) / scale, 0.7 * model.radius_sigma
        trial.expected_oval = expected_oval(model, action.oval * (1 / action.radius))[0]
        trial.oval_play = 0.7 * model.oval_sigma
    if action.by_model and action.hint != NO_HINT:
        to_radius = _HINT_PLAY**2 / (_HINT_PLAY**2 + trial.radius_play**2)
        to_oval = _HINT_PLAY**2 / (_HINT_PLAY**2 + trial.oval_play**2)
        own_oval = action.oval * (1 / action.radius)
        trial.expected_radius = action.radius + to_radius * (trial.expected_radius - action.radius)
        trial.expected_oval = own_oval + to_oval * (trial.expected_oval - own_oval)
        trial.radius_play, trial.oval_play = _HINT_PLAY * np.sqrt(1 - to_radius), _HINT_PLAY * np.sqrt(1 - to_oval)


@inline
def _start_other_side(trials: np.ndarray) -> None:
    """Try the other side of a thin wall. A coarse scan sees the wall as one line, so it makes no action for it."""
    trials[TRIAL] = trials[BEST]
    trial = trials[TRIAL]
    trial.radius, trial.hint, trial.age, trial.key, trial.credit = trial.radius + trial.wall, NO_HINT, 0, 0, 0.0
    trial.by_model, trial.radius_play = False, _FREE
    for plane in range(3):
        trial.polarity[plane] = -trial.polarity[plane]


@step
def mask_rim(rim: Record, marks: np.ndarray, level: int) -> None:
    """Erase a rim's edges from a level's edge map."""
    centre, scale = place_at_level(rim.centre, level), 1 / (1 << level)
    radius, width = (rim.radius + rim.correction) * scale, max(rim_width(rim) * scale, 1.3)
    mask_ring(marks, centre, radius, rim.oval * scale, width)
