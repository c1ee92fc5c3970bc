"""Pauli transfer matrices on one or two qubits: R[p, q] = Tr(P_p E(P_q)) / 2^n for a channel E.

Each qubit is a base-4 digit of p and q, with the first qubit lowest. The digit is z + 2x, so the order is
I, Z, X, Y. That aside, these equal `quantum_info.PTM`, which takes about five times as long for each step.
"""

from functools import cache
from itertools import product

import numpy as np
from qiskit.quantum_info import Pauli


def compute_transfer_matrix(superoperator: np.ndarray) -> np.ndarray:
    """Return the transfer matrix for the data of a Qiskit `SuperOp`, which acts on stacked columns."""
    basis = _build_pauli_basis(1 if len(superoperator) == 4 else 2)
    return (basis.conj().T @ superoperator @ basis).real / np.sqrt(len(basis))


def compute_unitary_transfer_matrix(unitary: np.ndarray) -> np.ndarray:
    """Return the transfer matrix of rho -> U rho U^dagger. Row p is also the Pauli expansion of U^dagger P_p U."""
    size = len(unitary) ** 2
    return compute_transfer_matrix(np.einsum("ij,kl->ikjl", unitary.conj(), unitary).reshape(size, size))


@cache
def compute_rotation_generator(axes: str) -> np.ndarray:
    """Return G, the transfer matrix of rho -> -i [P, rho] / 2 for the Pauli string P named by `axes`.

    The transfer matrix of exp(-i a P / 2) is 1 + G sin a + G G (1 - cos a).
    """
    pauli = Pauli(axes[::-1]).to_matrix()
    identity = np.eye(len(pauli))
    return compute_transfer_matrix(-0.5j * (np.kron(identity, pauli) - np.kron(pauli.T, identity)))


@cache
def _build_pauli_basis(num_qubits: int) -> np.ndarray:
    labels = map("".join, product("IZXY", repeat=num_qubits))
    return np.array([Pauli(label).to_matrix().T.ravel() for label in labels]).T
