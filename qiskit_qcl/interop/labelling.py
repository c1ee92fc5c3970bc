"""From scikit-learn's X, y and sample weights to a data set."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing, check_array

from qiskit_qcl.data.dataset import Dataset, WeightedSamples, reorder_dataset
from qiskit_qcl.data.sources import as_dataset
from qiskit_qcl.errors import DataError


def build_labelled_dataset(
    x: Any, y: np.ndarray, sample_weight: Any, classes: Any, split_options: dict[str, Any]
) -> tuple[Dataset, np.ndarray]:
    """Return the data set, and its labels in their original type. `split_options` are passed to `as_dataset`."""
    weights = None
    if sample_weight is not None:
        weights = _validate_weights(sample_weight, len(y))
        nonzero_rows = np.flatnonzero(weights)
        x = _safe_indexing(x, nonzero_rows)
        y = y[nonzero_rows]
        weights = weights[nonzero_rows]
    labels = np.unique(y if classes is None else classes)
    if len(labels) < 2:
        raise DataError(f"y has one class, {labels.tolist()}; a classifier needs at least two")
    if not np.isin(y, labels).all():
        raise DataError(
            f"y has the class {np.setdiff1d(y, labels).tolist()[0]!r}, but the task's are {labels.tolist()}"
        )

    class_indices = np.searchsorted(labels, y)
    if classes is not None:
        # A batch for `partial_fit` may have few samples of each class.
        split_options = {**split_options, "known_labels": [str(index) for index in range(len(labels))]}
    data = _split_samples(x, class_indices, len(labels), split_options)
    if weights is not None:
        # The labels and the seed decide the split, so the weights get the same indices as their samples.
        weight_data = _split_samples(
            weights[:, None], class_indices, len(labels), {**split_options, "channel_order": None}
        )
        pairs = zip(data.splits, weight_data.splits, strict=True)
        data = data.with_splits(
            [WeightedSamples(split.x, split.y, weight_split.x[:, 0].astype(float)) for split, weight_split in pairs]
        )
    return replace(data, labels=tuple(map(str, labels))), labels


def _split_samples(x: Any, class_indices: np.ndarray, class_count: int, split_options: dict[str, Any]) -> Dataset:
    """Split `x` into a data set whose labels are the class indices as text."""
    names = [str(index) for index in range(class_count)]
    if len(set(class_indices)) > 1:
        return reorder_dataset(as_dataset((x, class_indices), **split_options), labels=names)
    # A data set needs two classes, but a `partial_fit` batch may have one, so add a dummy sample and then remove it.
    padded = (
        _safe_indexing(x, [*range(len(class_indices)), 0]),
        np.append(class_indices, (class_indices[0] + 1) % class_count),
    )
    data = reorder_dataset(as_dataset(padded, **split_options), labels=names)
    return data.with_splits([split.take(split.y == class_indices[0]) for split in data.splits])


def _validate_weights(sample_weight: Any, sample_count: int) -> np.ndarray:
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (sample_count,):
        raise DataError(f"sample_weight must have shape ({sample_count},), not {weights.shape}")
    if (weights < 0).any() or not weights.any():
        raise DataError(
            "sample weights must not be negative, and must not all be zero, "
            f"but sample_weight ranges from {weights.min():g} to {weights.max():g}"
        )
    return weights
