"""Compiling with Numba: the decorators, argument checks, the cache, SIMD vectors, and copying the kernels' state."""
