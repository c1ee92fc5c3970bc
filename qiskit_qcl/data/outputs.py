"""Detection of qcl's output files, so that they are never read as data."""

import re
from pathlib import Path
from typing import Any

from qiskit_qcl.storage import read_json

_RECORD_NAMES = ("run.json", "comparison.json")
# A record of format 1 does not list its files.
_FORMAT_1_FILE_PATTERN = re.compile(r"(checkpoint|labels|test-\d+)\.npz|circuit\.qpy|(learning-curve|comparison)\.png")
_OUTPUT_MARKER_NAMES = (*_RECORD_NAMES, ".lock", ".next", "evaluation.json", "predictions.csv")
_DEFAULT_OUTPUT_DIRECTORIES = {"runs", "results", "transpile_reports", "cells", "ibm"}


def find_output_files(directory: Path, names: set[str]) -> set[str]:
    """Return those entry `names` of `directory` that belong to a run, a ledger, a transpile report or a study."""
    ledger = _read_record(directory / "ledger.json")
    if "format" in ledger and "jobs" in ledger:
        return names
    output_names = set()
    for record_name in _RECORD_NAMES:
        record = _read_record(directory / record_name)
        if "format" in record:
            output_names |= _get_recorded_files(record)
            output_names.update(filter(_FORMAT_1_FILE_PATTERN.fullmatch, names))
    for name in names:
        if name.endswith(".md"):
            # A transpile report is a Markdown file with a JSON record of the same stem.
            report = _read_record(directory / f"{name.removesuffix('.md')}.json")
            if "device" in report:
                output_names |= _get_recorded_files(report)
        elif name.endswith(".pdf"):
            # A study writes a CSV, a PNG and a PDF file of the same stem.
            stem = name.removesuffix(".pdf")
            if {f"{stem}.csv", f"{stem}.png"} <= names:
                output_names |= {name, f"{stem}.png"}
    return output_names & names


def is_output_directory(directory: Path) -> bool:
    """Return whether `directory` is a default output directory, is directly in one, or has a file that qcl wrote."""
    is_default = bool({directory.name, directory.parent.name} & _DEFAULT_OUTPUT_DIRECTORIES)
    return is_default or any((directory / name).exists() for name in _OUTPUT_MARKER_NAMES)


def _get_recorded_files(record: dict[str, Any]) -> set[str]:
    """Return the names in the record's "files": a list for a run, and a mapping by kind for a transpile report."""
    files = record.get("files")
    if isinstance(files, dict):
        return set(map(str, files.values()))
    if isinstance(files, list):
        return set(map(str, files))
    return set()


def _read_record(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty dict if the file is missing or holds anything else."""
    try:
        record = read_json(path)
    except OSError, ValueError:
        return {}
    return record if isinstance(record, dict) else {}
