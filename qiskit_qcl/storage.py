"""Atomic writes, and the cache folder."""

import csv
import json
import os
import re
import time
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from qiskit_qcl.errors import DataError, QclError

RETRY_DELAYS = (0.01, 0.05, 0.2, 0.5, 1.0)
"""Seconds to wait before each repetition of a file operation that failed."""
_FORMULA_PREFIXES = tuple("=+-@\t\r")
_SIGNED_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def get_cache_directory() -> Path:
    """Return the directory for downloads and generated data: `QCL_CACHE_DIR`, or the user's cache directory."""
    return Path(os.environ.get("QCL_CACHE_DIR") or platformdirs.user_cache_dir("qiskit-qcl"))


def retry_file_operation[Result](operation: Callable[[], Result]) -> Result:
    """Call `operation` until it raises no `OSError`, with `RETRY_DELAYS` between the attempts.

    Windows refuses to replace a file while an editor, a virus scanner or a sync client has it open.

    Returns:
        The result of `operation`.
    """
    for delay in RETRY_DELAYS:
        try:
            return operation()
        except OSError:
            time.sleep(delay)
    return operation()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the body succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        retry_file_operation(lambda: scratch.replace(path))
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def translate_read_errors(what: str) -> Iterator[None]:
    """Translate any error from reading a corrupt file of ours into a `DataError` that names `what`."""
    try:
        yield
    except QclError:
        raise
    except (OSError, EOFError, ValueError, LookupError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{what} is damaged: {type(error).__name__}: {error}") from error


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8."""
    with write_atomically(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, record: Any) -> None:
    """Write `record` atomically as indented JSON."""
    write_text(path, json.dumps(record, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Read a file from `write_json`."""
    return json.loads(path.read_bytes())


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write `arrays` atomically as an .npz file without pickle."""
    with write_atomically(path) as scratch:
        np.savez(scratch, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read a file from `write_arrays`."""
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write `rows`, which may lack columns. Text that a spreadsheet would run as a formula gets an apostrophe."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    with write_atomically(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_escape_formula, columns))
        writer.writerows([_escape_formula(row.get(column)) for column in columns] for row in rows)


def _escape_formula(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) and not _SIGNED_NUMBER.fullmatch(cell)
    return "'" + cell if is_formula else cell
