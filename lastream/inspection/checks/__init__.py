"""The checks that a recipe can ask for, one in each file. To add one, list it here."""

from pkgutil import resolve_name

from lastream.inspection.check import Check

# In the order in which they run, which is also that of their columns and reasons.
CHECKS: tuple[type[Check], ...] = tuple(
    resolve_name(f"{__name__}.{name}")
    for name in (
        "identity:IdentityCheck",
        "outline:OutlineCheck",
        "landmarks:LandmarkCheck",
        "holes:HoleCheck",
        "holes:BallCheck",
        "teeth:ToothCheck",
        "rings:RingCheck",
        "face:FaceMatchCheck",
        "surface:BlemishCheck",
        "appearance:AppearanceCheck",
    )
)
