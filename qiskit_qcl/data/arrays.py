"""Readers for NumPy files: `.npz` archives of labelled samples, and `.npy` arrays."""

import re
import zipfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from qiskit_qcl.data.images import is_image_shape
from qiskit_qcl.data.labels import format_name_list, normalize_label, normalize_name
from qiskit_qcl.data.rows import validate_batch
from qiskit_qcl.data.splits import HELD_OUT_KEYWORDS, SPLIT_BY_KEYWORD, SPLIT_NAMES, Source
from qiskit_qcl.errors import DataError, QclError, require_memory
from qiskit_qcl.storage import read_arrays

ARRAY_SUFFIXES = (".npy", ".npz")
# The first keyword of each tuple takes precedence over the others.
_SAMPLE_KEYWORDS = ("x", "images", "image", "imgs", "data", "features", "inputs", "samples", "states")
_LABEL_KEYWORDS = ("y", "labels", "label", "targets", "target")
# Replacements for dtypes that the Numba kernels do not accept, by NumPy type code.
_REPLACEMENT_DTYPES = {"b1": np.uint8, "f2": np.float32, "f16": np.float64, "c32": np.complex128}


def read_array_file(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays of a NumPy file by lower-case key. The array of an `.npy` file has the key "x"."""
    try:
        if path.suffix.lower() == ".npy":
            require_memory(path.stat().st_size, f"Reading {path}")
            with path.open("rb") as stream:
                return {"x": np.lib.format.read_array(stream, allow_pickle=False)}
        with zipfile.ZipFile(path) as archive:
            require_memory(sum(member.file_size for member in archive.infolist()), f"Reading {path}")
        return {key.lower(): np.asarray(array) for key, array in read_arrays(path).items()}
    except QclError:
        raise
    # For a corrupt file, zipfile, zlib and NumPy's header parser raise many unrelated exception types.
    except Exception as error:
        message = f"{path} cannot be read as a NumPy file: {error}"
        if "pickle" in str(error):
            message += "; save labels with .astype(str) and samples as numbers"
        raise DataError(message) from error


def as_samples(name: str, x: np.ndarray, are_images: bool = False) -> np.ndarray:
    """Convert `x` with `as_batch`, and validate its values.

    Args:
        name: The array's name in error messages.
        x: The samples, along the first axis.
        are_images: Whether flat rows are known to be pixels.

    Returns:
        The converted batch.

    Raises:
        DataError: If `as_batch` rejects `x`, a value is not finite, or an image or a state is all zeros.
    """
    x = as_batch(name, x)
    validate_batch(x, lambda row: f"{name}[{row}]", are_images)
    return x


def as_batch(name: str, x: np.ndarray) -> np.ndarray:
    """Convert samples to the layout and a dtype that the kernels accept.

    Args:
        name: The array's name in error messages.
        x: The samples, of any numeric dtype. Images may be channels-first or channels-last.

    Returns:
        A C-contiguous array of shape (N, F), (N, H, W) or (N, H, W, 3), in native byte order.

    Raises:
        DataError: If `x` is not numeric, or has an unsupported shape.
    """
    if x.dtype.kind not in "buifc":
        raise DataError(f"{name} must hold numbers, not {x.dtype}")
    is_channels_first = x.ndim == 4 and x.shape[3] not in (1, 3) and x.shape[1] in (1, 3)
    if is_channels_first:
        x = np.moveaxis(x, 1, 3)
    if x.ndim in (3, 4) and x.shape[-1] == 1:
        x = x[..., 0]
    if x.ndim != 2 and not is_image_shape(x.shape[1:]):
        raise DataError(f"{name} has shape {x.shape}; expected (N, F), (N, H, W) or (N, H, W, 3)")
    # Numba supports neither half precision nor non-native byte order.
    type_code = x.dtype.str[1:]
    dtype = _REPLACEMENT_DTYPES.get(type_code, x.dtype.newbyteorder("="))
    return np.ascontiguousarray(x, dtype)


def read_archive(path: Path, are_images: bool = False, legacy_reader: bool = False) -> Source:
    """Read the labelled samples of an `.npz` file. `build_source` describes the arguments."""
    return build_source(path, read_array_file(path), are_images, legacy_reader)


def build_source(
    path: Path, arrays: dict[str, np.ndarray], are_images: bool = False, legacy_reader: bool = False
) -> Source:
    """Pair the sample and label arrays of an archive, split by split.

    Args:
        path: The archive's path, for error messages.
        arrays: The archive's arrays by lower-case key.
        are_images: Whether flat rows are known to be pixels.
        legacy_reader: Whether to ignore arrays of unknown splits instead of rejecting them.

    Returns:
        The labelled samples. If there is a `class_names` array, it names the integer labels.

    Raises:
        DataError: If an array is missing, ambiguous or invalid.
    """
    sample_keys = _find_keys_by_split(path, arrays, _SAMPLE_KEYWORDS, legacy_reader)
    label_keys = _find_keys_by_split(path, arrays, _LABEL_KEYWORDS, legacy_reader)
    if not legacy_reader and "train" in sample_keys:
        _reject_unused_split(path, arrays, sample_keys, label_keys)
    key_list = format_name_list(list(arrays))
    if "train" not in sample_keys or "train" not in label_keys:
        raise DataError(f"{path} needs arrays x and y, or x_train and y_train; it holds {key_list}")

    splits = {}
    for split_name, sample_key in sample_keys.items():
        if split_name not in label_keys:
            raise DataError(f"{path} has {sample_key} but no y_{split_name}; it holds {key_list}")
        label_key = label_keys[split_name]
        labels = as_label_vector(f"{path}: {label_key}", arrays[label_key])
        samples = as_samples(f"{path}: {sample_key}", arrays[sample_key], are_images)
        splits[split_name] = samples, labels
    _validate_class_numbering(path, arrays, [label_keys[split_name] for split_name in sample_keys])

    source = Source.from_labelled(str(path), splits)
    if "class_names" in arrays:
        return _apply_class_names(path, source, arrays["class_names"])
    return source


def find_sample_keys(path: Path, arrays: dict[str, np.ndarray]) -> dict[str, str]:
    """Return the key of the sample array of each split that the archive has."""
    return _find_keys_by_split(path, arrays, _SAMPLE_KEYWORDS)


def _find_keys_by_split(
    path: Path, arrays: dict[str, np.ndarray], keywords: tuple[str, ...], legacy_reader: bool = False
) -> dict[str, str]:
    """Return for each split the key that joins one of `keywords` and a split keyword, such as x_train or testimages."""
    # A key with no split keyword belongs to the training split.
    split_by_keyword = {"": "train"} | SPLIT_BY_KEYWORD
    if not legacy_reader:
        split_by_keyword |= dict.fromkeys(HELD_OUT_KEYWORDS, "held-out")

    matches = []
    preferred_matches = []
    for key in arrays:
        compact_key = re.sub(r"[\W_]", "", key)
        for keyword, split_keyword in product(keywords, split_by_keyword):
            if compact_key in (keyword + split_keyword, split_keyword + keyword):
                match = split_by_keyword[split_keyword], key
                matches.append(match)
                if keyword == keywords[0]:
                    preferred_matches.append(match)
    # If x and y exist, an array called "features" or "labels" probably holds names.
    matches = preferred_matches or matches

    has_test_split = any(matched_split == "test" for matched_split, _ in matches)
    aliases = {"held-out": "validation" if has_test_split else "test"}
    keys_by_split = {}
    for split_name in SPLIT_NAMES:
        keys = [key for matched_split, key in matches if aliases.get(matched_split, matched_split) == split_name]
        if len(keys) > 1:
            raise DataError(f"{path} has {format_name_list(keys)} for the {split_name} split; keep one of them")
        if keys:
            keys_by_split[split_name] = keys[0]
    return keys_by_split


def _reject_unused_split(
    path: Path, arrays: dict[str, np.ndarray], sample_keys: dict[str, str], label_keys: dict[str, str]
) -> None:
    """Raise `DataError` if two unused arrays have the keys and the shapes of samples and their labels."""
    used_keys = {*sample_keys.values(), *label_keys.values()}
    unused = {key: array for key, array in arrays.items() if key not in used_keys and array.ndim and len(array) > 1}
    sample_shape = arrays[sample_keys["train"]].shape[1:]
    for (x_key, x), (y_key, y) in product(unused.items(), repeat=2):
        has_split_shapes = x.shape[1:] == sample_shape and len(y) == len(x) and y.ndim <= 2 and x_key != y_key
        if has_split_shapes and _has_keyword(x_key, _SAMPLE_KEYWORDS) and _has_keyword(y_key, _LABEL_KEYWORDS):
            raise DataError(
                f"{path}: {x_key} and {y_key} belong to no split; "
                "rename them x_val and y_val or x_test and y_test, or remove them"
            )


def _has_keyword(key: str, keywords: tuple[str, ...]) -> bool:
    return key.startswith(keywords) or not set(keywords).isdisjoint(normalize_name(key).split())


def _validate_class_numbering(path: Path, arrays: dict[str, np.ndarray], label_keys: list[str]) -> None:
    """Raise `DataError` if the splits differ in their one-hot widths or their class names."""
    label_shapes = [arrays[key].shape for key in label_keys]
    one_hot_widths = {shape[1] for shape in label_shapes if len(shape) == 2 and 1 not in shape}
    name_keys = [key for key in arrays if "class_names" in key]
    name_lists = {tuple(map(normalize_label, arrays[key].ravel())) for key in name_keys}
    if len(one_hot_widths) > 1:
        conflict = f"the one-hot widths are {sorted(one_hot_widths)}"
    elif len(name_lists) > 1:
        conflict = f"{format_name_list(name_keys)} differ"
    else:
        return
    raise DataError(
        f"{path} numbers the classes differently in its splits ({conflict}); give each sample's label as text"
    )


def as_label_vector(name: str, y: np.ndarray) -> np.ndarray:
    """Convert a row, a column or a one-hot matrix of labels to a vector. Return other ranks unchanged."""
    if y.ndim != 2:
        return y
    if 1 in y.shape:
        return y.ravel()
    is_one_hot = y.dtype.kind in "buif" and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()
    if is_one_hot:
        return y.argmax(axis=1)
    raise DataError(f"{name} has shape {y.shape} and is not one-hot; give one label per sample")


def _apply_class_names(path: Path, source: Source, class_names: np.ndarray) -> Source:
    """Replace integer labels with `class_names[label]`. Labels that are already class names stay unchanged."""
    names = [normalize_label(name) for name in class_names.ravel()]
    if len(set(names)) < len(names):
        raise DataError(f"{path}: class_names repeats a name: {format_name_list(names)}")
    name_by_label = {str(index): name for index, name in enumerate(names)}
    if set(source.labels) <= set(name_by_label):
        return replace(source, labels=tuple(name_by_label[label] for label in source.labels))
    if set(source.labels) <= set(names):
        return source
    raise DataError(
        f"{path}: class_names names labels 0 to {len(names) - 1}, but the labels are {format_name_list(source.labels)}"
    )
