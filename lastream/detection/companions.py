"""Recognises rims that are only a part's shadow, its base or the outline of its body, and so are not parts themselves.

A shadow or a base lies beside its part, and may have exactly that part's size and shape.
"""

from lastream.detection.ellipse import contains, effective_radius, length, locate, rough_level, spokes
from lastream.detection.rim import CLEAN_SHARE, SECTOR_COS, SECTOR_SIN
from lastream.detection.tones import MAX_MISFIT, read_tones, ring_tones
from lastream.imaging.pyramid import Level, Pyramid, level_of, to_level
from lastream.kernels.jit import Record, float32, inline, step, uint64
from lastream.kernels.simd import LANES, Vector, bits, count_bits, full, load, pick, ramp, total, where
from lastream.values.geometry import SECTORS

_BASE_WIDTH_TOLERANCE = 0.3  # the share by which a base may be wider or narrower than its top
_MIN_PART_LIKENESS = 1.5  # log odds by the part model, above which a rim is a part itself and not a base


@step
def is_shadow(pyramid: Pyramid, rim: Record, part: Record) -> bool:
    """Whether a rim that sticks out from under a part is its shadow: it only darkens the belt, and is unlike the part.

    Tones are indexed by plane: 0 is the brightness, and 1 and 2 are the colour.
    """
    level = rough_level(pyramid, effective_radius(rim))
    image = level_of(pyramid, level)
    inside = ring_tones(image, level, rim, 0.8)
    outside = ring_tones(image, level, rim, 1.2)
    face = ring_tones(image, level, part, 0.8)

    # Use only the samples that are clear of the part, in sectors where the rim was seen. Each lane is every 4th sector.
    x, y = spokes(rim, load(SECTOR_COS, 0, SECTORS), load(SECTOR_SIN, 0, SECTORS), 0.8)
    offset = rim.centre - part.centre
    distance_from_part = locate(part, offset.real + pick(x, 2, 4), offset.imag + pick(y, 2, 4))[0]
    sectors = SECTORS // LANES * ramp(uint64, LANES) + 2
    is_seen = (full(rim.seen, uint64, LANES) >> sectors) & 1 != 0
    is_exposed = (distance_from_part > 0.25 * part.radius) & is_seen
    count = count_bits(bits(is_exposed)) + 1e-6

    darker_than_belt = total(where(is_exposed, outside[0] - inside[0], 0)) / count
    darker_than_part = total(face[0]) / LANES - total(where(is_exposed, inside[0], 0)) / count
    hue_from_belt = hue_from_part = 0.0
    for plane in range(1, 3):
        hue_from_belt += abs(total(where(is_exposed, outside[plane] - inside[plane], 0))) / count
        hue_from_part += abs(total(where(is_exposed, inside[plane], 0)) / count - total(face[plane]) / LANES)

    is_close_but_unlike = length(offset) < 0.9 * part.radius and abs(darker_than_part) + hue_from_part > 0.2
    is_duller = hue_from_part > 0.05 and (darker_than_part > 0.1 or rim.contrast < part.contrast)
    is_blurred = rim.blur > 2 * max(part.blur, 1.0) and darker_than_belt > 0
    if is_blurred and rim.evidence <= rim.plain_evidence:  # and the part model does not speak for it
        return True
    keeps_belt_hue = darker_than_belt > 3 * hue_from_belt
    return keeps_belt_hue and (is_blurred or is_close_but_unlike or is_duller)


@inline
def is_body(rim: Record, top: Record) -> bool:
    """Whether a rim that is unlike the learned part encloses one off centre, as the outline of a tall part does."""
    is_off_centre = length(rim.centre - top.centre) > 0.3 * top.radius
    is_unlike = rim.unlike_part_penalty > 0 and rim.misfit >= MAX_MISFIT > top.misfit and rim.radius > top.radius
    return is_unlike and is_off_centre and contains(rim, top.centre.real, top.centre.imag, 1.0)


@inline
def is_base(pyramid: Pyramid, rim: Record, top: Record) -> bool:
    """Whether a rim is the bottom edge of a tall part, such as a jar, whose top is the other rim."""
    looks_like_part = rim.misfit < MAX_MISFIT and rim.likeness > _MIN_PART_LIKENESS
    return not looks_like_part and _may_be_base(rim, top) and _has_wall(pyramid, rim, top)


@step
def _may_be_base(rim: Record, top: Record) -> bool:
    """Whether a rim is as wide as a complete top beside it, and is seen mostly on the side away from that top."""
    to_top = top.centre - rim.centre
    top_half_width = length(_extreme_point(top, 1j * to_top))
    half_width = length(_extreme_point(rim, 1j * to_top))
    is_as_wide = abs(half_width - top_half_width) < _BASE_WIDTH_TOLERANCE * top_half_width
    if not (is_as_wide and top.coverage > CLEAN_SHARE * top.visible and rim.coverage < top.coverage):
        return False
    seen_towards_top = 0.0
    for sector in range(SECTORS):
        is_seen = (rim.seen >> uint64(sector)) & uint64(1)
        seen_towards_top += is_seen * (SECTOR_COS[sector] * to_top.real + SECTOR_SIN[sector] * to_top.imag)
    is_far_from_top = not contains(top, rim.centre.real, rim.centre.imag, 2.2)  # nearer ones are parts that touch
    return is_far_from_top and seen_towards_top < -0.2 * count_bits(rim.seen) * length(to_top)


@step
def _has_wall(pyramid: Pyramid, base: Record, top: Record) -> bool:
    """Whether an even body with a straight side runs from a base to its top, as that of a jar or a can does."""
    to_top = top.centre - base.centre
    level = rough_level(pyramid, effective_radius(base))
    image = level_of(pyramid, level)
    to_side = _extreme_point(base, 1j * to_top)
    to_foot = _extreme_point(base, -to_top)

    # The step in brightness across the two sides, with half of the lanes spread along each.
    lanes = ramp(float32, LANES)
    side = where(lanes < LANES // 2, 1.0, -1.0)
    along = 0.15 + 0.1 * where(side > 0, lanes, lanes - LANES // 2)
    x, y = base.centre.real + along * to_top.real, base.centre.imag + along * to_top.imag
    side_step = _luma_at(image, level, x + 0.88 * side * to_side.real, y + 0.88 * side * to_side.imag)
    side_step -= _luma_at(image, level, x + 1.15 * side * to_side.real, y + 1.15 * side * to_side.imag)

    # The step across the base's own edge, furthest from the top. It is the same in every lane.
    x, y = base.centre.real + 0 * lanes, base.centre.imag + 0 * lanes
    foot_step = _luma_at(image, level, x + 0.75 * to_foot.real, y + 0.75 * to_foot.imag)
    foot_step -= _luma_at(image, level, x + 1.25 * to_foot.real, y + 1.25 * to_foot.imag)

    # An edge on the axis between base and top means two objects, as in a bundle of pipes.
    along = lanes * ((1 - length(_extreme_point(top, to_top)) * 1.5 / length(to_top)) / LANES)
    body = _luma_at(image, level, x + along * to_top.real, y + along * to_top.imag)
    if bits(abs(body - total(body) / LANES) > 0.6 * abs(foot_step)):
        return False

    is_wall = bits(side_step * foot_step > 0.25 * foot_step * foot_step)
    on_first_side = count_bits(is_wall & uint64((1 << LANES // 2) - 1))
    on_second_side = count_bits(is_wall) - on_first_side
    return max(on_first_side, on_second_side) > LANES // 3


@inline
def _extreme_point(ellipse: Record, direction: complex) -> complex:
    """Return the point of an ellipse that lies furthest in a direction, relative to its centre."""
    spoke = ellipse.radius * direction + ellipse.oval * direction.conjugate()
    return (ellipse.radius * spoke + ellipse.oval * spoke.conjugate()) * (1 / length(spoke))


@inline
def _luma_at(image: Level, level: int, x: Vector, y: Vector) -> Vector:
    return read_tones(image, to_level(x, level), to_level(y, level))[0]
