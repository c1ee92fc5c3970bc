"""Exact noisy simulation, with adjoint gradients.

Expectations are linear in the input. So an observable is propagated backward through the ansatz once for a whole
batch, and a gradient needs only the loss-weighted sum of the inputs to be propagated forward.
"""

from functools import cached_property

import numpy as np

from qiskit_qcl.compiled.bits import enumerate_indices
from qiskit_qcl.hardware.noise_steps import NoisyCircuit
from qiskit_qcl.simulators.density.initial_states import ExactStates, LoadedStates
from qiskit_qcl.simulators.density.program import DensityProgram
from qiskit_qcl.simulators.density.propagation import Propagator, run_passes
from qiskit_qcl.simulators.primitives import CircuitEstimator, Evaluation, NoisySampler

# Directions of the weights that have less than this fraction of the largest singular value are rounding error.
_RANK_TOLERANCE = 1e-14
_MAX_OBSERVABLES_PER_PASS = 16


class DensitySampler(NoisySampler):
    """A sampler of the exact outcome probabilities of a noisy circuit, with its loader and its readout error."""

    name = "density matrix"

    def __init__(self, circuit: NoisyCircuit) -> None:
        self.angles = circuit.body.angles
        self.confusion = circuit.confusion
        self.loader = circuit.loader
        self.initial_states = LoadedStates(circuit) if circuit.loader else ExactStates(circuit)
        confusion = [np.eye(2)] * len(circuit.measured) if circuit.confusion is None else circuit.confusion
        readout = dict(zip(circuit.measured, confusion, strict=True))
        self.program = DensityProgram(circuit.body.steps, self.initial_states.order, readout=readout)
        self.outcomes = enumerate_indices(circuit.measured.index(qubit) for qubit in self.program.order)
        """The outcome of each entry of the program's output."""

    def prepare(self, states: np.ndarray) -> np.ndarray:
        if self.loader:
            return super().prepare(states)
        return self.load(states)

    def load(self, angles: np.ndarray) -> np.ndarray:
        return self.initial_states.prepare_rows(angles)

    def chunk_size(self, states: np.ndarray) -> int:
        return self.initial_states.chunk_size

    def distributions(self, inputs: np.ndarray, angles: np.ndarray) -> np.ndarray:
        if len(self.outcomes) > len(inputs):
            return self._propagate_states(inputs, angles)
        # The probabilities add up to 1, which saves the pass for the first outcome.
        others = self._propagate_observables(inputs, angles, np.eye(len(self.outcomes))[1:])
        return np.concatenate([1 - others.sum(axis=2, keepdims=True), others], axis=2)

    def exact_estimator(self, outcome_values: np.ndarray) -> CircuitEstimator:
        return DensityEstimator(self, outcome_values)

    def compute_means(self, inputs: np.ndarray, angles: np.ndarray, outcome_values: np.ndarray) -> np.ndarray:
        """Return the means, (batch, rows of `angles`, observables), propagating in the direction with fewer passes."""
        if len(outcome_values) > len(inputs):
            return self._propagate_states(inputs, angles) @ outcome_values.T
        return self._propagate_observables(inputs, angles, outcome_values)

    def _propagate_states(self, inputs: np.ndarray, angles: np.ndarray) -> np.ndarray:
        result = np.empty((len(inputs), len(angles), len(self.outcomes)))

        def run_chunk(items: range) -> None:
            for item in items:
                sample, row = divmod(item, len(angles))
                if item == items.start or row == 0:
                    state = self.initial_states.compute_pauli_vector(inputs[sample])
                result[sample, row, self.outcomes] = Propagator(self.program, angles[row]).forward(state)

        run_passes(self.program, run_chunk, len(inputs) * len(angles))
        return result

    def _propagate_observables(self, inputs: np.ndarray, angles: np.ndarray, outcome_values: np.ndarray) -> np.ndarray:
        result = np.empty((len(inputs), len(angles) * len(outcome_values)))
        # Several observables share one pass over the inputs, which is what memory bandwidth limits.
        size = min(_MAX_OBSERVABLES_PER_PASS, self.initial_states.chunk_size)

        def run_chunk(items: range) -> None:
            for start in range(items.start, items.stop, size):
                chunk = range(start, min(start + size, items.stop))
                observables: list[np.ndarray] = []
                for row, column in (divmod(item, len(outcome_values)) for item in chunk):
                    if not (observables and column):
                        propagator = Propagator(self.program, angles[row])
                    observables.append(propagator.backward(outcome_values[column, self.outcomes]).copy())
                result[:, chunk] = self.initial_states.compute_expectations(inputs, np.array(observables))

        run_passes(self.program, run_chunk, result.shape[1])
        return result.reshape(len(inputs), len(angles), -1)


class DensityEstimator(CircuitEstimator):
    """An estimator of the exact means of `outcome_values` over a sampler's outcomes, with exact derivatives."""

    def __init__(self, sampler: DensitySampler, outcome_values: np.ndarray) -> None:
        self.name = sampler.name
        self.angles = sampler.angles
        self.source = sampler
        self._sampler = sampler
        self._outcome_values = outcome_values

    def evaluate_angles(self, inputs: np.ndarray, angles: np.ndarray) -> Evaluation:
        evaluation_class = _DensityEvaluation if angles.ndim == 1 else _PerRowEvaluation
        return evaluation_class(self._sampler, self._outcome_values, inputs, angles)

    def sweep(self, inputs: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = self._sampler.compute_means(inputs, angles, self._outcome_values)
        return values, np.zeros_like(values)


class _DensityEvaluation(Evaluation):
    def __init__(
        self, sampler: DensitySampler, outcome_values: np.ndarray, rows: np.ndarray, angles: np.ndarray
    ) -> None:
        self._program = sampler.program
        self._initial_states = sampler.initial_states
        self._rows = rows
        self._angles = angles
        self._observables = outcome_values[:, sampler.outcomes]
        self.values = sampler.compute_means(rows, angles[None], outcome_values)[:, 0]

    @cached_property
    def _propagator(self) -> Propagator:
        return Propagator(self._program, self._angles, differentiable=True)

    def _decompose_weights(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a minimal set of observables, (count, outcomes), and weights that give the same weighted sums.

        The count is at most the number of samples, and is 1 for a softmax over two classes.
        """
        _, singular_values, directions = np.linalg.svd(weights, full_matrices=False)
        directions = directions[singular_values > _RANK_TOLERANCE * singular_values[0]]
        return directions @ self._observables, weights @ directions.T

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        propagator = self._propagator
        observables, coefficients = self._decompose_weights(weights)
        parts = np.empty((len(observables), len(self._angles)))

        def run_chunk(columns: range) -> None:
            for column in columns:
                state = self._initial_states.compute_mixture(self._rows, coefficients[:, column])
                parts[column] = next(propagator.iter_gradients([state], observables[column]))

        if len(parts):
            run_passes(self._program, run_chunk, len(parts))
        return parts.sum(axis=0)

    def sample_gradients(self, weights: np.ndarray) -> np.ndarray:
        propagator = self._propagator
        observables, coefficients = self._decompose_weights(weights)
        result = np.empty((len(weights), len(self._angles)))

        def run_chunk(samples: range) -> None:
            states = (self._initial_states.compute_pauli_vector(self._rows[sample]) for sample in samples)
            if len(observables) == 1:
                for sample, gradient in zip(samples, propagator.iter_gradients(states, observables[0]), strict=True):
                    result[sample] = coefficients[sample, 0] * gradient
            else:
                for sample, state in zip(samples, states, strict=True):
                    result[sample] = next(propagator.iter_gradients([state], weights[sample] @ self._observables))

        run_passes(self._program, run_chunk, len(result))
        return result


class _PerRowEvaluation(Evaluation):
    """An evaluation of one input with one sample per row of angles. Each sample needs separate passes."""

    def __init__(
        self, sampler: DensitySampler, outcome_values: np.ndarray, rows: np.ndarray, angles: np.ndarray
    ) -> None:
        self._program = sampler.program
        self._state = sampler.initial_states.compute_pauli_vector(rows[0])
        self._angles = angles
        self._observables = outcome_values[:, sampler.outcomes]
        self.values = sampler.compute_means(rows, angles, outcome_values)[0]

    def sample_gradients(self, weights: np.ndarray) -> np.ndarray:
        result = np.empty(self._angles.shape)

        def run_chunk(samples: range) -> None:
            for sample in samples:
                propagator = Propagator(self._program, self._angles[sample], differentiable=True)
                result[sample] = next(propagator.iter_gradients([self._state], weights[sample] @ self._observables))

        run_passes(self._program, run_chunk, len(result))
        return result

    gradient = sample_gradients
