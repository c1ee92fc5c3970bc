"""Expectation values from the outcomes of a measured circuit, with or without shot noise."""

import numpy as np

from qiskit_qcl.engines.meter import Meter
from qiskit_qcl.simulators.primitives import CircuitEstimator, Evaluation, Sampler

# Outcome probabilities are held this many at a time.
_OUTCOME_ENTRIES = 2**24


class SampledEstimator(CircuitEstimator):
    """Weights a sampler's outcomes by their values. It has no derivatives until `ShiftRule` wraps it."""

    source: Sampler

    def __init__(self, source: Sampler, outcome_values: np.ndarray, shots: int | None, meter: Meter) -> None:
        self.name, self.angles, self.stochastic = source.name, source.angles, shots is not None
        self.source, self._outcome_values, self._meter = source, outcome_values, meter

    def evaluate_angles(self, inputs: np.ndarray, angles: np.ndarray) -> Evaluation:
        raise TypeError("a measured circuit has derivatives only through the shift rule")

    def sweep(self, inputs: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = max(1, _OUTCOME_ENTRIES // (len(inputs) * self._outcome_values.shape[1]))
        parts = [self._compute_moments(inputs, angles[start : start + size]) for start in range(0, len(angles), size)]
        values, variances = np.concatenate(parts, axis=2)
        return values, variances

    def _compute_moments(self, inputs: np.ndarray, angles: np.ndarray) -> np.ndarray:
        shares = self.source.distributions(inputs, angles)
        shots = self._meter.shots if self.stochastic else None
        if shots and not self.source.gives_frequencies:
            shares = with_shot_noise(shares, shots, self._meter)
        return compute_means_and_variances(shares, self._outcome_values, shots)


def with_shot_noise(probabilities: np.ndarray, shots: int, meter: Meter) -> np.ndarray:
    """Sample the frequencies of the outcomes, which lie along the last axis, in `shots` shots."""
    shares = np.maximum(probabilities, 0)
    shares /= shares.sum(axis=-1, keepdims=True)
    return meter.generator().multinomial(shots, shares) / shots


def compute_means_and_variances(shares: np.ndarray, outcome_values: np.ndarray, shots: int | None) -> np.ndarray:
    """Return the observables' means, stacked with unbiased estimates of those means' variances."""
    means = shares @ outcome_values.T
    if not shots:
        return np.stack([means, np.zeros_like(means)])
    squares = shares @ outcome_values.T**2
    # A single shot shows no spread, so the bound stands in for it.
    return np.stack([means, np.maximum(squares - means**2, 0) / (shots - 1) if shots > 1 else squares])
