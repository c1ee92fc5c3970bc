"""The one training loop. A step depends only on the seed and its number, so training can resume anywhere."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Protocol, runtime_checkable

import numpy as np

from qiskit_qcl.errors import QclError
from qiskit_qcl.registry import OPTIMISERS
from qiskit_qcl.settings.values import Settings
from qiskit_qcl.training.batch_cache import BatchCache
from qiskit_qcl.training.model import Logits, Model
from qiskit_qcl.training.optimisers import compute_learning_rate
from qiskit_qcl.training.readout import Head

GradientTransform = Callable[[np.ndarray, np.ndarray, int], np.ndarray]
"""Maps the parameters, the loss's gradient and the step's index to the gradient that the optimiser follows."""


@runtime_checkable
class Proximal(Protocol):
    """A gradient transform that adds a penalty's gradient, and offers the penalty's proximal step as an alternative."""

    def proximal(self, parameters: np.ndarray, step_size: float) -> np.ndarray:
        """Return the point that minimises the penalty plus |point - parameters|^2 / (2 * step_size)."""


@dataclass(frozen=True, eq=False)
class Step:
    """One training step, as passed to `Strategy.after_step`. The strategy may keep its arrays without copying them.

    Examples:
        >>> class Watching(qcl.Strategy):
        ...     def after_step(self, lesson, step, memory):
        ...         print(step.number, step.gradient @ (step.after - step.before) < 0)
        >>> run = qcl.train_continual(["mnist-5k:2,8"], strategy=Watching(), steps=1)
        0 True
    """

    number: int
    """The index of the step, from zero in each task."""
    loss: float
    gradient: np.ndarray
    """The gradient of the current task's loss on the batch, before the strategy transforms it."""
    before: np.ndarray
    after: np.ndarray


class DivergenceError(QclError):
    """The parameters became too large or not finite."""


class Loss:
    """The mean of the objective on a step's batch. Each epoch reshuffles the samples and drops its incomplete batch.

    `stream` distinguishes this loss's shuffles from those of the run's other losses. `weights` have a mean of 1.
    """

    def __init__(
        self,
        model: Model,
        cache: BatchCache,
        labels: np.ndarray,
        head: Head,
        stream: Sequence[int],
        weights: np.ndarray | None = None,
    ) -> None:
        self._model = model
        self._cache = cache
        self._targets = labels + head.first_class
        self._head = head
        self._batch_size = min(len(cache), model.settings.batch_size)
        self._stream = [model.settings.seed, *stream]
        self._weights = weights
        self._epoch = -1
        self._order = np.empty(0, int)

    def batch(self, step: int) -> np.ndarray:
        """Return the indices of the samples in the batch of `step`."""
        epoch, batch = divmod(step, len(self._cache) // self._batch_size)
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = np.random.default_rng([*self._stream, epoch]).permutation(len(self._cache))
        return self._order[batch * self._batch_size : (batch + 1) * self._batch_size]

    def logits(self, parameters: np.ndarray, rows: np.ndarray, head: Head) -> Logits:
        """Run a forward pass on the samples with indices `rows`."""
        return self._model.forward(self._cache, rows, parameters, head)

    def __call__(self, parameters: np.ndarray, step: int) -> tuple[float, np.ndarray]:
        """Return the loss on the batch of `step`, and its gradient."""
        loss = 0.0
        gradients = []
        for rows in self._cache.iter_chunks(self.batch(step)):
            logits = self.logits(parameters, rows, self._head)
            chunk_loss, logit_gradient = self._sum_losses(logits, rows)
            loss += chunk_loss
            gradients.append(logits.gradient(logit_gradient))
        return loss / self._batch_size, sum(gradients[1:], gradients[0]) / self._batch_size

    def compute_mean(self, parameters: np.ndarray) -> float:
        """Return the mean loss over all samples."""
        chunk_losses = (
            self._sum_losses(self.logits(parameters, rows, self._head), rows)[0] for rows in self._cache.iter_chunks()
        )
        return sum(chunk_losses) / len(self._cache)

    def _sum_losses(self, logits: Logits, rows: np.ndarray) -> tuple[float, np.ndarray]:
        weights = None if self._weights is None else self._weights[rows]
        return self._model.objective.total(logits.values, self._targets[rows], weights)


def run_optimizer(
    loss: Loss,
    adjust: GradientTransform,
    parameters: np.ndarray,
    moments: np.ndarray,
    settings: Settings,
    first_step: int = 0,
    steps: Callable[[], int] | None = None,
) -> Iterator[Step]:
    """Run the optimiser, updating `parameters` and `moments` in place.

    Args:
        loss: The loss to minimise.
        adjust: The strategy's gradient transform.
        parameters: The model's parameters.
        moments: The optimiser's state.
        settings: Select the optimiser, the learning rate, its schedule and the number of steps.
        first_step: The index of the step at which to start or resume.
        steps: Returns the total number of steps, where that can change during training.

    Yields:
        Each step, after its update.

    Raises:
        QclError: If `adjust` returns an array of the wrong shape.
        DivergenceError: If the parameters become too large or not finite.
    """
    optimiser = OPTIMISERS.load(settings.optimizer)()
    penalty = adjust if optimiser.proximal and isinstance(adjust, Proximal) else None
    for step in count(first_step):
        step_count = steps() if steps else settings.steps
        if step >= step_count:
            return
        before = parameters.copy()
        loss_value, base_gradient = loss(parameters, step)
        gradient = base_gradient
        if not penalty:
            gradient = np.asarray(adjust(parameters, base_gradient.copy(), step), dtype=float)
        if gradient.shape != parameters.shape:
            raise QclError(f"the strategy returned a gradient of shape {gradient.shape}, not {parameters.shape}")
        rate = compute_learning_rate(settings.learning_rate, settings.schedule, step, step_count)
        optimiser.step(parameters, moments, gradient, rate, step)
        if penalty:
            parameters[:] = penalty.proximal(parameters, optimiser.step_size(moments, rate, step))
        if not abs(parameters.sum()) < 1e12:
            raise DivergenceError(
                f"training diverged at step {step + 1} with learning_rate={settings.learning_rate:g}; "
                "lower the learning rate or lambda, or use adam"
            )
        yield Step(step, loss_value, base_gradient, before, parameters.copy())
