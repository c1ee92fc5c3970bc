"""Parsers for the numbers in table cells, in the formats that people and spreadsheets write."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from qiskit_qcl.errors import DataError

MISSING_VALUE_MARKERS = ("nan", "na", "n/a", "#n/a", "null", "none", "-", "?")
"""Common spellings of a missing value, in lower case."""
_SPECIAL_VALUES = {"true": 1.0, "false": 0.0, "": np.nan}
_THOUSANDS_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def parse_number(text: str) -> float | complex | None:
    """Parse a real or complex number with either decimal mark. Return NaN for an empty cell, None for other text."""
    normalized = text.strip().lower().replace("\N{MINUS SIGN}", "-").replace(",", ".")
    if normalized in _SPECIAL_VALUES:
        return _SPECIAL_VALUES[normalized]
    # `float` would accept underscores as digit separators.
    if "_" in normalized:
        return None
    is_complex = normalized.rstrip(")").endswith(("i", "j")) and any(map(str.isdigit, normalized))
    try:
        if is_complex:
            return complex(normalized.replace(" ", "").replace("i", "j"))
        return float(normalized)
    except ValueError:
        return None


def is_number(text: str) -> bool:
    """Return whether `text` is not empty and parses as a number."""
    return bool(text) and parse_number(text) is not None


def is_possible_thousands_separator(texts: Sequence[str], mark: str) -> bool:
    """Return whether `mark` occurs in `texts`, and always in the position of the comma in 1,234."""
    texts_with_mark = [text.strip() for text in texts if mark in text]
    return bool(texts_with_mark) and all(map(_THOUSANDS_PATTERN.fullmatch, texts_with_mark))


def parse_numbers(texts: Sequence[str], format_location: Callable[[int], str]) -> np.ndarray:
    """Parse all cell texts of a table together, because the meaning of a comma depends on the other cells.

    Args:
        texts: The table's distinct cell texts.
        format_location: Maps an index into `texts` to the cell's location, for error messages.

    Returns:
        One real or complex number per text.

    Raises:
        DataError: If a text is not a number, or the decimal mark is ambiguous.
    """
    numbers = [parse_number(text) for text in texts]
    if None in numbers:
        index = numbers.index(None)
        raise DataError(f"{format_location(index)}: {texts[index]!r} is not a plain number")
    comma_index = next((index for index, text in enumerate(texts) if "," in text), None)
    if comma_index is None:
        return np.array(numbers)

    comma_text = texts[comma_index]
    if is_possible_thousands_separator(texts, ","):
        raise DataError(
            f"{format_location(comma_index)}: the comma in {comma_text!r} may mark decimals or thousands; "
            "save with decimal points and no thousands separators"
        )
    for index, text in enumerate(texts):
        if "." in text:
            raise DataError(
                f"{format_location(index)}: {text!r} has a point, but {comma_text!r} has a comma; "
                "use one decimal mark and no thousands separators"
            )
    return np.array(numbers)
