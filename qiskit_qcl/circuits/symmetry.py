"""Symmetries as Pauli X strings, each given by its bit mask, and checks that a model commutes with them."""

from collections.abc import Iterable, Sequence

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Operation

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.circuits.bit_masks import restrict_mask
from qiskit_qcl.circuits.gate_names import compute_generic_matrix
from qiskit_qcl.circuits.lowering import MAX_MATRIX_QUBITS, Rotation, lower_gate
from qiskit_qcl.errors import UsageError


def is_flip_invariant(z_mask: int, flips: Iterable[int]) -> bool:
    """Return whether a Pauli string commutes with all `flips`: `z_mask` overlaps each in an even number of qubits."""
    return all((z_mask & flip).bit_count() % 2 == 0 for flip in flips)


def check_symmetry(ansatz: Ansatz, flips: Sequence[int]) -> None:
    """Check that the model gives an image and its mirror image the same output.

    Mirroring applies a string of X gates, F, to the encoded state. If every gate and every observable commutes with F,
    then <ψ| F U† O U F |ψ> = <ψ| U† O U |ψ>: the reflection equivariance of West, Sevior and Usman (2023).

    Args:
        ansatz: The model to check, gate by gate.
        flips: A bit mask for each symmetry, with bit q set where F has an X on qubit q, as in `Encoder.flips`.

    Raises:
        UsageError: If a gate or an observable does not commute with `flips`. The message names the first one.

    Examples:
        >>> import qiskit_qcl as qcl
        >>> check_symmetry(qcl.reqnn(num_qubits=2, layers=1, classes=1), flips=[0b11])
        >>> check_symmetry(qcl.hardware_efficient(num_qubits=2, layers=1), flips=[0b11])
        Traceback (most recent call last):
        qiskit_qcl.errors.UsageError: gate 1, 'rz' on qubits [0], breaks the symmetry
    """
    _check_gates(ansatz.circuit, range(ansatz.num_qubits), flips, "")
    for term in ansatz.terms:
        if term.coefficient and not is_flip_invariant(term.z, flips):
            labels = " + ".join(ansatz.observables[term.observable].paulis.to_labels())
            raise UsageError(f"observable {term.observable} ({labels}) breaks the symmetry")


def _check_gates(circuit: QuantumCircuit, qubit_indices: Sequence[int], flips: Sequence[int], context: str) -> None:
    """Check each gate of `circuit`, whose k-th qubit is `qubit_indices[k]`. `context` names the enclosing gate."""
    for gate_index, instruction in enumerate(circuit.data):
        qubits = tuple(qubit_indices[circuit.find_bit(qubit).index] for qubit in instruction.qubits)
        gate = instruction.operation
        steps = lower_gate(gate, qubits)
        if all(isinstance(step, Rotation) and is_flip_invariant(step.masks[1], flips) for step in steps):
            continue
        if len(qubits) > MAX_MATRIX_QUBITS and getattr(gate, "definition", None):
            _check_gates(gate.definition, qubits, flips, f" inside '{gate.name}'")
        elif not _is_matrix_flip_invariant(gate, qubits, flips):
            raise UsageError(f"gate {gate_index}{context}, '{gate.name}' on qubits {list(qubits)}, breaks the symmetry")


def _is_matrix_flip_invariant(gate: Operation, qubits: tuple[int, ...], flips: Sequence[int]) -> bool:
    """Return whether the matrix of `gate`, at generic angles, commutes with all `flips` up to a sign."""
    # A gate can preserve the symmetry even if the steps of its decomposition do not.
    matrix = compute_generic_matrix(gate)
    for flip in flips:
        # X gates take the basis state k to k XOR their mask.
        permutation = np.arange(len(matrix)) ^ restrict_mask(flip, qubits)
        flipped_matrix = matrix[np.ix_(permutation, permutation)]
        # A sign is a global phase, which is unobservable.
        if not (np.allclose(flipped_matrix, matrix) or np.allclose(flipped_matrix, -matrix)):
            return False
    return True
