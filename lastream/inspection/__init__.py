"""Judging parts against a recipe."""
