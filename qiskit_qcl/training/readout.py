"""From expectation values to logits and probabilities."""

from dataclasses import dataclass

import numpy as np

# The Born probability is kept this far from 0 and 1, which sampled or mitigated values can reach or pass.
_BORN_MARGIN = 1e-6
_BINARY_LOGIT_FACTORS = np.array([0.5, -0.5])


@dataclass(frozen=True)
class Head:
    """The range of outputs in a task's softmax, and the index of the task's first class among their classes.

    A single output represents two classes: positive values favour the first.
    """

    start: int
    stop: int
    first_class: int = 0


@dataclass(frozen=True)
class Readout:
    """Output k is `scale` times observable k or, if `trained`, times a trained linear combination, plus a bias."""

    observables: int
    outputs: int
    scale: float
    born: bool = False
    trained: bool = False

    @property
    def num_parameters(self) -> int:
        return self.outputs * (self.observables + 1) if self.trained else 0

    def logits(self, values: np.ndarray, parameters: np.ndarray, head: Head) -> np.ndarray:
        """Return the logits of `head`, (batch, classes), for the expectation `values`, (batch, observables)."""
        if self.trained:
            rows = self._get_head_parameters(parameters, head)
            scores = self.scale * np.einsum("bo,ko->bk", values, rows[:, :-1]) + rows[:, -1]
        elif self.born:
            scores = 2 * np.arctanh(self._clip_values(values, head))
        else:
            scores = self.scale * values[:, head.start : head.stop]
        return scores * _BINARY_LOGIT_FACTORS if scores.shape[1] == 1 else scores

    def pull_back(
        self, values: np.ndarray, parameters: np.ndarray, head: Head, logit_gradient: np.ndarray
    ) -> np.ndarray:
        """Backpropagate `logit_gradient`, and return each sample's derivatives with respect to `values`."""
        if self.trained:
            weights = self._get_head_parameters(parameters, head)[:, :-1]
            return self.scale * np.einsum("bk,ko->bo", _compute_score_gradient(logit_gradient, head), weights)
        value_gradient = np.zeros(values.shape)
        derivative = 2 / (1 - self._clip_values(values, head) ** 2) if self.born else self.scale
        value_gradient[:, head.start : head.stop] = derivative * _compute_score_gradient(logit_gradient, head)
        return value_gradient

    def compute_parameter_gradients(
        self, values: np.ndarray, head: Head, logit_gradient: np.ndarray, *, summed: bool
    ) -> np.ndarray:
        """Return the derivatives with respect to the readout's parameters, per sample or `summed` over the batch."""
        batch_shape = () if summed else (len(values),)
        parameter_gradient = np.zeros((*batch_shape, self.outputs * self.trained, self.observables + 1))
        if self.trained:
            inputs = np.column_stack([self.scale * values, np.ones(len(values))])
            products = np.einsum(
                "bk,bo->ko" if summed else "bk,bo->bko", _compute_score_gradient(logit_gradient, head), inputs
            )
            parameter_gradient[..., head.start : head.stop, :] = products
        return parameter_gradient.reshape(*batch_shape, self.num_parameters)

    def compute_margins(
        self, values: np.ndarray, variances: np.ndarray, parameters: np.ndarray, head: Head
    ) -> np.ndarray:
        """Return the lead of each sample's most probable class over the next, in standard errors."""
        logits = self.logits(values, parameters, head)
        second_class, best_class = np.eye(logits.shape[1])[np.argsort(logits)[:, -2:].T]
        margin_gradient = self.pull_back(values, parameters, head, best_class - second_class)
        standard_errors = np.sqrt(np.maximum(np.vecdot(margin_gradient**2, variances), 1e-300))
        return np.vecdot(logits, best_class - second_class) / standard_errors

    def _get_head_parameters(self, parameters: np.ndarray, head: Head) -> np.ndarray:
        """Return the trained weights and bias of each output in `head`."""
        return parameters.reshape(self.outputs, -1)[head.start : head.stop]

    @staticmethod
    def _clip_values(values: np.ndarray, head: Head) -> np.ndarray:
        return np.clip(values[:, head.start : head.stop], _BORN_MARGIN - 1, 1 - _BORN_MARGIN)


def _compute_score_gradient(logit_gradient: np.ndarray, head: Head) -> np.ndarray:
    """Convert a gradient with respect to the logits into one with respect to the outputs of `head`."""
    return (logit_gradient @ _BINARY_LOGIT_FACTORS)[:, None] if head.stop - head.start == 1 else logit_gradient


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax of each row of `logits`."""
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)
