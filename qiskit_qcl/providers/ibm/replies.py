"""The on-disk copy of a job's raw result.

A private job's result can be fetched only once. So its file is allocated before the fetch, where a full or read-only
disk loses nothing, and is then overwritten in place, which needs neither more space nor a rename.
"""

import json
import os
from pathlib import Path

from qiskit_qcl.storage import retry_file_operation

# One shot of 192 qubits in Base64. The service compresses results, so this is an upper bound.
_BYTES_PER_EXECUTION = 32
_METADATA_BYTES = 2**16


def reserve_space(path: Path, execution_count: int) -> None:
    """Allocate the file for the reply of a job with `execution_count` executions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    size = _METADATA_BYTES + _BYTES_PER_EXECUTION * execution_count
    retry_file_operation(lambda: path.write_bytes(b" " * size))


def write_reply(path: Path, reply: str) -> None:
    """Overwrite the file from `reserve_space`."""

    def overwrite_file() -> None:
        with path.open("rb+") as file:
            file.write(reply.encode())
            file.truncate()
            os.fsync(file.fileno())

    retry_file_operation(overwrite_file)


def read_reply(path: Path) -> str:
    """Return the stored reply, or an empty string if the file is missing, only reserved, or incomplete."""
    try:
        reply = path.read_text(encoding="utf-8")
        json.loads(reply)
    except FileNotFoundError, ValueError:
        return ""
    return reply
