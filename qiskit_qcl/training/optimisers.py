"""Optimisers, and the schedule of their learning rate."""

import math
from abc import ABC, abstractmethod

import numpy as np

from qiskit_qcl.compiled.kernels import kernel


class Optimiser(ABC):
    """A parameter update rule. Its entire state is `moments`, two rows that start at zero and are saved with the run.

    Examples:
        >>> class Descent(qcl.Optimiser):
        ...     def step(self, parameters, moments, gradient, rate, number):
        ...         parameters -= rate * gradient
    """

    proximal = False
    """Whether a penalty's proximal operator is applied after each step, instead of adding its gradient."""

    @abstractmethod
    def step(self, parameters: np.ndarray, moments: np.ndarray, gradient: np.ndarray, rate: float, number: int) -> None:
        """Take one step, updating `parameters` and `moments` in place.

        Args:
            parameters: The model's parameters.
            moments: The optimiser's state, of shape (2, parameters).
            gradient: The gradient to follow.
            rate: The scheduled learning rate of this step.
            number: The index of the step, from zero in each task.
        """

    def default_rate(self, adams_rate: float, logit_scale: float) -> float:
        """Choose the default learning rate of this optimiser for a model.

        Args:
            adams_rate: The learning rate that the model's family specifies for Adam.
            logit_scale: The factor from expectation values to logits.

        Returns:
            The learning rate.
        """
        return adams_rate

    def step_size(self, moments: np.ndarray, rate: float, number: int) -> float:
        """Compute the step size for the proximal operator. A subclass that sets `proximal` must implement this.

        Args:
            moments: The optimiser's state after the step.
            rate: The scheduled learning rate of the step.
            number: The index of the step, from zero in each task.

        Returns:
            The scalar by which the latest step multiplied every parameter's gradient.
        """
        raise NotImplementedError


class Adam(Optimiser):
    """Adam (Kingma and Ba, arXiv:1412.6980), with the authors' constants."""

    def step(self, parameters: np.ndarray, moments: np.ndarray, gradient: np.ndarray, rate: float, number: int) -> None:
        _apply_adam_step(parameters, moments, gradient, rate, number)


class SharedAdam(Optimiser):
    """Adam with one second moment shared by all parameters, for a few noisy steps.

    A parameter whose gradient is only noise then takes small steps.
    """

    proximal = True
    _BETA_1 = 0.7
    _BETA_2 = 0.95

    def step(self, parameters: np.ndarray, moments: np.ndarray, gradient: np.ndarray, rate: float, number: int) -> None:
        moments[0] += (1 - self._BETA_1) * (gradient - moments[0])
        moments[1] += (1 - self._BETA_2) * (np.mean(gradient**2) - moments[1])
        parameters -= self.step_size(moments, rate, number) * moments[0] / (1 - self._BETA_1 ** (number + 1))

    def step_size(self, moments: np.ndarray, rate: float, number: int) -> float:
        return rate / (math.sqrt(moments[1, 0] / (1 - self._BETA_2 ** (number + 1))) + 1e-8)


class Nesterov(Optimiser):
    """Nesterov momentum of 0.9. `parameters` holds the look-ahead point, so the gradient is evaluated there."""

    def step(self, parameters: np.ndarray, moments: np.ndarray, gradient: np.ndarray, rate: float, number: int) -> None:
        moments[0] = 0.9 * moments[0] + gradient
        parameters -= rate * (gradient + 0.9 * moments[0])

    def default_rate(self, adams_rate: float, logit_scale: float) -> float:
        # Unlike Adam's, its steps grow with the gradient, and so with `logit_scale`.
        return adams_rate * (25 / logit_scale)


@kernel
def _apply_adam_step(parameters: np.ndarray, moments: np.ndarray, gradient: np.ndarray, rate: float, step: int) -> None:
    first_correction = 1 - 0.9 ** (step + 1.0)
    second_correction = 1 - 0.999 ** (step + 1.0)
    for k in range(len(parameters)):
        moments[0, k] = 0.9 * moments[0, k] + 0.1 * gradient[k]
        moments[1, k] = 0.999 * moments[1, k] + 0.001 * gradient[k] ** 2
        parameters[k] -= rate * moments[0, k] / first_correction / (np.sqrt(moments[1, k] / second_correction) + 1e-8)


def compute_learning_rate(rate: float, schedule: str, step: int, step_count: int) -> float:
    """Return the learning rate at `step` of a task with `step_count` steps."""
    if schedule == "cosine":
        return rate * (1 + math.cos(math.pi * step / step_count)) / 2
    return rate
