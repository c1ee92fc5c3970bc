"""The definition of a quantum model: a parameterized circuit and the observables measured after it."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp

from qiskit_qcl.circuits.bit_masks import build_qubit_mask
from qiskit_qcl.circuits.feature_maps import format_parameter_names, split_before_parameters
from qiskit_qcl.circuits.gate_names import rename_misnamed_gates
from qiskit_qcl.circuits.lowering import Lowered, lower_circuit
from qiskit_qcl.circuits.observables import as_pauli_sums
from qiskit_qcl.errors import UsageError


@dataclass(frozen=True)
class PauliTerm:
    """One term of an observable: `coefficient` times a Pauli string.

    `observable` is the index of the observable. `x` and `z` are the string's bit masks; a Y sets the bit in both.
    """

    observable: int
    x: int
    z: int
    coefficient: float

    @property
    def support(self) -> int:
        """The bit mask of the qubits on which the string is not the identity."""
        return self.x | self.z


class Ansatz:
    """A unitary circuit U(θ), with Hermitian observables on the same qubits.

    On an input state ψ, the model's output k is <ψ| U(θ)† O_k U(θ) |ψ>. As in Qiskit, qubit 0 is the lowest bit of an
    amplitude's index and the rightmost character of a label, and θ is in the order of `circuit.parameters`.

    With `inputs`, a sample x is a row of input values instead: the output is <0| U(x, θ)† O_k U(x, θ) |0>, and θ holds
    the remaining parameters.

    Args:
        circuit: A circuit without measurements or a device layout. Shared parameters, expressions and custom gates are
            allowed. A gate that has a built-in gate's name but a different unitary is renamed to custom_NAME.
        observables: One observable or a list. Each is a label, a dict of labels and coefficients, a `Pauli`,
            `SparsePauliOp`, `SparseObservable`, `Operator` or matrix. A `PauliList` is a list of observables.
        inputs: The parameters that take a sample's features, in that order. They may occur anywhere and any number of
            times, in expressions with each other and with the weights.

    Attributes:
        circuit: A copy of the circuit.
        weights: The parameters of θ.
        observables: The observables, each converted to a `SparsePauliOp`.

    Raises:
        UsageError: If `circuit` is not unitary or has a layout, an observable has a different number of qubits or is
            not Hermitian, or `inputs` are not distinct parameters of `circuit`.

    Examples:
        >>> from qiskit.circuit.library import real_amplitudes
        >>> ansatz = Ansatz(real_amplitudes(2, reps=1), ["IZ", {"XX": 0.5, "ZZ": 0.5}])
        >>> ansatz.num_qubits, ansatz.num_parameters, len(ansatz.observables)
        (2, 4, 2)
        >>> from qiskit.circuit.library import zz_feature_map
        >>> feature_map = zz_feature_map(2)
        >>> Ansatz(feature_map.compose(real_amplitudes(2, reps=1)), "ZZ", inputs=feature_map.parameters).num_parameters
        4
    """

    def __init__(self, circuit: QuantumCircuit, observables: Any, inputs: Iterable[Parameter] | None = None) -> None:
        if not isinstance(circuit, QuantumCircuit):
            raise UsageError(f"circuit must be a QuantumCircuit, not {type(circuit).__name__}")
        require_logical_qubits(circuit)
        self.circuit = rename_misnamed_gates(circuit).copy()
        if "annotated" in circuit.count_ops():
            # QPY loses track of an annotated gate's parameters. Re-appending the gates registers them again.
            self.circuit.data = list(self.circuit.data)
        self.observables = as_pauli_sums(observables, circuit.num_qubits)
        self.inputs = _validate_inputs(self.circuit, inputs)
        input_set = set(self.inputs)
        self.weights = [parameter for parameter in self.circuit.parameters if parameter not in input_set]
        self._whole = lower_circuit(self.circuit, [*self.weights, *self.inputs])

        # The feature map depends on no weight, so it runs once per sample. The body is the rest of the circuit.
        self.feature_map = QuantumCircuit(self.circuit.qubits)
        self.body = self.circuit
        if self.inputs:
            self.feature_map, self.body = split_before_parameters(self.circuit, set(self.weights))
        self.per_sample = not input_set.isdisjoint(self.body.parameters)
        """Whether the full circuit runs with per-sample angles, as in data re-uploading."""

    @property
    def num_qubits(self) -> int:
        """The number of qubits of the circuit."""
        return self.circuit.num_qubits

    @property
    def num_parameters(self) -> int:
        """The number of weights."""
        return len(self.weights)

    @cached_property
    def in_one_piece(self) -> Ansatz:
        """A copy with `per_sample` set, which gradients with respect to the inputs require."""
        per_sample_ansatz = copy.copy(self)
        per_sample_ansatz.per_sample = True
        vars(per_sample_ansatz).pop("lowered", None)
        return per_sample_ansatz

    @cached_property
    def terms(self) -> list[PauliTerm]:
        """The Pauli terms of all observables, in order."""
        terms = []
        for index, observable in enumerate(self.observables):
            for x, z, coefficient in zip(observable.paulis.x, observable.paulis.z, observable.coeffs, strict=True):
                x_mask = build_qubit_mask(np.flatnonzero(x))
                z_mask = build_qubit_mask(np.flatnonzero(z))
                terms.append(PauliTerm(index, x_mask, z_mask, float(coefficient.real)))
        return terms

    @cached_property
    def support(self) -> tuple[set[int], set[int]]:
        """The qubits on which the observables have Z but never X or Y, and the qubits on which one has X or Y."""
        has_x = np.concatenate([observable.paulis.x for observable in self.observables]).any(axis=0)
        has_z = np.concatenate([observable.paulis.z for observable in self.observables]).any(axis=0)
        return set(np.flatnonzero(has_z & ~has_x).tolist()), set(np.flatnonzero(has_x).tolist())

    @cached_property
    def lowered(self) -> Lowered:
        """The lowered circuit that runs at each training step, restricted to the observables' light cone."""
        if self.per_sample or not self.inputs:
            return self._whole.restrict_to_light_cone(*self.support)
        return lower_circuit(self.body, self.weights).restrict_to_light_cone(*self.support)


def _validate_inputs(circuit: QuantumCircuit, inputs: Iterable[Parameter] | None) -> list[Parameter]:
    """Return `inputs` as a list, after checking that they are distinct parameters of `circuit`."""
    if inputs is None:
        return []
    parameters = [inputs] if isinstance(inputs, Parameter | str) else list(inputs)
    for parameter in parameters:
        if not isinstance(parameter, Parameter):
            raise UsageError(
                f"inputs must be parameters of the circuit, such as feature_map.parameters, not {parameter!r}"
            )
    unknown_parameters = [parameter for parameter in parameters if not circuit.has_parameter(parameter)]
    if unknown_parameters:
        names = format_parameter_names(unknown_parameters)
        raise UsageError(f"the inputs {names} are not among the circuit's parameter objects")
    duplicates = [parameter for parameter, count in Counter(parameters).items() if count > 1]
    if duplicates:
        raise UsageError(f"an input is listed twice in inputs: {format_parameter_names(duplicates)}")
    return parameters


def require_logical_qubits(circuit: QuantumCircuit) -> None:
    """Reject a circuit with a nontrivial layout, because it is unknown whether its observables were permuted too.

    Raises:
        UsageError: If `circuit` is on physical qubits, or its initial or final layout is not the identity.
    """
    if circuit.layout is None:
        return
    # OpenQASM 3's physical qubits belong to no register, and the file does not record their logical indices.
    problem = "is on physical qubits, such as $0"
    if circuit.qregs:
        initial_layout = circuit.layout.initial_index_layout(filter_ancillas=True)
        final_layout = circuit.layout.final_index_layout()
        if initial_layout == final_layout == list(range(circuit.num_qubits)):
            return
        problem = (
            f"has a layout: its qubits start on {initial_layout} and end on {final_layout}, of {circuit.num_qubits}"
        )
    raise UsageError(
        f"the circuit {problem}. Pass the circuit as it was before transpiling; with a device, it is transpiled "
        "together with the loader circuit"
    )


def build_z_products(num_qubits: int, qubit_tuples: Iterable[Sequence[int]]) -> list[SparsePauliOp]:
    """Return one observable per entry of `qubit_tuples`: the product of Z on its qubits."""
    return [SparsePauliOp.from_sparse_list([("Z" * len(qubits), qubits, 1)], num_qubits) for qubits in qubit_tuples]
