"""The generic baseline circuit of West, Sevior and Usman, arXiv:2212.00264."""

from collections.abc import Sequence

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.circuits.families.base import DeepFamily, list_bonds


class Generic(DeepFamily):
    """The model `generic`."""

    layers_on_a_device = 6

    def circuit(self, num_qubits: int, layers: int, topology: str, flips: Sequence[int]) -> QuantumCircuit:
        circuit = QuantumCircuit(num_qubits)
        qubits = range(num_qubits)
        theta = iter(ParameterVector("theta", 3 * num_qubits * layers))
        for _ in range(layers):
            for qubit in qubits:
                circuit.rz(next(theta), qubit)
                circuit.ry(next(theta), qubit)
                circuit.rz(next(theta), qubit)
            for left, right in list_bonds(qubits, "line"):
                circuit.cz(left, right)
        return circuit


def generic(
    num_qubits: int = 8, layers: int = 10, classes: int = 2, *, topology: str = "ring", flips: Sequence[int] = ()
) -> Ansatz:
    """Build the generic circuit of West, Sevior and Usman (arXiv:2212.00264), which has no symmetry.

    Each layer is Rz, Ry, Rz on each qubit and then a chain of CZ gates.

    Args:
        num_qubits: The number of qubits.
        layers: The number of layers.
        classes: The number of classes. Class j reads Z on qubit j.
        topology: "ring", or "line" for a device.
        flips: An encoder's symmetries, which this family ignores.

    Returns:
        The circuit with its observables.

    Raises:
        UsageError: If `topology` is unknown, a size is out of range, or there are too few readouts for `classes`.

    Examples:
        >>> qcl.generic(num_qubits=12, layers=50, classes=10).num_parameters
        1800
    """
    return Generic().build(num_qubits, layers, classes, topology, flips)
