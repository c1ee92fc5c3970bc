"""Tables of one sample per row, from a file or a DataFrame, and detection of their label and feature columns."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import pandas as pd

from qiskit_qcl.data.cells import MISSING_VALUE_MARKERS, is_number, parse_number, parse_numbers
from qiskit_qcl.data.columns import LABEL_COLUMN_NAMES, find_columns, fold_case, require_columns
from qiskit_qcl.data.dataset import check_finite
from qiskit_qcl.data.labels import format_name_list, normalize_label
from qiskit_qcl.data.rownumbers import has_identifier_name, is_possible_row_number, is_row_number
from qiskit_qcl.data.rows import is_pixel_layout, validate_batch
from qiskit_qcl.data.splits import Source
from qiskit_qcl.errors import DataError, UsageError

_SUMMARY_ROW_NAMES = ("total", "totals", "grand total", "sum", "mean", "average")
_PREVIEW_CELL_COUNT = 100
_MAX_INTEGER_CLASS_COUNT = 10


@dataclass(frozen=True, eq=False)
class Table:
    """The cells of a table, with one sample per row.

    Args:
        name: The table's name in error messages.
        column_names: The name of each column. A column's index in this list is also its label in `cells`.
        has_header: Whether `column_names` came from a header, as opposed to being generated.
        cells: The values. Empty unnamed columns may have been dropped.
        row_noun: The word that precedes a row's index label in error messages, "row" or "line".
    """

    name: str
    column_names: list[str]
    has_header: bool
    cells: pd.DataFrame
    row_noun: str = "row"

    @classmethod
    def from_frame(cls, name: str, frame: pd.DataFrame) -> Table:
        """Wrap a DataFrame. Pandas' default column labels, 0, 1, ..., do not count as a header."""
        if not isinstance(frame, pd.DataFrame) or frame.empty:
            actual = f"shape {frame.shape}" if isinstance(frame, pd.DataFrame) else type(frame).__name__
            raise DataError(f"{name}: expected a DataFrame with rows and columns, got {actual}")
        indices = list(range(frame.shape[1]))
        column_names = [normalize_label(column) for column in frame.columns]
        has_header = list(frame.columns) != indices
        return cls(name, column_names, has_header, frame.set_axis(indices, axis=1))

    def find_label_column(self, label_column: str | None) -> int | None:
        """Find the label column by name, or infer it.

        Args:
            label_column: The column's name. If None, the label column is the one with a name in `LABEL_COLUMN_NAMES`,
                or else the only text column, or else the one called "y".

        Returns:
            The column's index, or None if no column matches.

        Raises:
            UsageError: If several columns could hold the labels.
        """
        if label_column is not None:
            return self._find_column(label_column)
        candidates = [column for column in self.cells if self._has_label_name(column)]
        if not candidates:
            text_columns = filter(self.is_text_column, self.cells)
            candidates = [column for column in text_columns if not self._is_row_number(column)]
        if len(candidates) > 1:
            names = format_name_list([self.column_names[column] for column in candidates])
            raise UsageError(f"{self.name}: the labels could be in columns {names}; choose with --label-column")
        if candidates:
            return candidates[0]
        # If there is also a column "x", then "y" is a coordinate.
        if self._find_column("x") is not None:
            return None
        return self._find_column("y")

    def require_label_column(self, label_column: str | None) -> int:
        """Return the index from `find_label_column`. If there is none, raise a `UsageError` that lists the columns."""
        label_index = self.find_label_column(label_column)
        if label_index is not None and label_index in self.cells:
            return label_index
        reason = "cannot tell which column has the labels" if label_column is None else f"no column {label_column!r}"
        if self.has_header:
            choices = format_name_list(self.column_names)
        else:
            choices = f"{self.column_names[0]} to {self.column_names[-1]} (it has no header)"
        raise UsageError(f"{self.name}: {reason}; give --label-column one of {choices}")

    def validate_inferred_label(self, label_index: int, known_labels: Collection[str]) -> None:
        """Reject a label column that was inferred only from holding text, if an integer column could be the label.

        Args:
            label_index: The index of the inferred label column.
            known_labels: The classes of a trained model or of the data's spec. A column that holds any of them is
                unambiguous.

        Raises:
            UsageError: If the label column is ambiguous.
        """
        if self._has_label_name(label_index) or not self.is_text_column(label_index):
            return
        if any(normalize_label(value) in known_labels for value in self.cells[label_index].unique()):
            return
        feature_indices = self._list_candidate_features(label_index)
        if is_pixel_layout(len(feature_indices), self.get_column_names(feature_indices)):
            return
        alternatives = [
            self.column_names[column]
            for column in feature_indices
            if _is_possible_integer_label(self.column_names[column], self.cells[column])
        ]
        if alternatives:
            raise UsageError(
                f"{self.name}: the labels could be the text in column {self.column_names[label_index]!r}, "
                f"or the integers in {format_name_list(alternatives)}; choose with --label-column"
            )

    def find_feature_columns(self, label_index: int | None) -> list[int]:
        """Return all columns except the label and row numbers. Raise `DataError` if one may be a row number."""
        feature_indices = self._list_candidate_features(label_index)
        for column in feature_indices:
            if is_possible_row_number(self._get_effective_name(column), self.cells[column]):
                raise DataError(
                    f"{self.name}: column {self.column_names[column]!r} may be a row number, which leaks the labels; "
                    "if so, remove it; if it is a feature, give the samples as NumPy arrays or in an .npz"
                )
        return feature_indices

    def find_input_columns(
        self, model_columns: Sequence[str] | None, input_size: int, label_column: str | None
    ) -> list[int]:
        """Return the columns for a model of `input_size` features: by the names `model_columns`, or by position."""
        if model_columns and self.has_header:
            return require_columns(self.name, self.column_names, model_columns)
        if not self.has_header and self.cells.shape[1] == input_size:
            return list(self.cells)
        label_index = self.find_label_column(label_column)
        columns = [column for column in self.cells if column != label_index]
        if len(columns) > input_size:
            return self.find_feature_columns(label_index)
        # Without surplus columns, one that only may be a row number is a feature.
        return [column for column in columns if not (self.has_header and self._is_row_number(column))]

    def to_source(self, feature_indices: list[int], label_index: int, are_images: bool) -> Source:
        """Convert the rows to samples that are labelled by the column `label_index`."""
        source = self.to_source_with_labels(feature_indices, self._read_labels(label_index), are_images)
        return replace(source, label_column=self.column_names[label_index])

    def to_source_with_labels(self, feature_indices: list[int], labels: np.ndarray, are_images: bool) -> Source:
        """Convert the rows to samples that are labelled by the separate array `labels`."""
        x = self.to_array(feature_indices)
        feature_names = self.get_column_names(feature_indices)
        validate_batch(x, self._format_row_location, are_images, feature_names)
        source = Source.from_labelled(self.name, {"train": (x, labels)})
        return replace(source, columns=feature_names)

    def to_array(self, columns: list[int]) -> np.ndarray:
        """Return `columns` as one real or complex array. Raise `DataError` if a cell is not a finite number."""
        if not columns:
            raise DataError(f"{self.name} has no features")
        for column in columns:
            location = f"{self.name}: column {self.column_names[column]!r}"
            if column not in self.cells or not self.cells[column].count():
                raise DataError(f"{location} is empty; fill or remove it")
            if self.is_text_column(column):
                raise DataError(f"{location} holds text, but features must be plain numbers; fix or remove it")
        selected_cells = self.cells[columns]
        if all(dtype.kind in "buif" for dtype in selected_cells.dtypes):
            x = selected_cells.to_numpy(float, na_value=np.nan)
        else:
            x = self._parse_cells(selected_cells)
        check_finite(x, self._format_row_location)
        return np.ascontiguousarray(x)

    def get_column_names(self, columns: list[int]) -> tuple[str, ...] | None:
        """Return the names of `columns`, or None if the table has no header."""
        if not self.has_header:
            return None
        return tuple(self.column_names[column] for column in columns)

    def is_text_column(self, column: int) -> bool:
        """Return whether most of the column's first `_PREVIEW_CELL_COUNT` non-empty cells are not numbers."""
        if self.cells[column].dtype.kind in "buifc":
            return False
        texts = self.cells[column].dropna().head(_PREVIEW_CELL_COUNT).astype(str)
        return 2 * sum(map(is_number, texts)) < len(texts)

    def _parse_cells(self, selected_cells: pd.DataFrame) -> np.ndarray:
        """Parse columns of mixed dtypes as numbers, converting each distinct value once."""
        codes, values = pd.factorize(selected_cells.astype(object).to_numpy(na_value="").ravel())

        def format_cell_location(code: int) -> str:
            row, position = divmod(int(np.argmax(codes == code)), selected_cells.shape[1])
            column_name = self.column_names[selected_cells.columns[position]]
            return f"{self._format_row_location(row)}, column {column_name!r}"

        # Pandas reads an integer column with gaps as floats, whose ".0" must not count as the file's decimal mark.
        texts = [str(value).removesuffix(".0") if isinstance(value, float) else str(value) for value in values]
        return parse_numbers(texts, format_cell_location)[codes].reshape(selected_cells.shape)

    def _format_row_location(self, row: int) -> str:
        return f"{self.name}, {self.row_noun} {self.cells.index[row]}"

    def _find_column(self, name: str) -> int | None:
        return find_columns(self.name, self.column_names, [name])[0]

    def _has_label_name(self, column: int) -> bool:
        return fold_case(self.column_names[column]) in LABEL_COLUMN_NAMES

    def _get_effective_name(self, column: int) -> str:
        """Return the column's name, or "id" for an unnamed first column, in which pandas and R write row names."""
        name = self.column_names[column]
        if not name and column == self.cells.columns[0]:
            return "id"
        return name

    def _is_row_number(self, column: int) -> bool:
        return is_row_number(self._get_effective_name(column), self.cells[column])

    def _list_candidate_features(self, label_index: int | None) -> list[int]:
        return [column for column in self.cells if column != label_index and not self._is_row_number(column)]

    def _read_labels(self, column: int) -> np.ndarray:
        """Return the normalized labels. Raise `DataError` for data-entry errors, which would become extra classes."""
        cells = self.cells[column].astype(object).map(str, na_action="ignore").fillna("")
        labels = cells.map({cell: normalize_label(cell) for cell in cells.unique()})
        label_counts = labels.value_counts()

        def reject_label(label: str, reason: str) -> NoReturn:
            row = (labels == label).argmax()
            raise DataError(f"{self._format_row_location(row)}: {reason}; fix or remove it")

        if "" in label_counts:
            reject_label("", "this row has no label")
        # Every cell of the last row is checked, because "Total" may be in the row-number column.
        for text in map(normalize_label, self.cells.iloc[-1]):
            if text.lower() in _SUMMARY_ROW_NAMES and label_counts.get(text, 1) == 1:
                location = self._format_row_location(-1)
                raise DataError(f"{location}: {text!r} is a summary, not a sample; fix or remove it")

        # Among other text labels, a missing-value marker such as "none" may be a valid class.
        text_labels = [label for label in label_counts.index if not _is_finite_number(label)]
        if len(text_labels) == 1 and len(label_counts) > 2:
            (text_label,) = text_labels
            if label_counts[text_label] == 1 or text_label.lower() in MISSING_VALUE_MARKERS:
                reject_label(text_label, f"the label is {text_label!r}, where the others are numbers")

        # `label_counts` is in descending order, so the most frequent spelling of each label is registered first.
        spelling_by_key: dict[str, str] = {}
        for label in label_counts.index:
            # Single letters, as in handwriting data, are distinct classes in upper and lower case.
            if len(label) == 1 and label.isalpha():
                continue
            key = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
            main_spelling = spelling_by_key.setdefault(key, label)
            if main_spelling != label:
                reject_label(label, f"the label {label!r} is also spelt {main_spelling!r}")
        return labels.to_numpy(str)


def validate_frame_labels(name: str, x: pd.DataFrame, y: object) -> None:
    """Raise `DataError` if the index of `y` is a reordering of that of `x`, or if `y` is also a column of `x`."""
    if isinstance(y, pd.Series | pd.DataFrame) and not x.index.equals(y.index) and set(x.index) == set(y.index):
        raise DataError(f"{name}: x and y have their index in different orders; give y.loc[x.index] or y.values")
    if isinstance(y, pd.Series) and y.name in x and y.equals(x[y.name]):
        raise DataError(f"{name}: x holds the labels too, in column {y.name!r}; drop it")


def _is_possible_integer_label(name: str, cells: pd.Series) -> bool:
    """Return whether a column holds a few distinct integers that repeat, as class labels do."""
    values = cells.dropna().unique()
    max_class_count = min(_MAX_INTEGER_CLASS_COUNT, len(cells) / 2)
    if has_identifier_name(name) or not 2 <= len(values) <= max_class_count:
        return False
    numbers = [parse_number(str(value)) for value in values]
    return all(isinstance(number, float) and number.is_integer() for number in numbers)


def _is_finite_number(text: str) -> bool:
    number = parse_number(text)
    return number is not None and bool(np.isfinite(number))
