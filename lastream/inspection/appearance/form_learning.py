"""Learns how to unwrap a kind of part: where its material ends, and whether its outline can be traced."""

from collections.abc import Sequence

import numpy as np

from lastream.imaging.sampling import as_points
from lastream.inspection.appearance.form import NO_COLOURS, Form, Specimen, hues_of
from lastream.inspection.appearance.unwrap import REACH, radii_about
from lastream.values.geometry import Circle

# These were set on nuts, castings, biscuits, kernels and three belts.
_PROFILE_PARTS = 40  # at most this many parts are used
MAX_LIGHT_SLOPE = 0.3  # the relative change of the light over one radius that is taken out
_MIN_CLEAR_SHARE = 0.75  # of an outline; with less, as on a busy belt, the part's ellipse is used instead
_MIN_CLEAR_SHARE_OF_ELLIPSE = 0.9  # a smooth outline gets tight limits, so its trace must never stray
_MIN_SIZE_SHARE = 0.95  # of the usual outline's radius: the least round which an outline is sought
_STEADY_HUE = 0.06  # the most variation of the belt's hue, as a logarithm, for it to serve as a white reference
_ELLIPSE_DEVIATION = 0.08  # in radii: an outline that keeps closer to its ellipse is better fitted than traced
_ROUGH_FACE = 0.9  # of the ellipse's radius is surely on the part, when its outline is unclear


def learn_form(specimens: Sequence[Specimen], is_circle: bool, bore: float) -> Form:
    """Learn the form from good parts. `is_circle` and `bore` are as for `train`."""
    radius_px = float(np.median([specimen.rough.radius for specimen in specimens]))
    white_level = max(specimen.white_level for specimen in specimens)
    shows_belt = not bore and bool(np.median([specimen.bore for specimen in specimens]))
    form = Form(
        radius_px, np.zeros(0), white_level, face=1.0, bore=bore, most_slope=MAX_LIGHT_SLOPE, shows_belt=shows_belt
    )
    chosen = specimens[:: len(specimens) // _PROFILE_PARTS + 1]
    if not is_circle:
        form = _with_outline(form, chosen)
    _, pictures, poses, outlines, _ = zip(*(form.place(each) for each in chosen), strict=True)
    first_profile = np.median([picture.profile(pose) for picture, pose in zip(pictures, poses, strict=True)], axis=0)
    poses = tuple(picture.scaled_to(pose, first_profile) for picture, pose in zip(pictures, poses, strict=True))
    profile = np.median([picture.profile(pose) for picture, pose in zip(pictures, poses, strict=True)], axis=0)
    reach = np.median([radii_about(pose, outline).max() for pose, outline in zip(poses, outlines, strict=True)])
    colours = [
        picture.colours(pose, form.material(specimen, pose, outline, picture.blur_px))
        for specimen, picture, pose, outline in zip(chosen, pictures, poses, outlines, strict=True)
    ]
    oval_ratio = np.median([short / long for long, short in (pose.half_axes for pose in poses)])
    return form._replace(
        profile=profile,
        span=round(float(reach / (REACH - 0.05)), 3),
        oval_ratio=round(float(oval_ratio), 3),
        usual_colours=_usual_colours(np.array(colours)),
    )


def _usual_colours(colours: np.ndarray) -> np.ndarray:
    """Return the median colours of part and belt, or none if the belt's hue varies too much to show white balance."""
    usual = np.median(colours, axis=0)
    belt_variation = np.quantile(np.abs(hues_of(colours) - hues_of(usual))[:, 1].max(axis=1), 0.9)
    return usual.astype(np.float32) if belt_variation < _STEADY_HUE else NO_COLOURS


def _with_outline(form: Form, specimens: Sequence[Specimen]) -> Form:
    """Decide whether the outline is clear enough to trace, and whether the material ends there or at the ellipse."""
    traces = [form._replace(is_traced=True).picture(each).traced() for each in specimens]
    clear_share = np.quantile([trace.clear_share for trace in traces], 0.25)
    if clear_share < _MIN_CLEAR_SHARE:
        return form._replace(face=_ROUGH_FACE)
    ellipses = [Circle.fitted_to_polygon(as_points(trace.positions)) for trace in traces]
    deviations = [
        np.ptp(radii_about(ellipse, trace.positions)) for ellipse, trace in zip(ellipses, traces, strict=True)
    ]
    if np.median(deviations) < _ELLIPSE_DEVIATION and all(each.rims for each in specimens):
        return form._replace(is_traced=bool(clear_share >= _MIN_CLEAR_SHARE_OF_ELLIPSE))
    least_radius_px = _MIN_SIZE_SHARE * float(np.median([ellipse.radius for ellipse in ellipses]))
    return form._replace(is_traced=True, face=0.0, least_radius_px=round(least_radius_px, 3))
