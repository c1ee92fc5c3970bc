"""Objectives: the loss that training minimises, and whose curvature the Fisher information measures."""

from abc import ABC, abstractmethod

import numpy as np

from qiskit_qcl.compiled.kernels import kernel
from qiskit_qcl.training.readout import softmax


class Objective(ABC):
    """A loss on logits. A subclass implements `losses`.

    Examples:
        >>> from qiskit_qcl.training.objectives import CrossEntropy
        >>> CrossEntropy().total(np.zeros((1, 2)), np.array([0]), weights=np.array([2.0]))[1]
        array([[-1.,  1.]])
    """

    @abstractmethod
    def losses(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute each sample's loss and its gradient.

        Args:
            logits: The logits, of shape (batch, classes).
            targets: The class indices, of shape (batch,).

        Returns:
            The losses, of shape (batch,), and their derivatives with respect to the logits, of shape (batch, classes).
        """

    def total(
        self, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[float, np.ndarray]:
        """Compute the weighted sum of the losses and its gradient.

        Args:
            logits: The logits, of shape (batch, classes).
            targets: The class indices, of shape (batch,).
            weights: The sample weights, of shape (batch,). Default: 1 for each sample.

        Returns:
            The sum, and its derivatives with respect to the logits, of shape (batch, classes).
        """
        losses, logit_gradient = self.losses(logits, targets)
        if weights is None:
            return float(losses.sum()), logit_gradient
        return float(losses @ weights), weights[:, None] * logit_gradient

    def scores(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Compute the score function, from which the Fisher information is estimated.

        Args:
            logits: The logits, of shape (batch, classes).
            targets: The class indices, of shape (batch,).

        Returns:
            The derivatives of log p(target) with respect to the logits, of shape (batch, classes).
        """
        return np.eye(logits.shape[1])[targets] - softmax(logits)


class CrossEntropy(Objective):
    """The cross-entropy loss -log p(target), where p is the softmax of the logits."""

    def losses(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        losses = np.empty(len(logits))
        return losses, _compute_cross_entropy(logits, targets, losses)


@kernel
def _compute_cross_entropy(logits: np.ndarray, targets: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """Fill `losses`, and return their derivatives with respect to the logits."""
    logit_gradient = np.empty(logits.shape)
    for sample in range(len(logits)):
        max_logit = logits[sample].max()
        normaliser = 0.0
        for k in range(logits.shape[1]):
            logit_gradient[sample, k] = np.exp(logits[sample, k] - max_logit)
            normaliser += logit_gradient[sample, k]
        for k in range(logits.shape[1]):
            logit_gradient[sample, k] = logit_gradient[sample, k] / normaliser - (k == targets[sample])
        losses[sample] = np.log(normaliser) + max_logit - logits[sample, targets[sample]]
    return logit_gradient
