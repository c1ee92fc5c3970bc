"""Loading of a data set from a spec, such as `mnist:2,8` or a path, or from memory."""

import csv
import os.path
from collections.abc import Collection, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from qiskit_qcl.data import named
from qiskit_qcl.data.arrays import as_label_vector, as_samples, read_archive
from qiskit_qcl.data.celeba import list_celeba
from qiskit_qcl.data.columns import TABLE_SUFFIXES
from qiskit_qcl.data.dataset import Dataset
from qiskit_qcl.data.image_directories import decode_split_images, list_image_directory
from qiskit_qcl.data.labels import normalize_label
from qiskit_qcl.data.splits import Source, split_source
from qiskit_qcl.errors import DataError, UsageError
from qiskit_qcl.progress import Progress, ignore_progress
lazy from qiskit_qcl.data.csvfiles import read_table
lazy from qiskit_qcl.data.frames import convert_to_pandas
lazy from qiskit_qcl.data.image_listings import reject_image_listing
lazy from qiskit_qcl.data.tables import Table, validate_frame_labels

MAX_IMAGE_SIZE = 4096


def load(
    spec: str,
    *,
    train_size: int | None = None,
    validation_size: int | None = None,
    test_size: int | None = None,
    seed: int = 0,
    image_size: int | None = None,
    label_column: str | None = None,
    channel_order: str | None = None,
    classes: Sequence[str] = (),
    known_labels: Collection[str] = (),
    legacy_reader: bool = False,
    progress: Progress = ignore_progress,
) -> Dataset:
    """Read the data that `spec` names, and draw stratified, disjoint splits.

    Args:
        spec: A data set's name or a path. A list of classes may follow a colon; the labels then have that order.
        train_size: The number of training samples. The default is all samples that are in no other split.
        validation_size: The number of validation samples. The default is the data's predefined validation split,
            or else 10% of the samples, and at most 2000.
        test_size: The number of test samples. The default is the data's predefined test split, or else 20%.
        seed: The random seed that assigns samples to splits.
        image_size: The image side that the model will use. Only image files and permuted data sets are resampled.
        label_column: The name of a table's label column. Without a header, the names are "1", "2", ...
        channel_order: "planes" or "interleaved", for colour images that are stored as flat rows.
        classes: A model's labels. Those that occur in the data are selected, in this order.
        known_labels: Labels that are known to be classes, like those in `classes` and `spec`. They identify a
            table's label column, and may have few samples each.
        legacy_reader: Whether to reproduce the data of a stored run whose reader treated a numeric header as a
            sample, ignored an archive's extra splits, and accepted continuous labels and tables of image paths.
        progress: The callback for the progress of downloads and of image decoding.

    Returns:
        The data set. `load(**data.origin)` reproduces the same splits.

    Raises:
        UsageError: If `spec` names no data set, path or class, an option is invalid or does not apply to the data,
            or the split sizes exceed the number of samples.
        DataError: If the data is unreadable, ambiguous or invalid.
        QclError: If a download fails.

    Examples:
        >>> data = load("mnist-5k:8,2", test_size=100)
        >>> data.labels, data.test.x.shape
        (('8', '2'), (100, 28, 28))
    """
    if image_size is not None and not 1 <= image_size <= MAX_IMAGE_SIZE:
        raise UsageError(f"image_size must be from 1 to {MAX_IMAGE_SIZE}, not {image_size}")

    def draw_splits(source: Source) -> Dataset:
        source = source.select_classes(spec, [label for label in classes if label in source.labels])
        source = source.with_channel_order(channel_order)
        return split_source(spec, source, train_size, validation_size, test_size, seed)

    location, class_suffix = _parse_spec(spec)
    spec_classes = _parse_class_list(class_suffix)
    if location == "celeba":
        # CelebA has 200,000 files, so only the drawn ones are decoded.
        data = draw_splits(list_celeba(named.get_data_directory(), ",".join(spec_classes)))
        data = data.with_splits(decode_split_images(data.splits, image_size, progress))
    elif isinstance(location, str):
        name, permutation_seed = named.parse_dataset_name(location)
        source = named.read_named_dataset(name, progress)
        data = draw_splits(source.select_classes(spec, spec_classes))
        if name in named.PERMUTED_DATASETS:
            splits = [named.permute_pixels(samples, image_size, permutation_seed) for samples in data.splits]
            data = data.with_splits(splits)
    elif location.is_dir():
        source = list_image_directory(location, spec_classes).select_classes(spec, spec_classes)
        # Splitting the paths first rejects invalid sizes before any image is decoded.
        draw_splits(source)
        splits = decode_split_images(list(source.splits.values()), image_size, progress)
        data = draw_splits(replace(source, splits=dict(zip(source.splits, splits, strict=True))))
    else:
        known_labels = {*known_labels, *classes, *map(normalize_label, spec_classes)}
        are_images = bool(image_size or channel_order)
        source = _read_file(location, label_column, are_images, known_labels, legacy_reader)
        source = source.select_classes(spec, spec_classes)
        if not (legacy_reader or classes):
            source.validate_class_count(spec, known_labels)
        data = draw_splits(source)

    integer_arguments = {
        "train_size": train_size,
        "validation_size": validation_size,
        "test_size": test_size,
        "seed": seed,
        "image_size": image_size,
    }
    # `origin` is stored as JSON, which cannot serialize NumPy integers.
    origin: dict[str, Any] = {key: None if value is None else int(value) for key, value in integer_arguments.items()}
    origin["spec"] = _resolve_location(location) + class_suffix
    origin["label_column"] = label_column
    origin["channel_order"] = channel_order
    return replace(data, origin=origin)


def as_dataset(
    data: Any,
    *,
    name: str = "arrays",
    train_size: int | None = None,
    validation_size: int | None = None,
    test_size: int | None = None,
    seed: int = 0,
    label_column: str | None = None,
    channel_order: str | None = None,
    known_labels: Collection[str] = (),
    legacy_reader: bool = False,
) -> Dataset:
    """Split in-memory data, as `load` splits a file.

    Args:
        data: A tuple `(x, y)` of samples and labels, where `x` may be a DataFrame; or a DataFrame with a label column.
            Polars and Arrow tables count as DataFrames.
        name: The data set's name in messages and results.
        train_size: The number of training samples. The default is all samples that are in no other split.
        validation_size: The number of validation samples. The default is 10% of the samples, and at most 2000.
        test_size: The number of test samples. The default is 20% of the samples.
        seed: The random seed that assigns samples to splits.
        label_column: The name of the label column, if `data` is a DataFrame.
        channel_order: "planes" or "interleaved", for colour images that are stored as flat rows.
        known_labels: Labels that are known to be classes, as for `load`.
        legacy_reader: As for `load`. It also ignores the column names of a Polars or Arrow table.

    Returns:
        The data set. Its `columns` are a DataFrame's feature names, which exclude any row-number column.

    Raises:
        UsageError: If `data` has an unsupported type, an option is invalid or does not apply to the data, or the
            split sizes exceed the number of samples.
        DataError: If the samples or the labels are ambiguous or invalid.

    Examples:
        >>> data = as_dataset((np.arange(20).reshape(10, 2), ["low"] * 5 + ["high"] * 5))
        >>> data.labels, len(data.train), len(data.test)
        (('high', 'low'), 8, 2)
    """

    def read_frame(frame: pd.DataFrame) -> Table:
        table = Table.from_frame(name, frame)
        if not legacy_reader:
            reject_image_listing(table, Path())
        return table

    data = convert_to_pandas(data)
    are_images = channel_order is not None
    if isinstance(data, pd.DataFrame):
        table = read_frame(data)
        label_index = table.require_label_column(label_column)
        if label_column is None:
            table.validate_inferred_label(label_index, known_labels)
        source = table.to_source(table.find_feature_columns(label_index), label_index, are_images)
    elif not isinstance(data, tuple) or len(data) != 2:
        actual_type = f"a tuple of {len(data)}" if isinstance(data, tuple) else type(data).__name__
        raise UsageError(f"data in memory is a tuple (x, y), or a DataFrame with a label column, not {actual_type}")
    elif label_column is not None:
        raise UsageError(
            f"label_column={label_column!r} would do nothing, since (x, y) has its labels in y; leave it out"
        )
    else:
        x, y = data
        if not (legacy_reader or isinstance(x, pd.DataFrame)):
            x = convert_to_pandas(x)
            y = convert_to_pandas(y)
        labels = _as_array(f"{name}: y", y)
        if labels.dtype.kind in "OU":
            # Pandas has several missing-value types, and NumPy converts NaN among strings to "nan".
            is_missing = pd.isna(np.array(y, object))
            labels = np.where(is_missing, np.array(None), labels)
        labels = as_label_vector(f"{name}: y", labels)
        if isinstance(x, pd.DataFrame):
            validate_frame_labels(name, x, y)
            table = read_frame(x)
            source = table.to_source_with_labels(table.find_feature_columns(None), labels, are_images)
        else:
            samples = as_samples(f"{name}: x", _as_array(f"{name}: x", x), are_images)
            source = Source.from_labelled(name, {"train": (samples, labels)})
    if not legacy_reader:
        source.validate_class_count(name, known_labels)
    return split_source(name, source.with_channel_order(channel_order), train_size, validation_size, test_size, seed)


def is_existing_spec(spec: str) -> bool:
    """Return whether `spec` names a built-in data set or an existing path."""
    try:
        _parse_spec(spec)
    except UsageError:
        return False
    return True


def _as_array(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise DataError(f"{name} is not an array, since its entries differ in shape") from error


def _parse_spec(spec: str) -> tuple[str | Path, str]:
    """Split `spec` into a data set's name or else an existing path, and the class suffix, including its colon."""
    if named.is_named_dataset(spec):
        name, colon, classes = spec.partition(":")
        return name, colon + classes
    # A path may contain colons, so the longest existing prefix is the path.
    colon_indices = [index for index, character in enumerate(spec) if character == ":"]
    for end in [len(spec), *reversed(colon_indices)]:
        # Unlike Path's methods, these functions accept any string without raising.
        path = os.path.expanduser(spec[:end])  # noqa: PTH111
        if os.path.exists(path):  # noqa: PTH110
            return Path(path), spec[end:]
    similar_names = get_close_matches(spec.partition(":")[0].lower(), named.DATASET_NAMES, 1)
    hint = f"did you mean {similar_names[0]}?" if similar_names else f"the names are {', '.join(named.DATASET_NAMES)}"
    raise UsageError(f"{spec!r} is neither a path that exists nor a data set's name; {hint}")


def _parse_class_list(class_suffix: str) -> list[str]:
    """Parse a suffix such as `:cat,"a, b"` as one CSV row. A bare colon gives one empty class name."""
    if not class_suffix:
        return []
    line = " ".join(class_suffix.removeprefix(":").splitlines())
    return next(csv.reader([line], skipinitialspace=True)) or [""]


def _resolve_location(location: str | Path) -> str:
    """Return a data set's name unchanged, or a path as an absolute one."""
    if isinstance(location, str):
        return location
    if location.is_dir():
        return str(location.resolve())
    # A symbolic link to a file keeps its name, because the suffix determines the format.
    return str(location.parent.resolve() / location.name)


def _read_file(
    path: Path, label_column: str | None, are_images: bool, known_labels: Collection[str], legacy_reader: bool
) -> Source:
    """Read the labelled samples of an archive or a table, according to the file's suffix."""
    if path.suffix.lower() == ".npz":
        return read_archive(path, are_images, legacy_reader)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return read_table(path, label_column, are_images, known_labels, legacy_reader)
    raise UsageError(f"{path}: labelled data is a directory of images, an .npz, a .csv or a .tsv")
