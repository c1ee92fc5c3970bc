"""Stratified, seeded, disjoint training, validation and test splits."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qiskit_qcl.data.cells import parse_number
from qiskit_qcl.data.dataset import Dataset, Samples, shuffle_stratified
from qiskit_qcl.data.labels import encode_labels, find_classes, format_name_list
from qiskit_qcl.data.rows import reshape_colour_rows
from qiskit_qcl.errors import DataError, UsageError

DEFAULT_TEST_FRACTION = 0.2
DEFAULT_VALIDATION_FRACTION = 0.1
MAX_DEFAULT_VALIDATION_SIZE = 2000
_MAX_UNCHECKED_CLASS_COUNT = 10
SPLIT_NAMES = ("train", "validation", "test")
SPLIT_BY_KEYWORD = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
}
"""The split that a keyword in a directory name or an array key denotes."""
HELD_OUT_KEYWORDS = ("eval", "evaluation", "holdout", "heldout")
"""Keywords that denote the test split, or the validation split if there is also a test split."""


@dataclass(frozen=True, eq=False)
class Source:
    """Labelled samples in their predefined splits, before `split_source` draws a `Dataset` from them.

    Args:
        labels: The class names. Each split's `y` holds indices into them.
        splits: The samples by split name. "train" is required; "validation" and "test" are optional.
        columns: The feature names, if the data came from a table with a header.
        label_column: The name of the table column that held the labels.
    """

    labels: tuple[str, ...]
    splits: Mapping[str, Samples]
    columns: tuple[str, ...] | None = None
    label_column: str | None = None

    @classmethod
    def from_labelled(cls, name: str, raw_splits: Mapping[str, tuple[Any, Any]]) -> Source:
        """Build a source from `(samples, labels)` pairs by split name. The labels may have any type."""
        labels, indices_by_split = encode_labels(name, [raw_labels for _, raw_labels in raw_splits.values()])
        splits = {}
        for split_name, y in zip(raw_splits, indices_by_split, strict=True):
            x, _ = raw_splits[split_name]
            splits[split_name] = Samples(np.asarray(x), y)
        train_shape = splits["train"].x.shape[1:]
        for split_name, samples in splits.items():
            if len(samples.x) != len(samples.y):
                raise DataError(f"{name}: {len(samples.x)} {split_name} samples, but {len(samples.y)} labels")
            if samples.x.shape[1:] != train_shape:
                raise DataError(
                    f"{name}: train samples have shape {train_shape}, {split_name} samples {samples.x.shape[1:]}"
                )
        # Data sets with ImageNet's layout call their only held-out split "val".
        if "validation" in splits and "test" not in splits:
            splits["test"] = splits.pop("validation")
        return cls(labels, splits)

    def validate_class_count(self, name: str, known_labels: Collection[str] = ()) -> None:
        """Raise `DataError` if the labels look like continuous values or IDs, unless all are in `known_labels`."""
        if set(self.labels) <= set(known_labels):
            return
        class_sizes = np.bincount(np.concatenate([samples.y for samples in self.splits.values()]))
        class_count = len(self.labels)
        sample_count = int(class_sizes.sum())
        has_many_classes = class_count > _MAX_UNCHECKED_CLASS_COUNT
        is_mostly_distinct = 2 * class_count > sample_count
        if any(map(_is_fraction, self.labels)):
            # Rounded measurements repeat, except in the tails of their distribution.
            is_invalid = (has_many_classes and class_sizes.min() == 1) or (is_mostly_distinct and class_count > 2)
        else:
            is_invalid = has_many_classes and is_mostly_distinct
        if not is_invalid:
            return
        subject = "y"
        remedy = "bin a continuous target into classes"
        if self.label_column is not None:
            subject = f"column {self.label_column!r}"
            remedy = f"choose another with --label-column, or {remedy}"
        raise DataError(
            f"{name}: {subject} has {class_count} values in {sample_count} rows, too many for classes; {remedy}"
        )

    def with_channel_order(self, channel_order: str | None) -> Source:
        """Return the source with its flat colour rows reshaped to images, or unchanged if `channel_order` is None."""
        if channel_order is None:
            return self
        splits = {
            split_name: Samples(reshape_colour_rows(samples.x, channel_order), samples.y)
            for split_name, samples in self.splits.items()
        }
        return replace(self, splits=splits)

    def select_classes(self, name: str, classes: Sequence[str]) -> Source:
        """Return only the samples of `classes`, with the labels in that order, or all samples if `classes` is empty."""
        if not classes:
            return self
        selected_indices = find_classes(name, self.labels, classes)
        new_indices = np.full(len(self.labels), -1, np.int64)
        new_indices[selected_indices] = range(len(selected_indices))
        splits = {}
        for split_name, samples in self.splits.items():
            y = new_indices[samples.y]
            splits[split_name] = Samples(samples.x, y).take(y >= 0)
        labels = tuple(self.labels[index] for index in selected_indices)
        return replace(self, labels=labels, splits=splits)


def split_samples(
    name: str,
    x: Any,
    labels_per_sample: Any,
    *,
    test: tuple[Any, Any] | None = None,
    train_size: int | None = None,
    validation_size: int | None = None,
    test_size: int | None = None,
    seed: int = 0,
) -> Dataset:
    """Split labelled samples with `split_source`. `test` is an optional predefined test split, as `(x, labels)`."""
    raw_splits = {"train": (x, labels_per_sample)}
    if test is not None:
        raw_splits["test"] = test
    return split_source(name, Source.from_labelled(name, raw_splits), train_size, validation_size, test_size, seed)


def split_source(
    name: str,
    source: Source,
    train_size: int | None,
    validation_size: int | None,
    test_size: int | None,
    seed: int,
) -> Dataset:
    """Draw the three splits of a data set, using the source's predefined splits where it has them.

    Test samples come from the start of one stratified shuffle of the source's training samples, and the other splits
    from its end. The test split is therefore independent of the other sizes, and if their sizes are given, the other
    splits are independent of `test_size`.

    Args:
        name: The data set's name in messages and results.
        source: The labelled samples.
        train_size: The number of training samples, or None for the default of `load`.
        validation_size: The number of validation samples, or None for the default of `load`.
        test_size: The number of test samples, or None for the default of `load`.
        seed: The random seed of the shuffle.

    Returns:
        The data set, whose training split has at least one sample of each class.

    Raises:
        DataError: If there are fewer than two classes, or a class has no training sample.
        UsageError: If a size is too small, or the sizes exceed the number of samples.
    """
    pool = source.splits["train"]
    class_count = len(source.labels)
    _validate_classes(name, source)
    _validate_size(name, "train", train_size, class_count)
    _validate_size(name, "validation", validation_size, 0)
    _validate_size(name, "test", test_size, 0)
    order = shuffle_stratified(pool.y, seed)

    # `test_count` and `validation_count` are the numbers of samples that these splits remove from `pool`.
    if "test" in source.splits:
        test_count = 0
        test = _sample_predefined_split(name, "test", source.splits["test"], test_size, seed)
    else:
        test_count = _compute_default_test_size(pool, class_count) if test_size is None else test_size
        test = pool.take(order[:test_count])

    min_train_count = train_size or class_count
    available_count = len(pool) - test_count - min_train_count
    if "validation" in source.splits:
        validation_count = 0
    elif validation_size is None:
        validation_count = _compute_default_validation_size(len(pool), class_count, available_count)
    else:
        validation_count = validation_size
    if validation_count > available_count:
        counts = {"training": min_train_count, "validation": validation_count, "test": test_count}
        breakdown = " + ".join(f"{count} {split_name}" for split_name, count in counts.items() if count)
        raise UsageError(
            f"{name}: train_size, validation_size and test_size require {sum(counts.values())} samples ({breakdown}), "
            f"but there are {len(pool)}"
        )

    # The last `class_count` indices of `order` are one sample of each class, which the training split must have.
    reversed_order = order[test_count:][::-1]
    validation_end = class_count + validation_count
    train_indices = np.concatenate([reversed_order[:class_count], reversed_order[validation_end:]])
    train = pool.take(train_indices[:train_size])
    if "validation" in source.splits:
        predefined = source.splits["validation"]
        if validation_size is None:
            validation_size = min(len(predefined), MAX_DEFAULT_VALIDATION_SIZE)
        validation = _sample_predefined_split(name, "validation", predefined, validation_size, seed)
    else:
        validation = pool.take(reversed_order[class_count:validation_end])
    return Dataset(name, source.labels, train, validation, test, source.columns)


def _compute_default_test_size(pool: Samples, class_count: int) -> int:
    """Return the default fraction of `pool`, adjusted so that test and training each get every class they can."""
    min_size = int((np.bincount(pool.y) > 1).sum())
    max_size = len(pool) - class_count
    return min(max(round(DEFAULT_TEST_FRACTION * len(pool)), min_size), max_size)


def _compute_default_validation_size(pool_size: int, class_count: int, available_count: int) -> int:
    """Return the default fraction of `pool_size`, up to `available_count`, or 0 if it is below `class_count`."""
    size = min(round(DEFAULT_VALIDATION_FRACTION * pool_size), MAX_DEFAULT_VALIDATION_SIZE)
    if size < class_count:
        return 0
    return max(min(size, available_count), 0)


def _is_fraction(label: str) -> bool:
    number = parse_number(label)
    return isinstance(number, float) and bool(np.isfinite(number)) and not number.is_integer()


def _validate_classes(name: str, source: Source) -> None:
    """Raise `DataError` unless there are at least two classes, and each has a training sample."""
    if len(source.labels) < 2:
        raise DataError(f"{name}: a classifier needs two classes or more, found {format_name_list(source.labels) or 0}")
    class_sizes = np.bincount(source.splits["train"].y, minlength=len(source.labels))
    missing_labels = [source.labels[index] for index in np.flatnonzero(class_sizes == 0)]
    if missing_labels:
        raise DataError(f"{name}: no training sample has class {format_name_list(missing_labels)}")


def _validate_size(name: str, split_name: str, size: int | None, min_size: int) -> None:
    if size is not None and size < min_size:
        reason = " (one per class)" if min_size else ""
        raise UsageError(f"{name}: {split_name}_size must be at least {min_size}{reason}, not {size}")


def _sample_predefined_split(name: str, split_name: str, samples: Samples, size: int | None, seed: int) -> Samples:
    """Return a stratified subset of `size` samples, or all samples in shuffled order if `size` is None."""
    if size is None:
        size = len(samples)
    if size > len(samples):
        raise UsageError(
            f"{name}: {split_name}_size requires {size} {split_name} samples, but there are {len(samples)}"
        )
    return samples.subset(size, seed)
