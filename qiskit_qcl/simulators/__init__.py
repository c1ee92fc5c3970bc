"""Numerical simulators, which do not depend on settings or runs."""
