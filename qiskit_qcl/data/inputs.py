"""Readers for the unlabelled samples that a trained model predicts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_series

from qiskit_qcl.data.arrays import ARRAY_SUFFIXES, as_batch, find_sample_keys, read_array_file
from qiskit_qcl.data.columns import TABLE_SUFFIXES, has_feature_names
from qiskit_qcl.data.dataset import check_finite, check_samples
from qiskit_qcl.data.file_discovery import find_images
from qiskit_qcl.data.frames import convert_to_pandas, is_frame
from qiskit_qcl.data.imagefiles import read_images
from qiskit_qcl.data.images import resample_images
from qiskit_qcl.data.labels import format_name_list
from qiskit_qcl.data.rows import CHANNEL_ORDER_HINT, MIN_IMAGE_SIDE, compute_square_side, reshape_colour_rows
from qiskit_qcl.errors import DataError, UsageError, require_memory
lazy from qiskit_qcl.data.csvfiles import read_input_rows
lazy from qiskit_qcl.data.tables import Table


@dataclass(frozen=True)
class _InputFormat:
    """The input format of a model. `read_inputs` describes the fields."""

    shape: tuple[int, ...]
    sample_shape: tuple[int, ...]
    label_column: str | None
    columns: Sequence[str] | None
    channel_order: str | None


def read_inputs(
    paths: Sequence[str | Path],
    shape: tuple[int, ...],
    *,
    sample_shape: tuple[int, ...] | None = None,
    label_column: str | None = None,
    columns: Sequence[str] | None = None,
    channel_order: str | None = None,
    validate_pixels: Callable[[str, np.ndarray], None] | None = None,
) -> tuple[list[str], np.ndarray]:
    """Read samples from files and directories, and convert them to a model's input shape.

    Args:
        paths: Image files, directories of images, NumPy files and tables.
        shape: The shape of one model input.
        sample_shape: The shape of one training sample, `train.x.shape[1:]`. The default is `shape`.
        label_column: The name of a label column to exclude from tables that have it.
        columns: The feature names of the training data, `Dataset.columns`.
        channel_order: "planes" or "interleaved", for flat colour rows. It does not affect images.
        validate_pixels: A callback that receives each path and its samples.

    Returns:
        A name for each sample, and the samples as an array of shape (N, *shape).

    Raises:
        DataError: If a file is invalid, or its samples cannot be converted to `shape`.
        UsageError: If a path does not exist, there are no samples, or flat colour rows have no `channel_order`.
    """
    shape = tuple(shape)
    input_format = _InputFormat(shape, tuple(sample_shape or shape), label_column, columns, channel_order)
    sample_names: list[str] = []
    batches = []
    for path in map(Path, paths):
        for batch_names, x in _read_batches(path, input_format):
            _validate_values(x, shape, batch_names.__getitem__)
            are_images = x.ndim > 2
            if are_images and len(shape) == 1 and has_feature_names(columns):
                raise DataError(
                    f"{path} holds images, but the model takes the features {format_name_list(columns or ())}"
                )
            batch = _convert_to_input_shape(path, x, shape, channel_order)
            if validate_pixels:
                validate_pixels(str(path), x if are_images else batch)
            sample_names += batch_names
            batches.append(batch)
    if not sample_names:
        raise UsageError(
            f"there are no samples to predict in paths={list(map(str, paths))}; "
            "give an image, a directory, an array or a table"
        )
    return sample_names, np.concatenate(batches)


def read_memory_inputs(
    inputs: Any,
    shape: tuple[int, ...],
    sample_shape: tuple[int, ...],
    columns: Sequence[str] | None,
    channel_order: str | None,
) -> np.ndarray:
    """Convert an array or a table, in any layout that training accepts, to a batch. See `read_inputs`."""
    input_format = _InputFormat(shape, sample_shape, None, columns, channel_order)
    sample_size = prod(sample_shape)
    if is_pandas_series(inputs):
        inputs = inputs.to_frame().T
    if is_frame(inputs):
        x = match_columns(inputs, columns, sample_size, shape)
    else:
        x = _as_memory_batch(np.asarray(inputs), input_format)
    if x.ndim == 2 and channel_order and compute_square_side(x.shape[1], channels=3):
        x = reshape_colour_rows(x, channel_order)
    elif x.shape[1:] == (sample_size,) and len(sample_shape) == 2:
        x = x.reshape(len(x), *sample_shape)
    _validate_values(x, shape, "sample {}".format)
    return x


def match_columns(
    frame: Any, columns: Sequence[str] | None, sample_size: int, shape: tuple[int, ...] = ()
) -> np.ndarray:
    """Extract a model's features from a DataFrame.

    Args:
        frame: A table of any library that Narwhals supports.
        columns: The feature names of the training data. If either the frame or the model has no names, the columns
            are matched by position, after excluding the label and any row number.
        sample_size: The number of values in one training sample.
        shape: The shape to which the model resamples images.

    Returns:
        An array of shape (N, F), with the features in the order of `columns`.
    """
    table = Table.from_frame("the DataFrame", convert_to_pandas(frame))
    # Pandas' default column labels count as a header if the model's feature names are among them.
    if columns and set(columns) <= set(table.column_names):
        table = replace(table, has_header=True)
    feature_indices = table.find_input_columns(columns, sample_size, None)
    return _read_features(table, feature_indices, sample_size, shape)


def _validate_values(x: np.ndarray, shape: tuple[int, ...], format_sample_name: Callable[[int], str]) -> None:
    """Raise `DataError` if a sample is not finite or, where `shape` is an image shape, is all zeros."""
    if len(shape) > 1:
        check_samples(x, format_sample_name)
    else:
        check_finite(x, format_sample_name)


def _read_features(table: Table, feature_indices: list[int], sample_size: int, shape: tuple[int, ...]) -> np.ndarray:
    """Return the feature columns. Raise `DataError` if an image model would resample named features as pixels."""
    names = table.get_column_names(feature_indices)
    needs_resampling = len(shape) > 1 and len(feature_indices) not in (sample_size, prod(shape))
    if needs_resampling and has_feature_names(names):
        raise DataError(
            f"{table.name} has the features {format_name_list(names or ())}, but the model takes images; "
            "give the images, or name the columns pixel0, pixel1, ... if they are pixels"
        )
    return table.to_array(feature_indices)


def _as_memory_batch(x: np.ndarray, input_format: _InputFormat) -> np.ndarray:
    """Convert an in-memory array, which holds either one sample or a batch, to a batch."""
    if x.ndim < 2 or not len(x) or x.dtype.kind not in "biufc":
        raise DataError(f"expected a batch of numeric samples, got shape {x.shape} of {x.dtype}")
    # In memory, a matrix is a batch of rows, unless it is square and its rows cannot be samples of the model.
    row_lengths = prod(input_format.shape), prod(input_format.sample_shape)
    is_square = x.shape[0] == x.shape[1] > 1
    may_be_image = len(input_format.shape) > 1 and is_square and x.shape[1] not in row_lengths
    is_row_batch = x.ndim == 2 and x.shape != input_format.sample_shape and not may_be_image
    if not is_row_batch and _is_single_sample("the array", x.shape, input_format):
        x = x[None]
    return as_batch("the array", x)


def _read_batches(path: Path, input_format: _InputFormat) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield the sample names and the samples of each batch in a file or a directory."""
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    shape = input_format.shape
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        row_names, table, feature_indices = read_input_rows(
            path, prod(shape), input_format.label_column, input_format.columns
        )
        yield row_names, _read_features(table, feature_indices, prod(input_format.sample_shape), shape)
    elif suffix in ARRAY_SUFFIXES:
        yield from _read_array_batches(path, input_format)
    else:
        image_paths = find_images(path) if path.is_dir() else [path]
        require_memory(len(image_paths) * prod(shape) * 16, f"Reading {len(image_paths):,} images")
        yield list(map(str, image_paths)), read_images(image_paths, _get_image_shape(path, shape))


def _read_array_batches(path: Path, input_format: _InputFormat) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield the sample names and the samples of a NumPy file's only array, or of the sample array of each split."""
    arrays = read_array_file(path)
    has_single_array = len(arrays) == 1
    keys = list(arrays) if has_single_array else list(find_sample_keys(path, arrays).values())
    if not keys:
        raise DataError(f"{path} needs an array called x or x_test; it holds {format_name_list(list(arrays))}")
    for key in keys:
        name = str(path) if has_single_array else f"{path}:{key}"
        x = arrays[key]
        if has_single_array and _is_single_sample(name, x.shape, input_format):
            yield [name], as_batch(name, x[None])
        else:
            x = as_batch(name, x)
            yield [f"{name}[{row}]" for row in range(len(x))], x


def _is_single_sample(name: str, array_shape: tuple[int, ...], input_format: _InputFormat) -> bool:
    """Return whether an array is one sample and not a batch. Raise `DataError` if its shape is ambiguous."""
    shape = input_format.shape
    sample_shape = input_format.sample_shape
    if array_shape in (shape, sample_shape) or len(array_shape) == 1:
        return True
    # For a model of colour images, (3, H, W) is one channels-first image and not three grey images.
    if len(array_shape) == len(sample_shape) == array_shape[0] == 3:
        return True
    if array_shape[1:] in (shape, sample_shape, (*sample_shape, 1)):
        return False
    if len(array_shape) != 2:
        return len(array_shape) == 3 and array_shape[2] in (1, 3)

    row_count, width = array_shape
    is_square = row_count == width
    if len(shape) == 1:
        return is_square and row_count * width == shape[0]
    colour_side = compute_square_side(width, channels=3)
    if input_format.channel_order and colour_side and not is_square:
        return False
    # A square array is an image, and one as wide as the model's input is a batch of rows, unless it is both.
    has_input_width = width == prod(shape)
    has_flat_image_width = compute_square_side(width) > 0 or colour_side >= MIN_IMAGE_SIDE
    may_be_image = is_square or (row_count > 1 and not has_input_width)
    may_be_rows = has_input_width or (not is_square and has_flat_image_width)
    if may_be_image and may_be_rows:
        message = f"{name}: shape {array_shape} may be one image or many flat ones; save it as (N, H, W)"
        if colour_side:
            message += f", or {CHANNEL_ORDER_HINT}"
        raise DataError(message)
    return may_be_image


def _convert_to_input_shape(path: Path, x: np.ndarray, shape: tuple[int, ...], channel_order: str | None) -> np.ndarray:
    """Reshape or resample the batch `x` to (N, *shape)."""
    if x.ndim == 2 and channel_order is not None:
        x = reshape_colour_rows(x, channel_order)
    if x.ndim == 2:
        row_length = x.shape[1]
        input_size = prod(shape)
        # Resampling is valid for pixels, but would silently corrupt features or amplitudes.
        are_pixels = len(shape) > 1 and not np.iscomplexobj(x)
        is_grey_input_size = len(shape) == 2 and row_length == input_size
        if are_pixels and compute_square_side(row_length, channels=3) and not is_grey_input_size:
            raise UsageError(f"{path} has flat colour rows of {row_length} values; {CHANNEL_ORDER_HINT}")
        if row_length == input_size:
            return x.reshape(len(x), *shape)
        side = compute_square_side(row_length)
        if not (are_pixels and side):
            message = f"{path} has {row_length} values per sample, but the model takes {input_size}"
            if row_length == input_size + 1:
                message += "; if one is the label, name it with --label-column"
            raise DataError(message)
        x = x.reshape(len(x), side, side)
    return resample_images(x, _get_image_shape(path, shape)).reshape(len(x), *shape)


def _get_image_shape(path: Path, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return `shape` if it is an image shape, or else the shape of the square image with as many pixels."""
    if len(shape) > 1:
        return shape
    if side := compute_square_side(shape[0]):
        return side, side
    raise DataError(f"{path} holds images, but the model takes rows of {shape[0]} features")
