"""CPU kernels that run the stages of a layered circuit forward, or backward for the adjoint method.

A tile holds the state's rows, then the adjoint state's, and then three blocks of scratch space. `table` has two vectors
per angle, with one lane per column: the cosine and tangent of the half angle for an Ry, and the phase in cycles for a
`Phase`. Each Ry omits its cosine, so the true amplitudes are those of the tile times the vector `scale`.
"""

import math
from typing import Any

import numpy as np

from qiskit_qcl.compiled.kernels import inline_kernel, kernel
from qiskit_qcl.compiled.simd import (
    count_lanes,
    fill_vector,
    find_min_magnitude,
    gather_pairs,
    load_vector,
    round_lanes,
    scatter_pairs,
    store_vector,
)
from qiskit_qcl.simulators.pauli import compute_parity_sign
from qiskit_qcl.simulators.statevector.layer_stages import CYCLES_PER_RADIAN, DIAGONAL, NEGATE, LayerStages
from qiskit_qcl.simulators.statevector.register_blocks import apply_walsh_radix8, rotate_block, undo_block
from qiskit_qcl.simulators.statevector.stage_kernels import compute_lane_offsets

_BLOCK_SIZE = 64
# The padding between the state and the adjoint state, in rows. It keeps their rows in different cache sets.
_PADDING_ROWS = 32
_SINE_COEFFICIENTS = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(8)))
_COSINE_COEFFICIENTS = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(9)))


@kernel
def fill_angle_tables(
    angles: np.ndarray, fixed_angles: np.ndarray, is_ry: np.ndarray, group_size: int, tables: np.ndarray
) -> None:
    """Fill `tables`, of shape (tables, angles, 2, lanes). Each table's lanes hold `group_size` rows of `angles`."""
    lanes_per_row = tables.shape[3] // group_size
    row_count, angle_count = angles.shape
    # A cosine is clamped away from zero, by less than the rounding error.
    min_cosine = 1e-17 if tables.itemsize == 8 else 1e-8
    for index in range(tables.shape[1]):
        previous = np.nan
        first = 0.0
        second = 0.0
        for table_index in range(len(tables)):
            for member in range(group_size):
                if index < angle_count:
                    angle = angles[min(table_index * group_size + member, row_count - 1), index]
                else:
                    angle = fixed_angles[index - angle_count]
                if angle != previous and is_ry[index]:
                    first = np.cos(angle / 2)
                    first = first if abs(first) > min_cosine else min_cosine
                    second = np.sin(angle / 2) / first
                elif angle != previous:
                    first = angle * CYCLES_PER_RADIAN - np.rint(angle * CYCLES_PER_RADIAN)
                previous = angle
                for lane in range(member * lanes_per_row, (member + 1) * lanes_per_row):
                    tables[table_index, index, 0, np.uint64(lane)], tables[table_index, index, 1, np.uint64(lane)] = (
                        first,
                        second,
                    )


@inline_kernel
def _load_tangents(table: np.ndarray, operation: np.ndarray, direction: float) -> tuple[Any, Any, Any]:
    """Return the tangents of an operation's Ry gates, padded to three. A `direction` of -1 gives the inverse."""
    lanes = count_lanes(table)
    sign = fill_vector(table, direction)
    first = (2 * operation[3] + 1) * lanes
    second = (2 * operation[4] + 1) * lanes
    third = (2 * operation[5] + 1) * lanes
    return sign * load_vector(table, first), sign * load_vector(table, second), sign * load_vector(table, third)


@inline_kernel
def _update_scale(tile: np.ndarray, stop: int, table: np.ndarray, operation: np.ndarray, scale: Any) -> Any:
    """Return `scale` after an operation's Ry gates. Near overflow, fold it into `tile[:stop]` and return 1."""
    for k in range(operation[0]):
        scale = scale * load_vector(table, 2 * count_lanes(table) * operation[3 + k])
    if find_min_magnitude(scale) > (1e-100 if tile.itemsize == 8 else 1e-8):
        return scale
    for offset in range(0, stop, count_lanes(tile)):
        store_vector(tile, offset, scale * load_vector(tile, offset))
    return fill_vector(tile, 1.0)


@inline_kernel
def _apply_rotations(tile: np.ndarray, rows: np.ndarray, operation: np.ndarray, tangents: tuple[Any, ...]) -> None:
    for offset in range(operation[1], operation[2], 1 << len(tangents)):
        rotate_block(tile, rows, offset, tangents)


@inline_kernel
def _undo_rotations(
    tile: np.ndarray, adjoint: int, rows: np.ndarray, operation: np.ndarray, tangents: tuple[Any, ...],
    sums: np.ndarray, scale: Any,
) -> None:  # fmt: skip
    zero = fill_vector(tile, 0.0)
    partial_sums = (zero, zero, zero, zero, zero, zero)
    for offset in range(operation[1], operation[2], 1 << len(tangents)):
        partial_sums = undo_block(tile, adjoint, rows, offset, tangents, partial_sums)
    for k in range(len(tangents)):
        offset = operation[3 + k] * count_lanes(tile)
        store_vector(
            sums, offset, load_vector(sums, offset) + scale * scale * (partial_sums[2 * k + 1] - partial_sums[2 * k])
        )


@inline_kernel
def _negate_rows(tile: np.ndarray, start: int, rows: np.ndarray) -> None:
    for row in rows:
        offset = start + row * count_lanes(tile)
        store_vector(tile, offset, fill_vector(tile, -1.0) * load_vector(tile, offset))


@inline_kernel
def _finish_walsh_transform(tile: np.ndarray, start: int) -> None:
    """Complete the Walsh transform of a block whose groups of eight adjacent rows are already transformed."""
    for k in range(8):
        apply_walsh_radix8(tile, start + k * count_lanes(tile), 8)


@inline_kernel
def _clear_block(tile: np.ndarray, start: int) -> None:
    for row in range(_BLOCK_SIZE):
        store_vector(tile, start + row * count_lanes(tile), fill_vector(tile, 0.0))


@inline_kernel
def _compute_cos_sin(like: np.ndarray, cycles: Any) -> tuple[Any, Any]:
    """Return the cosine and sine of `cycles`, by Taylor series at a quarter of the angle and two doublings."""
    quarter = (cycles - round_lanes(cycles)) * fill_vector(like, math.pi / 2)
    square = quarter * quarter
    cosine = fill_vector(like, 0.0)
    sine = fill_vector(like, 0.0)
    for coefficient in _COSINE_COEFFICIENTS:
        cosine = cosine * square + fill_vector(like, coefficient)
    for coefficient in _SINE_COEFFICIENTS:
        sine = sine * square + fill_vector(like, coefficient)
    sine = sine * quarter
    for _ in range(2):
        cosine, sine = fill_vector(like, 1.0) - (sine + sine) * sine, (sine + sine) * cosine
    return cosine, sine


@kernel
def _compute_phases(
    tile: np.ndarray,
    start: int,
    stages: LayerStages,
    operation: np.ndarray,
    table: np.ndarray,
    block: int,
    uniform_lanes: bool,
) -> None:
    """Write a block of cosines and a block of sines, with one amplitude per row, or per lane if `uniform_lanes`."""
    lanes = count_lanes(tile)
    amplitudes_per_row = lanes if uniform_lanes else 1
    _clear_block(tile, start)
    for term in range(operation[1], operation[2]):
        angle, mask, sign = stages.terms[term, 0], stages.terms[term, 1], stages.terms[term, 2]
        cycles = fill_vector(tile, sign) * load_vector(table, 2 * lanes * angle) + fill_vector(
            tile, stages.offsets[term]
        )
        if uniform_lanes:
            cycles = cycles * load_vector(stages.lane_signs, (mask & (lanes - 1)) * lanes)
            mask = mask // lanes
        offset = start + (mask & (_BLOCK_SIZE - 1)) * lanes
        store_vector(
            tile,
            offset,
            load_vector(tile, offset) + fill_vector(tile, compute_parity_sign(block & (mask >> 6))) * cycles,
        )
    for group_start in range(0, _BLOCK_SIZE, 8):
        apply_walsh_radix8(tile, start + group_start * lanes, 1)
    _finish_walsh_transform(tile, start)
    for offset in range(
        start, start + min(_BLOCK_SIZE, max(1, stages.entries.shape[1] // amplitudes_per_row)) * lanes, lanes
    ):
        cosine, sine = _compute_cos_sin(tile, load_vector(tile, offset))
        store_vector(tile, offset, cosine)
        store_vector(tile, offset + _BLOCK_SIZE * lanes, sine)


@inline_kernel
def _has_uniform_lanes(stages: LayerStages, operation: np.ndarray, table: np.ndarray) -> bool:
    lanes = count_lanes(table)
    differences = 0
    for term in range(operation[1], operation[2]):
        offset = np.uint64(2 * lanes * stages.terms[term, 0])
        for lane in range(lanes):
            differences += table[offset + np.uint64(lane)] != table[offset]
    return differences == 0


@inline_kernel
def _apply_phase(tile: np.ndarray, offset: int, cosine: Any, sine: Any) -> tuple[Any, Any]:
    """Multiply the amplitude at `offset` by a phase, and return its previous real and imaginary parts."""
    real, imaginary = load_vector(tile, offset), load_vector(tile, offset + count_lanes(tile))
    store_vector(tile, offset, cosine * real - sine * imaginary)
    store_vector(tile, offset + count_lanes(tile), cosine * imaginary + sine * real)
    return real, imaginary


@inline_kernel
def _apply_diagonal(
    is_backward: bool,
    tile: np.ndarray,
    stages: LayerStages,
    operation: np.ndarray,
    table: np.ndarray,
    sums: np.ndarray,
    scale: Any,
) -> None:
    """Apply a diagonal operation or, if `is_backward`, undo it on both states and add its overlaps to `sums`.

    A term's overlap is the sum over the amplitudes of Im(conj(adjoint) state) times the term's sign there.
    """
    lanes = count_lanes(tile)
    row_count = stages.entries.shape[1]
    adjoint = _get_adjoint_offset(tile, stages)
    cosines = 2 * adjoint
    size = _BLOCK_SIZE * lanes
    sines = cosines + size
    products = cosines + 2 * size
    uniform_lanes = _has_uniform_lanes(stages, operation, table)
    span = size if uniform_lanes else _BLOCK_SIZE
    for first in range(0, row_count, _BLOCK_SIZE):
        span_offset = first & (span - 1)
        if not span_offset:
            _compute_phases(tile, cosines, stages, operation, table, first // span, uniform_lanes)
        if is_backward and row_count < _BLOCK_SIZE:
            _clear_block(tile, products)
        for group_start in range(0, min(_BLOCK_SIZE, row_count), 8):
            for k in range(group_start, group_start + 8):
                if uniform_lanes:
                    cosine = fill_vector(tile, tile[np.uint64(cosines + span_offset + k)])
                    sine = fill_vector(tile, tile[np.uint64(sines + span_offset + k)])
                else:
                    cosine, sine = load_vector(tile, cosines + k * lanes), load_vector(tile, sines + k * lanes)
                offset = stages.entry_rows[np.uint64(2 * (first + k))] * lanes
                if is_backward:
                    sine = fill_vector(tile, 0.0) - sine
                    a, b = _apply_phase(tile, offset, cosine, sine)
                    c, d = _apply_phase(tile, adjoint + offset, cosine, sine)
                    store_vector(tile, products + k * lanes, c * b - d * a)
                else:
                    _apply_phase(tile, offset, cosine, sine)
            if is_backward:
                apply_walsh_radix8(tile, products + group_start * lanes, 1)
        if is_backward:
            _finish_walsh_transform(tile, products)
            for term in range(np.uint64(operation[1]), np.uint64(operation[3])):
                offset = stages.terms[term, 0] * lanes
                mask = stages.terms[term, 1]
                sign = scale * scale * fill_vector(tile, stages.terms[term, 2] * compute_parity_sign(first & mask))
                store_vector(
                    sums,
                    offset,
                    load_vector(sums, offset) + sign * load_vector(tile, products + (mask & (_BLOCK_SIZE - 1)) * lanes),
                )


@inline_kernel
def _get_adjoint_offset(tile: np.ndarray, stages: LayerStages) -> int:
    return (2 * stages.entries.shape[1] + _PADDING_ROWS) * count_lanes(tile)


@inline_kernel
def _gather_tile(
    states: np.ndarray, entries: np.ndarray, offsets: np.ndarray, tile: np.ndarray, start: int, rows: np.ndarray
) -> None:
    for pair in range(len(entries)):
        first, second = gather_pairs(states, 2 * entries[pair], offsets)
        store_vector(tile, start + rows[2 * pair] * count_lanes(tile), first)
        store_vector(tile, start + rows[2 * pair + 1] * count_lanes(tile), second)


@inline_kernel
def _scatter_tile(
    states: np.ndarray,
    entries: np.ndarray,
    offsets: np.ndarray,
    tile: np.ndarray,
    start: int,
    rows: np.ndarray,
    scale: Any,
) -> None:
    for pair in range(len(entries)):
        first = load_vector(tile, start + rows[2 * pair] * count_lanes(tile))
        second = load_vector(tile, start + rows[2 * pair + 1] * count_lanes(tile))
        scatter_pairs(states, 2 * entries[pair], offsets, scale * first, scale * second)


@kernel
def run_forward(
    states: np.ndarray,
    tile: np.ndarray,
    stages: LayerStages,
    stage: int,
    table: np.ndarray,
    first_tile: int,
    stop_tile: int,
) -> None:
    """Apply one stage to the tiles from `first_tile` up to `stop_tile`."""
    offsets = np.empty(count_lanes(states), np.int64)
    entries = stages.entries[stage]
    rows = stages.rows
    for index in range(first_tile, stop_tile):
        compute_lane_offsets(offsets, stages, stage, index * len(offsets))
        _gather_tile(states, entries, offsets, tile, 0, stages.entry_rows)
        scale = fill_vector(tile, 1.0)
        for position in range(stages.first_operation[stage], stages.first_operation[stage + 1]):
            operation = stages.operations[position]
            if operation[0] == DIAGONAL:
                _apply_diagonal(False, tile, stages, operation, table, tile, scale)
            elif operation[0] == NEGATE:
                _negate_rows(tile, 0, rows[operation[1] : operation[2]])
            else:
                # The length of the tuple is part of its type, so each case is compiled separately.
                tangents = _load_tangents(table, operation, 1.0)
                if operation[0] == 3:
                    _apply_rotations(tile, rows, operation, tangents)
                elif operation[0] == 2:
                    _apply_rotations(tile, rows, operation, tangents[:2])
                else:
                    _apply_rotations(tile, rows, operation, tangents[:1])
                scale = _update_scale(tile, _get_adjoint_offset(tile, stages), table, operation, scale)
        _scatter_tile(states, entries, offsets, tile, 0, stages.exit_rows[stage], scale)


@kernel
def run_backward(
    states: np.ndarray, adjoints: np.ndarray, tile: np.ndarray, stages: LayerStages, stage: int, table: np.ndarray,
    first_tile: int, stop_tile: int, sums: np.ndarray, store_states: bool,
) -> None:  # fmt: skip
    """Undo one stage on both states, and add its overlaps to `sums`. Write the states back only if `store_states`."""
    offsets = np.empty(count_lanes(states), np.int64)
    entries = stages.entries[stage]
    rows = stages.rows
    adjoint = _get_adjoint_offset(tile, stages)
    for index in range(first_tile, stop_tile):
        compute_lane_offsets(offsets, stages, stage, index * len(offsets))
        _gather_tile(states, entries, offsets, tile, 0, stages.exit_rows[stage])
        _gather_tile(adjoints, entries, offsets, tile, adjoint, stages.exit_rows[stage])
        scale = fill_vector(tile, 1.0)
        for position in range(stages.first_operation[stage + 1] - 1, stages.first_operation[stage] - 1, -1):
            operation = stages.operations[position]
            if operation[0] == DIAGONAL:
                _apply_diagonal(True, tile, stages, operation, table, sums, scale)
            elif operation[0] == NEGATE:
                _negate_rows(tile, 0, rows[operation[1] : operation[2]])
                _negate_rows(tile, adjoint, rows[operation[1] : operation[2]])
            else:
                tangents = _load_tangents(table, operation, -1.0)
                if operation[0] == 3:
                    _undo_rotations(tile, adjoint, rows, operation, tangents, sums, scale)
                elif operation[0] == 2:
                    _undo_rotations(tile, adjoint, rows, operation, tangents[:2], sums, scale)
                else:
                    _undo_rotations(tile, adjoint, rows, operation, tangents[:1], sums, scale)
                scale = _update_scale(tile, 2 * adjoint, table, operation, scale)
        if store_states:
            _scatter_tile(states, entries, offsets, tile, 0, stages.entry_rows, scale)
            _scatter_tile(adjoints, entries, offsets, tile, adjoint, stages.entry_rows, scale)
