"""Classification metrics on one task's test samples, each with a 95% confidence interval.

They equal scikit-learn's, whose import would take longer than training a small model.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_Z_95 = 1.959963984540054
Interval = tuple[float, float]


def compute_classification_metrics(
    probabilities: np.ndarray, targets: np.ndarray, classes: Sequence[str]
) -> dict[str, Any]:
    """Compute the accuracy interval, balanced accuracy, AUC, recalls and confusion matrix.

    Args:
        probabilities: The predicted probabilities, of shape (samples, classes).
        targets: The true labels, as indices into `classes`.
        classes: The class names. A class without samples is excluded from the means.

    Returns:
        The metrics and their intervals, as JSON-serialisable values.
    """
    class_indices = range(len(classes))
    confusion_matrix = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion_matrix, (targets, probabilities.argmax(axis=1)), 1)
    counts = confusion_matrix.sum(axis=1)
    accuracy = float(confusion_matrix.trace() / len(targets))
    present_classes = np.flatnonzero(counts)
    recalls = confusion_matrix.diagonal() / np.maximum(counts, 1)
    recall_intervals = {k: compute_wilson_interval(recalls[k], counts[k]) for k in present_classes.tolist()}

    # With two classes, both have the same area under the ROC curve.
    scored_classes = present_classes[1:] if len(classes) == 2 else present_classes
    auc, auc_interval = (
        _compute_auc(probabilities, targets, scored_classes) if len(present_classes) > 1 else (None, None)
    )
    majority_accuracy = float(counts.max() / len(targets))
    accuracy_interval = compute_wilson_interval(accuracy, len(targets))
    return {
        "classes": list(classes),
        "accuracy_interval": list(accuracy_interval),
        "balanced_accuracy": float(recalls[present_classes].mean()),
        "balanced_accuracy_interval": list(
            _compute_mean_interval(recalls[present_classes], list(recall_intervals.values()))
        ),
        "auc": auc,
        "auc_interval": list(auc_interval) if auc_interval else None,
        "recall": [float(recalls[k]) if k in recall_intervals else None for k in class_indices],
        "recall_intervals": [list(recall_intervals[k]) if k in recall_intervals else None for k in class_indices],
        "confusion_matrix": confusion_matrix.tolist(),
        "majority_accuracy": majority_accuracy,
        "better_than_majority": accuracy_interval[0] > majority_accuracy,
    }


def compute_wilson_interval(proportion: float, sample_count: float) -> Interval:
    """Return the Wilson score interval of a proportion. Unlike a bootstrap interval, it is not empty at 0 and 1."""
    shrinkage = _Z_95**2 / sample_count
    centre = (proportion + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4) / (1 + shrinkage)
    lower = min(proportion, max(0.0, centre - half_width))
    upper = max(proportion, min(1.0, centre + half_width))
    return float(lower), float(upper)


def compute_mean_accuracy_interval(accuracies: Sequence[float], counts: Sequence[int]) -> Interval:
    """Return the interval for the mean of several tasks' accuracies, given their sample `counts`."""
    return _compute_mean_interval(
        np.array(accuracies), list(map(compute_wilson_interval, accuracies, counts, strict=True))
    )


def _compute_mean_interval(proportions: np.ndarray, intervals: Sequence[Interval]) -> Interval:
    """Return the interval for a mean of independent proportions. Margins add in squares (Zou and Donner, 2008)."""
    lower_margin, upper_margin = np.linalg.norm(np.array(intervals) - proportions[:, None], axis=0) / len(proportions)
    return float(max(0.0, proportions.mean() - lower_margin)), float(min(1.0, proportions.mean() + upper_margin))


def _compute_fraction_below(others: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return, for each score, the fraction of `others` that are lower. A tie counts half."""
    ordered = np.sort(others)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / (2 * len(others))


def _compute_auc(probabilities: np.ndarray, targets: np.ndarray, scored_classes: np.ndarray) -> tuple[float, Interval]:
    """Compute the mean one-versus-rest area under the ROC curve over `scored_classes`.

    Returns:
        The area, and its Wilson interval for the sample size that would give DeLong's variance, which is computed from
        each sample's contribution to the area.
    """
    contributions = np.zeros(len(targets))
    areas = []
    for k in scored_classes:
        is_positive = targets == k
        scores = probabilities[:, k]
        positive_ranks = _compute_fraction_below(scores[~is_positive], scores[is_positive])
        negative_ranks = _compute_fraction_below(scores[is_positive], scores[~is_positive])
        areas.append(positive_ranks.mean())
        contributions[is_positive] += positive_ranks / (len(positive_ranks) * len(scored_classes))
        contributions[~is_positive] -= negative_ranks / (len(negative_ranks) * len(scored_classes))
    auc = float(np.mean(areas))
    groups = [contributions[targets == k] for k in np.unique(targets)]
    variance = sum(len(group) * group.var(ddof=1) for group in groups if len(group) > 1)
    # A perfect ranking has zero variance, so the size of the smallest class is used instead.
    sample_count = auc * (1 - auc) / variance if variance > 1e-20 else min(map(len, groups))
    return auc, compute_wilson_interval(auc, sample_count)
