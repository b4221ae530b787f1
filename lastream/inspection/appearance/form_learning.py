"""Learns how to unwrap a kind of part: where its material ends, and whether its outline can be traced."""

from collections.abc import Sequence

import numpy as np

from lastream.imaging.sampling import as_points
from lastream.inspection.appearance.form import NO_COLOURS, Form, Specimen, hues_of
from lastream.inspection.appearance.unwrap import REACH, radii_about
from lastream.values.geometry import Circle

# These were set on nuts, castings, biscuits, kernels and three belts.
_PROFILE_PARTS = 40
MOST_SLOPE = 0.3  # of the light, over a radius
_CLEAR_SHARE = 0.75  # of an outline; with less, as on a busy belt, the part is taken for its ellipse
_CLEAR_SHARE_OF_ELLIPSE = 0.9  # a smooth outline gets tight limits, so its trace must never stray
_LEAST_SIZE = 0.95  # of the usual outline
_STEADY_HUE = 0.06  # as a logarithm
_ELLIPSE_WAVE = 0.08  # in radii: an outline that keeps closer to its ellipse is better fitted than traced
_ROUGH_FACE = 0.9  # of that ellipse is then surely the part


def learn_form(specimens: Sequence[Specimen], is_circle: bool, bore: float) -> Form:
    radius_px = float(np.median([specimen.rough.radius for specimen in specimens]))
    white_level = max(specimen.white_level for specimen in specimens)
    shows_belt = not bore and bool(np.median([specimen.bore for specimen in specimens]))
    form = Form(radius_px, np.zeros(0), white_level, face=1.0, bore=bore, most_slope=MOST_SLOPE, shows_belt=shows_belt)
    some = specimens[:: len(specimens) // _PROFILE_PARTS + 1]
    if not is_circle:
        form = _with_outline(form, some)
    pictures, outlines, _ = zip(*(form.place(each) for each in some), strict=True)
    poses = [picture.centred() for picture in pictures]
    first = np.median([picture.profile(pose) for picture, pose in zip(pictures, poses, strict=True)], axis=0)
    poses = [picture.scaled_to(pose, first) for picture, pose in zip(pictures, poses, strict=True)]
    profile = np.median([picture.profile(pose) for picture, pose in zip(pictures, poses, strict=True)], axis=0)
    reach = np.median([radii_about(pose, outline).max() for pose, outline in zip(poses, outlines, strict=True)])
    colours = [
        picture.colours(pose, form.material(specimen, pose, outline, picture.blur_px))
        for specimen, picture, pose, outline in zip(some, pictures, poses, outlines, strict=True)
    ]
    oval_ratio = np.median([short / long for long, short in (pose.half_axes for pose in poses)])
    return form._replace(
        profile=profile,
        span=round(float(reach / (REACH - 0.05)), 3),
        oval_ratio=round(float(oval_ratio), 3),
        usual_colours=_usual_colours(np.array(colours)),
    )


def _usual_colours(colours: np.ndarray) -> np.ndarray:
    """A belt whose own hue varies from part to part says nothing of the camera."""
    usual = np.median(colours, axis=0)
    belt_play = np.quantile(np.abs(hues_of(colours) - hues_of(usual))[:, 1].max(axis=1), 0.9)
    return usual.astype(np.float32) if belt_play < _STEADY_HUE else NO_COLOURS


def _with_outline(form: Form, specimens: Sequence[Specimen]) -> Form:
    """The outline is traced unless it is unclear. The material ends there, or at the ellipse that it hardly leaves."""
    traces = [form._replace(is_traced=True).picture(each).traced() for each in specimens]
    clear_share = np.quantile([trace.clear_share for trace in traces], 0.25)
    if clear_share < _CLEAR_SHARE:
        return form._replace(face=_ROUGH_FACE)
    ellipses = [Circle.like(as_points(trace.positions)) for trace in traces]
    waves = [np.ptp(radii_about(ellipse, trace.positions)) for ellipse, trace in zip(ellipses, traces, strict=True)]
    if np.median(waves) < _ELLIPSE_WAVE and all(each.rims for each in specimens):
        return form._replace(is_traced=bool(clear_share >= _CLEAR_SHARE_OF_ELLIPSE))
    least_radius_px = _LEAST_SIZE * float(np.median([ellipse.radius for ellipse in ellipses]))
    return form._replace(is_traced=True, face=0.0, least_radius_px=round(least_radius_px, 3))
