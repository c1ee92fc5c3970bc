"""What tells one circuit from another in a digest."""

from typing import Any

from qiskit import QuantumCircuit

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.circuits.files import format_observables
from qiskit_qcl.circuits.lowering import Fixed, Rotation, lower_circuit


def describe_circuit(ansatz: Ansatz) -> list[Any]:
    """What tells a circuit from others, whatever file it came from."""
    return [describe_gates(ansatz.circuit), format_observables(ansatz), *(each.name for each in ansatz.inputs)]


def describe_gates(circuit: QuantumCircuit) -> list[Any]:
    """The gates' names, which decide their noise, and what they do, which a composite gate's name does not say."""
    steps = [
        (step.qubits, step.matrix if isinstance(step, Fixed) else f"{step.axes} {step.angle}")
        for step in lower_circuit(circuit).steps
        if isinstance(step, Fixed | Rotation)
    ]
    return [[gate.name if gate.is_standard_gate() else "" for gate in circuit.data], steps]
