"""Learning from good parts: a recipe, or a calibration. docs/teaching.md is the guide."""
