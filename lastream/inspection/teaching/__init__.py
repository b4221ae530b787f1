"""Learning a recipe from good parts. docs/teaching.md gives the rules."""

from lastream.inspection.teaching.lesson import Lesson, learn
from lastream.inspection.teaching.sample import Sample

__all__ = ["Lesson", "Sample", "learn"]
