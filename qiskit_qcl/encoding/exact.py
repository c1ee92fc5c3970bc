"""The exact loader: 2^n - n - 1 two-qubit gates for any state, real or complex.

The angles come from running the circuit backwards, returning one qubit at a time to |0>. For each value of
the k qubits above it, that qubit holds some vector. Take the two vectors that differ in the top control: once
their bisector on the Bloch sphere points along z, one CZ makes them equal. Rotating the bisectors to z, and
then the merged vectors, gives two subproblems with one control fewer, so 2^k - 1 CZs.
"""

import numpy as np
from numpy.typing import ArrayLike

from qiskit_qcl.compiled.kernels import inline_kernel, kernel, run_in_threads
from qiskit_qcl.encoding.base import Loader

Pair = tuple[complex, complex]


class ExactLoader(Loader):
    """Prepares one qubit after another, from the highest, by a gate that is uniformly controlled by those above."""

    name = "exact"

    def __init__(self, num_qubits: int, complex_states: bool = False) -> None:
        super().__init__(num_qubits, complex_states)
        self.cnots = 2**num_qubits - num_qubits - 1

    def angles(self, states: ArrayLike) -> np.ndarray:
        residuals = self._validate_states(states).astype(np.complex128, copy=False)
        state_count, dimension = residuals.shape
        angles = np.empty((state_count, dimension - 1, 2))
        run_in_threads(
            lambda start, stop: _compute_disentangling_angles(
                residuals[start:stop], self.complex_states, angles[start:stop]
            ),
            state_count,
            seconds=2e-7 * residuals.size,
        )
        if not self.complex_states:
            return angles[:, :, 0].copy()
        return np.column_stack([-2 * np.angle(residuals[:, 0]), angles.reshape(state_count, 2 * dimension - 2)])

    def prepared(self, states: ArrayLike) -> np.ndarray:
        return self._validate_states(states)

    def infidelity(self, states: ArrayLike) -> np.ndarray:
        return np.zeros(len(self._validate_states(states)))

    @property
    def _gates(self) -> list[tuple]:
        # Rz on |0> sets the global phase, and costs no pulse.
        gates: list[tuple] = [("rz", self.num_qubits - 1)] if self.complex_states else []
        for control_count, target in enumerate(reversed(range(self.num_qubits))):
            gates += self._list_rotations(target)
            for step in range(1, 2**control_count):
                # Controls follow the Gray code: the one that changes is at the step's lowest set bit.
                control = target + (step & -step).bit_length()
                gates += [("cz", control, target), *self._list_rotations(target)]
        return gates


@inline_kernel
def _normalize_pair(a: complex, b: complex) -> Pair:
    """Return (a, b) normalised to a unit vector, or (1, 0) if its norm is negligible."""
    squared_norm = a.real**2 + a.imag**2 + b.real**2 + b.imag**2
    if squared_norm < 1e-200:
        return 1 + 0j, 0j
    scale = 1 / np.sqrt(squared_norm)
    return a * scale, b * scale


@inline_kernel
def _compute_bisector(u: np.ndarray, v: np.ndarray) -> Pair:
    """Return the Bloch-sphere midpoint of `u` and `v`: their sum, with `v` phased to a real positive overlap."""
    phase, _ = _normalize_pair(np.conj(v[0]) * u[0] + np.conj(v[1]) * u[1], 0j)
    return _normalize_pair(u[0] + phase * v[0], u[1] + phase * v[1])


@kernel
def _compute_disentangling_angles(states: np.ndarray, is_complex: bool, angles: np.ndarray) -> None:
    """Fill `angles` with each gate's Ry and Rz angle, leaving each state's global phase in its first amplitude.

    The recursion is unrolled. A subproblem with d controls uses rows 2^d to 2^(d+1) of each work array: its
    `vectors`, the `unitaries` that solve it, and the `sibling_unitaries` that solved its sibling.
    """
    dimension = states.shape[1]
    vectors = np.empty((dimension, 2), np.complex128)
    unitaries = np.empty((dimension, 2, 2), np.complex128)
    sibling_unitaries = np.empty((dimension, 2, 2), np.complex128)
    for sample in range(len(states)):
        state = states[sample]
        leaf_count = dimension // 2
        while leaf_count:
            for j in range(leaf_count):
                vectors[leaf_count + j, 0], vectors[leaf_count + j, 1] = _normalize_pair(state[2 * j], state[2 * j + 1])
            width = leaf_count
            for leaf in range(leaf_count):
                # Descend to a subproblem without controls, which one gate solves.
                while width > 1:
                    width //= 2
                    for j in range(width, 2 * width):
                        vectors[j, 0], vectors[j, 1] = _compute_bisector(vectors[j + width], vectors[j + 2 * width])
                a, b = vectors[1, 0], vectors[1, 1]
                if is_complex:
                    half_polar, phase = np.arctan2(abs(b), abs(a)), np.angle(b * np.conj(a))
                else:
                    half_polar, phase = np.arctan2(b.real, a.real), 0.0
                angles[sample, 2 * leaf_count - 2 - leaf, 0] = 2 * half_polar
                angles[sample, 2 * leaf_count - 2 - leaf, 1] = phase
                half_phase = np.exp(0.5j * phase)
                unitaries[1, 0, 0], unitaries[1, 0, 1] = (
                    np.cos(half_polar) * half_phase,
                    np.sin(half_polar) * np.conj(half_phase),
                )
                unitaries[1, 1, 0], unitaries[1, 1, 1] = -np.conj(unitaries[1, 0, 1]), np.conj(unitaries[1, 0, 0])
                # Ascend through each subproblem that this completes, joining its halves around the CZ.
                while leaf & width:
                    for j in range(width, 2 * width):
                        for row in range(2):
                            for column in range(2):
                                even_term = unitaries[j, row, 0] * sibling_unitaries[j, 0, column]
                                odd_term = unitaries[j, row, 1] * sibling_unitaries[j, 1, column]
                                unitaries[j + width, row, column] = even_term + odd_term
                                unitaries[j + 2 * width, row, column] = even_term - odd_term
                    width *= 2
                # Start the second half of the next subproblem, with its merged vectors.
                if width < leaf_count:
                    for j in range(width, 2 * width):
                        a, b = vectors[j + width, 0], vectors[j + width, 1]
                        for row in range(2):
                            sibling_unitaries[j, row, 0], sibling_unitaries[j, row, 1] = (
                                unitaries[j, row, 0],
                                unitaries[j, row, 1],
                            )
                            vectors[j, row] = unitaries[j, row, 0] * a + unitaries[j, row, 1] * b
            for j in range(leaf_count):
                state[j] = (
                    unitaries[leaf_count + j, 0, 0] * state[2 * j] + unitaries[leaf_count + j, 0, 1] * state[2 * j + 1]
                )
            leaf_count //= 2
