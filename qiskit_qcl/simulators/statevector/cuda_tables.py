"""Converts the stages and the observables to the layouts of the GPU kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qiskit_qcl.circuits.ansatz import PauliTerm
from qiskit_qcl.compiled.bits import get_bit
from qiskit_qcl.simulators.statevector.stages import Stages

# A state's tile and its adjoint's take 32 kB, within the 48 kB of shared memory that every GPU gives a block.
STAGE_QUBITS = 10


class GpuStages(NamedTuple):
    """The tables of `Stages`, with the rows renumbered."""

    first_operation: np.ndarray
    operations: np.ndarray
    """Has a padding row at the end, because the kernels read one operation ahead."""
    rows: np.ndarray
    constants: np.ndarray
    entries: np.ndarray
    exits: np.ndarray
    column_masks: np.ndarray
    """Per stage, a bit for each qubit outside it."""


class GpuTerms(NamedTuple):
    """Pauli terms. A term maps amplitude `i ^ x` to `i`, times its coefficient and (-1)^popcount(i & z)."""

    first_term: np.ndarray
    """Output o is the sum of terms `first_term[o]` up to `first_term[o + 1]`."""
    x: np.ndarray
    z: np.ndarray
    coefficients: np.ndarray


def build_gpu_stages(stages: Stages, complex_dtype: np.dtype) -> GpuStages:
    """Convert `stages` to the kernels' types, with `complex_dtype` for complex constants."""
    # Shared memory has 16 banks of doubles. Mixing the next two bits into a row's lowest four keeps
    # neighbouring threads on different banks, whichever qubits a gate acts on. The map is its own inverse.
    row = np.arange(stages.entries.shape[1])
    row ^= (get_bit(row, 4) * 0b1111) ^ (get_bit(row, 5) * 0b0101)
    return GpuStages(
        stages.first_operation.astype(np.uint32),
        np.pad(stages.operations, ((0, 1), (0, 0))).astype(np.uint32),
        _append_padding(row[stages.rows], np.uint16),
        _append_padding(stages.constants, complex_dtype),
        np.ascontiguousarray(stages.entries[:, row], np.uint64),
        np.ascontiguousarray(stages.exits[:, row], np.uint64),
        (1 << stages.column_qubits).sum(axis=1),
    )


def build_gpu_terms(terms: Sequence[PauliTerm], outputs: int) -> GpuTerms:
    """Sort `terms` by observable, and fold the phases of their Y factors into the coefficients."""
    terms = sorted(terms, key=lambda term: term.observable)
    return GpuTerms(
        np.searchsorted([term.observable for term in terms], np.arange(outputs + 1)).astype(np.uint32),
        _append_padding([term.x for term in terms], np.uint64),
        _append_padding([term.z for term in terms], np.uint64),
        _append_padding([term.coefficient * (-1j) ** (term.x & term.z).bit_count() for term in terms], complex),
    )


def _append_padding(values: np.ndarray | list, dtype: np.dtype | type) -> np.ndarray:
    """Return `values` with a zero appended, because a kernel cannot take an empty array."""
    return np.append(np.asarray(values, dtype), np.zeros(1, dtype))
