"""Continual-learning metrics. Entry (i, j) of the accuracy matrix is the accuracy on task j after training task i."""

from collections.abc import Sequence

import numpy as np


def compute_average_accuracy(matrix: np.ndarray) -> float:
    """Return the mean accuracy over all tasks after the last task."""
    return float(matrix[-1].mean())


def compute_backward_transfer(matrix: np.ndarray) -> float:
    """Return the mean change in a past task's accuracy since it was learnt. Forgetting is negative."""
    if len(matrix) <= 1:
        return 0.0
    changes = matrix[-1] - matrix.diagonal()
    return float(changes[:-1].mean())


def compute_forward_transfer(matrix: np.ndarray, untrained_accuracies: Sequence[float]) -> float:
    """Return the mean accuracy on a task just before it is learnt, minus the untrained model's accuracy on it."""
    if len(matrix) <= 1:
        return 0.0
    return float((matrix.diagonal(1) - untrained_accuracies).mean())
