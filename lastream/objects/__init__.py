"""Finds whatever lies on the belt, circle or not, so that nothing escapes a verdict by going undetected."""

from lastream.objects.settings import ObjectSettings

__all__ = ["ObjectSettings"]
