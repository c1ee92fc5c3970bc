"""A quantum convolutional neural network."""

from collections.abc import Sequence
from itertools import pairwise

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.circuits.families.base import Family, Qubits, list_bonds
from qiskit_qcl.settings.values import Settings


class Qcnn(Family):
    """The model `qcnn`."""

    layers = 4
    layers_on_a_device = 1

    def circuit(self, num_qubits: int, layers: int, topology: str, flips: Sequence[int]) -> QuantumCircuit:
        # Each entry is a gate name and the qubit tuples that share its angle.
        shared_rotations: list[tuple[str, Sequence[Qubits]]] = []
        levels, final_qubit = _build_pooling_levels(num_qubits, topology)
        for qubits, pooling_pairs in levels:
            pairs = list_bonds(qubits, topology) if topology == "ring" else list(pairwise(qubits))
            for bricks in layers * [pairs[::2], pairs[1::2]]:
                shared_rotations += [(name, [(left,) for left, _ in bricks]) for name in ("rz", "ry", "rz")]
                shared_rotations += [(name, [(right,) for _, right in bricks]) for name in ("rz", "ry", "rz")]
                shared_rotations += [(name, bricks) for name in ("rxx", "ryy", "rzz")]
            shared_rotations += [("crz", pooling_pairs), ("crx", pooling_pairs)]
        shared_rotations += [("rz", [(final_qubit,)]), ("ry", [(final_qubit,)])]
        shared_rotations = [(name, qubit_tuples) for name, qubit_tuples in shared_rotations if qubit_tuples]

        circuit = QuantumCircuit(num_qubits)
        for angle, (name, qubit_tuples) in zip(
            ParameterVector("theta", len(shared_rotations)), shared_rotations, strict=True
        ):
            for gate_qubits in qubit_tuples:
                getattr(circuit, name)(angle, *gate_qubits)
        return circuit

    def readout_qubits(self, num_qubits: int, topology: str, flips: Sequence[int]) -> list[Qubits]:
        levels, final_qubit = _build_pooling_levels(num_qubits, topology)
        pooled_qubits = [source for _, pooling_pairs in reversed(levels) for source, _ in pooling_pairs]
        return [(qubit,) for qubit in [final_qubit, *pooled_qubits]]

    def learning_rate(self, settings: Settings, depth: float) -> float:
        return 0.02


def _build_pooling_levels(num_qubits: int, topology: str) -> tuple[list[tuple[list[int], list[Qubits]]], int]:
    """Return the active qubits and the (source, sink) pooling pairs of each level, and the final remaining qubit."""
    levels = []
    qubits = list(range(num_qubits))
    while len(qubits) > 1:
        pooling_pairs: list[Qubits] = list(zip(qubits[1::2], qubits[::2], strict=False))
        if topology == "line":
            # Pooling inwards from both ends keeps the remaining qubits adjacent, so no SWAP is needed.
            left_count = len(qubits) // 4
            right_count = len(qubits) // 2 - left_count
            pooling_pairs = [*pairwise(qubits[: left_count + 1]), *pairwise(qubits[::-1][: right_count + 1])]
        levels.append((qubits, pooling_pairs))
        sources = [source for source, _ in pooling_pairs]
        qubits = [qubit for qubit in qubits if qubit not in sources]
    return levels, qubits[0]


def qcnn(
    num_qubits: int = 8, layers: int = 10, classes: int = 2, *, topology: str = "ring", flips: Sequence[int] = ()
) -> Ansatz:
    """Build a quantum convolutional neural network.

    A convolution is a general two-qubit gate, whose angles all even bonds share, and another on the odd ones. After
    `layers` of them, controlled Rz and Rx pool half of the qubits into the rest, and so on down to one.

    Args:
        num_qubits: The number of qubits.
        layers: The number of layers.
        classes: The number of classes. Z is read from the final remaining qubit, then from the pooled qubits in
            reverse order. Two classes share one observable.
        topology: "ring", or "line" for a device.
        flips: An encoder's symmetries, which this family ignores.

    Returns:
        The circuit with its observables.

    Raises:
        UsageError: If `topology` is unknown, a size is out of range, or there are too few readouts for `classes`.

    Examples:
        >>> qcl.qcnn(num_qubits=8, layers=1).num_parameters
        53
    """
    return Qcnn().build(num_qubits, layers, classes, topology, flips)
