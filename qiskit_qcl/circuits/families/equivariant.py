"""The reflection-equivariant circuit of West, Sevior and Usman, arXiv:2212.00264, and two variants."""

from collections.abc import Sequence
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.circuits.families.base import DeepFamily, Qubits, filter_symmetric, list_bonds, sort_readout_qubits
from qiskit_qcl.settings.values import Settings


class Reqnn(DeepFamily):
    """The model `reqnn`. Mirroring an image applies X to every qubit, and Rx, Ryy and ZZ all commute with that."""

    symmetry = "left-right"
    # Free-fermion gates never spread a state over the full Hilbert space, so the expectation values stay large.
    max_logit_scale = 30.0
    with_xx = False

    def circuit(self, num_qubits: int, layers: int, topology: str, flips: Sequence[int]) -> QuantumCircuit:
        layer_gates = self._list_layer_gates(num_qubits, topology, flips)
        circuit = QuantumCircuit(num_qubits)
        theta = ParameterVector("theta", layers * len(layer_gates))
        for angle, (append_rotation, qubits) in zip(theta, layers * layer_gates, strict=True):
            append_rotation(circuit, angle, *qubits)
        return circuit

    def _list_layer_gates(self, num_qubits: int, topology: str, flips: Sequence[int]) -> list[tuple[Any, Qubits]]:
        """Return the gates of one layer, each as a `QuantumCircuit` method and its qubits."""
        gates: list[tuple[Any, Qubits]] = [(QuantumCircuit.rx, (qubit,)) for qubit in range(num_qubits)]
        for bond in list_bonds(range(num_qubits), topology):
            if filter_symmetric([bond], flips):
                gates.append((QuantumCircuit.ryy, bond))
            if self.with_xx:
                gates.append((QuantumCircuit.rxx, bond))
        if topology == "ring":
            # The paper's gate order: Rx on qubit i, then Ryy on i and i + 1.
            gates.sort(key=lambda gate: gate[1][0])
        return gates

    def readout_qubits(self, num_qubits: int, topology: str, flips: Sequence[int]) -> list[Qubits]:
        symmetric_bonds = filter_symmetric(list_bonds(range(num_qubits), topology), flips)
        return sort_readout_qubits(symmetric_bonds, num_qubits, topology)


class ReqnnXX(Reqnn):
    """The model `reqnn-xx`. Rxx preserves the symmetry, and extends the circuit beyond free-fermion dynamics."""

    layers = 25
    max_logit_scale = DeepFamily.max_logit_scale
    with_xx = True


class Hybrid(Reqnn):
    """The model `hybrid`, the paper's control: the equivariant circuit, fed by the standard encoding."""

    symmetry = "none"

    def defaults(self, settings: Settings, classes: int) -> dict[str, Any]:
        return super().defaults(settings, classes) | {"pixel_order": "rows"}


def reqnn(
    num_qubits: int = 8, layers: int = 10, classes: int = 2, *, topology: str = "ring", flips: Sequence[int] = ()
) -> Ansatz:
    """Build the reflection-equivariant circuit of West, Sevior and Usman (arXiv:2212.00264).

    In each layer, for each qubit i: Rx on i, then Ryy on i and i + 1.

    Args:
        num_qubits: The number of qubits.
        layers: The number of layers.
        classes: The number of classes. Class j reads ZZ on qubits j and j + 1.
        topology: "ring", or "line" for a device.
        flips: An encoder's symmetries. Ryy and ZZ are left out where they would break one.

    Returns:
        The circuit with its observables.

    Raises:
        UsageError: If `topology` is unknown, a size is out of range, or there are too few readouts for `classes`.

    Examples:
        >>> qcl.reqnn(num_qubits=4, layers=3).observables[0].paulis.to_labels()
        ['IIZZ']
    """
    return Reqnn().build(num_qubits, layers, classes, topology, flips)


def reqnn_xx(
    num_qubits: int = 8, layers: int = 10, classes: int = 2, *, topology: str = "ring", flips: Sequence[int] = ()
) -> Ansatz:
    """Build the `reqnn` circuit with an Rxx gate after each Ryy gate.

    Args:
        num_qubits: The number of qubits.
        layers: The number of layers.
        classes: The number of classes. Class j reads ZZ on qubits j and j + 1.
        topology: "ring", or "line" for a device.
        flips: An encoder's symmetries. Ryy and ZZ are left out where they would break one.

    Returns:
        The circuit with its observables.

    Raises:
        UsageError: If `topology` is unknown, a size is out of range, or there are too few readouts for `classes`.

    Examples:
        >>> qcl.reqnn_xx(num_qubits=4, layers=3).num_parameters
        36
    """
    return ReqnnXX().build(num_qubits, layers, classes, topology, flips)
