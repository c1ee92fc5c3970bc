"""Detection of a numeric header, such as wavelengths or years, which resembles a table's first sample."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from qiskit_qcl.data.cells import MISSING_VALUE_MARKERS, is_number, parse_number

# Eight random values are monotonic with probability 1 in 20,000. Fewer values must also be evenly spaced.
_MIN_MONOTONIC_COUNT = 8
_MIN_EVENLY_SPACED_COUNT = 4
_MIN_ROW_COUNT = 4


def is_numeric_header(first_row: Sequence[str], other_rows: Sequence[Sequence[str]]) -> bool:
    """Return whether the numbers of `first_row` form an axis, and its text is a label column's name, not a label."""
    numbers = _parse_real_numbers(first_row)
    if len(other_rows) < _MIN_ROW_COUNT or not _is_axis(numbers):
        return False
    has_label_header = False
    for index, cell in enumerate(first_row):
        if cell.lower() in MISSING_VALUE_MARKERS or is_number(cell):
            continue
        value_counts = Counter(row[index] for row in other_rows if index < len(row) and row[index])
        if cell in value_counts:
            return False
        has_repeats = 0 < 2 * len(value_counts) <= value_counts.total()
        # An empty cell above numbers is a missing value.
        has_label_header |= has_repeats and bool(cell or not all(map(is_number, value_counts)))
    return has_label_header


def is_ambiguous_header(first_row: Sequence[str], other_rows: Sequence[Sequence[str]]) -> bool:
    """Return whether `first_row` holds only numbers and is monotonic, while none of `other_rows` is."""
    numbers = _parse_real_numbers(first_row)
    if len(other_rows) < _MIN_ROW_COUNT or len(numbers) < max(_MIN_MONOTONIC_COUNT, sum(map(bool, first_row))):
        return False
    return _is_monotonic(numbers) and not any(_is_monotonic(_parse_real_numbers(row)) for row in other_rows)


def _parse_real_numbers(row: Sequence[str]) -> np.ndarray:
    return np.array([parse_number(cell) for cell in row if is_number(cell)], complex).real


def _is_axis(numbers: np.ndarray) -> bool:
    """Return whether `numbers` are monotonic, and either numerous or evenly spaced."""
    if len(numbers) < _MIN_EVENLY_SPACED_COUNT or not _is_monotonic(numbers):
        return False
    steps = np.diff(numbers)
    return len(numbers) >= _MIN_MONOTONIC_COUNT or np.allclose(steps, steps[0], rtol=0.01, atol=0)


def _is_monotonic(numbers: np.ndarray) -> bool:
    is_increasing = (numbers[1:] > numbers[:-1]).all()
    is_decreasing = (numbers[1:] < numbers[:-1]).all()
    return bool(is_increasing or is_decreasing)
