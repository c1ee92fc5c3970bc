"""A circuit of real matrices. Images are real states, so it omits the phase rotations of `hea`."""

from collections.abc import Sequence
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qiskit_qcl.circuits.families.base import Family, Qubits, list_bonds
from qiskit_qcl.settings.values import Settings


class Real(Family):
    """The model `real`: Ry on each qubit, and then a brick wall, in which each CZ is followed by Ry on its qubits.

    A layer covers alternate bonds. With CZ on all bonds at once, the same number of parameters learns far worse.
    """

    layers = 30
    layers_on_a_device = 16
    layers_per_upload = 2

    def circuit(self, num_qubits: int, layers: int, topology: str, flips: Sequence[int]) -> QuantumCircuit:
        pairs = list_bonds(range(num_qubits), topology)
        # The last layer contains the middle bond, where a line is read out.
        bricks: list[Qubits] = []
        for remaining_layers in range(layers, 0, -1):
            bricks += [pair for pair in pairs if (pair[0] + remaining_layers + num_qubits // 2) % 2 == 0]
        circuit = QuantumCircuit(num_qubits)
        theta = iter(ParameterVector("theta", num_qubits + 2 * len(bricks)))
        for qubit in range(num_qubits):
            circuit.ry(next(theta), qubit)
        for pair in bricks:
            circuit.cz(*pair)
            for qubit in pair:
                circuit.ry(next(theta), qubit)
        return circuit

    def budget_defaults(self, settings: Settings, seconds_per_task: float) -> dict[str, Any]:
        if seconds_per_task < 50:
            layers = 10
        elif seconds_per_task < 1000:
            layers = 16
        else:
            layers = 22
        return super().budget_defaults(settings, seconds_per_task) | {"layers": layers}
