"""Lowering of a circuit to Pauli rotations and fixed matrices, equivalent up to a global phase.

Every occurrence of a parameter becomes the angle of a separate rotation. This makes the adjoint method and
the two-term shift rule correct for shared parameters, expressions and controlled rotations alike.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import AnnotatedOperation, Operation, Parameter
from qiskit.quantum_info import Clifford
from qiskit.transpiler.passes import HighLevelSynthesis

from qiskit_qcl.circuits.angles import Angle, AngleMap, is_variable
from qiskit_qcl.circuits.bit_masks import build_qubit_mask
from qiskit_qcl.circuits.light_cone import compute_light_cone
from qiskit_qcl.errors import UsageError

_ROTATION_AXES = {
    "rx": "X", "ry": "Y", "rz": "Z", "p": "Z", "u1": "Z", "rxx": "XX", "ryy": "YY", "rzz": "ZZ", "rzx": "ZX",
}  # fmt: skip
_NO_OP_GATES = {"barrier", "delay", "global_phase", "id"}
MAX_MATRIX_QUBITS = 5


@dataclass(frozen=True, eq=False)
class Rotation:
    """exp(-i angle P / 2), where P has the Pauli `axes[k]` on `qubits[k]`."""

    axes: str
    qubits: tuple[int, ...]
    angle: Angle

    @property
    def diagonal(self) -> bool:
        return not self.axes.strip("Z")

    @property
    def masks(self) -> tuple[int, int]:
        """The X and Z parts of P, as bit masks. A Y is in both."""
        factors = list(zip(self.axes, self.qubits, strict=True))
        x_mask = build_qubit_mask(qubit for axis, qubit in factors if axis in "XY")
        z_mask = build_qubit_mask(qubit for axis, qubit in factors if axis in "YZ")
        return x_mask, z_mask


@dataclass(frozen=True, eq=False)
class Fixed:
    """A unitary matrix. `qubits[0]` is the lowest bit of its index."""

    matrix: np.ndarray
    qubits: tuple[int, ...]

    @property
    def diagonal(self) -> bool:
        return np.count_nonzero(self.matrix) == np.count_nonzero(self.matrix.diagonal())


@dataclass(frozen=True, eq=False)
class Channel:
    """A noise process, as a `SuperOp`."""

    error: Any
    qubits: tuple[int, ...]
    diagonal = False


Step = Rotation | Fixed | Channel


@dataclass(frozen=True, eq=False)
class Lowered:
    """A circuit as a sequence of rotations, matrices and channels. `parameters` orders the parameter values."""

    num_qubits: int
    steps: Sequence[Step]
    parameters: Sequence[Parameter]

    @cached_property
    def angles(self) -> AngleMap:
        """The map from `parameters` to angles. Angle k belongs to the k-th `Rotation` in `steps`."""
        return AngleMap([step.angle for step in self.steps if isinstance(step, Rotation)], self.parameters)

    def restrict_to_light_cone(self, z_qubits: Set[int], xy_qubits: Set[int] = frozenset()) -> Lowered:
        """Return a copy with only the steps that can affect Z on `z_qubits` or any Pauli on `xy_qubits`."""
        cone_mask = compute_light_cone([(step.qubits, step.diagonal) for step in self.steps], z_qubits, xy_qubits)
        return replace(self, steps=list(compress(self.steps, cone_mask)))


def lower_circuit(circuit: QuantumCircuit, parameters: Sequence[Parameter] | None = None) -> Lowered:
    """Lower `circuit`. `parameters` orders the parameter values, and defaults to `circuit.parameters`."""
    steps = list(_iter_circuit_steps(circuit, range(circuit.num_qubits)))
    return Lowered(circuit.num_qubits, steps, list(circuit.parameters if parameters is None else parameters))


def lower_gate(gate: Operation, qubits: tuple[int, ...]) -> Iterator[Rotation | Fixed]:
    """Yield the steps of `gate` on `qubits`, relying on the name that `rename_misnamed_gates` has verified."""
    if isinstance(gate, AnnotatedOperation | Clifford):
        circuit = QuantumCircuit(len(qubits))
        circuit.append(gate, circuit.qubits)
        yield from _iter_circuit_steps(HighLevelSynthesis(qubits_initially_zero=False)(circuit), qubits)
    elif gate.name in _NO_OP_GATES:
        return
    elif gate.name in _ROTATION_AXES:
        yield Rotation(_ROTATION_AXES[gate.name], qubits, gate.params[0])
    elif gate.name in ("u", "u3"):
        theta, phi, lam = gate.params
        yield from (Rotation("Z", qubits, lam), Rotation("Y", qubits, theta), Rotation("Z", qubits, phi))
    elif _has_matrix(gate):
        yield Fixed(gate.to_matrix(), qubits)
    elif getattr(gate, "definition", None) is not None:
        yield from _iter_circuit_steps(gate.definition, qubits)
    else:
        raise UsageError(f"the circuit must be unitary, but it has '{gate.name}' on qubits {list(qubits)}")


def _has_matrix(gate: Operation) -> bool:
    return (
        hasattr(gate, "__array__") and gate.num_qubits <= MAX_MATRIX_QUBITS and not any(map(is_variable, gate.params))
    )


def _iter_circuit_steps(circuit: QuantumCircuit, qubits: Sequence[int]) -> Iterator[Rotation | Fixed]:
    """Yield the steps of `circuit`, with its k-th qubit mapped to `qubits[k]`."""
    index_by_qubit = dict(zip(circuit.qubits, qubits, strict=True))
    for instruction in circuit.data:
        gate_qubits = tuple(index_by_qubit[qubit] for qubit in instruction.qubits)
        # Building the Python gate object is most of the cost, and standard rotations do not need it.
        if instruction.name in _ROTATION_AXES and instruction.is_standard_gate():
            yield Rotation(_ROTATION_AXES[instruction.name], gate_qubits, instruction.params[0])
        else:
            yield from lower_gate(instruction.operation, gate_qubits)
