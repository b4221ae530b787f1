"""Compiling with Numba: the decorators, their checks and cache, explicit vectors, and copying the kernels' state."""
