"""Kernels that run a shallow loading circuit for sixteen sets of angles at once, one per SIMD lane.

A program has a row (kind, stride, size, first angle) per step. `stride` is the distance between amplitudes that differ
in the step's lowest qubit, and only the first `size` amplitudes can be non-zero so far. A complex state keeps real and
imaginary parts side by side, as if in one more qubit below the others. Work arrays are float32, of shape (rows, LANES).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qiskit_qcl.compiled.kernels import inline_kernel, kernel
from qiskit_qcl.compiled.simd import VECTOR_BYTES, fill_vector, load_vector, store_vector

LANES = VECTOR_BYTES // 4
RY, RZ, BRICK = range(3)  # A brick is CZ on two neighbours, then Ry on each.


def build_program(num_qubits: int, bonds: Sequence[int], complex_states: bool, is_reordered: bool) -> np.ndarray:
    """Build the program of a brick wall. If `is_reordered`, steps on low qubits run first, on a smaller state."""
    components_per_amplitude = 2 if complex_states else 1
    rotation_kinds = (RY, RZ) if complex_states else (RY,)
    steps = [(kind, qubit, qubit) for qubit in range(num_qubits) for kind in rotation_kinds]
    # A step needs all qubits up to the highest that it, or any step that it depends on, acts on.
    highest_qubits = list(range(num_qubits)) if is_reordered else [num_qubits - 1] * num_qubits
    for qubit in bonds:
        highest_qubit = max(highest_qubits[qubit], highest_qubits[qubit + 1])
        highest_qubits[qubit] = highest_qubits[qubit + 1] = highest_qubit
        steps.append((BRICK, qubit, highest_qubit))
        if complex_states:
            steps += [(RZ, qubit, highest_qubit), (RZ, qubit + 1, highest_qubit)]
    kinds, lowest_qubits, required_qubits = np.transpose(steps)
    angle_counts = 1 + (kinds == BRICK)
    strides = components_per_amplitude << lowest_qubits
    sizes = 2 * components_per_amplitude << required_qubits
    first_angles = angle_counts.cumsum() - angle_counts
    return np.column_stack([kinds, strides, sizes, first_angles])[np.argsort(required_qubits, kind="stable")]


@inline_kernel
def load_row(array: np.ndarray, row: int) -> Any:
    """Load `row` of a work array as a SIMD vector."""
    return load_vector(array, row * LANES)


@inline_kernel
def store_row(array: np.ndarray, row: int, value: Any) -> None:
    """Store the SIMD vector `value` in `row` of a work array."""
    store_vector(array, row * LANES, value)


@kernel
def simulate_states(program: np.ndarray, angles: np.ndarray, states: np.ndarray) -> None:
    """Fill the zero-initialised `states` with the double-precision state of each row of `angles`."""
    for sample in range(len(states)):
        state = states[sample]
        state[0] = 1
        for step in range(len(program)):
            kind, stride, size, angle = program[step, 0], program[step, 1], program[step, 2], program[step, 3]
            if kind == BRICK:
                for k in range(size // 4):
                    state[_get_group_start(k, stride, 4) + 3 * stride] *= -1
            for qubit_offset in range(2 if kind == BRICK else 1):
                cos, sin = np.cos(angles[sample, angle] / 2), np.sin(angles[sample, angle] / 2)
                for k in range(size // 2):
                    i, j = _get_rotation_pair(kind, stride << qubit_offset, k)
                    state[i], state[j] = _rotate_pair(cos, sin, state[i], state[j])
                angle += 1


@kernel
def compute_loss_and_gradient(
    program: np.ndarray,
    target: np.ndarray,
    angles: np.ndarray,
    work: tuple[np.ndarray, ...],
    loss: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Fill `loss` with -log(fidelity) and `gradient` with its gradient, by one forward and one adjoint pass.

    The overlap's real and imaginary parts are the dot products of the state with `target[0]` and `target[1]`.
    """
    state, adjoint, trig_table, overlap = work
    _compute_half_angle_table(angles, trig_table)
    _run_forward_pass(program, trig_table, state)
    real = imaginary = fill_vector(state, 0)
    for i in range(len(state)):
        real = real + load_row(target[0], i) * load_row(state, i)
        imaginary = imaginary + load_row(target[1], i) * load_row(state, i)
    store_row(overlap, 0, real)
    store_row(overlap, 1, imaginary)
    for lane in range(LANES):
        fidelity = overlap[0, lane] ** 2 + overlap[1, lane] ** 2 + 1e-20
        loss[lane] = -np.log(fidelity)
        overlap[0, lane] /= -fidelity
        overlap[1, lane] /= -fidelity
    real, imaginary = load_row(overlap, 0), load_row(overlap, 1)
    for i in range(len(state)):
        store_row(adjoint, i, load_row(target[0], i) * real + load_row(target[1], i) * imaginary)
    _run_adjoint_pass(program, trig_table, state, adjoint, gradient)


@inline_kernel
def _rotate_pair(cos: Any, sin: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return cos * a - sin * b, cos * b + sin * a


@inline_kernel
def _get_group_start(k: int, stride: int, group_size: int) -> int:
    """Return the first index of the k-th group of amplitudes `stride` apart: k with a zero bit inserted per qubit."""
    high_bits = k & -stride  # k - k % stride, as the stride is a power of two.
    return k + (group_size - 1) * high_bits


@inline_kernel
def _get_rotation_pair(kind: int, stride: int, k: int) -> tuple[int, int]:
    """Return the k-th index pair that a gate rotates. Rz rotates imaginary to real, or back if its qubit is 1."""
    if kind != RZ:
        first = _get_group_start(k, stride, 2)
        return first, first + stride
    real, imaginary = 2 * k, 2 * k + 1
    return (real, imaginary) if real & stride else (imaginary, real)


@inline_kernel
def _load_four_rows(array: np.ndarray, i: int, stride: int) -> tuple[Any, Any, Any, Any]:
    return (
        load_row(array, i),
        load_row(array, i + stride),
        load_row(array, i + 2 * stride),
        load_row(array, i + 3 * stride),
    )


@inline_kernel
def _store_four_rows(array: np.ndarray, i: int, stride: int, a: Any, b: Any, c: Any, d: Any) -> None:
    store_row(array, i, a)
    store_row(array, i + stride, b)
    store_row(array, i + 2 * stride, c)
    store_row(array, i + 3 * stride, d)


@inline_kernel
def _compute_half_angle_table(angles: np.ndarray, trig_table: np.ndarray) -> None:
    """Fill `trig_table` with three rows per angle: the cosine, sine and tangent of half the angle.

    A Taylor series of the quarter angle is used, because the library's sine would cost as much as all the gates.
    """
    one = np.float32(1)
    for row in range(len(angles)):
        for lane in range(LANES):
            periods = angles[row, lane] * np.float32(0.25 / np.pi)
            trig_table[3 * row, lane] = (periods - np.rint(periods)) * np.float32(np.pi)
    for row in range(len(angles)):
        x = load_row(trig_table, 3 * row)
        cos = sin = fill_vector(trig_table, one)
        for k in range(12, 0, -2):
            cos = fill_vector(trig_table, one) - x * x * fill_vector(trig_table, 1 / (k * (k - 1))) * cos
            sin = fill_vector(trig_table, one) - x * x * fill_vector(trig_table, 1 / (k * (k + 1))) * sin
        sin = sin * x
        store_row(trig_table, 3 * row, cos * cos - sin * sin)
        store_row(trig_table, 3 * row + 1, (cos + cos) * sin)
    for row in range(0, len(trig_table), 3):
        for lane in range(LANES):
            cos = trig_table[row, lane] if trig_table[row, lane] else np.float32(1e-9)
            trig_table[row, lane], trig_table[row + 2, lane] = cos, trig_table[row + 1, lane] / cos


@inline_kernel
def _load_brick_factors(trig_table: np.ndarray, angle: int) -> tuple[Any, Any, Any]:
    """Return the lower Ry's tangent, and the upper Ry's cosine and sine scaled by the lower Ry's cosine."""
    # Moving the lower cosine into the upper rotation saves a quarter of the arithmetic.
    scale = load_row(trig_table, 3 * angle)
    return (
        load_row(trig_table, 3 * angle + 2),
        scale * load_row(trig_table, 3 * angle + 3),
        scale * load_row(trig_table, 3 * angle + 4),
    )


@inline_kernel
def _run_forward_pass(program: np.ndarray, trig_table: np.ndarray, state: np.ndarray) -> None:
    """Fill `state` with the state that `program` prepares from |0...0> in each lane."""
    for i in range(len(state)):
        store_row(state, i, fill_vector(state, i == 0))
    for step in range(len(program)):
        kind, stride, size, angle = program[step, 0], program[step, 1], program[step, 2], program[step, 3]
        if kind == BRICK:
            tan, cos, sin = _load_brick_factors(trig_table, angle)
            for k in range(size // 4):
                i = _get_group_start(k, stride, 4)
                a, b, c, d = _load_four_rows(state, i, stride)
                a, b, c, d = a - tan * b, b + tan * a, c + tan * d, tan * c - d
                a, c = _rotate_pair(cos, sin, a, c)
                b, d = _rotate_pair(cos, sin, b, d)
                _store_four_rows(state, i, stride, a, b, c, d)
        else:
            cos, sin = load_row(trig_table, 3 * angle), load_row(trig_table, 3 * angle + 1)
            for k in range(size // 2):
                i, j = _get_rotation_pair(kind, stride, k)
                a, b = _rotate_pair(cos, sin, load_row(state, i), load_row(state, j))
                store_row(state, i, a)
                store_row(state, j, b)


@inline_kernel
def _undo_brick(array: np.ndarray, i: int, stride: int, amplitudes: tuple, factors: tuple) -> None:
    """Apply the inverse of a brick to four `amplitudes`, and store them in `array` from row `i`."""
    a, b, c, d = amplitudes
    tan, cos, sin = factors
    c, a = _rotate_pair(cos, sin, c, a)
    d, b = _rotate_pair(cos, sin, d, b)
    _store_four_rows(array, i, stride, a + tan * b, b - tan * a, c + tan * d, tan * c - d)


@inline_kernel
def _run_adjoint_pass(
    program: np.ndarray, trig_table: np.ndarray, state: np.ndarray, adjoint: np.ndarray, gradient: np.ndarray
) -> None:
    """Undo `program` on `state` and `adjoint`, storing the derivative for each angle in `gradient`."""
    for step in range(len(program) - 1, -1, -1):
        kind, stride, size, angle = program[step, 0], program[step, 1], program[step, 2], program[step, 3]
        lower_gradient = upper_gradient = fill_vector(state, 0)
        if kind == BRICK:
            factors = _load_brick_factors(trig_table, angle)
            for k in range(size // 4):
                i = _get_group_start(k, stride, 4)
                a, b, c, d = _load_four_rows(state, i, stride)
                e, f, g, h = _load_four_rows(adjoint, i, stride)
                lower_gradient = lower_gradient + f * a - e * b + h * c - g * d
                upper_gradient = upper_gradient + g * a - e * c + h * b - f * d
                _undo_brick(state, i, stride, (a, b, c, d), factors)
                _undo_brick(adjoint, i, stride, (e, f, g, h), factors)
            store_row(gradient, angle + 1, upper_gradient)
        else:
            cos, sin = load_row(trig_table, 3 * angle), load_row(trig_table, 3 * angle + 1)
            for k in range(size // 2):
                i, j = _get_rotation_pair(kind, stride, k)
                lower_gradient = (
                    lower_gradient
                    + load_row(adjoint, j) * load_row(state, i)
                    - load_row(adjoint, i) * load_row(state, j)
                )
                for array in (state, adjoint):
                    b, a = _rotate_pair(cos, sin, load_row(array, j), load_row(array, i))
                    store_row(array, i, a)
                    store_row(array, j, b)
        store_row(gradient, angle, lower_gradient)
