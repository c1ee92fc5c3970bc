"""Lookup of a table's columns by name."""

import re
from collections import Counter
from collections.abc import Sequence

from qiskit_qcl.data.labels import format_name_list, normalize_label, normalize_name
from qiskit_qcl.errors import DataError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
LABEL_COLUMN_NAMES = ("label", "labels", "class", "target", "category")
# These patterns match the result of `normalize_name`.
_PIXEL_NAME_PATTERN = re.compile(
    r"([rgb] )?(pixels?|pix|px|pxl)( (\d+|[rgbcxy]|row|col|column))+|\d+ x \d+|(r|row) \d+ (c|col|column) \d+"
)
_DEFAULT_NAME_PATTERN = re.compile(r"((unnamed|column) \d+)?")


def fold_case(name: str) -> str:
    """Return the normalized, case-folded form of a column name, for case-insensitive comparison."""
    return normalize_label(name).casefold()


def has_feature_names(columns: Sequence[str] | None) -> bool:
    """Return whether the columns have names, and these are neither pixel names nor a library's default names."""
    if not columns:
        return False
    if all(name.isdecimal() for name in columns):
        # Column indices start after at most a row number and a label. Other numbers, such as wavelengths, are names.
        indices = sorted(map(int, columns))
        return indices[0] > 2 or indices[-1] > len(indices) + 2
    names = map(normalize_name, columns)
    return not all(_PIXEL_NAME_PATTERN.fullmatch(name) or _DEFAULT_NAME_PATTERN.fullmatch(name) for name in names)


def find_columns(source_name: str, column_names: Sequence[str], requested_names: Sequence[str]) -> list[int | None]:
    """Look up columns by exact name, or else case-insensitively.

    Args:
        source_name: The table's name in error messages.
        column_names: The names of the table's columns.
        requested_names: The names to look up. Repeated names match the columns of that name in order.

    Returns:
        For each requested name, its index in `column_names`, or None if it is absent.

    Raises:
        DataError: If a name matches more columns than it is requested times.
    """
    columns_by_folded_name: dict[str, list[int]] = {}
    for column, name in enumerate(column_names):
        columns_by_folded_name.setdefault(fold_case(name), []).append(column)
    match_iterators = {}
    for name, request_count in Counter(requested_names).items():
        candidates = columns_by_folded_name.get(fold_case(name), [])
        exact_matches = [column for column in candidates if column_names[column] == normalize_label(name)]
        matches = exact_matches or candidates
        if len(matches) > request_count:
            raise DataError(f"{source_name} has {len(matches)} columns called {name!r}; rename them")
        match_iterators[name] = iter(matches)
    return [next(match_iterators[name], None) for name in requested_names]


def require_columns(source_name: str, column_names: Sequence[str], model_columns: Sequence[str]) -> list[int]:
    """Return the index of each of `model_columns`. Raise `DataError` unless each matches a distinct column."""
    indices = find_columns(source_name, column_names, model_columns)
    match_counts = Counter(indices)
    missing_names = [
        name for name, index in zip(model_columns, indices, strict=True) if index is None or match_counts[index] > 1
    ]
    if missing_names:
        raise DataError(f"{source_name} lacks columns that the model was trained on: {format_name_list(missing_names)}")
    return [index for index in indices if index is not None]
