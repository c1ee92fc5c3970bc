"""A weighted sum of estimators: over measurement bases, and over noise levels when extrapolating to zero noise."""

from collections.abc import Callable, Sequence

import numpy as np

from qiskit_qcl.simulators.primitives import Estimator, Evaluation


class Combination(Estimator):
    """A prepared row holds those of all its parts, side by side."""

    def __init__(self, parts: Sequence[tuple[float, Estimator]]) -> None:
        self._parts = parts
        self._edges: list[int] = []
        self.name = parts[0][1].name
        self.stochastic = any(part.stochastic for _, part in parts)

    def prepare(self, states: np.ndarray) -> np.ndarray:
        prepared = [part.prepare(states) for _, part in self._parts]
        self._edges = np.cumsum([rows.shape[1] for rows in prepared[:-1]]).tolist()
        return np.hstack(prepared)

    def chunk_size(self, states: np.ndarray) -> int:
        return min(part.chunk_size(states) for _, part in self._parts)

    def evaluate(self, inputs: np.ndarray, theta: np.ndarray) -> Evaluation:
        shares = zip(self._parts, np.hsplit(inputs, self._edges), strict=True)
        return _Sum([(weight, part.evaluate(rows.copy(), theta)) for (weight, part), rows in shares])


class _Sum(Evaluation):
    def __init__(self, parts: list[tuple[float, Evaluation]]) -> None:
        self._parts = parts
        self.values = self._total(lambda part: part.values)
        self.variances = sum(weight**2 * part.variances for weight, part in parts)
        self.by_copy = [own for _, part in parts for own in part.by_copy]

    def _total(self, of: Callable[[Evaluation], np.ndarray]) -> np.ndarray:
        return np.sum([weight * of(part) for weight, part in self._parts], axis=0)

    def sample_gradients(self, weights: np.ndarray) -> np.ndarray:
        return self._total(lambda part: part.sample_gradients(weights))

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        return self._total(lambda part: part.gradient(weights))

    def jacobian(self) -> np.ndarray:
        return self._total(lambda part: part.jacobian())
