"""Measuring parts, in pixels and millimetres."""
