"""The automaton's actions for ovals, and their reward.

An arc of edges that no circle explains gives an ellipse: a long arc by itself, and a short one with the learned size
and shape. A patch that has the learned look gives one even where Canny finds no edge.
"""

import numpy as np

from lastream.detection.automaton import uniform
from lastream.detection.refinement import eliminate
from lastream.imaging.edges import Chains
from lastream.imaging.pyramid import Pyramid, from_level, level_of, strongest_gradient
from lastream.jit import Record, inline, step
from lastream.ovals.ellipse import (
    AROUND,
    RAYS,
    Prior,
    add_row,
    at_level,
    is_sane,
    level_for,
    misfit,
    normal,
    quiet_level,
    set_row,
    spoke,
    start_system,
)
from lastream.ovals.fit import WEAK_RATIO
from lastream.ovals.part_model import OUTER, RING_RADII, fits_model, log_odds, read_tone

POINTS = 8  # tested in one draw

_MIN_SPAN, _MIN_TURN = 14, 1.8  # points and radians, for an arc to show an ellipse by itself
_MIN_AIDED_SPAN, _MIN_AIDED_TURN = 6, 0.3  # and with the model
_LEAST_LEVEL_RADIUS = 4
_ARC_SAMPLES = 12
_EDGE_SIGMA_PX = 0.7  # in the pixels of the arc's level
_PATCH_DRAWS = 256
_PATCH_ODDS = 1.0  # a patch's mean log odds
_MIN_ALIGNMENT = 0.85  # squared cosine between an edge's gradient and the outline's normal
_SLACK = 0.12  # of the radius; an edge is also looked for this far inside and outside


@inline
def set_action(action: Record, centre: complex, radius: float, oval: complex, prior: float, model: Record) -> None:
    action.centre, action.radius, action.oval, action.prior = centre, radius, oval, prior
    action.hits, action.trials, action.draws, action.is_hint, action.is_doubted = 0, 0, 0, False, False
    action.by_model = fits_model(action, model)


@step
def propose_from_edges(chains: Chains, model: Record, actions: np.ndarray, probe: Record) -> int:
    """Fill `actions` from a frame's chains, and give their number."""
    count = 0
    for span in chains.spans[: chains.filled[0]]:
        chain = chains.points[span.first : span.end]
        for aided in (False, True):
            if not aided or (model.is_needed and model.radius >= (_LEAST_LEVEL_RADIUS + 1) << span.level):
                count += _from_chain(chain, span.level, aided, model, actions[count:], probe)
    return count


@step
def propose_from_look(pyramid: Pyramid, model: Record, actions: np.ndarray, rng: np.ndarray, probe: Record) -> int:
    """Try random positions, and make an action of each whose surroundings have the part's tones."""
    level, count = level_for(pyramid, model.radius), 0
    image = level_of(pyramid, level)
    _, height, width = image.planes.shape
    for _ in range(_PATCH_DRAWS):
        centre, surplus = complex(width * uniform(rng), height * uniform(rng)), 0.0
        for i in range(0, RAYS, RAYS // POINTS):
            read_tone(image, centre + spoke(model, AROUND[i]) * (0.6 / (1 << level)), probe.tone)
            surplus += log_odds(model, OUTER, probe.tone) - _PATCH_ODDS
            if surplus < -1.5:
                break
        if surplus > 0 and count < actions.size:
            centre = complex(from_level(centre.real, level), from_level(centre.imag, level))
            set_action(actions[count], centre, model.radius, model.oval, _PATCH_ODDS + surplus / POINTS, model)
            actions[count].hits = actions[count].trials = 3 * POINTS  # its outline is too rough to test for edges
            actions[count].draws = 3
            count += 1
    return count


@step
def sample_outline(pyramid: Pyramid, action: Record, model: Record, rng: np.ndarray, probe: Record) -> tuple[int, int]:
    """The reward: how many of a few points have an edge along the outline, and the part's tone inside it.

    Also gives how many of the points lie in the image.
    """
    level = level_for(pyramid, action.radius)
    image, centre, hits, trials = quiet_level(pyramid, level), at_level(action.centre, level), 0, 0
    _, height, width = image.planes.shape
    for i in range(int(uniform(rng) * (RAYS // POINTS)), RAYS, RAYS // POINTS):
        reach, outward = spoke(action, AROUND[i]) * (1 / (1 << level)), normal(action, AROUND[i])
        end = centre + (1 + _SLACK) * reach
        if not (1 <= end.real < width - 2 and 1 <= end.imag < height - 2):
            continue
        trials += 1
        if action.by_model:
            read_tone(image, centre + RING_RADII[OUTER] * reach, probe.tone)
            if log_odds(model, OUTER, probe.tone) < -_PATCH_ODDS:
                continue
        least = _MIN_ALIGNMENT * (outward.real**2 + outward.imag**2)
        for radii in (1.0, 1 - _SLACK, 1 + _SLACK):
            at = centre + radii * reach
            x, y = min(max(int(at.real + 0.5), 1), width - 2), min(max(int(at.imag + 0.5), 1), height - 2)
            gx, gy, strength = strongest_gradient(image, x, y)
            is_along = (gx * outward.real + gy * outward.imag) ** 2 > least * (gx * gx + gy * gy)
            if is_along and strength > WEAK_RATIO * image.noise:
                hits += 1
                break
    return hits, trials


@step
def _from_chain(chain: np.ndarray, level: int, aided: bool, model: Record, actions: np.ndarray, probe: Record) -> int:
    """Try ever shorter, half-overlapping arcs. Skip those whose middle is already part of an action."""
    count, span, scale = 0, chain.size, float(1 << level)
    for point in chain:
        point.used = False
    while span >= (max(_MIN_AIDED_SPAN, 0.5 * model.radius / scale) if aided else _MIN_SPAN):
        length, steps = span * scale, -(-2 * (chain.size - span) // span)
        prior = (model.radius, model.radius_sigma, model.oval, model.oval_sigma)
        prior = prior if aided else (length / 4, length, 0j, length / 30)
        for i in range(steps + 1):
            arc = chain[(chain.size - span) * i // max(steps, 1) :][:span]
            if count == actions.size or arc[span // 2].used:
                continue
            turn = _turn(arc)
            if turn >= (_MIN_AIDED_TURN if aided else _MIN_TURN) and _fit_arc(arc, level, prior, actions[count], probe):
                action = actions[count]
                set_action(action, action.centre, action.radius, action.oval, turn * length / action.radius, model)
                action.by_model &= aided  # an arc that needs no aid is found whatever its tones
                if action.by_model or not aided:
                    count += 1
                    for point in arc:
                        point.used = True
        span = span * 3 // 5
    return count


@inline
def _turn(arc: np.ndarray) -> float:
    """The angle through which an arc turns, or 0 if it bends both ways."""
    net, total, stride = 0.0, 0.0, max(1, arc.size // _ARC_SAMPLES)
    for i in range(0, arc.size - stride, stride):
        bend = arc[i].nx * arc[i + stride].ny - arc[i].ny * arc[i + stride].nx
        net, total = net + bend, total + abs(bend)
    return abs(net) if total <= 1.5 * abs(net) + 0.2 else 0.0


@step
def _fit_arc(arc: np.ndarray, level: int, prior: Prior, action: Record, probe: Record) -> bool:
    """The tangent with normal n lies about radius + Re(conj(oval) n^2) from the centre, which is linear to fit."""
    a, middle, b = arc[arc.size // 4], arc[arc.size // 2], arc[3 * arc.size // 4]
    sign = 1.0 if (b.nx - a.nx) * (b.x - a.x) + (b.ny - a.ny) * (b.y - a.y) > 0 else -1.0  # so that normals face out
    system, row, scale = probe.system, probe.row, float(1 << level)
    start_system(system, prior, 1e-6)
    for is_solved in (False, True):
        for point in arc[:: max(1, arc.size // _ARC_SAMPLES)]:
            outward = complex(sign * point.nx, sign * point.ny)
            distance = outward.real * (point.x - middle.x) + outward.imag * (point.y - middle.y)
            set_row(row, outward, outward, scale * distance)
            if not is_solved:
                add_row(system, row, 1 / (_EDGE_SIGMA_PX * scale) ** 2)
            elif abs(misfit(row, system)) > scale + 0.1 * system[2, 5]:
                return False
        if not is_solved:
            eliminate(system)
    action.centre = complex(from_level(middle.x, level) + system[0, 5], from_level(middle.y, level) + system[1, 5])
    action.radius, action.oval = system[2, 5], complex(system[3, 5], system[4, 5])
    return is_sane(action) and action.radius > _LEAST_LEVEL_RADIUS * scale
