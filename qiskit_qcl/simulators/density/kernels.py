"""Kernels that multiply Pauli vectors by the blocks' matrices.

A *group* is the entries of a vector that differ only in a block's two digits, and the block's matrix multiplies each
group. Entry j of group r is at `_get_group_start(r) + entries[j]`, and `groups` lists the first 64 of those starts.
The results are written with the block's digits lowest, so they are contiguous.
"""

from typing import Any

import numpy as np

from qiskit_qcl.compiled.bits import insert_zero_bits
from qiskit_qcl.compiled.kernels import inline_kernel, kernel
from qiskit_qcl.compiled.simd import fill_vector, load_vector, store_vector

LANES = 8
TABULATED_GROUP_COUNT = 64
# Tiles are always 8 groups of 16, so a pass may touch this many numbers past the end of a state.
PADDING_ENTRIES = 160
# A block's row of `shapes`: its number of groups, their sizes before and after, and the positions of its digits.
SHAPE_COLUMNS = 7
_NUM_GROUPS, _INPUT_SIZE, _OUTPUT_SIZE, _LOW_POSITION, _LOW_BITS, _HIGH_POSITION, _HIGH_BITS = range(SHAPE_COLUMNS)


@inline_kernel
def _get_group_start(group: int, shapes: np.ndarray, block: int) -> int:
    start = insert_zero_bits(group, shapes[block, _LOW_POSITION], shapes[block, _LOW_BITS])
    return insert_zero_bits(start, shapes[block, _HIGH_POSITION], shapes[block, _HIGH_BITS])


@inline_kernel
def _add_scaled_row(row: Any, source: np.ndarray, offset: int, low: Any, high: Any) -> Any:
    """Return `row + source[offset] * (low, high)`, where a row of 16 is two SIMD vectors."""
    factor = fill_vector(source, source[np.uint64(offset)])
    return row[0] + factor * low, row[1] + factor * high


@inline_kernel
def _store_row(target: np.ndarray, offset: int, row: Any) -> None:
    store_vector(target, offset, row[0])
    store_vector(target, offset + LANES, row[1])


@inline_kernel
def _multiply_tile(
    left: np.ndarray, origin: int, rows: np.ndarray, columns: np.ndarray, count: int,
    right: np.ndarray, start: int, stride: int, target: np.ndarray, target_offset: int, step: int,
) -> None:  # fmt: skip
    """Multiply the 8 x `count` matrix `left[origin + rows[t] + columns[j]]` by `count` rows of 16 from `right`.

    The result's rows are written in order at intervals of `step`, so a `step` below 16 truncates them.
    """
    zero = fill_vector(left, 0.0)
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = (zero, zero)
    r0, r1, r2, r3, r4, r5, r6, r7 = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6], rows[7]
    for j in range(count):
        offset = origin + columns[j]
        low = load_vector(right, start)
        high = load_vector(right, start + LANES)
        start += stride
        s0 = _add_scaled_row(s0, left, offset + r0, low, high)
        s1 = _add_scaled_row(s1, left, offset + r1, low, high)
        s2 = _add_scaled_row(s2, left, offset + r2, low, high)
        s3 = _add_scaled_row(s3, left, offset + r3, low, high)
        s4 = _add_scaled_row(s4, left, offset + r4, low, high)
        s5 = _add_scaled_row(s5, left, offset + r5, low, high)
        s6 = _add_scaled_row(s6, left, offset + r6, low, high)
        s7 = _add_scaled_row(s7, left, offset + r7, low, high)
    _store_row(target, target_offset, s0)
    _store_row(target, target_offset + step, s1)
    _store_row(target, target_offset + 2 * step, s2)
    _store_row(target, target_offset + 3 * step, s3)
    _store_row(target, target_offset + 4 * step, s4)
    _store_row(target, target_offset + 5 * step, s5)
    _store_row(target, target_offset + 6 * step, s6)
    _store_row(target, target_offset + 7 * step, s7)


@kernel
def run_forward(
    transposed: np.ndarray, shapes: np.ndarray, entries: np.ndarray, groups: np.ndarray, first_block: int,
    memory: np.ndarray, offsets: np.ndarray, checkpoints: np.ndarray, overlaps: np.ndarray,
) -> None:  # fmt: skip
    """Apply block `first_block + k` to the state at `memory[offsets[k]:]`, writing to `memory[offsets[k + 1]:]`.

    Unless they are empty, `checkpoints[k]` is the offset of an observable after that block, and `overlaps[block]`
    receives the derivative of its expectation with respect to the block's matrix.
    """
    tile, sums = np.empty(128), np.empty(256)
    for k in range(len(offsets) - 1):
        block = first_block + k
        num_groups, input_size, output_size = (
            shapes[block, _NUM_GROUPS],
            shapes[block, _INPUT_SIZE],
            shapes[block, _OUTPUT_SIZE],
        )
        block_entries = entries[block]
        block_groups = groups[block]
        matrix = transposed[block]
        halves = block_entries[:8], block_entries[8:]
        sums[:] = 0
        for chunk in range(0, num_groups, TABULATED_GROUP_COUNT):
            origin = offsets[k] + _get_group_start(chunk, shapes, block)
            count = min(num_groups, TABULATED_GROUP_COUNT)
            for group in range(0, count, 8):
                offset = origin + block_groups[group]
                target_offset = offsets[k + 1] + (chunk + group) * output_size
                _multiply_tile(
                    memory,
                    offset,
                    block_groups,
                    block_entries,
                    input_size,
                    matrix,
                    0,
                    16,
                    memory,
                    target_offset,
                    output_size,
                )
            if len(checkpoints) == 0:
                continue
            for half in range((input_size + 7) // 8):
                start = checkpoints[k] + chunk * output_size
                _multiply_tile(
                    memory, origin, halves[half], block_groups, count, memory, start, output_size, tile, 0, 16
                )
                for offset in range(0, 128, 8):
                    store_vector(
                        sums, 128 * half + offset, load_vector(sums, 128 * half + offset) + load_vector(tile, offset)
                    )
        if len(checkpoints):
            for i in range(output_size):
                for j in range(input_size):
                    overlaps[block, i, j] = sums[16 * j + i]


@kernel
def run_backward(
    matrices: np.ndarray, shapes: np.ndarray, entries: np.ndarray, groups: np.ndarray, first_block: int,
    memory: np.ndarray, offsets: np.ndarray,
) -> None:  # fmt: skip
    """Apply the transpose of `run_forward`, which propagates an observable from the last of `offsets` to the first."""
    tile = np.empty(128)
    columns = np.arange(16)
    for k in range(len(offsets) - 2, -1, -1):
        block = first_block + k
        num_groups, input_size, output_size = (
            shapes[block, _NUM_GROUPS],
            shapes[block, _INPUT_SIZE],
            shapes[block, _OUTPUT_SIZE],
        )
        block_entries = entries[block]
        block_groups = groups[block]
        matrix = matrices[block]
        rows = output_size * columns
        for group in range(0, num_groups, 8):
            _multiply_tile(
                memory, offsets[k + 1] + group * output_size, rows, columns, output_size, matrix, 0, 16, tile, 0, 16
            )
            origin = offsets[k] + _get_group_start(group, shapes, block)
            for j in range(input_size):
                offset = origin + block_entries[j]
                # With fewer than 8 groups the list repeats itself, and the real ones must be written last.
                for t in range(7, -1, -1):
                    memory[np.uint64(offset + block_groups[t])] = tile[np.uint64(16 * t + j)]


@inline_kernel
def _multiply_matrices(
    left: np.ndarray, right: np.ndarray, target: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> None:
    """Set `target` to the product of two flat 16 x 16 matrices. `target` may alias `left`, but not `right`."""
    for origin in range(0, 256, 128):
        _multiply_tile(left, origin, rows, columns, 16, right, 0, 16, target, origin, 16)


@inline_kernel
def _combine_terms(terms: np.ndarray, constant: float, linear: float, square: float, target: np.ndarray) -> None:
    """Set `target` to a linear combination of the three flat 16 x 16 matrices in `terms`."""
    for offset in range(256):
        target[offset] = constant * terms[offset] + linear * terms[256 + offset] + square * terms[512 + offset]


@kernel
def compute_block_matrices(
    first_factors: np.ndarray, terms: np.ndarray, block_of_angle: np.ndarray, angles: np.ndarray, matrices: np.ndarray,
    derivatives: np.ndarray,
) -> None:  # fmt: skip
    """Compute each block's matrix and, unless `derivatives` is empty, its derivative for each of its angles.

    Angle k multiplies block `block_of_angle[k]` from the left by the three `terms[k]` times 1, sin and 1 - cos.
    """
    factor = np.empty(256)
    columns = np.arange(16)
    rows = 16 * columns
    for block in range(len(first_factors)):
        for offset in range(256):
            matrices[block, offset] = first_factors[block, offset]
    for k in range(len(angles)):
        sin = np.sin(angles[k])
        cos = np.cos(angles[k])
        matrix = matrices[block_of_angle[k]]
        if len(derivatives):
            _combine_terms(terms[k], 0.0, cos, sin, factor)
            _multiply_matrices(factor, matrix, derivatives[k], rows, columns)
        _combine_terms(terms[k], 1.0, sin, 1 - cos, factor)
        _multiply_matrices(factor, matrix, factor, rows, columns)
        for offset in range(256):
            matrix[offset] = factor[offset]
    if not len(derivatives):
        return
    # Each derivative still lacks its block's later factors, whose product grows from the identity.
    later = np.zeros(first_factors.shape)
    for block in range(len(first_factors)):
        for offset in range(0, 256, 17):
            later[block, offset] = 1  # The diagonal.
    for k in range(len(angles) - 1, -1, -1):
        _multiply_matrices(later[block_of_angle[k]], derivatives[k], factor, rows, columns)
        for offset in range(256):
            derivatives[k, offset] = factor[offset]
        _combine_terms(terms[k], 1.0, np.sin(angles[k]), 1 - np.cos(angles[k]), factor)
        _multiply_matrices(later[block_of_angle[k]], factor, later[block_of_angle[k]], rows, columns)
