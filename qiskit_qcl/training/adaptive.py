"""Adaptive shots: every sample is measured once, and further rounds measure only those whose class is uncertain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from qiskit_qcl.simulators.primitives import ReplicaValues

_FIRST_ROUND_FRACTION = 0.4
# For each later round: its fraction of the shots, and the margin in standard errors below which a sample takes part.
_LATER_ROUNDS = ((0.3, 2.0), (0.3, 1.5))
# A round gives a sample at most this multiple of the mean shots, since more are wasted on the decision boundary.
_MAX_SHOT_MULTIPLIER = 8


@dataclass(frozen=True)
class Measured:
    """Expectation values, with a row per sample."""

    values: np.ndarray
    variances: np.ndarray
    shots: np.ndarray
    by_copy: Sequence[ReplicaValues] = ()


def measure_adaptively(
    sample_count: int,
    mean_shots: int,
    measure: Callable[[np.ndarray, int], Measured],
    compute_margins: Callable[[Measured], np.ndarray],
) -> Measured:
    """Measure samples in rounds, and pool each sample's rounds by their shots.

    Args:
        sample_count: The number of samples.
        mean_shots: The upper bound on the mean shots per sample.
        measure: Measures the samples with the given indices, with the given shots each.
        compute_margins: Gives the lead of each sample's most probable class, in standard errors.

    Returns:
        The pooled values of all samples.
    """
    pooled = measure(np.arange(sample_count), int(_FIRST_ROUND_FRACTION * mean_shots))
    for shot_fraction, threshold in _LATER_ROUNDS:
        rows = np.flatnonzero(compute_margins(pooled) < threshold)
        if not len(rows):
            break
        multiplier = min(_MAX_SHOT_MULTIPLIER, shot_fraction * sample_count / len(rows))
        latest = measure(rows, int(mean_shots * multiplier))
        weight = (latest.shots / (latest.shots + pooled.shots[rows]))[:, None]
        pooled.values[rows] += weight * (latest.values - pooled.values[rows])
        pooled.variances[rows] = (1 - weight) ** 2 * pooled.variances[rows] + weight**2 * latest.variances
        pooled.shots[rows] += latest.shots
    return pooled
