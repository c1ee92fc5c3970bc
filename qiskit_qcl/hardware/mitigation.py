"""Readout mitigation and zero-noise extrapolation. Both are linear, so they also apply to gradients."""

import numpy as np

from qiskit_qcl.errors import UsageError

ZERO_NOISE_WEIGHTS: dict[int, float] = {1: 1.5, 3: -0.5}
"""The weight of each noise scale factor (executions per two-qubit gate) in a linear extrapolation to zero."""

# Inverting a confusion matrix with a smaller determinant would amplify rounding errors too much.
_MIN_DETERMINANT = 1e-6


def mitigate_outcome_values(outcome_values: np.ndarray, confusion: np.ndarray) -> np.ndarray:
    """Return values whose mean over the measured outcomes is that of `outcome_values` over the actual outcomes.

    `confusion[i, actual, measured]` is a probability for classical bit i.
    """
    return _apply_bit_matrices(outcome_values, invert_confusion_matrices(confusion))


def invert_confusion_matrices(confusion: np.ndarray) -> np.ndarray:
    """Invert each bit's confusion matrix.

    Returns:
        The inverses, shape (bits, 2, 2).

    Raises:
        UsageError: If a matrix is nearly singular.
    """
    for bit in np.flatnonzero(np.abs(np.linalg.det(confusion)) < _MIN_DETERMINANT):
        raise UsageError(f"readout error cannot be mitigated: bit {bit} reads the same for 0 as for 1")
    return np.linalg.inv(confusion)


def apply_readout_error_to_values(outcome_values: np.ndarray, confusion: np.ndarray) -> np.ndarray:
    """Return values whose mean over the actual outcomes is that of `outcome_values` over the measured outcomes."""
    return _apply_bit_matrices(outcome_values, confusion)


def build_confusion_matrices(error_rates: np.ndarray, averaged: bool = False) -> np.ndarray:
    """Build a confusion matrix for each row (P(1 | 0), P(0 | 1)) of `error_rates`.

    `averaged` models measurement twirling, which flips half of the measurements and so averages the two rates.

    Returns:
        Probabilities of shape (bits, 2, 2), indexed by bit, actual value and measured value.
    """
    if averaged:
        error_rates = (error_rates + error_rates[:, ::-1]) / 2
    return np.array([[[1 - p10, p10], [p01, 1 - p01]] for p10, p01 in error_rates])


def apply_readout_error(probabilities: np.ndarray, confusion: np.ndarray) -> np.ndarray:
    """Apply readout error to the outcome probabilities along the last axis of `probabilities`."""
    return _apply_bit_matrices(probabilities, confusion.transpose(0, 2, 1))


def _apply_bit_matrices(values: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Multiply the last axis of `values`, indexed by outcome, by the tensor product of one matrix per bit."""
    result = values
    for bit, matrix in enumerate(matrices):
        result = np.einsum("ab,ibj->iaj", matrix, result.reshape(-1, 2, 2**bit))
    return result.reshape(values.shape)
