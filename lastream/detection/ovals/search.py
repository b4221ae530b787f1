"""The search for ovals: the automaton chooses among the actions, and only its winners are fitted and judged."""

from typing import NamedTuple

import numpy as np

from lastream.detection import automaton
from lastream.detection.ovals.actions import POINTS, propose_from_edges, propose_from_look, sample_outline, set_action
from lastream.detection.ovals.ellipse import AROUND, RAYS, Prior, all_around, holds, is_sane, spoke, spokes
from lastream.detection.ovals.fit import fit_ellipse
from lastream.detection.ovals.part_model import fits_model
from lastream.imaging.edges import Chains
from lastream.imaging.pyramid import Pyramid
from lastream.kernels.jit import Record, inline, int32, kernel, step
from lastream.kernels.simd import LANES, bits, count_bits, pick, ramp, where

CELL_PX = 4  # of the map of crisp circles
SUPPRESSED = -1.0  # the evidence of an ellipse that a better one has replaced

# The automaton.
_RATE, _WINNING_PROBABILITY, _MAX_DRAWS = 0.6, 0.6, 4
_MIN_REWARD, _MIN_MODEL_REWARD = 0.6, 0.45
_HINT_PRIOR = 1e4
_MAX_MISSES = 8  # frames for which a part that was not found is still a hint
_SHIFTS, _SHIFT = 6, 0.4  # actions round a doubted hint, and their distance from it in radii
_FIRM = 0.55  # the coverage above which a confirmed part's hint is not doubted
_HINT_SIGMA = 0.04  # of the radius: how much a part's size and shape change from one frame to the next

# The coverage that an ellipse needs. These were set on three real belts and on the simulator.
_NEEDED, _NEEDED_IN_DOUBT = 0.74, 0.86  # on its edges alone; the second in a still, or if it is unlike the part
_PER_HIDDEN, _PER_LOBE, _FREE_LOBES, _HINT_CREDIT = 0.4, 0.5, 0.5, 0.15
_MODEL_NEEDED, _MODEL_LEAST = 0.66, 0.3  # with the size and shape of the learned part
_MODEL_PER_HIDDEN, _MODEL_FREE_LOBES, _MODEL_HINT_CREDIT = 0.3, 0.8, 0.2
_PER_ODDS_INSIDE, _PER_ODDS_OUTSIDE, _PER_SQUARE_SIGMA = -0.07, 0.03, 0.02
_MIN_VISIBLE = 0.4

# Non-maximum suppression.
_CRISP = 0.8  # a circle with this coverage is not tried as an ellipse
_BETTER = 0.1  # an ellipse replaces a circle if it has this much more
_SAME_CIRCLE = 0.06  # and differs by this share of the radius; the circle is the more exact
_CORE = 0.6  # of the radius; an action with its centre that far within a part is that part
_MAX_OVERLAP = 0.3
_SHADOW_ODDS = 1.5  # of two that overlap less, one with so much lower log odds is the other's shadow
_FEATURE, _DISH = 0.6, 0.2  # an ellipse within one that is this much larger is a feature of it, or a part in a dish


class SearchBounds(NamedTuple):
    least_half_axis: float  # the long one
    greatest_radius: float
    fits: int  # beyond those of the hints
    is_still: bool  # no later frame will show whether an oval is a part


class OvalWorkspace(NamedTuple):
    """The memory that a search works in. It is allocated once, since kernels allocate nothing."""

    actions: np.ndarray
    found: np.ndarray  # the frame's circles, then the ellipses that are accepted
    trial: np.ndarray  # the one that is being fitted
    crisp: np.ndarray  # for each cell, the radius of the largest crisp circle whose core covers it
    tree: np.ndarray
    rng: np.ndarray
    probe: np.ndarray


@kernel
def search(
    pyramid: Pyramid,
    chains: Chains,
    circles: np.ndarray,
    hints: np.ndarray,
    models: np.ndarray,
    limits: SearchBounds,
    workspace: OvalWorkspace,
) -> int:
    """Fill `workspace.found`, and give the number of entries.

    `circles` is an array of CIRCLE, and `hints` of the tracker's predictions.
    """
    model, probe, actions = models[0], workspace.probe[0], workspace.actions
    _enter_circles(pyramid, circles, workspace)
    count, filled = _propose_hints(hints, model, workspace), len(circles)
    for are_hints in (True, False):
        filled = _run_automaton(pyramid, count, (len(circles), filled), model, limits, workspace)
        if are_hints:
            count = _propose_near_hints(count, model, actions)
            count += _propose_circles(workspace.found[: len(circles)], model, actions[count:])
            count += propose_from_edges(chains, model, actions[count:], probe)
            if model.is_needed:
                count += propose_from_look(pyramid, model, actions[count:], workspace.rng)
    return filled


@step
def _run_automaton(
    pyramid: Pyramid,
    count: int,
    entries: tuple[int, int],
    model: Record,
    limits: SearchBounds,
    workspace: OvalWorkspace,
) -> int:
    """Until no action is left. `entries` are the numbers of circles and of all entries; gives the latter anew."""
    (circles, filled), fits_left = entries, limits.fits
    actions, tree = workspace.actions, workspace.tree[: automaton.tree_length(count)]
    automaton.set_priors(tree, actions[:count])
    while automaton.has_actions(tree):
        chosen = automaton.select(tree, workspace.rng)
        action = actions[chosen]
        is_open = action.is_hint or (fits_left > 0 and 0.8 * limits.least_half_axis < action.radius + abs(action.oval))
        if not is_open or _is_explained(action, workspace.found[circles:filled], workspace.crisp):
            automaton.set_weight(tree, chosen, 0.0)
        elif action.is_hint or _has_won(pyramid, tree, chosen, model, workspace):
            automaton.set_weight(tree, chosen, 0.0)
            fits_left -= not (action.is_hint or action.is_doubted)
            trial = workspace.trial
            trial[0] = action
            if fit_ellipse(pyramid, trial[0], _prior(action, model), model, workspace.probe[0]):
                fit = trial[0]
                fit.evidence = _evidence(fit, model, limits.is_still)
                has_size = limits.least_half_axis <= fit.radius + abs(fit.oval) and fit.radius <= limits.greatest_radius
                if fit.evidence > 0 and has_size and filled < workspace.found.size:
                    filled += _accept(fit, workspace.found[: filled + 1], circles, model)
                    action.is_doubted &= fit.coverage < (_FIRM if action.is_confirmed else _CRISP)
    return filled


@step
def _enter_circles(pyramid: Pyramid, circles: np.ndarray, workspace: OvalWorkspace) -> None:
    _, height, width = pyramid.levels[0].shape
    for row in workspace.crisp:
        for column in range(row.size):
            row[column] = 0
    for n in range(len(circles)):
        circle, outside = workspace.found[n], 0
        circle.centre, circle.radius, circle.oval = complex(circles[n].x, circles[n].y), circles[n].radius, 0j
        if min(circles[n].x, circles[n].y, width - circles[n].x, height - circles[n].y) < circle.radius + 3:
            for i in range(RAYS):
                at = circle.centre + (circle.radius + 2) * AROUND[i]
                outside += not (0 <= at.real <= width - 1 and 0 <= at.imag <= height - 1)
        circle.visible, circle.evidence, circle.lobes = 1 - outside / RAYS, 0.0, 0.0
        circle.coverage = circles[n].score / max(circle.visible, 1e-6)
        if circle.coverage >= _CRISP:
            _paint_core(circle, workspace.crisp)


@step
def _propose_hints(hints: np.ndarray, model: Record, workspace: OvalWorkspace) -> int:
    """Make an action of each round object that the tracker predicts where no crisp circle was found."""
    actions, count = workspace.actions, 0
    for hint in hints:
        if hint.is_round and hint.misses <= _MAX_MISSES and count < actions.size // (2 + _SHIFTS):
            action = actions[count]
            set_action(action, hint.centre, hint.radius, hint.oval, _HINT_PRIOR, model)
            action.is_hint, action.is_doubted = True, hint.misses <= 1 and hint.oval != 0
            action.is_confirmed = hint.confirmed
            count += is_sane(action) and not _is_explained(action, actions[:0], workspace.crisp)
    return count


@step
def _propose_near_hints(hints: int, model: Record, actions: np.ndarray) -> int:
    """Replace the hints by actions round those that fitted poorly: the belt may have jerked, or the fit have stuck."""
    count = hints
    for hint in actions[:hints]:
        for n in range(1 + _SHIFTS if hint.is_doubted else 0):
            centre = hint.centre + (_SHIFT * spoke(hint, AROUND[n * RAYS // _SHIFTS - 1]) if n else 0j)
            radius = model.radius if hint.by_model else hint.radius
            set_action(actions[count], centre, radius, hint.oval * (radius / hint.radius), 2 * np.pi, model)
            actions[count].is_doubted = True
            count += 1
    for hint in actions[:hints]:
        hint.prior = 0.0
    return count


@step
def _propose_circles(circles: np.ndarray, model: Record, actions: np.ndarray) -> int:
    """A circle that is not crisp may be an arc of an oval."""
    count = 0
    for circle in circles:
        if circle.coverage < _CRISP and count < actions.size:
            set_action(actions[count], circle.centre, circle.radius, 0j, 2 * np.pi * circle.coverage, model)
            count += 1
    return count


@inline
def _paint_core(circle: Record, crisp: np.ndarray) -> None:
    x, y, reach = circle.centre.real / CELL_PX, circle.centre.imag / CELL_PX, _CORE * circle.radius / CELL_PX
    radius = min(int(circle.radius + 0.5), 30_000)
    for row in range(max(int(y - reach), 0), min(int(y + reach) + 1, crisp.shape[0])):
        half = np.sqrt(max(reach**2 - (row + 0.5 - y) ** 2, 0.0))
        for column in range(max(int(x - half), 0), min(int(x + half) + 1, crisp.shape[1])):
            crisp[row, column] = max(crisp[row, column], radius)


@inline
def _is_explained(action: Record, ovals: np.ndarray, crisp: np.ndarray) -> bool:
    row = min(max(int(action.centre.imag / CELL_PX), 0), crisp.shape[0] - 1)
    radius = crisp[row, min(max(int(action.centre.real / CELL_PX), 0), crisp.shape[1] - 1)]
    if _belongs_to(action, radius):
        return True
    for oval in ovals[: 0 if action.is_hint else ovals.size]:
        stands = oval.evidence > 0 and not (action.is_doubted and oval.is_hint and oval.coverage < _CRISP)
        if stands and holds(oval, action.centre.real, action.centre.imag, _CORE) and _belongs_to(action, oval.radius):
            return True
    return False


@inline
def _belongs_to(ellipse: Record, radius: float) -> bool:
    """Whether an ellipse that lies on a part of this radius is that part, or a feature of it."""
    return (_FEATURE if ellipse.by_model else _DISH) * radius < ellipse.radius < 1.3 * radius


@step
def _has_won(pyramid: Pyramid, tree: np.ndarray, chosen: int, model: Record, workspace: OvalWorkspace) -> bool:
    """Draw the action's reward once more. One that falls well short is retired."""
    action = workspace.actions[chosen]
    hits, trials = sample_outline(pyramid, action, model, workspace.rng)
    action.hits, action.trials, action.draws = action.hits + hits, action.trials + trials, action.draws + 1
    margin = action.hits - (_MIN_MODEL_REWARD if action.by_model else _MIN_REWARD) * action.trials
    if margin < -1.5 or trials < _MIN_VISIBLE * POINTS - 1:
        automaton.set_weight(tree, chosen, 0.0)
        return False
    automaton.reinforce(tree, chosen, _RATE, hits / POINTS)
    return action.draws >= _MAX_DRAWS or (margin >= 1 and automaton.probability(tree, chosen) > _WINNING_PROBABILITY)


@inline
def _prior(action: Record, model: Record) -> Prior:
    """What the fit expects: the learned part or else the action itself, and a hint's last shape too."""
    radius, radius_sigma, oval, oval_sigma = action.radius, 0.3 * action.radius, action.oval, 0.2 * action.radius
    if action.by_model:
        radius, radius_sigma, oval, oval_sigma = (
            model.radius,
            0.7 * model.radius_sigma,
            model.oval,
            0.7 * model.oval_sigma,
        )
    if not action.is_hint:
        return radius, radius_sigma, oval, oval_sigma
    sigma = _HINT_SIGMA * action.radius
    to_radius, to_oval = sigma**2 / (sigma**2 + radius_sigma**2), sigma**2 / (sigma**2 + oval_sigma**2)
    radius, oval = action.radius + to_radius * (radius - action.radius), action.oval + to_oval * (oval - action.oval)
    return radius, sigma * np.sqrt(1 - to_radius), oval, sigma * np.sqrt(1 - to_oval)


@step
def _evidence(ellipse: Record, model: Record, is_still: bool) -> float:
    """Its coverage less what it needs. The model can only lower that for what is like the part."""
    if ellipse.visible < _MIN_VISIBLE:
        return SUPPRESSED
    hidden = 1 - ellipse.visible
    has_look = not model.radius or ellipse.odds_inside > 0  # which a part's shadow lacks
    needed = _NEEDED if has_look and ellipse.radius >= model.radius and not is_still else _NEEDED_IN_DOUBT
    needed += _PER_HIDDEN * hidden + _PER_LOBE * max(ellipse.lobes - _FREE_LOBES, 0) - _HINT_CREDIT * ellipse.is_hint
    ellipse.by_model = fits_model(ellipse, model)
    if ellipse.by_model and has_look:
        unlike = ((ellipse.radius - model.radius) / model.radius_sigma) ** 2
        unlike += (abs(ellipse.oval - model.oval) / model.oval_sigma) ** 2 / 2
        as_part = (
            _MODEL_NEEDED
            + _MODEL_PER_HIDDEN * hidden
            + _PER_LOBE * max(ellipse.lobes - _MODEL_FREE_LOBES, 0)
            + _PER_ODDS_INSIDE * ellipse.odds_inside
            + _PER_ODDS_OUTSIDE * ellipse.odds_outside
            + _PER_SQUARE_SIGMA * unlike
            - _MODEL_HINT_CREDIT * ellipse.is_hint
        )
        needed = min(needed, max(as_part, _MODEL_LEAST))
    return ellipse.coverage - needed


@step
def _accept(ellipse: Record, found: np.ndarray, circles: int, model: Record) -> bool:
    """Put it last in `found` unless a better account of the same part is there, and suppress worse ones."""
    for suppress in (False, True):
        for n in range(found.size - 1):
            other = found[n]
            overlap = 0.0 if other.evidence == SUPPRESSED else _overlap(ellipse, other)
            more_like = ellipse.odds_inside - other.odds_inside if n >= circles and model.radius else 0.0
            if overlap <= (_MAX_OVERLAP if abs(more_like) < _SHADOW_ODDS else 0.0):
                continue
            other.by_model = fits_model(other, model)
            if overlap <= _MAX_OVERLAP:
                is_same, wins = True, more_like > 0
            elif other.radius < _FEATURE * ellipse.radius:  # a circle there may be its bore
                is_same, wins = n >= circles and _belongs_to(other, ellipse.radius), True
            elif ellipse.radius < _FEATURE * other.radius:
                is_same, wins = _belongs_to(ellipse, other.radius), False
            elif n < circles:
                change = abs(ellipse.centre - other.centre) + abs(ellipse.radius - other.radius) + abs(ellipse.oval)
                is_new = change > _SAME_CIRCLE * other.radius
                is_same, wins = True, is_new and other.coverage < min(_CRISP, ellipse.coverage - _BETTER)
            else:
                is_same, wins = True, _merit(ellipse) > _merit(other)
            if is_same and not wins:
                return False
            if is_same and suppress:
                other.evidence = SUPPRESSED
    found[found.size - 1] = ellipse
    return True


@inline
def _merit(ellipse: Record) -> float:
    """Between two accounts of one part, having been predicted counts for little."""
    return ellipse.evidence - _HINT_CREDIT * ellipse.is_hint


@step
def _overlap(a: Record, b: Record) -> float:
    """The greater of the shares of each that lie within the other."""
    apart = a.centre - b.centre
    if apart.real**2 + apart.imag**2 > (1.6 * (a.radius + b.radius)) ** 2:
        return 0.0
    return max(_share_within(a, b), _share_within(b, a))


@inline
def _share_within(ellipse: Record, other: Record) -> float:
    cos, sin = all_around()
    radii = where(ramp(int32, LANES) & 1 == 0, 0.87, 0.5)  # two rings that each stand for half of the area
    x, y = spokes(ellipse, radii * pick(cos, 0, 2), radii * pick(sin, 0, 2), 1.0)
    return count_bits(bits(holds(other, ellipse.centre.real + x, ellipse.centre.imag + y, 1.0))) / LANES
