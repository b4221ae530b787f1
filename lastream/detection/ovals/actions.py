"""The automaton's actions for ovals, and their reward.

An arc of edges that no circle explains gives an ellipse: a long arc by itself, and a short one with the learned size
and shape. A patch that has the learned look gives one even where Canny finds no edge.
"""

import numpy as np

from lastream.detection.automaton import uniform
from lastream.detection.ovals.ellipse import (
    AROUND,
    RAYS,
    Prior,
    add_equations,
    at_level,
    equations,
    is_sane,
    level_for,
    misfits,
    normals,
    quiet_level,
    spoke,
    spokes,
    start_system,
)
from lastream.detection.ovals.fit import WEAK_RATIO
from lastream.detection.ovals.part_model import OUTER, RING_RADII, fits_model, log_odds, random_places, read_tones
from lastream.detection.refinement import eliminate
from lastream.imaging.edges import Chains
from lastream.imaging.pyramid import Pyramid, from_level, level_of, strongest_gradients
from lastream.kernels.jit import Record, float32, inline, int32, int64, step
from lastream.kernels.simd import bits, convert, count_bits, full, lane, load, ramp, where

POINTS = 8  # tested in one draw

_MIN_SPAN, _MIN_TURN = 14, 1.8  # points and radians, for an arc to show an ellipse by itself
_MIN_AIDED_SPAN, _MIN_AIDED_TURN = 6, 0.3  # and with the model
_LEAST_LEVEL_RADIUS = 4
_PHASES = AROUND.reshape(POINTS, -1).T  # a row for each set of points
_COS, _SIN = _PHASES.real.astype(np.float32, order="C"), _PHASES.imag.astype(np.float32, order="C")
_ARC_SAMPLES = 12  # or up to twice as many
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
def propose_from_look(pyramid: Pyramid, model: Record, actions: np.ndarray, rng: np.ndarray) -> int:
    """Try random positions, and make an action of each whose surroundings have the part's tones."""
    level, count = level_for(pyramid, model.radius), 0
    image = level_of(pyramid, level)
    for _ in range(_PATCH_DRAWS // RAYS):
        (x, y), surplus = random_places(image, rng), full(0, float32, RAYS)
        for i in range(0, RAYS, RAYS // POINTS):
            reach = spoke(model, AROUND[i]) * (0.6 / (1 << level))
            odds = log_odds(model, int64(OUTER), read_tones(image, x + reach.real, y + reach.imag))
            surplus = where(surplus < -1.5, surplus, surplus + odds - _PATCH_ODDS)
        for i in range(RAYS):
            if lane(surplus, i) > 0 and count < actions.size:
                action, centre = actions[count], complex(from_level(lane(x, i), level), from_level(lane(y, i), level))
                set_action(action, centre, model.radius, model.oval, _PATCH_ODDS + lane(surplus, i) / POINTS, model)
                action.hits = action.trials = 3 * POINTS  # its outline is too rough to test for edges
                action.draws = 3
                count += 1
    return count


@step
def sample_outline(pyramid: Pyramid, action: Record, model: Record, rng: np.ndarray) -> tuple[int, int]:
    """The reward: how many of a few points have an edge along the outline, and the part's tone inside it.

    Also gives how many of the points lie in the image.
    """
    level = level_for(pyramid, action.radius)
    image, centre = quiet_level(pyramid, level), at_level(action.centre, level)
    _, height, width = image.planes.shape
    start = int(uniform(rng) * (RAYS // POINTS)) * POINTS
    cos, sin = load(_COS, start, POINTS), load(_SIN, start, POINTS)
    (across, down), (nx, ny) = spokes(action, cos, sin, 1 / (1 << level)), normals(action, cos, sin)
    x, y = centre.real + (1 + _SLACK) * across, centre.imag + (1 + _SLACK) * down
    may_hit = (x >= 1) & (x < width - 2) & (y >= 1) & (y < height - 2)
    trials, hits = count_bits(bits(may_hit)), cos != cos
    if action.by_model:
        tones = read_tones(image, centre.real + RING_RADII[OUTER] * across, centre.imag + RING_RADII[OUTER] * down)
        may_hit &= log_odds(model, int64(OUTER), tones) >= -_PATCH_ODDS
    for radii in (1.0, 1 - _SLACK, 1 + _SLACK):
        if not bits(may_hit & ~hits):
            break
        x, y = centre.real + 0.5 + radii * across, centre.imag + 0.5 + radii * down
        gx, gy, strength = strongest_gradients(image, convert(x, int32), convert(y, int32))
        along = convert(gx, float32) * nx + convert(gy, float32) * ny
        is_along = along * along > _MIN_ALIGNMENT * (nx * nx + ny * ny) * convert(gx * gx + gy * gy, float32)
        hits |= may_hit & is_along & (strength > WEAK_RATIO * image.noise)
    return count_bits(bits(hits)), trials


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
    system, scale, stride = probe.system, float(1 << level), max(1, arc.size // _ARC_SAMPLES)
    count = -(-arc.size // stride)
    for i in range(count):
        point = arc[i * stride]
        probe.arc[0, i], probe.arc[1, i] = sign * point.nx, sign * point.ny
        probe.arc[2, i] = sign * scale * (point.nx * (point.x - middle.x) + point.ny * (point.y - middle.y))
    is_used, nx, ny = ramp(int32, RAYS) < count, load(probe.arc, 0, RAYS), load(probe.arc, RAYS, RAYS)
    rows = equations(nx, ny, nx, ny, load(probe.arc, 2 * RAYS, RAYS))
    start_system(system, prior, 1e-6)
    add_equations(system, rows, where(is_used, 1 / (_EDGE_SIGMA_PX * scale) ** 2, 0))
    eliminate(system)
    if bits(is_used & (abs(misfits(rows, system)) > scale + 0.1 * system[2, 5])):
        return False
    action.centre = complex(from_level(middle.x, level) + system[0, 5], from_level(middle.y, level) + system[1, 5])
    action.radius, action.oval = system[2, 5], complex(system[3, 5], system[4, 5])
    return is_sane(action) and action.radius > _LEAST_LEVEL_RADIUS * scale
