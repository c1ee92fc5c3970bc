"""The input states of a noisy ansatz, which are prepared by a noisy loader or set exactly."""

from abc import ABC, abstractmethod

import numpy as np

from qiskit_qcl.compiled.bits import enumerate_indices
from qiskit_qcl.compiled.kernels import kernel
from qiskit_qcl.compiled.products import compute_inner_products, compute_weighted_sums
from qiskit_qcl.hardware.noise_steps import NoisyCircuit
from qiskit_qcl.simulators.density.program import DensityProgram
from qiskit_qcl.simulators.density.propagation import Propagator, run_passes
from qiskit_qcl.simulators.primitives import compute_chunk_size

DENSITY_CHUNK_BYTES = 2**26


class InitialStates(ABC):
    """The storage of the ansatz's input states, one row each, and their conversion to Pauli vectors."""

    order: list[int]
    """The qubits of the Pauli vectors, from the lowest digit up."""
    chunk_size: int

    @abstractmethod
    def prepare_rows(self, states: np.ndarray) -> np.ndarray:
        """Return one row per state, or per row of the loader's angles if there is a loader."""

    @abstractmethod
    def compute_mixture(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the sum of the Pauli vectors of `rows`, weighted by `weights`."""

    @abstractmethod
    def compute_expectations(self, rows: np.ndarray, observables: np.ndarray) -> np.ndarray:
        """Return the values, (rows, observables), of the `observables` given as Pauli coefficients."""

    def compute_pauli_vector(self, row: np.ndarray) -> np.ndarray:
        """Return the Pauli vector of one row."""
        return self.compute_mixture(row[None], np.ones(1))


class LoadedStates(InitialStates):
    """Input states stored as the Pauli vectors that the noisy loader produces."""

    def __init__(self, circuit: NoisyCircuit) -> None:
        self._angles = circuit.loading.angles
        self._program = DensityProgram(circuit.loading.steps, output_qubits=circuit.body_input_qubits)
        self.order = self._program.order
        self.chunk_size = compute_chunk_size(8 * 4 ** len(self.order), DENSITY_CHUNK_BYTES)

    def prepare_rows(self, states: np.ndarray) -> np.ndarray:
        angles = self._angles(states)
        rows = np.empty((len(states), 4 ** len(self.order)))

        def load_samples(samples: range) -> None:
            for sample in samples:
                rows[sample] = Propagator(self._program, angles[sample]).forward(np.ones(1))

        run_passes(self._program, load_samples, len(states))
        return rows

    def compute_mixture(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return compute_weighted_sums(np.ascontiguousarray(weights[None]), np.ascontiguousarray(rows))[0]

    def compute_expectations(self, rows: np.ndarray, observables: np.ndarray) -> np.ndarray:
        return compute_inner_products(np.ascontiguousarray(rows), observables)

    def compute_pauli_vector(self, row: np.ndarray) -> np.ndarray:
        return row


class ExactStates(InitialStates):
    """Input states stored as state vectors, so that only their sums are as large as a density matrix.

    A Hermitian matrix is held as the sum of its real and imaginary parts. Its Pauli vector is then, up to
    signs, the Walsh-Hadamard transform over i of the entries [i, i ^ x].
    """

    def __init__(self, circuit: NoisyCircuit) -> None:
        self.order = circuit.body_input_qubits
        self._num_qubits = circuit.body.num_qubits
        self._size = 2 ** len(self.order)
        self.chunk_size = compute_chunk_size(16 * 2**self._num_qubits)
        # The string with masks x and z has index digits[z] + 2 digits[x], and a sign that depends on its number of Ys.
        self._digits = enumerate_indices(range(0, 2 * len(self.order), 2))
        self._signs = np.array([1.0, -1.0, -1.0, 1.0])[np.bitwise_count(np.arange(self._size)) % 4]

    def prepare_rows(self, states: np.ndarray) -> np.ndarray:
        """Move the qubits outside the light cone to the highest bits, which splits a state into mixture components."""
        qubit_count = self._num_qubits
        lowest_first = self.order + [qubit for qubit in range(qubit_count) if qubit not in self.order]
        axes = [0, *(qubit_count - qubit for qubit in reversed(lowest_first))]
        return states.reshape(-1, *[2] * qubit_count).transpose(axes).reshape(states.shape)

    def compute_mixture(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        left, right = self._compute_factors(rows)
        matrix = (left * weights[:, None, None]).reshape(-1, self._size).T @ right.reshape(-1, self._size)
        vector = np.empty(matrix.size)
        _convert_basis(matrix, vector, self._digits, self._signs, True)
        return vector

    def compute_expectations(self, rows: np.ndarray, observables: np.ndarray) -> np.ndarray:
        return np.column_stack([self._compute_expectation(rows, observable) for observable in observables])

    def _compute_expectation(self, rows: np.ndarray, observable: np.ndarray) -> np.ndarray:
        matrix = np.empty((self._size, self._size))
        _convert_basis(matrix, observable, self._digits, self._signs, False)
        left, right = self._compute_factors(rows)
        return np.einsum("bpi,bpi->b", (left.reshape(-1, self._size) @ matrix).reshape(left.shape), right)

    def _compute_factors(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return two arrays such that each row's matrix is the sum of the outer products of their vectors."""
        parts = rows.reshape(len(rows), -1, self._size)
        if not np.iscomplexobj(rows):
            return parts, parts
        real, imaginary = parts.real, parts.imag
        return np.hstack([real + imaginary, imaginary - real]), np.hstack([real, imaginary])


@kernel
def _convert_basis(
    matrix: np.ndarray, vector: np.ndarray, digits: np.ndarray, signs: np.ndarray, to_pauli: bool
) -> None:
    """If `to_pauli`, fill `vector` from `matrix`, which is overwritten. Otherwise, apply the transposed map."""
    size = len(matrix)
    if to_pauli:
        _permute_columns_by_xor(matrix)
        _apply_walsh_hadamard(matrix)
    for z in range(size):
        for x in range(size):
            index = np.uint64(digits[z] + 2 * digits[x])
            if to_pauli:
                vector[index] = signs[np.uint64(x & z)] * matrix[z, x]
            else:
                matrix[z, x] = signs[np.uint64(x & z)] * vector[index]
    if not to_pauli:
        _apply_walsh_hadamard(matrix)
        _permute_columns_by_xor(matrix)


@kernel
def _permute_columns_by_xor(matrix: np.ndarray) -> None:
    """Replace entry [i, x] by entry [i, i ^ x], in place. This permutation is its own inverse."""
    for i in range(len(matrix)):
        row = matrix[i].copy()
        for x in range(len(matrix)):
            matrix[i, x] = row[np.uint64(i ^ x)]


@kernel
def _apply_walsh_hadamard(matrix: np.ndarray) -> None:
    """Replace row z by the sum over i of (-1)^popcount(i & z) times row i, in place."""
    stride = 1
    while stride < len(matrix):
        for i in range(len(matrix)):
            if not i & stride:
                upper, lower = matrix[i], matrix[i + stride]
                for x in range(len(matrix)):
                    upper[x], lower[x] = upper[x] + lower[x], upper[x] - lower[x]
        stride *= 2
