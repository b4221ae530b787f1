"""Advice on how well the camera shows the parts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lastream.values.measurement import Measurement, Optics

MAX_GOOD_SIGMA_PX = 0.08  # a diameter that is less certain gets a warning
TOLERANCE_SIGMAS = 5  # the tightest tolerance that can be checked: the guard band takes three, and the error two
LIGHTING_ADVICE = (
    "Light the parts from all round or from behind, turn the camera's gamma off, "
    "or use a longer lens from further away."
)

# Beyond these, the user gets advice.
MAX_BLUR_PX = 1.5
MAX_SMEAR_PX = 2.0  # this much motion blur is like 0.6 px of defocus
MAX_SMEAR_BLURS = 2.0  # a smear of fewer times the blur adds little to it, and cannot be told from noise
MIN_CONTRAST_LEVELS = 40
MAX_CLIPPED_SHARE = 0.1

TARGET_SMEAR_PX = 1.0  # that the advised exposure would give


class OpticsAdvice(NamedTuple):
    topic: str
    figure: str  # what was measured, in words
    advice: str  # empty if all is well

    def __str__(self) -> str:
        return f"{self.figure}. {self.advice}" if self.advice else f"{self.figure}: good"


def assess_optics(parts: Sequence[Measurement], are_moving: bool) -> list[OpticsAdvice]:
    """Return advice on focus, clipping, contrast and, if the parts are moving, motion blur."""
    table = np.array([part.optics for part in parts], float)
    # Clipping takes the mean, as a bright patch of the view may touch only a few parts.
    mean_clipped = float(Optics(*table.mean(axis=0)).clipped)
    typical = Optics(*np.median(table, axis=0))._replace(clipped=mean_clipped)
    advice = [_focus(typical), _clipping(typical), _contrast(typical)]
    if are_moving:
        advice.append(_motion(typical))
    return advice


def _focus(optics: Optics) -> OpticsAdvice:
    advice = "Focus on the parts' top face, or close the aperture: blur hides small defects."
    figure = f"edges are blurred by {optics.blur_px:.1f} px"
    return OpticsAdvice("Focus", figure, advice if optics.blur_px > MAX_BLUR_PX else "")


def _clipping(optics: Optics) -> OpticsAdvice:
    advice = (
        "Clipping moves edges. If it is white, shorten the exposure or dim the light; "
        "if black, raise the camera's black level or lower its contrast."
    )
    figure = f"{optics.clipped:.0%} of the rims lie beside pure white or black"
    return OpticsAdvice("Clipping", figure, advice if optics.clipped > MAX_CLIPPED_SHARE else "")


def _contrast(optics: Optics) -> OpticsAdvice:
    advice = "Add light, or use a belt of another shade or a backlight: faint edges are uncertain."
    figure = f"parts differ from the background by {abs(optics.contrast_levels):.0f} of 255 levels"
    return OpticsAdvice("Contrast", figure, advice if abs(optics.contrast_levels) < MIN_CONTRAST_LEVELS else "")


def _motion(optics: Optics) -> OpticsAdvice:
    figure = f"parts are smeared over {optics.smear_px:.1f} px"
    if optics.smear_px <= max(MAX_SMEAR_PX, MAX_SMEAR_BLURS * optics.blur_px):
        return OpticsAdvice("Motion", figure, "")
    share = TARGET_SMEAR_PX / optics.smear_px
    return OpticsAdvice(
        "Motion", figure, f"Cut source.exposure_ms to {share:.0%} of what it is and add light, or slow the belt."
    )
