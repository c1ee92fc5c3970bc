"""Job keys that survive a change of processor.

A job key holds a digest of the loader's fitted angles, and another processor or BLAS build can fit other angles to the
same sample. So the ledger maps a digest of the samples themselves to the digest under which they were first requested.
"""

import hashlib
from pathlib import Path

import numpy as np

from qiskit_qcl.digests import to_rounded_bytes
from qiskit_qcl.storage import write_text


class KeyAliases:
    """The files `aliases/SAMPLE_DIGEST.txt` of one ledger. A dry run opens them with `read_only`."""

    def __init__(self, ledger_directory: Path, *, read_only: bool = False) -> None:
        self._directory, self._read_only = ledger_directory / "aliases", read_only
        self._sample_digests: dict[bytes, bytes] = {}

    def register_samples(self, states: np.ndarray, loader_angles: np.ndarray) -> None:
        """Note which state each row of `loader_angles` was fitted to."""
        for state, row in zip(states, loader_angles, strict=True):
            self._sample_digests[_hash_array(row)] = _hash_array(state)

    def resolve_digest(self, loader_angles: np.ndarray, angles: np.ndarray, fitted_digest: str) -> str:
        """Return the digest under which this request was first made. For a new request, that is `fitted_digest`."""
        row_digests = [_hash_array(row) for row in loader_angles]
        samples = b"".join(self._sample_digests.get(row_digest, row_digest) for row_digest in row_digests)
        path = self._directory / f"{hashlib.sha256(samples + to_rounded_bytes(angles)).hexdigest()[:24]}.txt"
        if path.exists():
            return path.read_text(encoding="utf-8")
        if not self._read_only:
            write_text(path, fitted_digest)
        return fitted_digest


def _hash_array(array: np.ndarray) -> bytes:
    return hashlib.sha256(to_rounded_bytes(array)).digest()
