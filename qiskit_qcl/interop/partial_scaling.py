"""Feature scaling for `partial_fit`, whose first batch may not represent the data."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from qiskit_qcl.data.dataset import (
    Samples,
    WeightedSamples,
    compute_mean_and_std,
    find_constant_columns,
    get_sample_weights,
)
from qiskit_qcl.encoding.encoding import Encoding
from qiskit_qcl.errors import DataError

MIN_FIRST_BATCH_SIZE = 10


def validate_first_batch(samples: Samples, encoder: Encoding) -> None:
    """Raise `DataError` if the first batch is too small for the statistics that `encoder` fitted on it."""
    if encoder.has_fitted_statistics and len(samples) < MIN_FIRST_BATCH_SIZE:
        raise DataError(
            f"partial_fit fits the scaling on its first batch, which needs at least {MIN_FIRST_BATCH_SIZE} samples, "
            f"not {len(samples)}; give a larger first batch, or scale the features yourself and set scale=False"
        )


@dataclass(frozen=True, eq=False)
class RunningStatistics:
    """Per-column statistics of the batches that the scaling was fitted on, and the classes in them."""

    total_weight: float
    mean: np.ndarray
    deviation: np.ndarray
    minimum: np.ndarray
    maximum: np.ndarray
    class_indices: frozenset[int]

    @classmethod
    def from_samples(cls, samples: Samples) -> Self:
        """Measure one batch of feature rows."""
        rows = samples.x.astype(float)
        weights = get_sample_weights(samples)
        total_weight = float(len(rows) if weights is None else weights.sum())
        mean, deviation = compute_mean_and_std(rows, weights)
        return cls(total_weight, mean, deviation, rows.min(axis=0), rows.max(axis=0), frozenset(samples.y.tolist()))

    def to_samples(self) -> WeightedSamples:
        """Build samples with these statistics, on which an encoding can be fitted.

        Returns:
            Four weighted rows. The first two give the moments and may lie outside the range. The other two have
            weight 0 and give the minimum and the maximum.
        """
        rows = np.array([self.mean - self.deviation, self.mean + self.deviation, self.minimum, self.maximum])
        weights = np.array([0.5, 0.5, 0, 0]) * self.total_weight
        return WeightedSamples(rows, np.zeros(len(rows), int), weights)

    def merge_statistics(self, other: Self) -> Self:
        """Return the statistics of both sets of batches."""
        first = self.to_samples()
        second = other.to_samples()
        mean, deviation = compute_mean_and_std(np.vstack([first.x, second.x]), np.append(first.weights, second.weights))
        minimum = np.minimum(self.minimum, other.minimum)
        maximum = np.maximum(self.maximum, other.maximum)
        total_weight = self.total_weight + other.total_weight
        return type(self)(total_weight, mean, deviation, minimum, maximum, self.class_indices | other.class_indices)

    def is_extended_by(self, merged: Self) -> bool:
        """Return whether `merged` has a class that these lack, or variation in a column that is constant here."""
        has_new_variation = (self._find_constant_columns() & ~merged._find_constant_columns()).any()
        return merged.class_indices != self.class_indices or bool(has_new_variation)

    def _find_constant_columns(self) -> np.ndarray:
        return find_constant_columns(np.array([self.minimum, self.maximum]), self.mean, self.deviation)
