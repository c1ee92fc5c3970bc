"""Protection of users' files in an output directory: only an unmodified file that qcl wrote may be replaced."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from qiskit_qcl.errors import QclError
from qiskit_qcl.storage import read_json, translate_read_errors, write_json

MANIFEST_NAME = ".qcl-outputs.json"
"""Maps the name of each output file in its directory to the SHA-256 digest that the file had when it was written.

The digest is null while the file is being written, so that an interrupted command can replace it.
"""


def check_replaceable(directory: Path, names: Sequence[str], is_legacy_output: Callable[[Path], bool]) -> None:
    """Raise `QclError` unless each named file is absent, or is an output that has not been modified.

    Releases up to 0.2.0 wrote no manifest, so `is_legacy_output` decides for the files that the manifest lacks. Those
    that it accepts are added to the manifest.

    Raises:
        QclError: If a file was modified, or was not written by qcl.
    """
    manifest = _read_manifest(directory)
    legacy_names = []
    for name in names:
        path = directory / name
        if not path.exists():
            continue
        if name in manifest:
            if manifest[name] not in (None, _hash_file(path)):
                raise QclError(f"{path} was modified after qcl wrote it; move it, or choose another --out")
        elif is_legacy_output(path):
            legacy_names.append(name)
        else:
            raise QclError(f"{path} was not written by qcl, and would be replaced; move it, or choose another --out")
    if legacy_names:
        record_outputs(directory, legacy_names)


def record_outputs(directory: Path, names: Sequence[str]) -> None:
    """Add the current digest of each named file to the manifest, and remove the names that have no file."""
    manifest = {name: value for name, value in _read_manifest(directory).items() if name not in names}
    manifest |= {name: _hash_file(directory / name) for name in names if (directory / name).exists()}
    write_json(directory / MANIFEST_NAME, manifest)


@contextmanager
def replace_outputs(directory: Path, names: Sequence[str]) -> Iterator[None]:
    """Check the named files, let the body write them, and record them.

    Call `check_replaceable` before the work too, so that a refusal wastes no time and no QPU seconds.
    """
    check_replaceable(directory, names, is_legacy_output=lambda path: False)
    write_json(directory / MANIFEST_NAME, _read_manifest(directory) | dict.fromkeys(names))
    try:
        yield
    finally:
        record_outputs(directory, names)


def _read_manifest(directory: Path) -> dict[str, str | None]:
    path = directory / MANIFEST_NAME
    with translate_read_errors(str(path)):
        return dict(read_json(path)) if path.exists() else {}


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
