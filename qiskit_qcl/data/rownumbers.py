"""Detection of table columns that are row numbers or identifiers, and not features.

In a table that is sorted by class, such a column leaks the label, so it must be excluded from training.
"""

import re

import numpy as np
import pandas as pd

from qiskit_qcl.data.cells import parse_number
from qiskit_qcl.data.columns import LABEL_COLUMN_NAMES
from qiskit_qcl.data.labels import normalize_name

_ENTITY_WORDS = (
    "row|line|sample|record|case|obs|observation|instance|item|entry|subject|patient|user|image|file|serial|s|sl|sr"
)
_NUMBER_WORDS = "id|idx|index|no|nr|num|number"
# These patterns match the result of `normalize_name`.
_ID_NAME_PATTERN = re.compile(
    rf"({_ENTITY_WORDS}) ?({_NUMBER_WORDS}|#)|(.* )?(id|uid|uuid)|id .*|idx|index|#|identifier|unnamed 0.*|level 0"
    r"|sample|record|obs|observation|serial|file|(row|file|image) ?(names?|path)|path"
)
_POSSIBLE_ID_NAME_PATTERN = re.compile(rf"(.* )?({_NUMBER_WORDS}|key|code)")
_GENERIC_NAME_PATTERN = re.compile(r"(unnamed )?\d*|n|no|nr|num|number|row")
# In fewer rows, the values of a feature may be consecutive by chance.
_MIN_ROW_COUNT = 8
_MAX_CATEGORY_COUNT = 10


def is_row_number(name: str, cells: pd.Series) -> bool:
    """Return whether a column has an ID name and unique values, or a generic name and counts from 0 or 1."""
    normalized_name = normalize_name(name)
    if _ID_NAME_PATTERN.fullmatch(normalized_name):
        return cells.dropna().is_unique and not _has_fractions(cells)
    if not _GENERIC_NAME_PATTERN.fullmatch(normalized_name):
        return False
    values = _sort_unique_integers(cells)
    return len(values) > 0 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def has_identifier_name(name: str) -> bool:
    """Return whether a column's name says that it identifies something other than a class."""
    normalized_name = normalize_name(name)
    is_id_name = bool(_ID_NAME_PATTERN.fullmatch(normalized_name))
    return is_id_name and set(normalized_name.split()).isdisjoint(LABEL_COLUMN_NAMES)


def is_possible_row_number(name: str, cells: pd.Series) -> bool:
    """Return whether a column may be either a row number or a feature, such as a year that never repeats."""
    normalized_name = normalize_name(name)
    if _ID_NAME_PATTERN.fullmatch(normalized_name):
        # IDs may repeat, as after a join. A column with few distinct values, such as a site ID, is categorical.
        max_category_count = max(_MAX_CATEGORY_COUNT, np.sqrt(len(cells)))
        return cells.nunique() > max_category_count and not _has_fractions(cells)
    steps = np.diff(_sort_unique_integers(cells))
    if not len(steps):
        return False
    is_counter = np.median(steps) == 1 or steps.min() == steps.max()
    return bool(is_counter or _POSSIBLE_ID_NAME_PATTERN.fullmatch(normalized_name))


def _parse_column(cells: pd.Series) -> np.ndarray:
    """Return the cells as complex numbers, with NaN for text."""
    if cells.dtype.kind in "buifc":
        return np.asarray(cells.to_numpy(), complex)
    # `Series.map` fails on complex results if PyArrow stores the strings.
    return np.array([parse_number(str(cell)) for cell in cells], complex)


def _has_fractions(cells: pd.Series) -> bool:
    numbers = _parse_column(cells)
    numbers = numbers[np.isfinite(numbers)]
    return bool((numbers != numbers.real.round()).any())


def _sort_unique_integers(cells: pd.Series) -> np.ndarray:
    """Return the sorted values if they are at least `_MIN_ROW_COUNT` unique integers, or else an empty array."""
    if len(cells) < _MIN_ROW_COUNT or not cells.is_unique or _has_fractions(cells):
        return np.empty(0)
    values = np.sort(_parse_column(cells).real)
    return values if np.isfinite(values).all() else np.empty(0)
