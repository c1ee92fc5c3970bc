"""Conversion of an experiment and Aer noise models to explicit gate and channel steps, by Aer's rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Operation, Parameter
from qiskit.quantum_info import Pauli, SuperOp
from qiskit.transpiler import PassManager
from qiskit_aer.backends.backend_utils import BASIS_GATES
from qiskit_aer.noise import NoiseModel

from qiskit_qcl.circuits.angles import is_variable
from qiskit_qcl.circuits.light_cone import compute_light_cone
from qiskit_qcl.circuits.lowering import Channel, Fixed, Lowered, Rotation, Step, lower_gate
from qiskit_qcl.encoding.loaders import Loader
from qiskit_qcl.errors import QclError, UsageError
from qiskit_qcl.hardware.aer_internals import (
    ALL_QUBITS,
    Qubits,
    compute_superoperator,
    get_inserted_error,
    get_noise_passes,
    get_quantum_errors,
    get_readout_errors,
)
from qiskit_qcl.hardware.experiment import BASIS_LABEL, Experiment

_AER_GATES = {*BASIS_GATES["statevector"], "measure", "delay"}
_NON_GATE_LABELS = {"measure", "reset", "delay", "id", "quantum_channel", BASIS_LABEL}
# A device implements these as a phase change, without a pulse, so models leave them ideal on purpose.
_VIRTUAL_GATES = {"rz", "p", "u1"}


@dataclass(frozen=True, eq=False)
class NoisyCircuit:
    """An experiment's steps within the light cone, with its active qubits numbered from zero.

    `loading` starts from the all-zero state and has all steps that depend on the input. `body` follows, with all steps
    that depend on the ansatz's parameters. Without a loader, the input state is set exactly and `loading` is empty.
    Every `Rotation` has an unbound angle, and every `Channel` holds a `SuperOp`.
    """

    loader: Loader | None
    loading: Lowered
    body: Lowered
    measured: list[int]
    confusion: np.ndarray | None
    """Readout probabilities by bit, actual value and measured value, or None without readout error."""

    @property
    def body_input_qubits(self) -> list[int]:
        """The qubits whose state is an input of `body`. Its other qubits start in the zero state."""
        needed = {qubit for step in self.body.steps for qubit in step.qubits} | set(self.measured)
        if self.loader:
            needed &= {qubit for step in self.loading.steps for qubit in step.qubits}
        return sorted(needed)


def find_active_qubits(experiment: Experiment) -> list[int]:
    """Return the qubits to simulate: all of them without a loader, and otherwise those that are not idle."""
    circuit = experiment.circuit
    if not experiment.loader:
        return list(range(circuit.num_qubits))
    used_qubits = {qubit for gate in circuit.data if gate.name not in ("delay", "barrier") for qubit in gate.qubits}
    return sorted(circuit.find_bit(qubit).index for qubit in used_qubits)


def attach_noise(experiment: Experiment, *models: NoiseModel, fold: int = 1) -> NoisyCircuit:
    """Convert `experiment` to steps with the errors of `models`, applied in their order.

    With `fold`, each two-qubit gate alternates with its inverse until there are that many gates, each with its error.

    Returns:
        The steps within the light cone of the measurement, and the readout confusion matrices.
    """
    active = find_active_qubits(experiment)
    lookups = [_NoiseLookup(model, active) for model in models]
    circuit = _prepare_circuit_for_noise(experiment.circuit, active, lookups, fold)
    for lookup in lookups:
        circuit = lookup.apply_passes(circuit)
    steps = list(_generate_noisy_steps(circuit, active, lookups))
    for lookup in lookups:
        lookup.validate_coverage()

    measured = [active.index(qubit) for qubit in experiment.measured_qubits]
    light_cone_mask = compute_light_cone([(step.qubits, step.diagonal) for step in steps], set(measured))
    inputs = list(experiment.loader.circuit.parameters) if experiment.loader else []
    steps = [step for step, is_in_light_cone in zip(steps, light_cone_mask, strict=True) if is_in_light_cone]
    loading, body = _split_loader_steps(steps, set(inputs))

    confusion = None
    for lookup in lookups:
        if (model_confusion := lookup.get_readout_matrices(experiment.measured_qubits)) is not None:
            confusion = model_confusion if confusion is None else confusion @ model_confusion
    return NoisyCircuit(
        experiment.loader,
        Lowered(len(active), loading, inputs),
        Lowered(len(active), body, experiment.theta),
        measured,
        confusion,
    )


class _NoiseLookup:
    """Looks up errors in one noise model, and records which instructions had an error and which had none."""

    def __init__(self, model: NoiseModel, active: Sequence[int]) -> None:
        self._errors = get_quantum_errors(model)
        self._readouts = get_readout_errors(model)
        self._passes = get_noise_passes(model)
        self._active = set(active)
        self.labels = {label for label, _ in self._errors}
        self._noisy: set[tuple[str, Qubits]] = set()
        self._ideal: set[tuple[str, Qubits]] = set()

    def get_error(self, label: str, qubits: Qubits) -> Any:
        error = self._errors.get((label, qubits), self._errors.get((label, ALL_QUBITS)))
        if error is not None and error.num_qubits != len(qubits):
            raise UsageError(
                f"the noise model has a {error.num_qubits}-qubit error for '{label}', "
                f"which acts on {len(qubits)} qubits"
            )
        if error is None:
            self._ideal.add((label, qubits))
        else:
            self._noisy.add((label, qubits))
        return error

    def apply_passes(self, circuit: QuantumCircuit) -> QuantumCircuit:
        """Run the model's passes, which add idle-qubit relaxation. Like Aer, run them only if there is a delay."""
        if self._passes and "delay" in circuit.count_ops():
            return PassManager(self._passes).run(circuit)
        return circuit

    def get_readout_matrices(self, measured: Sequence[int]) -> np.ndarray | None:
        for qubits in self._readouts:
            if len(qubits) > 1 and not set(qubits).isdisjoint(measured):
                raise UsageError(
                    f"the readout error shared by qubits {list(qubits)} cannot be simulated; give each qubit its own"
                )
        errors = [self._readouts.get((qubit,), self._readouts.get(ALL_QUBITS)) for qubit in measured]
        if all(error is None for error in errors):
            return None
        return np.array([np.eye(2) if error is None else error.probabilities for error in errors])

    def validate_coverage(self) -> None:
        """Check that every category of error in the model applied, since otherwise noise is silently omitted.

        The categories are single-qubit gates, multi-qubit gates and readout. Within a category, a model may list gates
        that do not occur, and leave others ideal.

        Raises:
            UsageError: If a category matched no instruction, or a device's model lacks one of the multi-qubit gates.
        """
        noisy = {label for label, _ in self._noisy} - {"measure"}
        ideal = {label for label, _ in self._ideal} - {"measure"}
        if self.labels - {"measure"} and not noisy:
            raise UsageError(_format_mismatch_message("gate", self.labels - {"measure"}, ideal))
        self._validate_gate_coverage(multi_qubit=False)
        self._validate_gate_coverage(multi_qubit=True)

        readout_qubits = [*self._readouts, *(qubits for label, qubits in self._errors if label == "measure")]
        if readout_qubits and not any(
            qubits == ALL_QUBITS or self._active.intersection(qubits) for qubits in readout_qubits
        ):
            raise UsageError(
                "the noise model's readout error matches no gate, delay or qubit of the circuit, "
                f"which runs on qubits {sorted(self._active)}; add errors for those"
            )
        if self._passes and not (readout_qubits or noisy or "delay" in ideal):
            raise UsageError("the noise model matches no gate, delay or qubit of the circuit")
        # Only a device's model has a pass. It covers every native gate, so a gate without an error is not native.
        if self._passes and any(len(qubits) > 1 for _, qubits in self._noisy):
            for label, qubits in sorted(gate for gate in self._ideal if len(gate[1]) > 1):
                raise UsageError(
                    f"the noise model's device has no '{label}' on qubits {list(qubits)}, so that gate would be "
                    "noiseless; also give that device, to have the circuit transpiled for it"
                )

    def _validate_gate_coverage(self, multi_qubit: bool) -> None:
        """Reject the model if its errors for multi-qubit (or else single-qubit) gates match none of those gates."""

        def get_gate_labels(instructions: set[tuple[str, Qubits]]) -> set[str]:
            return {label for label, qubits in instructions if (len(qubits) > 1) == multi_qubit} - _NON_GATE_LABELS

        modelled = {label for (label, _), error in self._errors.items() if (error.num_qubits > 1) == multi_qubit}
        modelled -= _NON_GATE_LABELS
        noisy = get_gate_labels(self._noisy)
        ideal = get_gate_labels(self._ideal)
        if modelled and not noisy and ideal - _VIRTUAL_GATES:
            category = "gate on two or more qubits" if multi_qubit else "single-qubit gate"
            raise UsageError(_format_mismatch_message(category, modelled, ideal))


def _format_mismatch_message(kind: str, modelled: set[str], present: set[str]) -> str:
    elsewhere = " on other qubits" if modelled & present else ""
    return (
        f"the noise model matches no {kind}: its errors are for {', '.join(sorted(modelled))}{elsewhere}, "
        f"and the circuit has {', '.join(sorted(present - {BASIS_LABEL})) or 'none'}. "
        "Add errors for those gates, or give a device whose gates the model has"
    )


def _iterate_instructions(circuit: QuantumCircuit, qubits: Sequence[int]) -> Iterator[tuple[Operation, Qubits]]:
    qubit_map = dict(zip(circuit.qubits, qubits, strict=True))
    for instruction in circuit.data:
        if instruction.name != "barrier":
            yield instruction.operation, tuple(qubit_map[qubit] for qubit in instruction.qubits)


def _get_noise_label(gate: Operation) -> str:
    return "measure" if gate.name == "measure" else getattr(gate, "label", None) or gate.name


def _prepare_circuit_for_noise(
    circuit: QuantumCircuit, active: Sequence[int], lookups: Sequence[_NoiseLookup], fold: int
) -> QuantumCircuit:
    """Drop the gates on idle qubits, decompose those unknown to Aer and to all models, and fold two-qubit gates."""
    result = QuantumCircuit(circuit.num_qubits, 1)

    def append_gate(gate: Operation, qubits: Qubits) -> None:
        is_known = gate.name in _AER_GATES or any(_get_noise_label(gate) in lookup.labels for lookup in lookups)
        if not is_known and getattr(gate, "definition", None) is not None:
            for inner_gate, indices in _iterate_instructions(gate.definition, qubits):
                append_gate(inner_gate, indices)
            return
        result.append(gate, qubits, range(gate.num_clbits), copy=False)
        for _ in range(fold // 2 if len(qubits) == 2 else 0):
            inverse = gate.inverse().to_mutable()
            inverse.label = _get_noise_label(gate)
            result.append(inverse, qubits)
            result.append(gate, qubits, copy=False)

    for gate, qubits in _iterate_instructions(circuit, range(circuit.num_qubits)):
        if qubits and qubits[0] in active:
            append_gate(gate, qubits)
    return result


def _generate_noisy_steps(
    circuit: QuantumCircuit, active: list[int], lookups: Sequence[_NoiseLookup]
) -> Iterator[Step]:
    superoperators: dict[str, SuperOp] = {}
    operation_cache: dict[tuple, np.ndarray] = {}

    def build_channel(error: Any, indices: Qubits) -> Channel:
        if error.id not in superoperators:
            superoperators[error.id] = compute_superoperator(error, operation_cache)
        return Channel(superoperators[error.id], indices)

    measured: set[int] = set()
    for gate, qubits in _iterate_instructions(circuit, range(circuit.num_qubits)):
        if measured.issuperset(qubits):
            continue
        if measured.intersection(qubits):
            raise QclError(f"'{gate.name}' follows a measurement of its qubits, which cannot be simulated")
        indices = tuple(map(active.index, qubits))
        if gate.name == "measure":
            # A measurement adds no step, so its errors act before the bit is read. Later gates are ignored.
            measured.update(qubits)
        elif gate.name == "quantum_channel":
            yield build_channel(get_inserted_error(gate), indices)
        else:
            yield from map(_convert_constant_rotation, lower_gate(gate, indices))
        for lookup in lookups:
            if (error := lookup.get_error(_get_noise_label(gate), qubits)) is not None:
                yield build_channel(error, indices)


def _convert_constant_rotation(step: Rotation | Fixed) -> Rotation | Fixed:
    if isinstance(step, Fixed) or is_variable(step.angle):
        return step
    half_angle = float(step.angle) / 2
    pauli = Pauli(step.axes[::-1]).to_matrix()
    return Fixed(np.cos(half_angle) * np.eye(len(pauli)) - 1j * np.sin(half_angle) * pauli, step.qubits)


def _split_loader_steps(steps: list[Step], inputs: set[Parameter]) -> tuple[list[Step], list[Step]]:
    """Split `steps` into the rotations that use `inputs` with all their predecessors, and the remaining steps.

    Returns:
        The loader's steps and the body's steps.

    Raises:
        QclError: If a trained gate precedes a rotation of the loader.
    """
    loading: list[Step] = []
    body: list[Step] = []
    loader_qubits: set[int] = set()
    for step in reversed(steps):
        parameters: set[Parameter] = getattr(step.angle, "parameters", set()) if isinstance(step, Rotation) else set()
        if parameters & inputs or loader_qubits.intersection(step.qubits):
            if parameters - inputs:
                raise QclError("the transpiled circuit has a trained gate before the end of its loader")
            loader_qubits.update(step.qubits)
            loading.append(step)
        else:
            body.append(step)
    return loading[::-1], body[::-1]
