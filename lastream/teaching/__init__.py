"""Learns a job from good parts, and a calibration from a master part or a board. docs/teaching.md is the guide."""
