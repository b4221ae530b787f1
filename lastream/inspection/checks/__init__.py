"""The examiners that a job asks for. Each is imported only then, so one that is off costs nothing."""

from typing import TYPE_CHECKING

from lastream.calibration.model import Calibration
from lastream.inspection.check import Check

if TYPE_CHECKING:
    from lastream.inspection.recipe import Recipe


def examiners_for(recipe: "Recipe | None", calibration: Calibration | None) -> list[Check]:
    examiners: list[Check] = []
    if recipe and recipe.outline:
        from lastream.inspection.checks.outline import OutlineExaminer

        examiners.append(OutlineExaminer(recipe.outline))
    if recipe and recipe.landmarks:
        from lastream.inspection.checks.landmarks import LandmarkExaminer

        examiners.append(LandmarkExaminer(recipe.landmarks))
    if recipe and (recipe.face or recipe.surface):
        from lastream.inspection.checks.face import FaceExaminer, SurfaceExaminer

        has_bore = recipe.needs_bore or recipe.bore
        examiners += [FaceExaminer(recipe.face, has_bore)] if recipe.face else []
        examiners += [SurfaceExaminer(recipe.surface, recipe.face, has_bore)] if recipe.surface else []
    return examiners
