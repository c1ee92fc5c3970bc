"""Wide models: several circuits of one shape, each with its own angles, on the same input."""

import numpy as np

from qiskit_qcl.simulators.primitives import Estimator, Evaluation


class MultiCircuitEstimator(Estimator):
    """Parameters and values are those of the first circuit, then those of the second, and so on."""

    source: Estimator

    def __init__(self, source: Estimator, circuits: int) -> None:
        self.source, self._circuits = source, circuits
        self.name, self.stochastic = source.name, source.stochastic

    def evaluate(self, inputs: np.ndarray, theta: np.ndarray) -> Evaluation:
        thetas = theta.reshape(self._circuits, -1)
        at_once = self.source.evaluate_side_by_side(inputs, thetas)
        return at_once or _Joined([self.source.evaluate(inputs, own) for own in thetas])


class _Joined(Evaluation):
    def __init__(self, parts: list[Evaluation]) -> None:
        self._parts = parts
        self.values = np.hstack([part.values for part in parts])
        if np.ndim(parts[0].variances):
            self.variances = np.hstack([part.variances for part in parts])

    def sample_gradients(self, weights: np.ndarray) -> np.ndarray:
        return np.hstack([part.sample_gradients(own) for part, own in self._with_weights(weights)])

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        return np.concatenate([part.gradient(own) for part, own in self._with_weights(weights)])

    def _with_weights(self, weights: np.ndarray) -> list[tuple[Evaluation, np.ndarray]]:
        by_circuit = weights.reshape(len(weights), len(self._parts), -1).transpose(1, 0, 2).copy()
        return list(zip(self._parts, by_circuit, strict=True))
