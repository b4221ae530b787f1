"""Compiling with Numba: the decorators, their cache, explicit vectors, and loading it all at a start."""
