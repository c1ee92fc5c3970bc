"""The locations of calibrations fetched from IBM. Like `noise.py`, this module does not import Qiskit."""

import re
from pathlib import Path

from qiskit_qcl.settings.rules import SHIPPED
from qiskit_qcl.storage import get_cache_directory, write_text

_NEWEST_FILE_NAME = "newest.txt"


def is_valid_directory_name(name: str) -> bool:
    """Return whether `name` is valid for a device or a calibration, and so safe as a directory name."""
    return bool(re.fullmatch(r"[\w-]+", name))


def get_calibration_directory(device: str) -> Path:
    """Return the directory with a subdirectory per calibration. These are never replaced, since runs refer to them."""
    return get_cache_directory() / "devices" / device


def get_newest_calibration(device: str) -> str:
    """Return the name of the calibration of `device` that was stored last, or `SHIPPED` if there is none."""
    path = get_calibration_directory(device) / _NEWEST_FILE_NAME
    if is_valid_directory_name(device) and path.exists():
        return path.read_text(encoding="utf-8").strip()
    return SHIPPED


def set_newest_calibration(device: str, calibration: str) -> None:
    """Make `calibration` the default calibration of `device`."""
    write_text(get_calibration_directory(device) / _NEWEST_FILE_NAME, calibration)
