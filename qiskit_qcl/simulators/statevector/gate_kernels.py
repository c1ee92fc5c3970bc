"""The forward and inverse form of each operation on a tile, for inlining into the stage kernels.

A tile holds one vector of columns. Each of its rows is the real and the imaginary vector of the state and, in the
backward pass, those of the adjoint state. Undoing a gate also adds its overlaps, Im <adjoint| X, Y, Z |state>, to
`sums`.

`quaternions` has shape (slots, 4), or (slots, 4, lanes) if each lane has separate angles. Numba compiles each form
separately, so the tests of `ndim` are free.
"""

from typing import Any

import numpy as np

from qiskit_qcl.compiled.kernels import inline_kernel
from qiskit_qcl.compiled.simd import count_lanes, fill_vector, load_vector, store_vector
from qiskit_qcl.simulators.statevector.su2 import GENERAL, X

Complex = tuple[Any, Any]
Vectors = tuple[Any, ...]
# A GENERAL matrix divided by its w, which saves a quarter of the arithmetic. The caller keeps track of the factor.
_DIVIDED = -1


@inline_kernel
def load_complex(tile: np.ndarray, index: int) -> Complex:
    """Return the vector of real parts at `index`, and the vector of imaginary parts that follows it."""
    return load_vector(tile, index), load_vector(tile, index + count_lanes(tile))


@inline_kernel
def store_complex(tile: np.ndarray, index: int, value: Complex) -> None:
    """Store the real and the imaginary vector of `value` at `index`."""
    store_vector(tile, index, value[0])
    store_vector(tile, index + count_lanes(tile), value[1])


@inline_kernel
def _apply_quaternion(kind: int, quaternion: Vectors, a: Complex, b: Complex) -> tuple[Complex, Complex]:
    """Return (w - i(xX + yY + zZ)) (a, b). `kind` is a constant at each call site, so its branches are eliminated."""
    w, x, y, z = quaternion
    a_re, a_im, b_re, b_im = a[0], a[1], b[0], b[1]
    if kind != _DIVIDED:
        a_re, a_im, b_re, b_im = w * a_re, w * a_im, w * b_re, w * b_im
    a_re, a_im, b_re, b_im = a_re + x * b[1], a_im - x * b[0], b_re + x * a[1], b_im - x * a[0]
    if kind != X:
        a_re, a_im, b_re, b_im = a_re - y * b[0], a_im - y * b[1], b_re + y * a[0], b_im + y * a[1]
        a_re, a_im, b_re, b_im = a_re + z * a[1], a_im - z * a[0], b_re - z * b[1], b_im + z * b[0]
    return (a_re, a_im), (b_re, b_im)


@inline_kernel
def _accumulate_overlaps(kind: int, overlaps: Vectors, a: Complex, b: Complex, c: Complex, d: Complex) -> Vectors:
    """Return `overlaps` plus those of the state's pair (a, b) and the adjoint state's pair (c, d)."""
    x, y, z = overlaps
    x = x + c[0] * b[1] - c[1] * b[0] + d[0] * a[1] - d[1] * a[0]
    if kind != X:
        y = y - c[0] * b[0] - c[1] * b[1] + d[0] * a[0] + d[1] * a[1]
        z = z + c[0] * a[1] - c[1] * a[0] - d[0] * b[1] + d[1] * b[0]
    return x, y, z


@inline_kernel
def _add_overlaps(sums: np.ndarray, slot: int, overlaps: Vectors, scale: float) -> None:
    index = 3 * slot * count_lanes(sums)
    lanes = count_lanes(sums)
    factor = fill_vector(sums, scale * scale)
    store_vector(sums, index, load_vector(sums, index) + factor * overlaps[0])
    store_vector(sums, index + lanes, load_vector(sums, index + lanes) + factor * overlaps[1])
    store_vector(sums, index + 2 * lanes, load_vector(sums, index + 2 * lanes) + factor * overlaps[2])


@inline_kernel
def _load_quaternion(tile: np.ndarray, quaternions: np.ndarray, slot: int, factor: float) -> Vectors:
    """Return the slot's quaternion as vectors, with x, y and z multiplied by `factor`. -1 gives the inverse."""
    if quaternions.ndim == 3:
        lanes = count_lanes(tile)
        factor_vector = fill_vector(tile, factor)
        (w, x), (y, z) = load_complex(quaternions, 4 * lanes * slot), load_complex(quaternions, (4 * slot + 2) * lanes)
        return w, factor_vector * x, factor_vector * y, factor_vector * z
    x, y, z = factor * quaternions[slot, 1], factor * quaternions[slot, 2], factor * quaternions[slot, 3]
    return fill_vector(tile, quaternions[slot, 0]), fill_vector(tile, x), fill_vector(tile, y), fill_vector(tile, z)


@inline_kernel
def apply_pairs(tile: np.ndarray, rows: np.ndarray, quaternions: np.ndarray, slot: int) -> None:
    """Multiply each pair of rows by the slot's matrix."""
    quaternion = _load_quaternion(tile, quaternions, slot, 1.0)
    stride = 2 * count_lanes(tile)
    for pair in range(len(rows) // 2):
        low, high = rows[2 * pair] * stride, rows[2 * pair + 1] * stride
        a, b = _apply_quaternion(GENERAL, quaternion, load_complex(tile, low), load_complex(tile, high))
        store_complex(tile, low, a)
        store_complex(tile, high, b)


@inline_kernel
def undo_pairs(
    kind: int, tile: np.ndarray, rows: np.ndarray, quaternions: np.ndarray, slot: int, sums: np.ndarray, scale: float
) -> None:
    """Invert `apply_pairs` on the state (a, b) and on the adjoint state (c, d), which is the second half of a row."""
    quaternion = _load_quaternion(tile, quaternions, slot, -1.0)
    adjoint_offset = 2 * count_lanes(tile)
    zero = fill_vector(tile, 0.0)
    # Two sets of accumulators alternate, which shortens the dependency chain of the additions.
    overlaps = other_overlaps = zero, zero, zero
    for pair in range(len(rows) // 2):
        low, high = rows[2 * pair] * 2 * adjoint_offset, rows[2 * pair + 1] * 2 * adjoint_offset
        a, b, c, d = (
            load_complex(tile, low),
            load_complex(tile, high),
            load_complex(tile, low + adjoint_offset),
            load_complex(tile, high + adjoint_offset),
        )
        other_overlaps, overlaps = _accumulate_overlaps(kind, overlaps, a, b, c, d), other_overlaps
        a, b = _apply_quaternion(kind, quaternion, a, b)
        c, d = _apply_quaternion(kind, quaternion, c, d)
        store_complex(tile, low, a)
        store_complex(tile, low + adjoint_offset, c)
        store_complex(tile, high, b)
        store_complex(tile, high + adjoint_offset, d)
    _add_overlaps(
        sums,
        slot,
        (overlaps[0] + other_overlaps[0], overlaps[1] + other_overlaps[1], overlaps[2] + other_overlaps[2]),
        scale,
    )


@inline_kernel
def _get_quad_indices(rows: np.ndarray, index: int, stride: int) -> tuple[int, int, int, int]:
    start = np.uint32(4 * index)
    return rows[start] * stride, rows[start + 1] * stride, rows[start + 2] * stride, rows[start + 3] * stride


@inline_kernel
def _read_quad(tile: np.ndarray, indices: tuple[int, ...], offset: int) -> Vectors:
    a, b, c, d = indices
    return (
        load_complex(tile, a + offset),
        load_complex(tile, b + offset),
        load_complex(tile, c + offset),
        load_complex(tile, d + offset),
    )


@inline_kernel
def _write_quad(tile: np.ndarray, indices: tuple[int, ...], offset: int, values: Vectors) -> None:
    store_complex(tile, indices[0] + offset, values[0])
    store_complex(tile, indices[1] + offset, values[1])
    store_complex(tile, indices[2] + offset, values[2])
    store_complex(tile, indices[3] + offset, values[3])


@inline_kernel
def _load_quad_quaternions(
    kind: int, tile: np.ndarray, quaternions: np.ndarray, first_slot: int, second_slot: int, sign: float
) -> tuple[Vectors, Vectors, Vectors]:
    if kind == X:
        first_quaternion, second_quaternion = (
            _load_quaternion(tile, quaternions, first_slot, sign),
            _load_quaternion(tile, quaternions, second_slot, sign),
        )
        return first_quaternion, second_quaternion, _load_quaternion(tile, quaternions, second_slot + 1, sign)
    second_quaternion = _load_quaternion(
        tile, quaternions, second_slot, sign / get_divisor(tile, quaternions, second_slot)
    )
    return (
        _load_quaternion(tile, quaternions, first_slot, sign / get_divisor(tile, quaternions, first_slot)),
        second_quaternion,
        second_quaternion,
    )


@inline_kernel
def get_divisor(tile: np.ndarray, quaternions: np.ndarray, slot: int) -> float:
    """Return the slot's w, clamped away from zero by less than the rounding error, or 1 for per-lane angles."""
    if quaternions.ndim == 3:
        return 1.0
    min_magnitude = 1e-17 if tile.itemsize == 8 else 1e-8
    return quaternions[slot, 0] if abs(quaternions[slot, 0]) > min_magnitude else min_magnitude


@inline_kernel
def _select_matrix_form(kind: int, quaternions: np.ndarray) -> int:
    return _DIVIDED if kind == GENERAL and quaternions.ndim == 2 else kind


@inline_kernel
def apply_quads(
    kind: int, tile: np.ndarray, rows: np.ndarray, quaternions: np.ndarray, first_slot: int, second_slot: int
) -> None:
    """Apply two gates in one pass, which halves the stores.

    The first gate mixes rows 0, 1 and rows 2, 3 of each quad. The second mixes rows 0, 2 and rows 1, 3. For kind X, the
    second gate has two subspaces. GENERAL gates have one, and the result is divided by `get_divisor` of both.
    """
    form = _select_matrix_form(kind, quaternions)
    first_quaternion, second_quaternion, third_quaternion = _load_quad_quaternions(
        kind, tile, quaternions, first_slot, second_slot, 1.0
    )
    for index in range(len(rows) // 4):
        indices = _get_quad_indices(rows, index, 2 * count_lanes(tile))
        a, b, c, d = _read_quad(tile, indices, 0)
        (a, b), (c, d) = (
            _apply_quaternion(form, first_quaternion, a, b),
            _apply_quaternion(form, first_quaternion, c, d),
        )
        (a, c), (b, d) = (
            _apply_quaternion(form, second_quaternion, a, c),
            _apply_quaternion(form, third_quaternion, b, d),
        )
        _write_quad(tile, indices, 0, (a, b, c, d))


@inline_kernel
def undo_quads(
    kind: int,
    tile: np.ndarray,
    rows: np.ndarray,
    quaternions: np.ndarray,
    first_slot: int,
    second_slot: int,
    sums: np.ndarray,
    scale: float,
) -> None:
    """Invert `apply_quads` on the state (a, b, c, d) and on the adjoint state (e, f, g, h)."""
    form = _select_matrix_form(kind, quaternions)
    adjoint_offset = 2 * count_lanes(tile)
    zero = fill_vector(tile, 0.0)
    first_quaternion, second_quaternion, third_quaternion = _load_quad_quaternions(
        kind, tile, quaternions, first_slot, second_slot, -1.0
    )
    first_overlaps = extra_first_overlaps = second_overlaps = third_overlaps = zero, zero, zero
    for index in range(len(rows) // 4):
        indices = _get_quad_indices(rows, index, 2 * adjoint_offset)
        (a, b, c, d), (e, f, g, h) = _read_quad(tile, indices, 0), _read_quad(tile, indices, adjoint_offset)
        second_overlaps = _accumulate_overlaps(kind, second_overlaps, a, c, e, g)
        if kind == X:
            third_overlaps = _accumulate_overlaps(kind, third_overlaps, b, d, f, h)
        else:
            second_overlaps = _accumulate_overlaps(kind, second_overlaps, b, d, f, h)
        (a, c), (e, g) = (
            _apply_quaternion(form, second_quaternion, a, c),
            _apply_quaternion(form, second_quaternion, e, g),
        )
        (b, d), (f, h) = (
            _apply_quaternion(form, third_quaternion, b, d),
            _apply_quaternion(form, third_quaternion, f, h),
        )
        first_overlaps = _accumulate_overlaps(kind, first_overlaps, a, b, e, f)
        if kind == X:
            extra_first_overlaps = _accumulate_overlaps(kind, extra_first_overlaps, c, d, g, h)
        else:
            first_overlaps = _accumulate_overlaps(kind, first_overlaps, c, d, g, h)
        _write_quad(
            tile,
            indices,
            0,
            _apply_quaternion(form, first_quaternion, a, b) + _apply_quaternion(form, first_quaternion, c, d),
        )
        _write_quad(
            tile,
            indices,
            adjoint_offset,
            _apply_quaternion(form, first_quaternion, e, f) + _apply_quaternion(form, first_quaternion, g, h),
        )
    _add_overlaps(sums, second_slot, second_overlaps, scale)
    if kind == GENERAL:
        _add_overlaps(sums, first_slot, first_overlaps, scale * get_divisor(tile, quaternions, second_slot))
    else:
        _add_overlaps(sums, second_slot + 1, third_overlaps, scale)
        _add_overlaps(sums, first_slot, (first_overlaps[0] + extra_first_overlaps[0], zero, zero), scale)


@inline_kernel
def _multiply_complex(tile: np.ndarray, number: complex, is_backward: bool, value: Complex) -> Complex:
    real, imaginary = fill_vector(tile, number.real), fill_vector(tile, -number.imag if is_backward else number.imag)
    return real * value[0] - imaginary * value[1], real * value[1] + imaginary * value[0]


@inline_kernel
def apply_phases(tile: np.ndarray, rows: np.ndarray, phases: np.ndarray, is_backward: bool) -> None:
    """Multiply each row by its phase. If `is_backward`, multiply both states by the conjugate."""
    state_count = 1 + is_backward
    row_stride = 2 * count_lanes(tile)
    for index in range(len(rows)):
        for state in range(state_count):
            offset = (rows[index] * state_count + state) * row_stride
            store_complex(tile, offset, _multiply_complex(tile, phases[index], is_backward, load_complex(tile, offset)))


@inline_kernel
def apply_dense(
    tile: np.ndarray, scratch_offset: int, rows: np.ndarray, matrix: np.ndarray, group_size: int, is_backward: bool
) -> None:
    """Multiply each `group_size` rows by the flat `matrix`. If `is_backward`, multiply both states by its inverse."""
    state_count = 1 + is_backward
    row_stride = 2 * count_lanes(tile)
    for start in range(0, len(rows), group_size):
        for state in range(state_count):
            for j in range(group_size):
                store_complex(
                    tile,
                    scratch_offset + j * row_stride,
                    load_complex(tile, (rows[start + j] * state_count + state) * row_stride),
                )
            for i in range(group_size):
                real = imaginary = fill_vector(tile, 0.0)
                for j in range(group_size):
                    entry = matrix[j * group_size + i if is_backward else i * group_size + j]
                    term = _multiply_complex(
                        tile, entry, is_backward, load_complex(tile, scratch_offset + j * row_stride)
                    )
                    real, imaginary = real + term[0], imaginary + term[1]
                store_complex(tile, (rows[start + i] * state_count + state) * row_stride, (real, imaginary))
