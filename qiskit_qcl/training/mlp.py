"""The classical baseline: a multilayer perceptron of ReLU units, with the interface of an engine."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from qiskit_qcl.circuits.families.base import Family
from qiskit_qcl.engines.backends.base import Workload
from qiskit_qcl.errors import UsageError, require_memory
from qiskit_qcl.settings.rules import Scope
from qiskit_qcl.settings.values import Settings
from qiskit_qcl.simulators.primitives import Estimator, Evaluation

# Parameters, gradients, moments and a strategy's terms.
_WORKING_COPIES = 16


class MlpFamily(Family):
    """The model `mlp`."""

    scopes = frozenset({Scope.HIDDEN_LAYERS, Scope.NOISELESS})
    two_digits_by_default = False

    def ansatz(
        self, settings: Settings, num_qubits: int, flips: Sequence[int], outputs: int, features: int = 0
    ) -> None:
        return None

    def network(self, settings: Settings, inputs: int, outputs: int) -> Any:
        return Mlp([inputs, *map(int, settings.hidden.split(",")), outputs], settings.precision)

    def logit_scale(self, settings: Settings, num_qubits: int) -> float:
        return 1.0

    def learning_rate(self, settings: Settings, depth: float) -> float:
        return 0.003


class Mlp(Estimator):
    """A multilayer perceptron whose layer `sizes` run from the inputs to the outputs.

    The parameters are, for each hidden or output unit, its weights and then its bias.
    """

    name = "mlp"

    def __init__(self, sizes: Sequence[int], precision: str = "double") -> None:
        self._shapes = [(units, inputs + 1) for inputs, units in pairwise(sizes)]
        self._ends = np.cumsum([rows * columns for rows, columns in self._shapes])
        self.num_parameters = sum(rows * columns for rows, columns in self._shapes)
        self.num_outputs = sizes[-1]
        self._real = np.float64 if precision == "double" else np.float32
        require_memory(8 * _WORKING_COPIES * self.num_parameters, f"a network of {self.num_parameters:,} parameters")

    def estimator(self, workload: Workload) -> Estimator:
        """Return this network, which is its own estimator for any workload."""
        return self

    def starting_point(self, rng: np.random.Generator) -> np.ndarray:
        """Return initial parameters: He-initialised weights and zero biases."""
        layers = [rng.normal(0, np.sqrt(2 / columns), (rows, columns)) for rows, columns in self._shapes]
        for layer in layers:
            layer[:, -1] = 0
        return np.concatenate([layer.ravel() for layer in layers])

    def prepare(self, states: np.ndarray) -> np.ndarray:
        """Scale the normalised amplitudes that a circuit would get to a mean square of 1, and append a bias column.

        Returns:
            The inputs of the first layer.

        Raises:
            UsageError: If `states` is complex.
        """
        if np.iscomplexobj(states):
            raise UsageError(f"mlp takes real inputs, but these states are complex (dtype {states.dtype})")
        return _append_bias_column((states * np.sqrt(states.shape[1])).astype(self._real))

    def evaluate(self, inputs: np.ndarray, theta: np.ndarray) -> Evaluation:
        parts = np.split(theta.astype(self._real), self._ends[:-1])
        return _Activations(inputs, [part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)])


class _Activations(Evaluation):
    """One forward pass. A layer's gradient is the outer product of its output gradient with its inputs."""

    def __init__(self, inputs: np.ndarray, layers: list[np.ndarray]) -> None:
        self._layers = layers
        self._inputs = [inputs]
        for layer in layers[:-1]:
            self._inputs.append(_append_bias_column(np.maximum(self._inputs[-1] @ layer.T, 0)))
        self.values = (self._inputs[-1] @ layers[-1].T).astype(float)

    def sample_gradients(self, weights: np.ndarray) -> np.ndarray:
        parts = [
            output_gradient[:, :, None] * inputs[:, None]
            for output_gradient, inputs in self._compute_gradient_factors(weights)
        ]
        return np.hstack([part.reshape(len(weights), -1) for part in parts], dtype=float)

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        return _flatten_matrices(
            [output_gradient.T @ inputs for output_gradient, inputs in self._compute_gradient_factors(weights)]
        )

    def squared_gradients(self, weights: np.ndarray) -> np.ndarray:
        return _flatten_matrices(
            [output_gradient.T**2 @ inputs**2 for output_gradient, inputs in self._compute_gradient_factors(weights)]
        )

    def _compute_gradient_factors(self, weights: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Backpropagate the cotangent `weights`, and return each layer's output gradient and inputs."""
        output_gradients = [weights.astype(self._layers[0].dtype)]
        for layer, inputs in zip(self._layers[:0:-1], self._inputs[:0:-1], strict=True):
            output_gradients.append((output_gradients[-1] @ layer[:, :-1]) * (inputs[:, :-1] > 0))
        return list(zip(output_gradients[::-1], self._inputs, strict=True))


def _append_bias_column(rows: np.ndarray) -> np.ndarray:
    return np.hstack([rows, np.ones((len(rows), 1), rows.dtype)])


def _flatten_matrices(matrices: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([matrix.ravel() for matrix in matrices], dtype=float)
