"""The model family that wraps a custom circuit."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qiskit import QuantumCircuit

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.circuits.families.base import Family
from qiskit_qcl.circuits.feature_maps import build_reuploading_circuit
from qiskit_qcl.circuits.files import CIRCUIT_SUFFIXES, read_ansatz
from qiskit_qcl.errors import UsageError
from qiskit_qcl.settings.rules import Scope
from qiskit_qcl.settings.values import Settings


@dataclass(eq=False)
class OwnCircuit(Family):
    """The family of the custom ansatz `given`. The circuit is fixed, so its qubit count determines the image size."""

    given: Ansatz
    scopes = frozenset({Scope.CIRCUIT})

    def __post_init__(self) -> None:
        self.one_output_for_two_classes = len(self.given.observables) == 1

    def _build_circuit_and_observables(
        self, num_qubits: int, layers: int, topology: str, flips: Sequence[int]
    ) -> tuple[QuantumCircuit, list]:
        if self.given.num_qubits != num_qubits:
            raise UsageError(f"the circuit has {self.given.num_qubits} qubits, but the data needs {num_qubits}")
        return self.given.circuit, self.given.observables

    def _build_circuit_with_inputs(
        self, settings: Settings, num_qubits: int, feature_count: int
    ) -> tuple[QuantumCircuit, Any]:
        if self.given.inputs:
            return self.given.circuit, self.given.inputs
        return build_reuploading_circuit(self.given.circuit, feature_count, layer_count=1)


def load_custom_ansatz(model: Any, observables: Any, inputs: Any) -> Ansatz | None:
    """Return the ansatz that `model` specifies as an `Ansatz` or a circuit file, or None if it names a family."""
    if isinstance(model, str | Path) and Path(model).suffix.lower() in CIRCUIT_SUFFIXES:
        return read_ansatz(Path(model).expanduser(), observables, inputs)
    for name, value in {"observables": observables, "inputs": inputs}.items():
        if value is not None:
            raise UsageError(f"{name} go with a circuit file as the model; got {name}={value!r} without one")
    return model if isinstance(model, Ansatz) else None
