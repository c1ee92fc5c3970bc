"""The circuit that a device executes: loader, ansatz, change of basis and measurement."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import HGate, SXGate

from qiskit_qcl.circuits.ansatz import Ansatz, PauliTerm
from qiskit_qcl.circuits.bit_masks import list_mask_qubits, restrict_mask
from qiskit_qcl.circuits.light_cone import compute_light_cone
from qiskit_qcl.circuits.lowering import Lowered, lower_circuit, lower_gate
from qiskit_qcl.encoding.loaders import Loader
from qiskit_qcl.errors import require_memory

# Aer attaches noise by label, so a noise model leaves these gates alone until a device translates them.
BASIS_LABEL = "change of basis"


@dataclass(frozen=True, eq=False)
class Experiment:
    """One measured circuit. Without a loader, a simulator sets its input state directly.

    A barrier separates the loader from the ansatz until the circuit is transpiled. `theta` lists the ansatz's
    weights, including those that no gate uses any more, and then any inputs that the loader does not take.
    `outcome_values[o, k]` is the value of outcome `k` for observable `o`. Bit `i` of `k` is classical bit `i`.
    """

    circuit: QuantumCircuit
    theta: Sequence[Parameter]
    loader: Loader | None
    outcome_values: np.ndarray

    @property
    def measured_qubits(self) -> list[int]:
        """The index of the qubit that is measured into each classical bit."""
        find_bit = self.circuit.find_bit
        measurements = [instruction for instruction in self.circuit.data if instruction.name == "measure"]
        measurements.sort(key=lambda measurement: find_bit(measurement.clbits[0]).index)
        return [find_bit(measurement.qubits[0]).index for measurement in measurements]

    def lowered(self) -> Lowered:
        """Lower the gates in the light cone of the measurement. The experiment must have no loader."""
        unitary = self.circuit.remove_final_measurements(inplace=False)
        return lower_circuit(unitary, self.theta).restrict_to_light_cone(set(self.measured_qubits))


def build_experiments(ansatz: Ansatz, loader: Loader | None = None, *, prune: bool = False) -> list[Experiment]:
    """Build one experiment per measurement basis. Their results add up to the ansatz's expectation values.

    `prune` drops the ansatz's gates outside the light cone, and with them their noise.

    Returns:
        The logical experiments, in a stable order.
    """
    return [_build_experiment(ansatz, loader, terms, prune) for terms in _group_terms_by_basis(ansatz.terms)]


def compute_z_coefficients(outcome_values: np.ndarray) -> np.ndarray:
    """Return each observable's Z-string coefficients by bit mask: the Walsh-Hadamard transform of its values."""
    values = outcome_values
    for _ in range(values.shape[1].bit_length() - 1):
        even, odd = values[:, ::2], values[:, 1::2]
        values = np.hstack([even + odd, even - odd]) / 2
    return values


def _group_terms_by_basis(terms: list[PauliTerm]) -> list[list[PauliTerm]]:
    """Group the terms that commute qubit-wise. Each term joins the first compatible group.

    `PauliList.group_qubit_wise_commuting` finds other groups, in another order. Job keys depend on the circuits and
    their order, so with those groups a resumed run would submit and pay for its jobs again.

    Returns:
        One list of terms per measurement basis.
    """

    def is_compatible(first: PauliTerm, second: PauliTerm) -> bool:
        different = (first.x ^ second.x) | (first.z ^ second.z)
        return not first.support & second.support & different

    groups: list[list[PauliTerm]] = []
    for term in terms:
        for group in groups:
            if all(is_compatible(term, member) for member in group):
                group.append(term)
                break
        else:
            groups.append([term])
    return groups


def _build_experiment(ansatz: Ansatz, loader: Loader | None, terms: list[PauliTerm], prune: bool) -> Experiment:
    measured = sorted({qubit for term in terms for qubit in list_mask_qubits(term.support)}) or [0]
    x_or_y_qubits = {qubit for term in terms for qubit in list_mask_qubits(term.x)}
    y_qubits = {qubit for term in terms for qubit in list_mask_qubits(term.x & term.z)}
    ansatz_circuit = ansatz.body if ansatz.inputs else _rename_conflicting_parameters(ansatz.circuit, loader)
    body = QuantumCircuit(ansatz.num_qubits).compose(_remove_clbits_and_barriers(ansatz_circuit))
    for qubit in sorted(x_or_y_qubits):
        change_of_basis = SXGate if qubit in y_qubits else HGate
        body.append(change_of_basis(label=BASIS_LABEL), [qubit])

    circuit = QuantumCircuit(ansatz.num_qubits, len(measured))
    if ansatz.per_sample:
        circuit.compose(ansatz.feature_map, inplace=True)
    if loader:
        circuit.compose(loader.circuit, inplace=True)
        circuit.barrier()
    circuit.compose(_prune_to_light_cone(body, measured) if prune else body, inplace=True)
    circuit.measure(measured, range(len(measured)))

    # The two extra rows are the outcomes and the signs of one term.
    table_bytes = 8 * (len(ansatz.observables) + 2) * 2 ** len(measured)
    require_memory(table_bytes, f"the outcome table of {len(measured)} measured qubits")
    outcomes = np.arange(2 ** len(measured))
    values = np.zeros((len(ansatz.observables), len(outcomes)))
    for term in terms:
        # A Pauli string's value is -1 to the number of ones among its bits.
        bit_counts = np.bitwise_count(outcomes & restrict_mask(term.support, measured))
        values[term.observable] += term.coefficient * (-1.0) ** bit_counts
    weights = ansatz.weights if ansatz.inputs else ansatz_circuit.parameters
    inputs = ansatz.inputs if ansatz.per_sample else ()
    return Experiment(circuit, [*weights, *inputs], loader, values)


def _rename_conflicting_parameters(circuit: QuantumCircuit, loader: Loader | None) -> QuantumCircuit:
    """Rename the parameters of `circuit` if one has the name of a loader parameter, which Qiskit would reject."""
    if loader and any(circuit.has_parameter(parameter.name) for parameter in loader.circuit.parameters):
        return circuit.assign_parameters(ParameterVector("ansatz", circuit.num_parameters))
    return circuit


def _remove_clbits_and_barriers(circuit: QuantumCircuit) -> QuantumCircuit:
    """Copy `circuit` without classical bits, global phase and barriers, so that the loader's is the only barrier."""
    result = QuantumCircuit(circuit.qubits)
    for instruction in circuit.data:
        if instruction.name != "barrier":
            result.append(instruction)
    return result


def _prune_to_light_cone(body: QuantumCircuit, measured: list[int]) -> QuantumCircuit:
    gates = []
    for instruction in body.data:
        qubits = tuple(body.find_bit(qubit).index for qubit in instruction.qubits)
        gates.append((qubits, all(step.diagonal for step in lower_gate(instruction.operation, qubits))))
    pruned = body.copy_empty_like()
    for instruction, is_in_light_cone in zip(body.data, compute_light_cone(gates, set(measured)), strict=True):
        if is_in_light_cone:
            pruned.append(instruction)
    return pruned
