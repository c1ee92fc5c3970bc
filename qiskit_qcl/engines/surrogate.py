"""Adjoint training for a model that will be measured with shots, or on many noisy chains."""

import numpy as np

from qiskit_qcl.engines.meter import Meter
from qiskit_qcl.simulators.primitives import Estimator, Evaluation

_PROBES, _PROBED_MODELS = 32, 4


class Surrogate(Estimator):
    """Exact values v become `signal` * v + `offset`, plus Gaussian noise of the variance that shots would give.

    The loss is then that of the measured model, so training widens the margins that the noise would cross, while its
    gradient still takes one adjoint sweep. `squares` are the observables' mean squares: 1 for a Pauli string.
    `variance_scale` multiplies the variance.
    """

    source: Estimator

    def __init__(
        self,
        source: Estimator,
        squares: np.ndarray,
        variance_scale: float,
        meter: Meter,
        signal: np.ndarray | float = 1.0,
        offset: np.ndarray | float = 0.0,
    ) -> None:
        self.source, self.name, self.stochastic = source, source.name, bool(meter.shots)
        self._squares, self._variance_scale, self._meter, self._signal, self._offset = (
            squares,
            variance_scale,
            meter,
            signal,
            offset,
        )

    def evaluate(self, inputs: np.ndarray, theta: np.ndarray) -> Evaluation:
        exact = self.source.evaluate(inputs, theta)
        values = self._signal * exact.values + self._offset
        if not self._meter.shots:
            return _NoisyEvaluation(exact, self._signal, values, 0.0)
        variances = np.maximum(self._squares - values**2, 0) * (self._variance_scale / self._meter.shots)
        values += np.sqrt(variances) * self._meter.generator().standard_normal(values.shape)
        return _NoisyEvaluation(exact, self._signal, values, variances)


def fit_noise_response(
    noisy: Estimator, noiseless: Estimator, width: int, parameters: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each value's signal and offset: the line through noisy against noiseless values, at random inputs and angles."""
    rng = np.random.default_rng(0)
    probes = rng.standard_normal((_PROBES, width))
    probes /= np.linalg.norm(probes, axis=1, keepdims=True)
    thetas = rng.uniform(-np.pi, np.pi, (_PROBED_MODELS, parameters))

    def values(estimator: Estimator) -> np.ndarray:
        inputs = estimator.prepare(probes)
        return np.vstack([estimator.evaluate(inputs, theta).values for theta in thetas])

    x, y = values(noiseless), values(noisy)
    signal = np.mean((x - x.mean(axis=0)) * y, axis=0) / np.maximum(x.var(axis=0), 1e-30)
    return signal, y.mean(axis=0) - signal * x.mean(axis=0)


class _NoisyEvaluation(Evaluation):
    def __init__(
        self, exact: Evaluation, signal: np.ndarray | float, values: np.ndarray, variances: np.ndarray | float
    ) -> None:
        self._exact, self._signal, self.values, self.variances = exact, signal, values, variances

    def sample_gradients(self, weights: np.ndarray) -> np.ndarray:
        return self._exact.sample_gradients(self._signal * weights)

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        return self._exact.gradient(self._signal * weights)
