"""The search loop: the automaton chooses among the actions, and only the winners are measured."""

from typing import NamedTuple

import numpy as np

from lastream.detection import automaton
from lastream.detection.actions import NO_SCAN, POINTS, sample_rim
from lastream.detection.attention import DRAW_WORK, VERIFY_WORK
from lastream.detection.ellipse import length, ovality, place_at_level, place_in_image
from lastream.detection.evidence import NEAR_MISS, has_parts_tones
from lastream.detection.relocation import relocate
from lastream.detection.rim import CIRCLE_OVALITY, NO_HINT, rescale, rim_width
from lastream.detection.suppression import Candidates, add_candidate, has_similar_rim
from lastream.detection.tones import expected_oval, radius_at
from lastream.detection.verification import BEST, REVIEW_FRAMES, TRIAL, verify
from lastream.imaging.edges import mask_ring
from lastream.imaging.pyramid import Pyramid, level_of
from lastream.kernels.jit import Record, inline, int64, kernel, step

_RATE = 0.6  # the learning rate, theta of Eq. 1
_WINNING_PROBABILITY = 0.6
MIN_MEAN_REWARD = 0.4  # the mean reward of the shortest arc that is worth measuring; the paper's M_th
_UNLIKE_PART_MEAN_REWARD = 0.75  # an outline unlike the learned part needs up to this much
_RETIRE_MARGIN = 2.0  # an action is retired when it is this many hits short of the mean reward that it needs
_WIN_MARGIN = 3.0  # it can win only when it is this many hits above that mean
_MAX_DRAWS = 24  # an action that is drawn this often without being retired wins anyway
_WHOLE_REWARD = 0.7  # an action with this mean reward is worth measuring at coarser levels too

# Standard deviations of the fit's priors, as shares of the radius.
_FREE_SIGMA = 1e3  # of a radius about which nothing is known
_CIRCLE_SIGMA = 0.09  # of the oval, where a circle is expected
_OVAL_SIGMA = 0.2  # of the oval, where an ellipse is expected
_HINT_SIGMA = 0.04  # of a hint's radius and oval, from one frame to the next

STATE = np.dtype(
    [
        *((name, np.float64) for name in ("min_radius", "max_radius")),  # of the rims wanted
        ("least_reward", np.float64),  # the mean reward that a new outline needs, unless it is like the part
        ("prediction_error", np.complex128),  # the mean shift from a hint's predicted place to its measured one
        ("hints_verified", np.int64),  # the number of hints in that mean
        ("last_frame", np.int64),  # the previous frame's number, as in RIM.frame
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
    tiles: np.ndarray  # the attention's tiles, each of which is charged for its work that gives no rim
    patches: np.ndarray  # places with the part's tones that no rim explains
    undersized: np.ndarray  # x, y and radius of circles that were too small


@kernel
def search(
    pyramid: Pyramid, hints: np.ndarray, count: int, marks: np.ndarray, level: int, workspace: Workspace
) -> None:
    """Run the automaton on the first `count` actions, until each has won, been explained by a rim, or been retired.

    If the actions came from a scan, `level` is the level that was scanned and `marks` is its edge map.
    """
    tree = workspace.tree[: automaton.tree_length(count)]
    state = workspace.state[0]
    state.prediction_error = 0j
    state.hints_verified = 0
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
            is_favourite = automaton.probability(tree, chosen) > _WINNING_PROBABILITY
            has_won = is_favourite and _is_clear_winner(action, least_reward)
            if not (has_won or action.draws >= _MAX_DRAWS):
                continue
            if _is_worth_measuring(pyramid, action, workspace.model[0], workspace.probe[0]):
                is_rim = _measure_winner(pyramid, action, hints, marks, level, workspace)
        gets_another_try = not is_rim and _try_nearby(pyramid, action, hints, state)
        if not gets_another_try:
            automaton.set_weight(tree, chosen, 0.0)


@inline
def _try_nearby(pyramid: Pyramid, action: Record, hints: np.ndarray, state: Record) -> bool:
    """Move a failed hint from the previous frame to a matching place nearby, once only. Returns whether it moved."""
    if action.hint == NO_HINT or action.is_relocated or hints[action.hint].frame != state.last_frame:
        return False
    action.hits = action.trials = action.draws = 0
    action.is_relocated = True
    return relocate(pyramid, hints[action.hint], action)


@inline
def _try_action(pyramid: Pyramid, action: Record, workspace: Workspace) -> float:
    """Test the action on some more points, and return the reward, from 0 to 1."""
    hits, trials = sample_rim(level_of(pyramid, action.level), action, workspace.model[0], workspace.rng)
    action.hits += hits
    action.trials += trials
    action.draws += 1
    _charge_tile(action, DRAW_WORK, workspace)
    return hits / max(trials, POINTS // 2)


@inline
def _charge_tile(action: Record, work: float, workspace: Workspace) -> None:
    """Add to the wasted work of the tile that the action came from. Negative work is a refund."""
    if action.tile != NO_SCAN:
        workspace.tiles[action.tile].wasted_work += work


@inline
def _is_explained(action: Record, marks: np.ndarray, workspace: Workspace) -> bool:
    """Whether the action can be dropped untested.

    It can if its edge has since been erased as part of a rim. A new action that is rough, or comes in a second search
    of the image, can also be dropped if a rim is known there or the frame's budget of guesses is spent.
    """
    if action.tile != NO_SCAN and marks[action.seed_y, action.seed_x] == 0:
        return True
    is_second_search = workspace.found.counts[0].settled != 0
    if action.hint != NO_HINT or not (action.is_rough or is_second_search):
        return False
    centre = place_in_image(action.centre, action.level)
    radius = action.radius * (1 << action.level)
    return workspace.state[0].guesses_left <= 0 or has_similar_rim(workspace.found, centre, radius, action.by_model)


@inline
def _least_reward(action: Record, model: Record, state: Record) -> float:
    """The mean reward that an action needs in order to be measured."""
    if action.by_model or action.hint != NO_HINT:
        return MIN_MEAN_REWARD
    return max(_reward_if_unlike_part(model), state.least_reward)


@inline
def _reward_if_unlike_part(model: Record) -> float:
    """The mean reward that an outline unlike the part needs. It rises as the part model grows more certain."""
    return MIN_MEAN_REWARD + (_UNLIKE_PART_MEAN_REWARD - MIN_MEAN_REWARD) * model.is_needed * model.certainty


@inline
def _is_worth_measuring(pyramid: Pyramid, action: Record, model: Record, probe: Record) -> bool:
    """Whether to measure a winner. A new outline of the part's size that lacks its tones counts as unlike the part."""
    if action.hint != NO_HINT or not action.by_model or model.certainty == 0:
        return True
    if has_parts_tones(level_of(pyramid, action.level), action, model, probe):
        return True
    return not action.is_guess and action.hits >= _reward_if_unlike_part(model) * action.trials


@inline
def _is_hopeless(action: Record, least_reward: float) -> bool:
    return action.hits < least_reward * action.trials - _RETIRE_MARGIN or action.trials == 0


@inline
def _is_clear_winner(action: Record, least_reward: float) -> bool:
    """Whether the rewards are well above the minimum. A measurement costs as much as 100 draws, so it pays to wait."""
    return action.hits >= least_reward * action.trials + _WIN_MARGIN or action.hint != NO_HINT


@step
def _measure_winner(
    pyramid: Pyramid, action: Record, hints: np.ndarray, marks: np.ndarray, level: int, workspace: Workspace
) -> bool:
    """Measure a winner, and make it a candidate unless it is hopeless. Returns whether it has enough evidence.

    If so, its edges are erased from `marks`. If it is one side of a thin wall, the other side is measured next.
    """
    best = workspace.trials[BEST]
    state = workspace.state[0]
    model = workspace.model[0]
    probe = workspace.probe[0]
    if action.is_rough and action.hint == NO_HINT:
        state.guesses_left -= 1
    _start_trial(action, hints, workspace)
    for side in range(2):
        is_captured = side == 0 and action.hint != NO_HINT and not (action.is_relocated or action.by_model)
        looks_whole = side == 0 and action.hint == NO_HINT and action.hits >= _WHOLE_REWARD * action.trials
        verify(pyramid, workspace.trials, model, probe, is_captured, looks_whole)
        if best.evidence > NEAR_MISS:
            _start_other_side(workspace.trials)
            rescale(best, best.level, int64(0))
            _keep_if_wanted(action, best, workspace)
        if best.evidence <= 0:
            _charge_tile(action, VERIFY_WORK, workspace)
            return side == 1  # the first side held, even if the second did not
        if action.tile != NO_SCAN and (best.coverage > 0.8 * best.visible or not action.is_rough):
            mask_rim(best, marks, level)
        elif action.hint != NO_HINT and side == 0:
            # Parts on one belt share the error of their predicted motion, so each verified hint corrects the rest.
            state.hints_verified += 1
            hint = hints[action.hint]
            state.prediction_error += (best.centre - hint.centre - state.prediction_error) / state.hints_verified
            action.is_seen = abs(best.radius - hint.radius) < rim_width(best)  # and not another, concentric rim
        has_wall_to_try = side == 0 and best.wall != 0 and best.age % REVIEW_FRAMES == 0
        if not has_wall_to_try or best.plain_evidence <= 0:
            break
    return True


@step
def _keep_if_wanted(action: Record, rim: Record, workspace: Workspace) -> None:
    """Make a measured rim a candidate if its size is in the wanted range. Otherwise it counts as clutter."""
    state = workspace.state[0]
    radius = rim.radius + rim.correction
    long_radius = radius + length(rim.oval) * (ovality(rim) > CIRCLE_OVALITY)
    if state.min_radius <= long_radius and radius <= state.max_radius:
        add_candidate(workspace.found, rim)
        if rim.evidence > 0:
            edge_points = 2 * np.pi * radius / (1 << action.level)
            _charge_tile(action, -edge_points, workspace)  # linking them was not wasted work
    elif rim.evidence > 0:
        _charge_tile(action, VERIFY_WORK, workspace)
        if long_radius < state.min_radius and state.undersized < len(workspace.undersized):
            row = workspace.undersized[state.undersized]
            row[0], row[1], row[2] = rim.centre.real, rim.centre.imag, radius
            state.undersized += 1


@step
def _start_trial(action: Record, hints: np.ndarray, workspace: Workspace) -> None:
    """Fill trials[TRIAL] from an action. A hint also brings its polarity and its history from the last frame."""
    trials = workspace.trials
    model = workspace.model[0]
    trial = trials[TRIAL]
    scale = 1 << action.level
    error = 0j
    place = place_in_image(action.centre, action.level)
    if action.hint == NO_HINT:
        trial.age = 0
        trial.key = 0
        trial.credit = 0.0
        trial.strength = action.strength
        trial.scatter = 0.1
        trial.found_at = place
        trial.found_level = action.level
        trial.polarity[0] = trial.polarity[1] = trial.polarity[2] = 0.0
    else:
        trials[TRIAL] = hints[action.hint]
        rescale(trial, int64(0), action.level)
        trial.age += 1
        if not action.is_relocated:
            error = workspace.state[0].prediction_error * (1 / scale)
    trial.centre = action.centre + error
    trial.radius = action.radius
    trial.oval = action.oval
    trial.level = action.level
    trial.hint = action.hint
    trial.by_model = action.by_model

    # The fit expects a circle, unless an arc or an earlier frame has shown a clear oval, or the part model applies.
    is_oval = ovality(action) > CIRCLE_OVALITY or (action.is_rough and action.hint == NO_HINT)
    trial.expected_radius = action.radius
    trial.radius_prior_sigma = _FREE_SIGMA
    trial.expected_oval = action.oval * (is_oval / action.radius)
    trial.oval_prior_sigma = _OVAL_SIGMA if is_oval else _CIRCLE_SIGMA
    if action.by_model:
        trial.expected_radius = radius_at(model, place) / scale
        trial.radius_prior_sigma = 0.7 * model.radius_sigma
        trial.expected_oval = expected_oval(model, action.oval * (1 / action.radius))[0]
        trial.oval_prior_sigma = 0.7 * model.oval_sigma
    if action.by_model and action.hint != NO_HINT:
        # Two priors, the hint's own shape and the part's, are combined by their inverse variances.
        radius_gain = _HINT_SIGMA**2 / (_HINT_SIGMA**2 + trial.radius_prior_sigma**2)
        oval_gain = _HINT_SIGMA**2 / (_HINT_SIGMA**2 + trial.oval_prior_sigma**2)
        own_oval = action.oval * (1 / action.radius)
        trial.expected_radius = action.radius + radius_gain * (trial.expected_radius - action.radius)
        trial.expected_oval = own_oval + oval_gain * (trial.expected_oval - own_oval)
        trial.radius_prior_sigma = _HINT_SIGMA * np.sqrt(1 - radius_gain)
        trial.oval_prior_sigma = _HINT_SIGMA * np.sqrt(1 - oval_gain)


@inline
def _start_other_side(trials: np.ndarray) -> None:
    """Set trials[TRIAL] to the other side of the thin wall that trials[BEST] bounds.

    A coarse scan sees the wall as one line, so it makes no action for that side.
    """
    trials[TRIAL] = trials[BEST]
    trial = trials[TRIAL]
    trial.radius += trial.wall
    trial.hint = NO_HINT
    trial.age = 0
    trial.key = 0
    trial.credit = 0.0
    trial.by_model = False
    trial.radius_prior_sigma = _FREE_SIGMA
    for plane in range(3):
        trial.polarity[plane] = -trial.polarity[plane]


@step
def mask_rim(rim: Record, marks: np.ndarray, level: int) -> None:
    """Erase a rim's edges from a level's edge map."""
    centre = place_at_level(rim.centre, level)
    scale = 1 / (1 << level)
    radius = (rim.radius + rim.correction) * scale
    width = max(rim_width(rim) * scale, 1.3)
    mask_ring(marks, centre, radius, rim.oval * scale, width)
