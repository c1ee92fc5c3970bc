"""The hardware-efficient ansatz of Jiang, Lu and Deng, arXiv:2108.02786."""

from collections.abc import Sequence
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.circuits.families.base import Family, list_bonds
from qiskit_qcl.settings.values import Settings


class HardwareEfficient(Family):
    """The model `hea`."""

    layers = 10
    layers_on_a_device = 7

    def circuit(self, num_qubits: int, layers: int, topology: str, flips: Sequence[int]) -> QuantumCircuit:
        circuit = QuantumCircuit(num_qubits)
        qubits = range(num_qubits)
        theta = iter(ParameterVector("theta", num_qubits * (3 * layers + 1)))
        for qubit in qubits:
            circuit.rx(next(theta), qubit)
            circuit.rz(next(theta), qubit)
        for layer in range(layers):
            for control, target in list_bonds(qubits, topology):
                circuit.cx(control, target)
            for qubit in qubits:
                circuit.rz(next(theta), qubit)
                circuit.rx(next(theta), qubit)
                # An Rz just before the measurement has no effect.
                if layer < layers - 1:
                    circuit.rz(next(theta), qubit)
        return circuit

    # Shot noise requires wide margins, which the shallow circuit reaches only with more and larger steps.
    def defaults(self, settings: Settings, classes: int) -> dict[str, Any]:
        defaults = super().defaults(settings, classes)
        if settings.device:
            defaults["steps"] = 1000
        return defaults

    def learning_rate(self, settings: Settings, depth: float) -> float:
        return 0.05 if settings.device else super().learning_rate(settings, depth)


def hardware_efficient(
    num_qubits: int = 8, layers: int = 10, classes: int = 2, *, topology: str = "ring", flips: Sequence[int] = ()
) -> Ansatz:
    """Build the hardware-efficient circuit of Jiang, Lu and Deng (arXiv:2108.02786).

    Rx and Rz on each qubit come first. Each layer is a ring of CNOTs and then Rz, Rx, Rz on each qubit.

    Args:
        num_qubits: The number of qubits.
        layers: The number of layers.
        classes: The number of classes. Class j reads Z on qubit j. Two classes share one observable.
        topology: "ring", or "line" for a device.
        flips: An encoder's symmetries, which this family ignores.

    Returns:
        The circuit with its observables.

    Raises:
        UsageError: If `topology` is unknown, a size is out of range, or there are too few readouts for `classes`.

    Examples:
        >>> qcl.hardware_efficient(num_qubits=8, layers=10).num_parameters
        248
    """
    return HardwareEfficient().build(num_qubits, layers, classes, topology, flips)
