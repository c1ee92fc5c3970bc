"""The Fisher information, from per-sample gradients of the log-likelihood."""

import numpy as np

from qiskit_qcl.errors import require_memory
from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.training.batch_cache import BatchCache
from qiskit_qcl.training.model import Model
from qiskit_qcl.training.readout import Head, softmax


def validate_fisher_memory(parameter_count: int, task_count: int) -> None:
    """Raise an error if the full Fisher matrices of `task_count` tasks would not fit in memory."""
    require_memory(8 * (task_count + 4) * parameter_count**2, f"the full Fisher matrix of {parameter_count} parameters")


def estimate_fisher_information(
    model: Model,
    cache: BatchCache,
    parameters: np.ndarray,
    head: Head,
    labels: np.ndarray | None = None,
    *,
    weights: np.ndarray | None = None,
    full: bool = False,
    of_logits: bool = False,
    progress: Progress = ignore_progress,
) -> tuple[np.ndarray, float]:
    """Estimate the Fisher information: the mean of g g^T over the samples, where g is the gradient of log p(label).

    Under shot noise, the two factors come from independent forward passes, because a square would add the variance of
    the noise. That estimate can be negative.

    Args:
        model: The model to differentiate.
        cache: The samples.
        parameters: The point at which to differentiate.
        head: The outputs of the task.
        labels: The samples' labels, for the empirical Fisher information. None gives the true Fisher information, in
            which every label is weighted by its probability.
        weights: The samples' weights.
        full: Whether to return the full matrix instead of its diagonal.
        of_logits: Whether to treat all classes as equally likely. Then g is linear in the measured values, so it is
            unbiased at any number of shots, and every sample's shots have the same weight.
        progress: The progress callback.

    Returns:
        The Fisher information, and the residual: the root mean square distance between the model's probabilities and
        the one-hot label.
    """
    total = np.zeros((len(parameters), len(parameters)) if full else len(parameters))
    squared_residuals = 0.0
    pass_count = 2 if cache.estimator.stochastic else 1
    for rows in cache.iter_chunks():
        forward_passes = [model.forward(cache, rows, parameters, head) for _ in range(pass_count)]
        logits = [
            np.zeros_like(forward_pass.values) if of_logits else forward_pass.values for forward_pass in forward_passes
        ]
        if labels is not None:
            weighted_targets = [(labels[rows] + head.first_class, np.ones(len(rows)))]
        else:
            probabilities = np.mean([softmax(pass_logits) for pass_logits in logits], axis=0)
            weighted_targets = [(np.full(len(rows), label), column) for label, column in enumerate(probabilities.T)]
        for targets, target_probabilities in weighted_targets:
            factors = np.sqrt(target_probabilities if weights is None else target_probabilities * weights[rows])
            scores = [factors[:, None] * model.objective.scores(pass_logits, targets) for pass_logits in logits]
            squared_residuals += np.sum(scores[0] ** 2)
            if len(forward_passes) == 1 and not full:
                total += forward_passes[0].squared_gradients(scores[0])
                continue
            gradients = [
                forward_pass.sample_gradients(pass_scores)
                for forward_pass, pass_scores in zip(forward_passes, scores, strict=True)
            ]
            if full:
                total += gradients[0].T @ gradients[-1]
            else:
                total += np.sum(gradients[0] * gradients[1], axis=0)
        progress("Fisher information", rows[-1] + 1, len(cache))
    fisher = (total + total.T) / (2 * len(cache))
    residual = float(np.sqrt(squared_residuals / len(cache)))
    return fisher, residual


def clip_negative_eigenvalues(fisher: np.ndarray) -> np.ndarray:
    """Clip negative eigenvalues to 0, because a penalty with a negative direction would reward forgetting."""
    if fisher.ndim == 1:
        return np.maximum(fisher, 0)
    eigenvalues, eigenvectors = np.linalg.eigh(fisher)
    return eigenvectors * np.maximum(eigenvalues, 0) @ eigenvectors.T
