"""Numba kernels: how they are compiled, their SIMD type, their threads, and the arithmetic that they share."""
