"""Containers for labelled samples and for the three splits of a data set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qiskit_qcl.data.columns import require_columns
from qiskit_qcl.data.labels import format_name_list
from qiskit_qcl.errors import DataError, UsageError

_ROUNDING_ULPS = 2


@dataclass(frozen=True, eq=False)
class Samples:
    """A batch of samples and their class indices.

    Args:
        x: Images of shape (N, H, W) or (N, H, W, 3), or vectors of shape (N, F).
        y: For each sample, the index of its class in the data set's `labels`. Shape (N,).

    Examples:
        >>> len(Samples(np.eye(4), np.array([0, 0, 1, 1])).subset(2))
        2
    """

    x: np.ndarray
    y: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray) -> Samples:
        """Select samples by index.

        Args:
            rows: Integer indices, or a Boolean mask of shape (N,).

        Returns:
            A copy of the selected samples, of the same type as `self`.
        """
        return Samples(self.x[rows], self.y[rows])

    def subset(self, size: int, seed: int = 0) -> Samples:
        """Draw a stratified random subset, without replacement.

        Args:
            size: The number of samples to draw.
            seed: The random seed. With the same seed, a smaller subset is a prefix of a larger one.

        Returns:
            A copy of the drawn samples.

        Raises:
            UsageError: If `size` is negative or exceeds the number of samples, or `seed` is negative.
        """
        if not 0 <= size <= len(self):
            raise UsageError(f"size={size} samples were requested, but there are {len(self)}")
        return self.take(shuffle_stratified(self.y, seed)[:size])


@dataclass(frozen=True, eq=False)
class WeightedSamples(Samples):
    """Samples with frequency weights: a weight of 2 is equivalent to two copies of the sample."""

    weights: np.ndarray

    def take(self, rows: np.ndarray) -> Samples:
        """Return the samples and the weights at `rows`."""
        return WeightedSamples(self.x[rows], self.y[rows], self.weights[rows])


@dataclass(frozen=True, eq=False)
class TableSamples(Samples):
    """Samples with column names and optional weights, as `Encoding.fit` receives them from a table."""

    columns: tuple[str, ...]
    weights: np.ndarray | None

    def take(self, rows: np.ndarray) -> Samples:
        """Return the samples and any weights at `rows`, with the same column names."""
        weights = None if self.weights is None else self.weights[rows]
        return TableSamples(self.x[rows], self.y[rows], self.columns, weights)


def attach_columns(samples: Samples, columns: tuple[str, ...] | None) -> Samples:
    """Return `samples` with the column names `columns`, or unchanged if there are none."""
    if not columns:
        return samples
    return TableSamples(samples.x, samples.y, columns, get_sample_weights(samples))


def get_columns(samples: Samples) -> tuple[str, ...] | None:
    """Return the column names that `attach_columns` added, or None."""
    return samples.columns if isinstance(samples, TableSamples) else None


def get_sample_weights(samples: Samples) -> np.ndarray | None:
    """Return the weight of each sample, or None if the samples are unweighted."""
    return samples.weights if isinstance(samples, WeightedSamples | TableSamples) else None


def compute_mean_and_std(rows: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean and the population standard deviation of each column of `rows`."""
    mean = np.average(rows, axis=0, weights=weights)
    variance = np.average((rows - mean) ** 2, axis=0, weights=weights)
    return mean, np.sqrt(variance)


def find_constant_columns(rows: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Return a mask of the columns that vary only by rounding error, which scaling would amplify into a feature."""
    # This is the bound of scikit-learn's StandardScaler on the rounding error of a computed standard deviation.
    is_constant = deviation <= len(rows) * np.finfo(np.float64).eps * np.abs(mean)
    # Values that were computed in single precision have its rounding error, regardless of their current dtype.
    minimum = rows.min(axis=0)
    maximum = rows.max(axis=0)
    with np.errstate(over="ignore"):
        is_single_precision = (minimum == minimum.astype(np.float32)) & (maximum == maximum.astype(np.float32))
    is_within_rounding = maximum - minimum <= _ROUNDING_ULPS * np.finfo(np.float32).eps * np.abs(mean)
    return is_constant | (minimum == maximum) | (is_single_precision & is_within_rounding)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled samples in three disjoint splits.

    Args:
        name: The data set's name in messages and results.
        labels: The class names. Each split's `y` holds indices into them.
        train: The training samples.
        validation: The samples that are evaluated during training. This split may be empty.
        test: The samples on which the final metrics are computed.
        columns: The feature names, if the data came from a table with a header. Prediction matches columns by them.
        origin: The keyword arguments with which `load` reproduces the splits, from any working directory.

    Examples:
        >>> samples = Samples(np.eye(2), np.array([0, 1]))
        >>> data = Dataset("toy", ("off", "on"), samples, samples.subset(0), samples.subset(0))
        >>> [data.labels[index] for index in data.train.y]
        ['off', 'on']
    """

    name: str
    labels: tuple[str, ...]
    train: Samples
    validation: Samples
    test: Samples
    columns: tuple[str, ...] | None = None
    origin: Mapping[str, Any] | None = None

    @property
    def splits(self) -> tuple[Samples, Samples, Samples]:
        """The training, validation and test splits, in that order."""
        return self.train, self.validation, self.test

    def with_splits(self, splits: Sequence[Samples]) -> Dataset:
        """Copy the data set with its splits replaced.

        Args:
            splits: The new training, validation and test splits, in that order.

        Returns:
            A data set whose other fields are unchanged.
        """
        train, validation, test = splits
        return replace(self, train=train, validation=validation, test=test)


def reorder_dataset(
    data: Dataset, *, labels: Sequence[str] | None = None, columns: Sequence[str] | None = None
) -> Dataset:
    """Put the classes and the features of a data set in a model's order, matching both by name.

    Args:
        data: The data set.
        labels: The model's classes, which may include classes that `data` lacks. None keeps the order.
        columns: The model's feature names. The features are unchanged if either `data` or the model has no names.

    Returns:
        The same samples in the new order, with the same `origin`.

    Raises:
        DataError: If `data` has a class that is not in `labels`, lacks one of `columns`, or has images whose pixel
            columns differ from `columns`.
    """
    if labels is not None:
        unknown_labels = [label for label in data.labels if label not in labels]
        if unknown_labels:
            raise DataError(
                f"{data.name} has classes {format_name_list(unknown_labels)}, "
                f"but the model's are {format_name_list(labels)}"
            )
        new_indices = np.array([labels.index(label) for label in data.labels], np.int64)
        splits = [replace(samples, y=new_indices[samples.y]) for samples in data.splits]
        data = replace(data, labels=tuple(labels)).with_splits(splits)
    if not columns or not data.columns or tuple(columns) == data.columns:
        return data

    column_indices = require_columns(data.name, data.columns, columns)
    if data.train.x.ndim > 2:
        raise DataError(
            f"{data.name} has the pixel columns {format_name_list(data.columns)}, but the model's are "
            f"{format_name_list(columns)}; give them in the model's order"
        )
    splits = [replace(samples, x=samples.x.take(column_indices, axis=1)) for samples in data.splits]
    return replace(data, columns=tuple(columns)).with_splits(splits)


def shuffle_stratified(y: np.ndarray, seed: int) -> np.ndarray:
    """Shuffle sample indices so that every contiguous slice approximates the class proportions.

    Args:
        y: The class index of each sample.
        seed: The random seed.

    Returns:
        A permutation of `range(len(y))`. It ends with one sample of each class, and starts with one sample of each
        class that has at least two.

    Raises:
        UsageError: If `seed` is negative.
    """
    if seed < 0:
        raise UsageError(f"the seed must be 0 or more, not {seed}")
    rng = np.random.default_rng(seed)
    indices_by_class = np.argsort(y, kind="stable")
    class_boundaries = np.flatnonzero(np.diff(y[indices_by_class])) + 1
    # Each class gets sort keys that are evenly spaced over [0, 1], so that sorting interleaves the classes.
    sort_keys = np.empty(len(y))
    for class_members in np.split(indices_by_class, class_boundaries):
        quantiles = (np.arange(len(class_members)) + 0.5) / len(class_members)
        quantiles[:1] = 0
        quantiles[-1:] = 1
        sort_keys[rng.permutation(class_members)] = quantiles
    return np.lexsort((y, sort_keys))


def check_samples(x: np.ndarray, format_sample_name: Callable[[int], str]) -> None:
    """Raise `DataError` if a sample is not finite or is all zeros. `format_sample_name` maps an index to a name."""
    check_finite(x, format_sample_name)
    is_blank = ~x.any(axis=tuple(range(1, x.ndim)))
    _reject_samples(is_blank, format_sample_name, "is blank (all zeros), so it has no quantum state")


def check_finite(x: np.ndarray, format_sample_name: Callable[[int], str]) -> None:
    """Raise `DataError` if a sample holds NaN or an infinity. `format_sample_name` maps an index to a name."""
    if x.dtype.kind in "fc":
        is_finite = np.isfinite(x).all(axis=tuple(range(1, x.ndim)))
        _reject_samples(~is_finite, format_sample_name, "holds a missing or infinite value")


def _reject_samples(is_invalid: np.ndarray | np.bool_, format_sample_name: Callable[[int], str], reason: str) -> None:
    """Raise `DataError` if `is_invalid` marks any sample, naming the first and counting the others."""
    invalid_count = int(is_invalid.sum())
    if not invalid_count:
        return
    subject = format_sample_name(int(is_invalid.argmax()))
    if invalid_count > 1:
        subject += f" (and {invalid_count - 1} more)"
    raise DataError(f"{subject} {reason}; fix or remove it")
