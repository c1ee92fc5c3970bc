"""Normalization, encoding and lookup of class labels of any type."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from qiskit_qcl.errors import DataError, UsageError

_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# The formats in which programs write an integral float. Other spellings, such as 01 or 1.10, may be names.
_INTEGRAL_FLOAT_PATTERN = re.compile(r"-?\d+\.0+|-?\d(\.\d+)?[eE]\+\d\d?")
_BOOLEAN_VALUES = {"false": Decimal(0), "true": Decimal(1)}


def normalize_label(label: Any) -> str:
    """Return the canonical text of a label: stripped, in Unicode NFC, and "1" for 1.0."""
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    # File names on macOS have decomposed accents.
    text = unicodedata.normalize("NFC", text).strip()
    if _INTEGRAL_FLOAT_PATTERN.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return text


def normalize_name(name: str) -> str:
    """Return the words of `name` in lower case, joined by spaces: both sampleID and Sample_id give "sample id"."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W\d_]+|\d+|#", spaced_name.casefold()))


def sort_labels(labels: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct labels: first the numeric ones by value, then the others in lexicographic order."""

    def get_sort_key(label: str) -> tuple[float, str]:
        value = float(label) if _NUMBER_PATTERN.fullmatch(label) else np.inf
        return value, label

    return tuple(sorted(set(labels), key=get_sort_key))


def encode_labels(name: str, labels_by_split: Sequence[Any]) -> tuple[tuple[str, ...], list[np.ndarray]]:
    """Return the sorted labels that occur in any split, and for each split its samples' indices into them."""
    indexed_splits = [_index_labels(name, split_labels) for split_labels in labels_by_split]
    labels = sort_labels(text for texts, _ in indexed_splits for text in texts)
    index_by_label = {label: index for index, label in enumerate(labels)}
    indices_by_split = []
    for texts, codes in indexed_splits:
        class_indices = np.array([index_by_label[text] for text in texts], np.int64)
        indices_by_split.append(class_indices[codes])
    return labels, indices_by_split


def _index_labels(name: str, labels: Any) -> tuple[list[str], np.ndarray]:
    """Return the normalized text of each distinct value in `labels`, and each sample's index into those texts."""
    values = labels if isinstance(labels, np.ndarray) else np.array(labels, dtype=object)
    if values.ndim != 1:
        raise DataError(f"{name}: expected one label per sample, got labels of shape {values.shape}")
    if values.dtype == object:
        values = np.array([_normalize_optional_label(value) for value in values], dtype=str)
    distinct_values, codes = np.unique(values, return_inverse=True)
    texts = [_normalize_optional_label(value) for value in distinct_values]
    if "" in texts:
        sample_index = np.argmax(codes == texts.index(""))
        raise DataError(f"{name}: sample {sample_index} has no label")
    return texts, codes


def _normalize_optional_label(label: Any) -> str:
    """Return the normalized label, or "" if it is None or NaN."""
    if label is None or (isinstance(label, float | np.floating) and np.isnan(label)):
        return ""
    return normalize_label(label)


def find_classes(name: str, labels: Sequence[str], requested_classes: Sequence[str]) -> list[int]:
    """Return the index in `labels` of each requested class. If no label is numeric, an index also selects a class."""
    index_by_label = {label: index for index, label in enumerate(labels)}
    if not any(map(_NUMBER_PATTERN.fullmatch, labels)):
        index_by_label |= {str(index): index for index in range(len(labels))}
    indices = []
    for label in map(normalize_label, requested_classes):
        if label not in index_by_label:
            raise UsageError(f"{name}: there is no class {label!r}; the classes are {format_name_list(labels)}")
        if index_by_label[label] in indices:
            raise UsageError(f"{name}: class {label!r} is selected twice")
        indices.append(index_by_label[label])
    return indices


def match_label_keys(labels: Sequence[str], keys: Sequence[str]) -> list[str | None]:
    """Match the keys of a per-class mapping, such as class weights, to class labels.

    A key matches the label that it spells exactly, or else those of equal value: 1, 1.0 and True are equal.

    Args:
        labels: The class labels.
        keys: The mapping's keys, as text.

    Returns:
        For each label, the key that matches it, or None.

    Raises:
        UsageError: If several keys match one label.
    """
    inexact_keys = [key for key in keys if key not in labels]
    matches = []
    for label in labels:
        candidates = [key for key in inexact_keys if _parse_label(key) == _parse_label(label)]
        if label in keys:
            candidates.insert(0, label)
        if len(candidates) > 1:
            raise UsageError(f"class {label!r} is named more than once, as {format_name_list(candidates)}; keep one")
        matches.append(candidates[0] if candidates else None)
    return matches


def _parse_label(label: str) -> Decimal | str:
    """Return the value of a numeric or Boolean label, or else its normalized text."""
    text = normalize_label(label)
    if _NUMBER_PATTERN.fullmatch(text):
        return Decimal(text)
    return _BOOLEAN_VALUES.get(text.lower(), text)


def format_name_list(names: Sequence[str], limit: int = 12) -> str:
    """Quote and join at most `limit` names for a one-line message, and count the remainder."""
    text = ", ".join(repr(str(name)) for name in names[:limit])
    if len(names) > limit:
        text += f" and {len(names) - limit} more"
    return text
