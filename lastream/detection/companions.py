"""Rims that are only a part's shadow or its base. They lie beside it, and may have just its size and shape."""

from lastream.detection.ellipse import girth, holds, length, locate, rough_level, spokes
from lastream.detection.rim import CLEAN_SHARE, SECTOR_COS, SECTOR_SIN
from lastream.detection.tones import MOST_MISFIT, read_tones, ring_tones
from lastream.imaging.pyramid import Level, Pyramid, level_of, to_level
from lastream.kernels.jit import Record, float32, inline, step, uint64
from lastream.kernels.simd import LANES, Vector, bits, count_bits, full, load, pick, ramp, total, where
from lastream.values.geometry import SECTORS

_BASE_PLAY = 0.3  # the share by which a base may be wider or narrower than its top
_OWN_LIKENESS = 1.5  # log odds by the part model, above which a rim is a part of its own


@step
def is_shadow(pyramid: Pyramid, rim: Record, part: Record) -> bool:
    """Whether a rim that comes out from under a part only darkens the ground, and is unlike that part."""
    level = rough_level(pyramid, girth(rim))
    image = level_of(pyramid, level)
    within, beyond = ring_tones(image, level, rim, 0.8), ring_tones(image, level, rim, 1.2)
    face = ring_tones(image, level, part, 0.8)
    x, y = spokes(rim, load(SECTOR_COS, 0, SECTORS), load(SECTOR_SIN, 0, SECTORS), 0.8)
    back = rim.centre - part.centre
    is_out = locate(part, back.real + pick(x, 2, 4), back.imag + pick(y, 2, 4))[0] > 0.25 * part.radius
    is_out &= full(rim.seen, uint64, LANES) >> SECTORS // LANES * ramp(uint64, LANES) + 2 & 1 != 0
    count = count_bits(bits(is_out)) + 1e-6
    darkening = total(where(is_out, beyond[0] - within[0], 0)) / count
    under_part = total(face[0]) / LANES - total(where(is_out, within[0], 0)) / count
    tint = unlike_hue = 0.0
    for c in range(1, 3):
        tint += abs(total(where(is_out, beyond[c] - within[c], 0))) / count
        unlike_hue += abs(total(where(is_out, within[c], 0)) / count - total(face[c]) / LANES)
    is_close = length(back) < 0.9 * part.radius and abs(under_part) + unlike_hue > 0.2
    is_duller = unlike_hue > 0.05 and (under_part > 0.1 or rim.contrast < part.contrast)
    is_soft = rim.blur > 2 * max(part.blur, 1.0) and darkening > 0
    keeps_hue = darkening > 3 * tint
    return (is_soft and rim.evidence <= rim.plain_evidence) or (keeps_hue and (is_soft or is_close or is_duller))


@inline
def is_body(rim: Record, top: Record) -> bool:
    """Whether a poor outline that is unlike the part runs round one, as it may round a tall part or a pair."""
    is_off_centre = length(rim.centre - top.centre) > 0.3 * top.radius
    is_unlike = rim.rivalry > 0 and rim.misfit >= MOST_MISFIT > top.misfit and rim.radius > top.radius
    return is_unlike and is_off_centre and holds(rim, top.centre.real, top.centre.imag, 1.0)


@inline
def is_base(pyramid: Pyramid, rim: Record, top: Record) -> bool:
    has_parts_tones = rim.misfit < MOST_MISFIT and rim.likeness > _OWN_LIKENESS
    return not has_parts_tones and _may_be_base(rim, top) and _has_wall(pyramid, rim, top)


@step
def _may_be_base(rim: Record, top: Record) -> bool:
    """Whether a rim is as wide as a whole one beside it, and shows mostly on the side that is turned away from that."""
    way = top.centre - rim.centre
    width = length(_furthest_along(top, 1j * way))
    is_alike = abs(length(_furthest_along(rim, 1j * way)) - width) < _BASE_PLAY * width
    if not (is_alike and top.coverage > CLEAN_SHARE * top.visible and rim.coverage < top.coverage):
        return False
    facing = 0.0
    for sector in range(SECTORS):
        facing += (rim.seen >> uint64(sector) & uint64(1)) * (
            SECTOR_COS[sector] * way.real + SECTOR_SIN[sector] * way.imag
        )
    is_clear = not holds(top, rim.centre.real, rim.centre.imag, 2.2)  # or they touch, as in a heap or a bundle
    return is_clear and facing < -0.2 * count_bits(rim.seen) * length(way)


@step
def _has_wall(pyramid: Pyramid, base: Record, top: Record) -> bool:
    """Whether the body goes on from a base to its top with a straight side, as that of a jar or a can does."""
    way, level = top.centre - base.centre, rough_level(pyramid, girth(base))
    image, across = level_of(pyramid, level), _furthest_along(base, 1j * way)
    foot = _furthest_along(base, -way)
    number = ramp(float32, LANES)
    side = where(number < LANES // 2, 1.0, -1.0)
    share = 0.15 + 0.1 * where(side > 0, number, number - LANES // 2)
    x, y = base.centre.real + share * way.real, base.centre.imag + share * way.imag
    drop = _luma_at(image, level, x + 0.88 * side * across.real, y + 0.88 * side * across.imag)
    drop -= _luma_at(image, level, x + 1.15 * side * across.real, y + 1.15 * side * across.imag)
    x, y = base.centre.real + 0 * number, base.centre.imag + 0 * number
    at_foot = _luma_at(image, level, x + 0.75 * foot.real, y + 0.75 * foot.imag)
    at_foot -= _luma_at(image, level, x + 1.25 * foot.real, y + 1.25 * foot.imag)
    share = number * ((1 - length(_furthest_along(top, way)) * 1.5 / length(way)) / LANES)
    body = _luma_at(image, level, x + share * way.real, y + share * way.imag)
    if bits(abs(body - total(body) / LANES) > 0.6 * abs(at_foot)):  # an edge parts them, as in a bundle of pipes
        return False
    is_wall = bits(drop * at_foot > 0.25 * at_foot * at_foot)
    first_side = count_bits(is_wall & uint64((1 << LANES // 2) - 1))
    return max(first_side, count_bits(is_wall) - first_side) > LANES // 3


@inline
def _furthest_along(ellipse: Record, way: complex) -> complex:
    """From its centre to the point of it that lies furthest in a direction."""
    unit = ellipse.radius * way + ellipse.oval * way.conjugate()
    return (ellipse.radius * unit + ellipse.oval * unit.conjugate()) * (1 / length(unit))


@inline
def _luma_at(image: Level, level: int, x: Vector, y: Vector) -> Vector:
    return read_tones(image, to_level(x, level), to_level(y, level))[0]
