"""How samples enter an estimator: through a loader, through a feature map, or as angles throughout the circuit."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.circuits.feature_maps import split_before_parameters
from qiskit_qcl.circuits.lowering import lower_circuit
from qiskit_qcl.encoding.inputs import Inputs
from qiskit_qcl.encoding.loaders import Loader, make_loader
from qiskit_qcl.settings.values import Settings
from qiskit_qcl.simulators.primitives import CircuitEstimator, Estimator, Evaluation, compute_chunk_size
from qiskit_qcl.simulators.statevector.cpu import StateVector, StateVectorEvaluation, get_cached_state_vector


def build_loader(ansatz: Ansatz, inputs: Inputs, settings: Settings, complex_states: bool) -> Loader:
    """The circuit that comes before the ansatz's body."""
    if ansatz.inputs:
        return FeatureMap(ansatz)
    options = {"flips": inputs.flips, "cnots": settings.loader_cnots, "fit": settings.loader_fit}
    return make_loader(settings.loader, inputs.num_qubits, complex_states=complex_states, **options)


class FeatureMap(Loader):
    """An ansatz's own loader, for rows of its inputs. It is empty if every sample runs the whole circuit."""

    name, _gates = "feature map", []

    def __init__(self, ansatz: Ansatz) -> None:
        self.num_qubits, self.complex_states = ansatz.num_qubits, True
        self.circuit = ansatz.feature_map.copy_empty_like() if ansatz.per_sample else ansatz.feature_map
        self.cnots, self._inputs = self.circuit.num_nonlocal_gates(), ansatz.inputs
        self._columns = [ansatz.inputs.index(parameter) for parameter in self.circuit.parameters]

    def angles(self, states: ArrayLike) -> np.ndarray:
        return np.asarray(states, dtype=float).take(self._columns, axis=1)

    def prepared(self, states: ArrayLike) -> np.ndarray:
        start, simulator = self._simulation
        angles = simulator.angles(np.ascontiguousarray(states, dtype=float))
        return np.ascontiguousarray(simulator.evaluate_angles(start, angles).final_states)

    @cached_property
    def _simulation(self) -> tuple[np.ndarray, StateVector]:
        """The state that the gates before any input make, and a simulator of the others."""
        fixed, varying = (
            StateVector(lower_circuit(part, self._inputs), [], 0)
            for part in split_before_parameters(self.circuit, set(self._inputs))
        )
        angles = fixed.angles(np.zeros(len(self._inputs)))
        return fixed.evaluate_angles(np.eye(1, 2**self.num_qubits), angles).final_states.copy(), varying

    def infidelity(self, states: ArrayLike) -> np.ndarray:
        return np.zeros(len(self.angles(states)))


class AfterLoader(Estimator):
    """Sees the states that a loader really makes, without its noise."""

    source: Estimator

    def __init__(self, source: Estimator, loader: Loader) -> None:
        self.source, self._loader = source, loader
        self.name, self.stochastic = source.name, source.stochastic

    def prepare(self, states: np.ndarray) -> np.ndarray:
        return self.source.prepare(self._loader.prepared(states))

    def chunk_size(self, states: np.ndarray) -> int:
        return self.source.chunk_size(np.empty((0, 2**self._loader.num_qubits), states.dtype))

    def evaluate(self, inputs: np.ndarray, theta: np.ndarray) -> Evaluation:
        return self.source.evaluate(inputs, theta)


class PerSample(Estimator):
    """For a circuit whose parameters are the weights and then the inputs: each sample is a row of them.

    All samples begin at `start`, which stands for |0...0>. With `by_inputs`, their derivatives follow the weights'.
    """

    def __init__(self, circuit: CircuitEstimator, start: np.ndarray, by_inputs: bool) -> None:
        self.name, self.stochastic = circuit.name, circuit.stochastic
        self._circuit, self._by_inputs = circuit, by_inputs
        self._start = circuit.prepare(start)
        self._chunk_size = min(circuit.chunk_size(start), compute_chunk_size(8 * max(1, circuit.angles.num_angles)))

    def chunk_size(self, states: np.ndarray) -> int:
        return self._chunk_size

    def evaluate(self, inputs: np.ndarray, theta: np.ndarray) -> Evaluation:
        circuits, weights = self._circuit.circuits, theta.reshape(self._circuit.circuits, -1)
        parameters = np.empty((len(inputs), circuits, weights.shape[1] + inputs.shape[1]))
        parameters[:, :, : weights.shape[1]] = weights
        parameters[:, :, weights.shape[1] :] = inputs[:, None]
        whole = self._circuit.evaluate(self._start, parameters.reshape(len(inputs), -1))
        return _PerSampleEvaluation(whole, circuits, None if self._by_inputs else weights.shape[1])


class _PerSampleEvaluation(Evaluation):
    """Keeps the derivatives by each circuit's first `kept` parameters."""

    def __init__(self, whole: Evaluation, circuits: int, kept: int | None) -> None:
        self.values, self.variances, self.by_copy = whole.values, whole.variances, whole.by_copy
        self._whole, self._circuits, self._kept = whole, circuits, kept

    def sample_gradients(self, weights: np.ndarray) -> np.ndarray:
        return self._select_derivatives(self._whole.sample_gradients(weights))

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        return self._select_derivatives(self._whole.gradient(weights).sum(axis=0))

    def jacobian(self) -> np.ndarray:
        return self._select_derivatives(self._whole.jacobian())

    def _select_derivatives(self, derivatives: np.ndarray) -> np.ndarray:
        leading = derivatives.shape[:-1]
        return derivatives.reshape(*leading, self._circuits, -1)[..., : self._kept].reshape(*leading, -1)


class ByAmplitudes(Estimator):
    """Noiseless values, whose derivatives by the weights are followed by those by the input's amplitudes.

    The latter are complex for complex inputs: that by the real part, plus i times that by the imaginary part.
    """

    def __init__(self, ansatz: Ansatz, precision: str) -> None:
        self._simulator = get_cached_state_vector(ansatz, precision)
        self.name = self._simulator.name

    def evaluate(self, inputs: np.ndarray, theta: np.ndarray) -> Evaluation:
        angles = self._simulator.angles
        sweep = self._simulator.evaluate_angles(inputs, angles(theta))
        return _AmplitudeEvaluation(sweep, self._simulator, theta.copy(), np.iscomplexobj(inputs))


class _AmplitudeEvaluation(Evaluation):
    def __init__(self, sweep: StateVectorEvaluation, simulator: StateVector, theta: np.ndarray, complex_: bool) -> None:
        self.values, self._sweep, self._angles = sweep.values, sweep, simulator.angles
        self._theta, self._complex = theta, complex_

    def sample_gradients(self, weights: np.ndarray) -> np.ndarray:
        by_angle, by_amplitude = self._sweep.compute_angle_and_state_gradients(weights)
        by_weight = self._angles.pull_back(by_angle, self._theta)
        return np.hstack([by_weight, by_amplitude if self._complex else by_amplitude.real])
