"""Rejection of tables that list image files, whose other columns are file metadata and not features."""

import glob
import os.path
from pathlib import Path

from qiskit_qcl.data.columns import LABEL_COLUMN_NAMES
from qiskit_qcl.data.labels import normalize_name
from qiskit_qcl.data.tables import Table
from qiskit_qcl.errors import DataError

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_METADATA_WORDS = {"width", "height", "w", "h", "size", "channels", "bytes", "xmin", "xmax", "ymin", "ymax", "fold"}


def reject_image_listing(table: Table, directory: Path) -> None:
    """Reject a table that has a column of image paths, unless it holds features that were extracted from the images.

    Args:
        table: The table, or its first rows.
        directory: The directory that the image paths are relative to.

    Raises:
        DataError: If the first listed image exists in or below `directory`, or the table has no numeric column other
            than labels, IDs and file metadata.
    """
    for column, value in table.cells.iloc[0].items():
        if not (isinstance(value, str) and value.strip().lower().endswith(_IMAGE_SUFFIXES)):
            continue
        if _is_file_below(directory, value.strip()) or not _has_features(table):
            raise DataError(
                f"{table.name}: column {table.column_names[column]!r} lists image files, which a table cannot load; "
                "put them in one subdirectory per class and give their parent directory as --data; "
                "if the other columns are the features, remove this one"
            )


def _is_file_below(directory: Path, image_path: str) -> bool:
    relative_path = image_path.replace("\\", "/")
    # Unlike Path's methods, these functions accept any string without raising.
    if os.path.exists(directory / relative_path) or os.path.exists(relative_path):  # noqa: PTH110
        return True
    return bool(glob.glob(f"*/{glob.escape(relative_path)}", root_dir=directory))  # noqa: PTH207


def _has_features(table: Table) -> bool:
    """Return whether the table has a numeric column that is not named as a label, an ID or file metadata."""
    for column in table.cells:
        words = set(normalize_name(table.column_names[column]).split())
        is_label_or_id = not words.isdisjoint({*LABEL_COLUMN_NAMES, "id"})
        is_metadata = words - {"image", "img", "file"} <= _METADATA_WORDS
        has_non_feature_name = table.has_header and (is_label_or_id or is_metadata)
        if not has_non_feature_name and not table.is_text_column(column):
            return True
    return False
