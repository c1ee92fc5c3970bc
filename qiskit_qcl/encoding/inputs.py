"""The formats of an engine's input rows: the amplitudes of a state, or values for the inputs of a circuit."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numba
import numpy as np

from qiskit_qcl.errors import DataError


class Inputs(ABC):
    """The format in which an encoding passes samples to an engine."""

    num_qubits: int
    width: int
    """The length of a row."""
    flips: Sequence[int] = ()
    """The symmetries, as bit masks: reflecting a sample applies X to the qubits of one of them."""
    are_states: bool
    """Whether a simulator can use the rows directly as state vectors."""

    @abstractmethod
    def checked(self, rows: np.ndarray, start_index: int) -> np.ndarray:
        """Validate `rows` and convert them for an engine. Error messages number them from `start_index`."""


@dataclass
class Amplitudes(Inputs):
    """Each row is a normalised state."""

    num_qubits: int
    flips: Sequence[int] = ()
    are_states = True

    def __post_init__(self) -> None:
        self.width = 2**self.num_qubits

    def checked(self, rows: np.ndarray, start_index: int) -> np.ndarray:
        """Validate `rows` as states, accepting single-precision normalisation, and renormalise them."""
        contiguous_rows = np.ascontiguousarray(rows, complex if rows.dtype.kind == "c" else float)
        components = contiguous_rows.view(float)
        states = np.empty_like(contiguous_rows)
        squared_norms = np.einsum("ij,ij->i", components, components)
        invalid_row = _normalize_rows(components, squared_norms, states.view(float))
        if invalid_row < len(contiguous_rows):
            norm = np.sqrt(squared_norms[invalid_row])
            raise DataError(f"state {start_index + invalid_row} has norm {norm:.6g}, not 1")
        return states


# This must round as NumPy does: ledger job keys hash the loader angles, which depend on a state's last bits.
@numba.njit(cache=True, nogil=True, error_model="numpy")
def _normalize_rows(rows: np.ndarray, squared_norms: np.ndarray, result: np.ndarray) -> int:
    """Normalise `rows` into `result`. Return the index of the first row whose norm is not near 1, or len(rows)."""
    for row in range(len(rows)):
        norm = np.sqrt(squared_norms[row])
        if not abs(norm - 1) < 1e-3:
            return row
        for index in range(rows.shape[1]):
            result[row, index] = rows[row, index] / norm
    return len(rows)


@dataclass
class Angles(Inputs):
    """Each row holds values for `Ansatz.inputs`, and the circuit starts from |0...0>."""

    num_qubits: int
    width: int
    are_states = False

    def checked(self, rows: np.ndarray, start_index: int) -> np.ndarray:
        if np.iscomplexobj(rows):
            raise DataError(f"a circuit's inputs are angles, so they cannot be complex; rows has dtype {rows.dtype}")
        values = np.array(rows, dtype=float, order="C")
        if not np.isfinite(values).all():
            invalid_row = np.isfinite(values).all(axis=1).argmin()
            raise DataError(f"row {start_index + invalid_row} has an input that is not finite")
        return values
