"""Our own simulators, on the processor or on a GPU."""

from functools import cached_property
from typing import Any

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.engines.backends.base import Workload
from qiskit_qcl.engines.backends.simulator import Simulator
from qiskit_qcl.errors import UsageError
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.simulators.closure.estimator import SECONDS_PER_FEATURE_AMPLITUDE, PauliClosure
from qiskit_qcl.simulators.closure.search import find_closure
from qiskit_qcl.simulators.primitives import CircuitEstimator, NoisySampler, Sampler
from qiskit_qcl.simulators.statevector.cpu import StateVector, get_cached_state_vector
from qiskit_qcl.simulators.statevector.cuda import CudaStateVector
from qiskit_qcl.simulators.statevector.sampler import StateVectorSampler
lazy from qiskit_qcl.simulators.density.primitives import DensitySampler

# Features cost about as much per string as the state vector does per gate, and must fit the batch cache.
_MAX_STRINGS = 4096
_MIN_SECONDS_FOR_CLOSURE_SEARCH = 1e-3


class ExactBackend(Simulator):
    """The back end `exact`. It chooses by counting operations, never by timing, so that a seed fixes the result."""

    has_adjoint = has_amplitude_gradients = True
    state_vector: Any = StateVector

    def build_ideal_sampler(self, experiment: Experiment) -> Sampler:
        measured = experiment.measured_qubits
        return StateVectorSampler(experiment.lowered(), measured, self.state_vector, self.settings.precision)

    def build_noisy_sampler(self, circuit: Any) -> NoisySampler:
        return DensitySampler(circuit)

    def estimator(self, ansatz: Ansatz, workload: Workload) -> CircuitEstimator:
        if ansatz.per_sample:
            return self._whole_vector
        # A step is a forward pass, and an adjoint sweep that costs three more.
        passes = workload.samples + 4 * workload.steps * workload.batch_size
        vector_seconds = passes * self._vector.estimate_seconds_per_sample(
            max(1, workload.batch_size), workload.complex_states
        )
        if vector_seconds < _MIN_SECONDS_FOR_CLOSURE_SEARCH or not self._closure:
            return self._vector
        # Real states have half as many numbers, and half of their features vanish.
        amplitudes = 2**self.ansatz.num_qubits * (2 if workload.complex_states else 0.5)
        features = SECONDS_PER_FEATURE_AMPLITUDE * amplitudes * len(self._closure.closure.strings) * workload.samples
        sweeps = self._closure.seconds_per_tile * len(self._closure.start) * (1 + 3 * workload.steps)
        return self._closure if features + sweeps < vector_seconds else self._vector

    @cached_property
    def _vector(self) -> StateVector:
        return self._build_state_vector(self.ansatz)

    @cached_property
    def _whole_vector(self) -> StateVector:
        return self._build_state_vector(self.ansatz.in_one_piece)

    def _build_state_vector(self, ansatz: Ansatz) -> StateVector:
        return get_cached_state_vector(ansatz, self.settings.precision)

    @cached_property
    def _closure(self) -> PauliClosure | None:
        ansatz = self.ansatz
        limit = min(_MAX_STRINGS, 2 * 2**ansatz.num_qubits)
        closure = find_closure(ansatz.lowered, ansatz.terms, len(ansatz.observables), limit)
        return PauliClosure(closure, ansatz.lowered.angles) if closure else None


class CudaBackend(ExactBackend):
    """The back end `cuda`."""

    takes_noise = is_portable = False
    has_input_gradients = has_amplitude_gradients = False
    noiseless_twin = "cuda"
    state_vector: Any = CudaStateVector

    def check(self) -> None:
        if self.ansatz.per_sample:
            raise UsageError("the cuda back end takes inputs only before the first weight; use the exact back end")

    def estimator(self, ansatz: Ansatz, workload: Workload) -> CircuitEstimator:
        return self._vector

    def _build_state_vector(self, ansatz: Ansatz) -> StateVector:
        """Not shared between engines, since it holds memory on the GPU."""
        return self.state_vector(ansatz.lowered, ansatz.terms, len(ansatz.observables), self.settings.precision)
