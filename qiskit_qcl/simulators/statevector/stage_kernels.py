"""CPU kernels that run tabulated stages forward, or backward for the adjoint method.

States are flat arrays of interleaved real and imaginary parts. A stage gathers a tile of them, applies its operations
and scatters it back. In between, the true amplitudes are those of the tile times `scale`.
"""

from typing import Any

import numpy as np

from qiskit_qcl.compiled.bits import get_bit
from qiskit_qcl.compiled.kernels import inline_kernel, kernel
from qiskit_qcl.compiled.simd import (
    VECTOR_BYTES,
    count_lanes,
    fill_vector,
    gather_pairs,
    load_vector,
    scatter_pairs,
    store_vector,
)
from qiskit_qcl.simulators.statevector import gate_kernels as gates
from qiskit_qcl.simulators.statevector.stages import GENERAL_QUADS, PHASE, X_QUADS, Stages
from qiskit_qcl.simulators.statevector.su2 import GENERAL, X


@kernel
def allocate_scratch(like: np.ndarray, size: int) -> np.ndarray:
    """Return an uninitialized array like `allocate_aligned`, for use inside kernels."""
    raw = np.empty(size + count_lanes(like), like.dtype)
    start = (VECTOR_BYTES - np.int64(raw.ctypes.data) % VECTOR_BYTES) // raw.itemsize
    return raw[start : start + size]


@inline_kernel
def compute_tile_size(like: np.ndarray, stages: Any) -> int:
    """Return the tile length for both states, plus a dense gate's copy of one or a diagonal's scratch space."""
    return (6 * stages.entries.shape[1] + 256) * count_lanes(like)


@inline_kernel
def compute_lane_offsets(offsets: np.ndarray, stages: Any, stage: int, first_column: int) -> None:
    """Set `offsets[lane]` to the start of that lane's column in the flat states."""
    column_qubit_count = stages.column_qubits.shape[1]
    for lane in range(len(offsets)):
        # A column's low bits are the qubits outside the stage, and its high bits the sample.
        column = first_column + lane
        sample = column >> column_qubit_count
        amplitude = sample * (stages.entries.shape[1] << column_qubit_count)
        for k in range(column_qubit_count):
            amplitude += get_bit(column, k) << stages.column_qubits[stage, k]
        offsets[lane] = 2 * amplitude


@inline_kernel
def _scatter_row(
    states: np.ndarray, amplitude: int, offsets: np.ndarray, tile: np.ndarray, offset: int, scale: float
) -> None:
    real, imaginary = gates.load_complex(tile, offset)
    factor = fill_vector(tile, scale)
    scatter_pairs(states, 2 * amplitude, offsets, factor * real, factor * imaginary)


@inline_kernel
def _rescale_tile(tile: np.ndarray, vector_count: int, scale: float, divisors: float) -> float:
    """Rescale the tile if dividing it by `divisors` could overflow a product of its entries. Return the new scale."""
    if abs(scale * divisors) > (1e-100 if tile.itemsize == 8 else 1e-12):
        return scale
    root = np.sqrt(abs(divisors))
    for offset in range(0, vector_count * count_lanes(tile), count_lanes(tile)):
        store_vector(tile, offset, fill_vector(tile, scale * root) * load_vector(tile, offset))
    return 1 / root


@kernel
def run_forward(
    states: np.ndarray,
    tile: np.ndarray,
    stages: Stages,
    stage: int,
    quaternions: np.ndarray,
    first_tile: int,
    stop_tile: int,
) -> None:
    """Apply one stage to the tiles from `first_tile` up to `stop_tile`."""
    lanes = count_lanes(states)
    row_count = stages.entries.shape[1]
    offsets = np.empty(lanes, np.int64)
    for index in range(first_tile, stop_tile):
        compute_lane_offsets(offsets, stages, stage, index * lanes)
        for row in range(row_count):
            gates.store_complex(tile, 2 * lanes * row, gather_pairs(states, 2 * stages.entries[stage, row], offsets))
        scale = 1.0
        for operation in stages.operations[stages.first_operation[stage] : stages.first_operation[stage + 1]]:
            kind, source, detail = operation[0], operation[3], operation[4]
            rows = stages.rows[operation[1] : operation[2]]
            if kind == GENERAL_QUADS:
                divisors = gates.get_divisor(tile, quaternions, source) * gates.get_divisor(tile, quaternions, detail)
                scale = _rescale_tile(tile, 2 * row_count, scale, divisors) * divisors
                gates.apply_quads(GENERAL, tile, rows, quaternions, source, detail)
            elif kind == X_QUADS:
                gates.apply_quads(X, tile, rows, quaternions, source, detail)
            elif kind <= GENERAL:
                gates.apply_pairs(tile, rows, quaternions, source)
            elif kind == PHASE:
                gates.apply_phases(tile, rows, stages.constants[source:], False)
            else:
                gates.apply_dense(tile, 4 * lanes * row_count, rows, stages.constants[source:], detail, False)
        for row in range(row_count):
            _scatter_row(states, stages.exits[stage, row], offsets, tile, 2 * lanes * row, scale)


@kernel
def run_backward(
    states: np.ndarray, adjoints: np.ndarray, tile: np.ndarray, stages: Stages, stage: int, quaternions: np.ndarray,
    first_tile: int, stop_tile: int, sums: np.ndarray, store_states: bool,
) -> None:  # fmt: skip
    """Undo one stage on both states, and add its overlaps to `sums`. Write the states back only if `store_states`."""
    lanes = count_lanes(states)
    row_count = stages.entries.shape[1]
    offsets = np.empty(lanes, np.int64)
    for index in range(first_tile, stop_tile):
        compute_lane_offsets(offsets, stages, stage, index * lanes)
        for row in range(row_count):
            offset = 2 * stages.exits[stage, row]
            gates.store_complex(tile, 4 * lanes * row, gather_pairs(states, offset, offsets))
            gates.store_complex(tile, 4 * lanes * row + 2 * lanes, gather_pairs(adjoints, offset, offsets))
        scale = 1.0
        for position in range(stages.first_operation[stage + 1] - 1, stages.first_operation[stage] - 1, -1):
            operation = stages.operations[position]
            kind, source, detail = operation[0], operation[3], operation[4]
            rows = stages.rows[operation[1] : operation[2]]
            if kind == GENERAL_QUADS:
                divisors = gates.get_divisor(tile, quaternions, source) * gates.get_divisor(tile, quaternions, detail)
                scale = _rescale_tile(tile, 4 * row_count, scale, divisors)
                gates.undo_quads(GENERAL, tile, rows, quaternions, source, detail, sums, scale)
                scale *= divisors
            elif kind == X_QUADS:
                gates.undo_quads(X, tile, rows, quaternions, source, detail, sums, scale)
            elif kind == X:
                gates.undo_pairs(X, tile, rows, quaternions, source, sums, scale)
            elif kind <= GENERAL:
                gates.undo_pairs(GENERAL, tile, rows, quaternions, source, sums, scale)
            elif kind == PHASE:
                gates.apply_phases(tile, rows, stages.constants[source:], True)
            else:
                gates.apply_dense(tile, 4 * lanes * row_count, rows, stages.constants[source:], detail, True)
        stored_row_count = row_count if store_states else 0
        for row in range(stored_row_count):
            _scatter_row(states, stages.entries[stage, row], offsets, tile, 4 * lanes * row, scale)
            _scatter_row(adjoints, stages.entries[stage, row], offsets, tile, 4 * lanes * row + 2 * lanes, scale)
