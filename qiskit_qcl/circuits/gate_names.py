"""Renaming of custom gates that have a built-in gate's name but a different unitary.

Qiskit's transpiler, Aer's noise models and this package's engines all identify gates by name.
"""

from functools import cache

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import AnnotatedOperation, ControlledGate, Gate, Instruction, Operation, library
from qiskit.circuit.controlflow import CONTROL_FLOW_OP_NAMES
from qiskit.quantum_info import Operator
from qiskit.transpiler.passes.synthesis.plugin import HighLevelSynthesisPluginManager

from qiskit_qcl.circuits.angles import is_variable
from qiskit_qcl.errors import UsageError

_STANDARD_GATES = library.get_standard_gate_name_mapping()
_NONSTANDARD_BUILT_IN_NAMES = {
    "barrier",
    "unitary",
    "diagonal",
    "multiplexer",
    "pauli",
    "mcphase",
    "store",
    "quantum_channel",
}


def rename_misnamed_gates(circuit: QuantumCircuit, is_controlled: bool = False) -> QuantumCircuit:
    """Rename to custom_NAME every gate, at any depth, that has a built-in gate's name but a different unitary.

    Args:
        circuit: The circuit, which is not modified.
        is_controlled: Whether `circuit` defines a controlled gate's base, so that its global phase is observable.

    Returns:
        A copy with the gates renamed, or `circuit` itself if it has no such gate.
    """
    result = circuit
    for index, instruction in enumerate(circuit.data):
        if instruction.is_standard_gate():
            continue
        gate = instruction.operation
        renamed = _rename_misnamed_gate(gate, is_controlled)
        if renamed is not gate:
            if result is circuit:
                result = circuit.copy()
            result.data[index] = instruction.replace(operation=renamed)
    return result


def _rename_misnamed_gate(gate: Operation, is_controlled: bool) -> Operation:
    """Return a correctly named equivalent of `gate`, or `gate` itself if it needs no change."""
    if isinstance(gate, AnnotatedOperation):
        renamed_operation = _rename_misnamed_gate(gate.base_op, is_controlled=True)
        return gate if renamed_operation is gate.base_op else AnnotatedOperation(renamed_operation, gate.modifiers)
    if not isinstance(gate, Instruction):
        return gate
    base = gate.base_gate if isinstance(gate, ControlledGate) else None
    renamed_base = base and _rename_misnamed_gate(base, is_controlled=True)
    if renamed_base is base and _is_built_in(gate):
        return gate
    # Qiskit derived a controlled gate's definition from the names in its base, so that definition is wrong already.
    if renamed_base and renamed_base is not base and gate.num_qubits == gate.num_ctrl_qubits + renamed_base.num_qubits:
        if _has_stale_definition(renamed_base):
            raise UsageError(
                f"'{gate.name}' controls a gate that is, or contains, a custom gate with a built-in gate's name, "
                "which Qiskit replaces with the built-in gate; give your gate another name"
            )
        return renamed_base.control(gate.num_ctrl_qubits, gate.label, gate.ctrl_state, annotated=False)

    definition = None if gate.definition is None else rename_misnamed_gates(gate.definition, is_controlled)
    # QPY identifies a gate by the name of its class.
    has_reserved_name = gate.name in _get_reserved_names() or hasattr(library, type(gate).__name__)
    if definition is gate.definition:
        if not has_reserved_name:
            return gate
        if _is_equivalent_to_standard_gate(gate, is_controlled):
            return gate
    if hasattr(gate, "__array__") and not any(map(is_variable, gate.params)):
        return library.UnitaryGate(gate.to_matrix(), gate.label)
    name = f"custom_{gate.name}" if has_reserved_name else gate.name
    if isinstance(gate, Gate):
        renamed = Gate(name, gate.num_qubits, gate.params, gate.label)
    else:
        renamed = Instruction(name, gate.num_qubits, gate.num_clbits, gate.params, gate.label)
    renamed.definition = definition
    return renamed


def _is_built_in(gate: Instruction) -> bool:
    """Return whether `gate` is an instance of one of Qiskit's specific gate classes."""
    if gate.name in _STANDARD_GATES:
        return gate.base_class is _STANDARD_GATES[gate.name].base_class
    is_generic = gate.base_class in (Instruction, Gate, ControlledGate)
    return not is_generic and gate.base_class.__module__.startswith("qiskit.")


def _has_stale_definition(base: Instruction) -> bool:
    """Return whether the definition of `base` uses parameters that `base` no longer has."""
    # When Qiskit binds a controlled gate's parameters, it leaves the old ones in the definition of the base gate.
    unbound_parameters = {parameter for angle in base.params if is_variable(angle) for parameter in angle.parameters}
    return base.definition is not None and not unbound_parameters.issuperset(base.definition.parameters)


@cache
def _get_reserved_names() -> set[str]:
    return {
        *_STANDARD_GATES,
        *_NONSTANDARD_BUILT_IN_NAMES,
        *CONTROL_FLOW_OP_NAMES,
        *HighLevelSynthesisPluginManager().plugins_by_op,
    }


def _is_equivalent_to_standard_gate(gate: Instruction, is_controlled: bool) -> bool:
    """Return whether `gate` has the unitary of the standard gate of the same name."""
    # OpenQASM 3 files define rzz and many other standard gates themselves, usually equivalently to Qiskit.
    standard_gate = _STANDARD_GATES.get(gate.name)
    if not (isinstance(standard_gate, Gate) and isinstance(gate, Gate)):
        return False
    if gate.definition is None or _has_stale_definition(gate):
        return False
    if (gate.num_qubits, len(gate.params)) != (standard_gate.num_qubits, len(standard_gate.params)):
        return False
    matrix = compute_generic_matrix(gate)
    standard_matrix = compute_generic_matrix(standard_gate.base_class(*gate.params))
    phase = 1 if is_controlled else np.vdot(standard_matrix, matrix) / len(matrix)
    return np.allclose(matrix, phase * standard_matrix, rtol=0, atol=1e-12)


def compute_generic_matrix(gate: Operation) -> np.ndarray:
    """Return the matrix of `gate` with its parameters bound to fixed pseudorandom values."""
    circuit = QuantumCircuit(gate.num_qubits)
    circuit.append(gate, circuit.qubits)
    angles = np.random.default_rng(0).uniform(0.3, 1.3, circuit.num_parameters)
    return Operator(circuit.assign_parameters(angles)).data
