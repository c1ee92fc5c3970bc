"""The interfaces of simulators and devices: estimators of expectation values, and samplers of outcomes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qiskit_qcl.circuits.angles import AngleMap
from qiskit_qcl.encoding.base import Loader

_CHUNK_BYTES = 2**23
_MAX_SAMPLES_PER_CHUNK = 1024


def compute_chunk_size(sample_bytes: int, chunk_bytes: int = _CHUNK_BYTES) -> int:
    """Return how many samples of `sample_bytes` fit in `chunk_bytes`: at least 1 and at most 1024."""
    return max(1, min(_MAX_SAMPLES_PER_CHUNK, chunk_bytes // sample_bytes))


@dataclass(frozen=True)
class ReplicaValues:
    """One circuit replica's contribution to an evaluation. The arrays have shape (batch, replica's observables)."""

    qubits: tuple[int, ...]
    values: np.ndarray
    variances: np.ndarray


def concatenate_replica_values(batches: Sequence[Sequence[ReplicaValues]]) -> list[ReplicaValues]:
    """Concatenate each replica's values over `batches`. Return an empty list if any batch has no replica values."""
    if not all(batches):
        return []
    replicas = []
    for parts in zip(*batches, strict=True):
        values = np.vstack([part.values for part in parts])
        variances = np.vstack([part.variances for part in parts])
        replicas.append(ReplicaValues(parts[0].qubits, values, variances))
    return replicas


class Evaluation(ABC):
    """The result of one forward pass over a batch, from which derivatives can be computed."""

    values: np.ndarray
    """The expectation values, of shape (batch, observables)."""
    variances: np.ndarray | float = 0.0
    """The shot-noise variances of `values`."""
    by_copy: Sequence[ReplicaValues] = ()

    @abstractmethod
    def sample_gradients(self, weights: np.ndarray) -> np.ndarray:
        """Return each sample's gradient of its values weighted by its row of `weights`: (batch, parameters)."""

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        """Return the sum of `sample_gradients` over the batch, or an estimate of it."""
        return self.sample_gradients(weights).sum(axis=0)

    def squared_gradients(self, weights: np.ndarray) -> np.ndarray:
        """Return the sum of the squares of `sample_gradients` over the batch."""
        return np.sum(self.sample_gradients(weights) ** 2, axis=0)

    def jacobian(self) -> np.ndarray:
        """Return the derivatives of the values, of shape (batch, observables, parameters)."""
        batch, observables = self.values.shape
        return np.stack([self.sample_gradients(np.tile(row, (batch, 1))) for row in np.eye(observables)], axis=1)


class Primitive:
    """The base of estimators and samplers. Inputs are prepared separately, so training prepares a sample only once."""

    name: str
    source: Primitive | None = None
    """The wrapped primitive, if any, which then prepares the inputs."""

    def prepare(self, states: np.ndarray) -> np.ndarray:
        """Apply the parameter-independent preprocessing to `states`, and return one row per state."""
        if self.source:
            return self.source.prepare(states)
        return states

    def chunk_size(self, states: np.ndarray) -> int:
        """Return the maximum batch size for states of the same width as `states`."""
        if self.source:
            return self.source.chunk_size(states)
        return compute_chunk_size(16 * states.shape[1])


class Estimator(Primitive, ABC):
    """A primitive that computes expectation values and their derivatives with respect to the parameters."""

    stochastic = False
    """Whether two evaluations of the same arguments can differ."""

    @abstractmethod
    def evaluate(self, inputs: np.ndarray, theta: np.ndarray) -> Evaluation:
        """Run a forward pass at the parameters `theta` on `inputs`, which are rows from `prepare`."""

    def evaluate_side_by_side(self, inputs: np.ndarray, thetas: np.ndarray) -> Evaluation | None:
        """Return the evaluation of one circuit per row of `thetas` as a single job, or None if that is unsupported.

        The layout of the result is that of `MultiCircuitEstimator`.
        """
        return None


class CircuitEstimator(Estimator):
    """An estimator that can set each rotation angle independently, as the parameter-shift rule requires."""

    angles: AngleMap
    circuits = 1
    """The number of independent circuits of one shape that run at once. Their angles and values are concatenated."""
    slot_count = 1
    """The number of rows of angles that run at once."""

    @abstractmethod
    def evaluate_angles(self, inputs: np.ndarray, angles: np.ndarray) -> Evaluation:
        """Run a forward pass like `evaluate`, but at `angles` and with derivatives with respect to them.

        Here, in `evaluate` and in `measure`, a single input may be combined with a matrix of angles or parameters. Each
        row of that matrix is then a sample, and `Evaluation.gradient` returns one row per sample.
        """

    def evaluate(self, inputs: np.ndarray, theta: np.ndarray) -> Evaluation:
        return ParameterEvaluation(self.evaluate_angles(inputs, self.angles(theta)), self.angles, theta.copy())

    def measure(self, inputs: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray, Sequence[ReplicaValues]]:
        """Return the values and their variances, each (batch, observables), and each replica's contribution."""
        values, variances = self.sweep(inputs, np.atleast_2d(angles))
        return values.reshape(-1, values.shape[2]), variances.reshape(-1, values.shape[2]), ()

    def sweep(self, inputs: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and their variances for every row of `angles`, each of shape (batch, rows, observables)."""
        values = np.stack([self.evaluate_angles(inputs, row).values for row in angles], axis=1)
        return values, np.zeros_like(values)


class Sampler(Primitive, ABC):
    """A primitive that runs one measured circuit. Simulators return outcome probabilities, and devices frequencies."""

    angles: AngleMap
    """The map from the ansatz's parameters to the angles of the rotations that may be shifted."""
    confusion: np.ndarray | None = None
    """Readout error: `confusion[i, actual, read]` is a probability for classical bit i."""
    gives_frequencies = False

    @abstractmethod
    def distributions(self, inputs: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """Return the outcome distributions including readout error, of shape (batch, rows of `angles`, outcomes)."""

    def exact_estimator(self, outcome_values: np.ndarray) -> CircuitEstimator | None:
        """Return an estimator of the means of `outcome_values` with adjoint derivatives, or None if unsupported."""
        return None


class NoisySampler(Sampler):
    """A sampler that also simulates the circuit's loader, if it has one."""

    loader: Loader | None

    def prepare(self, states: np.ndarray) -> np.ndarray:
        return self.load(self.loader.angles(states)) if self.loader else states

    @abstractmethod
    def load(self, angles: np.ndarray) -> np.ndarray:
        """Return the rows that `prepare` would, given the loader's `angles` instead of the states."""


@dataclass(frozen=True)
class Replica:
    """One replica of a circuit on a device, with the physical qubits of its layout."""

    qubits: tuple[int, ...]
    signal: float
    """The estimated fraction of the signal that survives its gate errors and idle time."""
    confusion: np.ndarray | None
    """As `Sampler.confusion`."""


class PackedSampler(Primitive, ABC):
    """A sampler that runs replicas of one measured circuit in the same shots, on one input but at separate angles."""

    angles: AngleMap
    """As `Sampler.angles`, for any one replica."""
    copies: list[Replica]
    gives_frequencies = False

    @abstractmethod
    def distributions(self, inputs: np.ndarray, angles: np.ndarray, shots: int | None) -> np.ndarray:
        """Return the outcome distributions including readout error, of shape (batch, rows, replicas, outcomes).

        `angles` has shape (rows, replicas, angles).
        """


class ParameterEvaluation(Evaluation):
    """An evaluation that converts angle derivatives to parameter derivatives by the chain rule."""

    def __init__(self, angle_evaluation: Evaluation, angles: AngleMap, theta: np.ndarray) -> None:
        self.values = angle_evaluation.values
        self.variances = angle_evaluation.variances
        self.by_copy = angle_evaluation.by_copy
        self._angle_evaluation = angle_evaluation
        self._angles = angles
        self._theta = theta

    def sample_gradients(self, weights: np.ndarray) -> np.ndarray:
        return self._angles.pull_back(self._angle_evaluation.sample_gradients(weights), self._theta)

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        return self._angles.pull_back(self._angle_evaluation.gradient(weights), self._theta)

    def jacobian(self) -> np.ndarray:
        return self._angles.pull_back(self._angle_evaluation.jacobian(), self._theta)
