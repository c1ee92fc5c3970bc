"""Reader for CSV and TSV files, with detection of the delimiter and the header."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from qiskit_qcl.data.cells import is_number, is_possible_thousands_separator
from qiskit_qcl.data.columns import LABEL_COLUMN_NAMES, fold_case
from qiskit_qcl.data.headers import is_ambiguous_header, is_numeric_header
from qiskit_qcl.data.image_listings import reject_image_listing
from qiskit_qcl.data.labels import normalize_label
from qiskit_qcl.data.splits import Source
from qiskit_qcl.data.tables import Table
from qiskit_qcl.errors import DataError, require_memory

# In order of preference. The comma is last because it may also be a decimal mark.
_DELIMITERS = "\t;|,"
_PREVIEW_LINE_COUNT = 100
_MIN_CLASS_SIZE = 3
# Peak memory while parsing: two characters, such as "0,", become a token, a column entry and a float.
_BYTES_PER_CHARACTER = 16


@dataclass(frozen=True)
class _Dialect:
    """The format of a CSV file. Without a header, `column_names` is "1", "2", ..."""

    delimiter: str
    skipped_line_count: int
    has_header: bool
    column_names: list[str]


def read_table(
    path: Path, label_column: str | None, are_images: bool, known_labels: Collection[str], legacy_reader: bool
) -> Source:
    """Read the labelled rows of a CSV file. `load` describes the arguments."""
    with _guard_reading(path):
        dialect = _detect_dialect(path, label_column, detect_numeric_header=not legacy_reader)
        preview = _read_cells(path, dialect, nrows=_PREVIEW_LINE_COUNT, dtype=str)
        if not legacy_reader:
            reject_image_listing(preview, path.parent)
        label_index = preview.require_label_column(label_column)
        # Labels are read as text, so that 01 and 1.10 keep their spelling.
        table = _read_cells(path, dialect, dtype={label_index: str})
    if label_column is None:
        table.validate_inferred_label(label_index, known_labels)
    feature_indices = table.find_feature_columns(label_index)
    _reject_ambiguous_points(preview, dialect, feature_indices)
    source = table.to_source(feature_indices, label_index, are_images)
    if not (dialect.has_header or legacy_reader):
        _validate_first_label(table, source, known_labels)
    return source


def _validate_first_label(table: Table, source: Source, known_labels: Collection[str]) -> None:
    """Raise `DataError` if the first row is the only sample of its class, because it may be a numeric header."""
    y = source.splits["train"].y
    first_label = source.labels[y[0]]
    class_sizes = np.bincount(y)
    min_other_class_size = np.delete(class_sizes, y[0]).min(initial=len(y))
    is_only_singleton = class_sizes[y[0]] == 1 and min_other_class_size >= _MIN_CLASS_SIZE
    if is_only_singleton and len(class_sizes) > 2 and not is_number(first_label) and first_label not in known_labels:
        raise DataError(
            f"{table.name}, line {table.cells.index[0]}: this is the only row of class {first_label!r}; "
            f"if it is the header, give --label-column {first_label!r}; if it is a sample, add a header"
        )


def read_input_rows(
    path: Path, input_size: int, label_column: str | None, model_columns: Sequence[str] | None
) -> tuple[list[str], Table, list[int]]:
    """Read a CSV file for prediction.

    Args:
        path: The file.
        input_size: The model's number of input features.
        label_column: The name of a label column to exclude, if the file has it.
        model_columns: The feature names of the training data, which select the columns if the file has a header.

    Returns:
        A name ("path:line") for each row, the table, and the indices of its feature columns.
    """
    with _guard_reading(path):
        dialect = _detect_dialect(path, label_column, model_columns or ())
        preview = _read_cells(path, dialect, nrows=_PREVIEW_LINE_COUNT, dtype=str)
        table = _read_cells(path, dialect)
    feature_indices = table.find_input_columns(model_columns, input_size, label_column)
    _reject_ambiguous_points(preview, dialect, feature_indices)
    row_names = [f"{path}:{line_number}" for line_number in table.cells.index]
    return row_names, table, feature_indices


@contextmanager
def _guard_reading(path: Path) -> Iterator[None]:
    """Check that the parsed file fits in memory, and translate I/O and parser errors to `DataError`."""
    try:
        require_memory(path.stat().st_size * _BYTES_PER_CHARACTER, f"Reading {path}")
        yield
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except (OSError, pd.errors.ParserError) as error:
        raise DataError(f"{path} cannot be read as a table: {str(error).strip()}") from error


def _read_cells(path: Path, dialect: _Dialect, **options: object) -> Table:
    """Read a table indexed by line number, without empty rows and empty unnamed columns. `options` go to pandas."""
    cells = pd.read_csv(
        path,
        sep=dialect.delimiter,
        encoding="utf-8-sig",
        header=None,
        names=range(len(dialect.column_names)),
        skiprows=dialect.skipped_line_count,
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
        **options,
    )
    cells.index += dialect.skipped_line_count + 1
    cells = cells.dropna(how="all")
    if cells.empty:
        raise DataError(f"{path} has a header but no rows")
    value_counts = cells.count()
    unnamed_columns = [column for column, name in enumerate(dialect.column_names) if not (dialect.has_header and name)]
    for column in unnamed_columns:
        if 0 < value_counts[column] < len(cells) / 2:
            line_number = cells[column].first_valid_index()
            raise DataError(f"{path}, line {line_number}: this row has more values than the others")
    cells = cells.drop(columns=[column for column in unnamed_columns if not value_counts[column]])
    return Table(str(path), dialect.column_names, dialect.has_header, cells, row_noun="line")


def _reject_ambiguous_points(preview: Table, dialect: _Dialect, feature_indices: list[int]) -> None:
    """Raise `DataError` if a point may be a thousands separator, as is common in semicolon-delimited files."""
    if dialect.delimiter != ";":
        return
    feature_cells = preview.cells.filter(feature_indices).to_numpy(object, na_value="")
    texts = [text.strip() for text in feature_cells.ravel()]
    if is_possible_thousands_separator(texts, ".") and any(map(str.isdigit, texts)):
        example = next(text for text in texts if "." in text)
        raise DataError(
            f"{preview.name}: the point in {example!r} may mark decimals or thousands; "
            "save with commas between values and no thousands separators"
        )


def _detect_dialect(
    path: Path, label_column: str | None, model_columns: Sequence[str] = (), detect_numeric_header: bool = True
) -> _Dialect:
    """Infer the delimiter and the header from the first lines of the file."""
    # Pandas and `csv.Sniffer` misdetect files that have title lines or decimal commas.
    with path.open(encoding="utf-8-sig", newline="") as stream:
        lines = list(islice(stream, _PREVIEW_LINE_COUNT))
    if any("\0" in line for line in lines):
        raise DataError(f"{path} is not UTF-8 text; save it as CSV UTF-8")
    rows_by_delimiter = {delimiter: _split_lines(lines, delimiter) for delimiter in _DELIMITERS}
    delimiter = max(_DELIMITERS, key=lambda candidate: _find_modal_width(rows_by_delimiter[candidate])[0])
    rows = rows_by_delimiter[delimiter]
    modal_row_count, modal_width = _find_modal_width(rows)
    if not modal_row_count:
        raise DataError(f"{path} has no rows of values separated by commas, semicolons or tabs")

    row_indices = [index for index, row in enumerate(rows) if _has_values(row)]
    first_index = next((index for index in row_indices if not _is_title(rows[index], modal_width)), row_indices[0])
    first_row = rows[first_index]
    column_count = max(len(row) for row in rows[first_index:] if any(row))
    other_rows = []
    if detect_numeric_header:
        other_rows = [rows[index] for index in row_indices if index > first_index]

    if _is_header(first_row, label_column, model_columns) or is_numeric_header(first_row, other_rows):
        names = [normalize_label(name) for name in first_row]
        names += [""] * (column_count - len(names))
        # `np.savetxt` writes its header as a comment.
        names[0] = names[0].removeprefix("#").strip()
        return _Dialect(delimiter, skipped_line_count=first_index + 1, has_header=True, column_names=names)
    if is_ambiguous_header(first_row, other_rows):
        raise DataError(
            f"{path}, line {first_index + 1}: only this row's numbers are monotonic, so it may be a header; "
            "if it is, remove it or call the label column 'label'; if it is a sample, add a header"
        )
    if any(is_number(cell) for row in rows[:first_index] for cell in row):
        raise DataError(f"{path}: the rows above line {first_index + 1} are incomplete; fix or remove them")
    names = [str(column + 1) for column in range(column_count)]
    return _Dialect(delimiter, skipped_line_count=first_index, has_header=False, column_names=names)


def _split_lines(lines: list[str], delimiter: str) -> list[list[str]]:
    try:
        return [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    except csv.Error:
        # With the wrong delimiter, a long line is one cell, which exceeds the csv module's field size limit.
        return []


def _find_modal_width(rows: list[list[str]]) -> tuple[int, int]:
    """Return (row count, width) for the most frequent number of non-empty cells, or (0, 0) if no row has values."""
    row_counts = Counter(_count_nonempty_cells(row) for row in rows if _has_values(row))
    return max(((row_count, width) for width, row_count in row_counts.items()), default=(0, 0))


def _has_values(row: list[str]) -> bool:
    """Return whether a row has several non-empty cells, and is not a comment other than a commented header."""
    if _count_nonempty_cells(row) <= 1:
        return False
    return not row[0].startswith("#") or row[0] == "#" or _has_label_column_name(row)


def _is_title(row: list[str], modal_width: int) -> bool:
    # A header may have one cell fewer than the data rows, because the column of row names is often unnamed.
    if _count_nonempty_cells(row) < modal_width - 1:
        return True
    return len(row) < modal_width and not _has_label_column_name(row)


def _is_header(row: list[str], label_column: str | None, model_columns: Sequence[str]) -> bool:
    cells = [fold_case(cell) for cell in row if cell]
    if label_column and not label_column.isdigit() and fold_case(label_column) in cells:
        return True
    if any(model_columns) and {fold_case(name) for name in model_columns if name} <= set(cells):
        return True
    numeric_cells = [cell for cell in cells if is_number(cell)]
    # Pandas writes unnamed columns as 0, 1, 2, ...
    is_default_header = len(numeric_cells) > 3 and numeric_cells == [str(index) for index in range(len(numeric_cells))]
    is_mostly_text = 2 * len(numeric_cells) < len(cells)
    return is_default_header or is_mostly_text or _has_label_column_name(row)


def _count_nonempty_cells(row: list[str]) -> int:
    return sum(map(bool, row))


def _has_label_column_name(row: list[str]) -> bool:
    return any(fold_case(cell.lstrip("#")) in LABEL_COLUMN_NAMES for cell in row)
