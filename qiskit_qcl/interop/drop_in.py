"""qiskit-machine-learning's `EstimatorQNN` and `SamplerQNN`, on this package's engines.

They subclass that library's classes, because `EffectiveDimension` and `VQC` distinguish the two by type.
"""

import math
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning import neural_networks

from qiskit_qcl.circuits.ansatz import Ansatz, build_z_products, require_logical_qubits
from qiskit_qcl.circuits.bit_masks import list_mask_qubits
from qiskit_qcl.circuits.observables import as_pauli_sums
from qiskit_qcl.compiled.bits import enumerate_indices
from qiskit_qcl.engines.engine import make_engine
from qiskit_qcl.errors import UsageError
from qiskit_qcl.hardware.experiment import compute_z_coefficients
from qiskit_qcl.interop.network import EngineNetwork

_MAX_OUTCOME_ENTRIES = 2**24
_ALTERNATIVES = {
    "estimator": "give backend, device, noise_model or shots",
    "sampler": "give backend, device, noise_model or shots",
    "pass_manager": "give a device, for which the circuit is then transpiled",
    "gradient": 'derivatives are exact, unless you name "parameter-shift" or "spsa"',
    "default_precision": "values are exact, unless you give shots",
    "sparse": "outputs are dense arrays",
}


class _CircuitNetwork(EngineNetwork):
    input_params: Sequence[Parameter]
    weight_params: Sequence[Parameter]

    @property
    def ansatz(self) -> Ansatz:
        return self.engine.ansatz

    def _create_engine(self, circuit: QuantumCircuit, observables: Any, engine: dict[str, Any]) -> None:
        self.engine = make_engine(Ansatz(circuit, observables, self.input_params), **engine)
        weight_indices = {parameter: index for index, parameter in enumerate(self.weight_params)}
        self._order = np.array([weight_indices[parameter] for parameter in self.ansatz.weights], dtype=int)
        self.input_gradients = self._input_gradients

    def _encode_inputs(self, input_data: np.ndarray) -> np.ndarray:
        if self.num_inputs:
            return input_data
        return np.eye(1, 2**self.ansatz.num_qubits).repeat(len(input_data), axis=0)


def _reject_unsupported_arguments(**arguments: Any) -> None:
    """Raise `UsageError` for the first argument whose value is not None, since an engine would ignore it."""
    for name, value in arguments.items():
        if value is not None:
            raise UsageError(
                f"{name} would do nothing here, so leave it out: {_ALTERNATIVES[name]} (received {reprlib.repr(value)})"
            )


class EstimatorQNN(_CircuitNetwork, neural_networks.EstimatorQNN):
    """A circuit's expectation values, as in qiskit-machine-learning's class of this name.

    Args:
        circuit: The circuit, with a feature map or re-uploading, and not yet transpiled.
        observables: One or several observables. Default: Z on all qubits.
        input_params: The parameters that take a sample's features, in that order.
        weight_params: All other parameters, in the order of the weights.
        input_gradients: Also give derivatives by the inputs, as layers before a `TorchConnector` need.
        gradient: The name of a rule, as in `make_engine`. Gradient objects are refused.
        estimator: Refused, like `pass_manager` and a `default_precision` above 0, since an engine does their work.
        **engine: The arguments of `make_engine`, such as `backend`, `device` and `shots`.

    Raises:
        UsageError: If a refused argument is passed, or `circuit` is transpiled.

    Examples:
        >>> from qiskit.circuit.library import real_amplitudes, zz_feature_map
        >>> feature_map, ansatz = zz_feature_map(2), real_amplitudes(2, reps=1)
        >>> roles = {"input_params": feature_map.parameters, "weight_params": ansatz.parameters}
        >>> network = qcl.EstimatorQNN(circuit=feature_map.compose(ansatz), **roles)
        >>> network.backward(np.ones((5, 2)), np.ones(4))[1].shape
        (5, 1, 4)
    """

    def __init__(
        self,
        *,
        circuit: QuantumCircuit,
        observables: Any = None,
        input_params: Sequence[Parameter] | None = None,
        weight_params: Sequence[Parameter] | None = None,
        input_gradients: bool = False,
        gradient: Any = None,
        estimator: None = None,
        default_precision: float = 0.0,
        pass_manager: None = None,
        **engine: Any,
    ) -> None:
        _reject_unsupported_arguments(estimator=estimator, pass_manager=pass_manager)
        _reject_unsupported_arguments(
            gradient=None if isinstance(gradient, str) else gradient, default_precision=default_precision or None
        )
        require_logical_qubits(circuit)
        if observables is not None:
            observables = as_pauli_sums(observables, circuit.num_qubits)
        super().__init__(
            circuit=circuit, observables=observables, input_params=input_params, weight_params=weight_params,
            input_gradients=input_gradients, default_precision=0.0,
        )  # fmt: skip
        self._create_engine(circuit, list(self.observables), engine | {"gradient": gradient})


class SamplerQNN(_CircuitNetwork, neural_networks.SamplerQNN):
    """The probabilities of a circuit's outcomes, as in qiskit-machine-learning's class of this name.

    Args:
        circuit: As for `EstimatorQNN`. If it ends without measurements, all qubits are measured.
        input_params: The parameters that take a sample's features, in that order.
        weight_params: All other parameters, in the order of the weights.
        interpret: Maps an outcome, as an integer, to an output's index or indices. Default: the outcome itself.
        output_shape: The range of `interpret`.
        input_gradients: Also give derivatives by the inputs.
        gradient: The name of a rule, as in `make_engine`. Gradient objects are refused.
        sampler: Refused, like `pass_manager` and `sparse`.
        **engine: The arguments of `make_engine`, such as `backend`, `device` and `shots`.

    Raises:
        UsageError: If a refused argument is passed, or `circuit` is transpiled.

    Examples:
        >>> from qiskit.circuit.library import real_amplitudes
        >>> ansatz = real_amplitudes(2, reps=1)
        >>> network = qcl.SamplerQNN(
        ...     circuit=ansatz, weight_params=ansatz.parameters, interpret=lambda k: k.bit_count() % 2, output_shape=2
        ... )
        >>> network.forward(None, np.zeros(4))
        array([[1., 0.]])
    """

    _interpret: Any

    def __init__(
        self,
        *,
        circuit: QuantumCircuit,
        input_params: Sequence[Parameter] | None = None,
        weight_params: Sequence[Parameter] | None = None,
        interpret: Callable[[int], int | tuple[int, ...]] | None = None,
        output_shape: int | tuple[int, ...] | None = None,
        input_gradients: bool = False,
        gradient: Any = None,
        sampler: None = None,
        sparse: bool = False,
        pass_manager: None = None,
        **engine: Any,
    ) -> None:
        _reject_unsupported_arguments(sampler=sampler, pass_manager=pass_manager)
        _reject_unsupported_arguments(gradient=None if isinstance(gradient, str) else gradient, sparse=sparse or None)
        require_logical_qubits(circuit)
        self._engine_arguments: dict[str, Any] | None = None
        super().__init__(
            circuit=circuit, input_params=input_params, weight_params=weight_params, input_gradients=input_gradients
        )
        self._engine_arguments = engine | {"gradient": gradient}
        self.set_interpret(interpret, output_shape)

    def set_interpret(
        self,
        interpret: Callable[[int], int | tuple[int, ...]] | None = None,
        output_shape: int | tuple[int, ...] | None = None,
    ) -> None:
        """Change the mapping from measurement outcomes to outputs, and rebuild the engine.

        Args:
            interpret: Maps an outcome, as an integer, to an output's index or indices. Default: the outcome itself.
            output_shape: The range of `interpret`.

        Raises:
            UsageError: If `output_shape` is passed without `interpret`, an outcome is mapped outside `output_shape`,
                there are too many outputs, or the circuit measures a qubit twice.
        """
        if interpret is None and output_shape not in (None, 2**self.num_virtual_qubits, (2**self.num_virtual_qubits,)):
            raise UsageError(
                f"output_shape={output_shape} would do nothing here: it applies only together with interpret"
            )
        # Unlike the base class's lambda, `int` can be pickled.
        super().set_interpret(interpret or int, output_shape if interpret else 2**self.num_virtual_qubits)
        if self._engine_arguments is None:  # The base class calls this while it is set up.
            return
        qubits, coefficients = self._decompose_outputs()
        masks = np.flatnonzero(np.abs(coefficients[:, 1:]).any(axis=0)) + 1
        qubit_tuples = [[qubits[bit] for bit in list_mask_qubits(mask)] for mask in masks.tolist()] or [[0]]
        observables = build_z_products(self.circuit.num_qubits, qubit_tuples)
        self._constants = coefficients[:, 0]
        self._mixing = coefficients[:, masks] if len(masks) else np.zeros((len(coefficients), 1))
        # Each observable costs a backward pass, so the engine gets the strings or their sums, whichever are fewer.
        if len(self._mixing) < len(observables):
            strings = SparsePauliOp.sum(observables).paulis
            observables = [SparsePauliOp(strings, row) for row in self._mixing]
            self._mixing = np.eye(len(self._mixing))
        self._create_engine(self.circuit.remove_final_measurements(inplace=False), observables, self._engine_arguments)

    def _decompose_outputs(self) -> tuple[list[int], np.ndarray]:
        """Return the measured qubits, and each output's coefficient for each product of Z on them."""
        circuit = self.circuit
        output_count = math.prod(self.output_shape)
        measurements = [
            (*measurement.clbits, *measurement.qubits) for measurement in circuit.get_instructions("measure")
        ]
        qubit_by_clbit = {circuit.find_bit(bit).index: circuit.find_bit(qubit).index for bit, qubit in measurements}
        qubit_by_clbit = qubit_by_clbit or {qubit: qubit for qubit in range(circuit.num_qubits)}
        if output_count * 2 ** len(qubit_by_clbit) > _MAX_OUTCOME_ENTRIES:
            raise UsageError(
                f"{output_count:,} outputs of {len(qubit_by_clbit)} measured qubits are too many; "
                "give an interpret function with fewer, or measure fewer qubits"
            )
        if len(set(qubit_by_clbit.values())) < len(qubit_by_clbit):
            raise UsageError(
                f"the circuit measures a qubit twice: its measured qubits are {list(qubit_by_clbit.values())}"
            )
        indicators = np.zeros((output_count, 2 ** len(qubit_by_clbit)))
        for column, outcome in enumerate(enumerate_indices(qubit_by_clbit).tolist()):
            index = np.atleast_1d(self._interpret(outcome))
            if index.shape != (len(self.output_shape),) or (index < 0).any() or (index >= self.output_shape).any():
                raise UsageError(
                    f"interpret maps outcome {outcome} to {index.tolist()}, outside of output_shape={self.output_shape}"
                )
            indicators[np.ravel_multi_index(tuple(index.astype(int)), self.output_shape), column] = 1
        return list(qubit_by_clbit.values()), compute_z_coefficients(indicators)

    def _compute_outputs(self, values: np.ndarray) -> np.ndarray:
        # Rounding could leave a probability just below zero.
        return np.maximum(self._constants + values @ self._mixing.T, 0)

    def _compute_output_jacobian(self, values: np.ndarray, derivatives: np.ndarray) -> np.ndarray:
        return self._mixing @ derivatives
