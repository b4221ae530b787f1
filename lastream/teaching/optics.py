"""Advice on how well the camera shows the parts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lastream.values.measurement import Measurement, Optics

UNCERTAIN_PX = 0.08  # of a diameter
LEAST_TOLERANCE_SIGMAS = 5  # the guard band takes three, and the error itself up to two
BETTER_LIGHT = (
    "Light the parts from all round or from behind, turn the camera's gamma off, "
    "or use a longer lens from further away."
)

SHARP_PX = 1.5
STILL_PX = 2.0  # of smear, which is as much as 0.6 px of blur
STILL_BLURS = 2.0  # a smear of fewer times the blur adds little to it, and cannot be told from noise
AIMED_SMEAR_PX = 1.0
CLEAR_LEVELS = 40
UNCLIPPED_SHARE = 0.1


class OpticsAdvice(NamedTuple):
    topic: str
    figure: str
    advice: str  # empty if all is well

    def __str__(self) -> str:
        return f"{self.figure}. {self.advice}" if self.advice else f"{self.figure}: good"


def assess_optics(parts: Sequence[Measurement], are_moving: bool) -> list[OpticsAdvice]:
    """Advice from the median part. Clipping uses the mean, as a bright patch of the view may touch only a few."""
    table = np.array([part.optics for part in parts], float)
    usual = Optics(*np.median(table, axis=0))._replace(clipped=float(Optics(*table.mean(axis=0)).clipped))
    of_any_picture = [_focus(usual), _clipping(usual), _contrast(usual)]
    return [*of_any_picture, _motion(usual)] if are_moving else of_any_picture


def _focus(optics: Optics) -> OpticsAdvice:
    advice = "Focus on the parts' top face, or close the aperture: blur hides small defects."
    figure = f"edges are blurred by {optics.blur_px:.1f} px"
    return OpticsAdvice("Focus", figure, advice if optics.blur_px > SHARP_PX else "")


def _clipping(optics: Optics) -> OpticsAdvice:
    advice = (
        "Clipping moves edges. If it is white, shorten the exposure or dim the light; "
        "if black, raise the camera's black level or lower its contrast."
    )
    figure = f"{optics.clipped:.0%} of the rims lie beside pure white or black"
    return OpticsAdvice("Clipping", figure, advice if optics.clipped > UNCLIPPED_SHARE else "")


def _contrast(optics: Optics) -> OpticsAdvice:
    advice = "Add light, or use a belt of another shade or a backlight: faint edges are uncertain."
    figure = f"parts differ from the background by {abs(optics.contrast_levels):.0f} of 255 levels"
    return OpticsAdvice("Contrast", figure, advice if abs(optics.contrast_levels) < CLEAR_LEVELS else "")


def _motion(optics: Optics) -> OpticsAdvice:
    figure = f"parts are smeared over {optics.smear_px:.1f} px"
    if optics.smear_px <= max(STILL_PX, STILL_BLURS * optics.blur_px):
        return OpticsAdvice("Motion", figure, "")
    share = AIMED_SMEAR_PX / optics.smear_px
    return OpticsAdvice(
        "Motion", figure, f"Cut source.exposure_ms to {share:.0%} of what it is and add light, or slow the belt."
    )
