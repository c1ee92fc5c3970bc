"""Which files in a folder are ours to replace, and how one run takes another's place without a gap."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

lazy from filelock import FileLock, Timeout

from qiskit_qcl.errors import DataError, QclError
from qiskit_qcl.runs.migration import migrate_format_1
from qiskit_qcl.runs.record import (
    CHECKPOINT,
    COMPARISON,
    COMPARISON_PLOT,
    COMPARISON_TABLE,
    FORMAT,
    RECORD,
    STAGING,
    get_training_ledger,
)
from qiskit_qcl.storage import read_json, translate_read_errors, write_atomically

COMPARISON_FILES = (COMPARISON_TABLE, COMPARISON_PLOT, COMPARISON)


@contextmanager
def lock_directory(folder: Path) -> Iterator[None]:
    """Lock a run directory against other processes, and complete any interrupted replacement of its run."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise QclError(f"another process is working on {folder}; wait for it to end") from None
    with held:
        install_staged(folder)
        yield


def read_record(folder: Path) -> dict[str, Any] | None:
    """Read `run.json` in the current format, or return None if there is none."""
    with translate_read_errors(f"the run in {folder}"):
        return migrate_record(read_json(folder / RECORD), folder) if (folder / RECORD).exists() else None


def migrate_record(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Migrate a record of any earlier format to the current one."""
    if record["format"] > FORMAT:
        raise DataError(f"{folder} has format {record['format']}, and this version reads {FORMAT}; upgrade")
    return migrate_format_1(record, folder) if record["format"] == 1 else record


def list_compared_runs(folder: Path) -> list[str]:
    """Return the subdirectories of a comparison's runs, or an empty list if `folder` holds no comparison."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        index = read_json(folder / COMPARISON)
        return list(index["runs"]) if index["format"] else []
    return []


def list_managed_files(folder: Path) -> list[str]:
    """Return the files that the directory's records list, with the records last."""
    listed = list(COMPARISON_FILES) if list_compared_runs(folder) else []
    with suppress(DataError):
        listed += (read_record(folder) or {}).get("files", [])
    return [name for name in listed if Path(name).name == name]


def check_overwrite(folder: Path, files: Sequence[str], overwrite: bool) -> bool:
    """Raise `QclError` if writing `files` would lose data. Otherwise return whether a run is to be replaced."""
    own = list_managed_files(folder)
    for name in files:
        if name not in own and (folder / name).exists():
            raise QclError(
                f"{folder / name} is not part of a run, and would be replaced; move it, or choose another --out"
            )
    # A run that failed before its first checkpoint has left nothing to lose.
    has_checkpoint = CHECKPOINT in own and (folder / CHECKPOINT).exists()
    holds_run = has_checkpoint or COMPARISON in own or is_finished(folder)
    if holds_run and not overwrite:
        raise QclError(f"{folder} already holds a different run; choose another --out, or --overwrite")
    for source in (folder / STAGING, folder):
        _archive_paid_run(source, folder)
    if not holds_run:
        remove_files(folder, own)
    return holds_run


def _archive_paid_run(source: Path, run_directory: Path) -> None:
    """Copy a paid run's record and checkpoint into its ledger, from which the same command restores it at no cost."""
    try:
        record = read_record(source)
    except DataError:
        return
    if not record or "identity" not in record["notes"]:
        return
    ledger_directory = get_training_ledger(run_directory, record["notes"]["identity"])
    for name in (CHECKPOINT, RECORD):
        if ledger_directory.is_dir() and (source / name).exists():
            with write_atomically(ledger_directory / name) as temporary_path:
                shutil.copyfile(source / name, temporary_path)


def is_finished(folder: Path) -> bool:
    """Whether the folder holds the record of a whole run."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return read_json(folder / RECORD)["results"] is not None
    return False


def remove_files(folder: Path, files: Sequence[str]) -> None:
    """Delete the named files. A ledger is never among a record's files, so it is never deleted."""
    for name in files:
        (folder / name).unlink(missing_ok=True)


def install_staged(folder: Path) -> None:
    """Replace the directory's run by a finished staged one. Until that completes, the staged run is read."""
    staging = folder / STAGING
    if not is_finished(staging):
        return
    new = list_managed_files(staging)
    remove_files(folder, [name for name in list_managed_files(folder) if name not in new])
    for name in new:
        with write_atomically(folder / name) as scratch:
            shutil.copyfile(staging / name, scratch)
    remove_files(staging, new[::-1])
    shutil.rmtree(staging)
