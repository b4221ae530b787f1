"""Separates objects from the background, round or not, so that nothing on the belt escapes a verdict."""
