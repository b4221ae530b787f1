"""Draws circles, parts, verdicts and the scene on a frame."""
