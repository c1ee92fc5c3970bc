"""The strategy interface, and the context of the current task, which excludes test data and past tasks' samples."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count

import numpy as np

from qiskit_qcl.continual.sketches import MAX_SAMPLES_PER_GAUSSIAN, ClassSketch, fit_class_sketch
from qiskit_qcl.continual.tasks import Heads
from qiskit_qcl.data.dataset import Samples, get_sample_weights
from qiskit_qcl.data.labels import match_label_keys
from qiskit_qcl.progress import Progress
from qiskit_qcl.registry import CUSTOM, STRATEGIES
from qiskit_qcl.settings.rules import BALANCED, Scope
from qiskit_qcl.settings.values import Settings
from qiskit_qcl.training.loop import GradientTransform, Loss, Step
from qiskit_qcl.training.model import Logits, Model
from qiskit_qcl.training.readout import Head

Memory = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Lesson:
    """What a `Strategy` receives about the current task: its `train` and `validation` samples, and the `model`.

    Examples:
        >>> class Counting(qcl.Strategy):
        ...     def check(self, lesson):
        ...         print(lesson.index, len(lesson.train))
        >>> run = qcl.train_continual(["mnist-5k:2,8"], strategy=Counting(), steps=1)
        0 700
    """

    index: int
    """The index of this task, which is also the number of past tasks."""
    model: Model
    heads: Heads
    train: Samples
    validation: Samples
    encode: Callable[[np.ndarray], np.ndarray]
    progress: Progress

    @property
    def settings(self) -> Settings:
        return self.model.settings

    def head(self, task: int | None = None) -> Head:
        """Return the range of outputs that currently serves a task.

        Args:
            task: The index of the task. Default: the current task.

        Returns:
            The task's head.
        """
        return self.heads.head(self.index if task is None else task, self.index)

    def generator(self, task: int) -> np.random.Generator:
        """Create a random generator for a past task, which gives the same numbers when the run resumes.

        Args:
            task: The index of the past task.

        Returns:
            A new generator, seeded by the run's seed, the current task and `task`.
        """
        return np.random.default_rng([self.settings.seed, self.index, task, 2])

    def some(self, count: int) -> Samples:
        """Draw a stratified subset of the training samples.

        Args:
            count: The maximum number of samples.

        Returns:
            The subset, which depends only on `count` and the run's seed.
        """
        return self.train.subset(min(count, len(self.train)), self.settings.seed)

    def sketches(self, rank: int, gaussians: int = 1) -> list[ClassSketch]:
        """Fit a Gaussian mixture to the training states of each class.

        Args:
            rank: The maximum number of principal directions per Gaussian.
            gaussians: The maximum number of Gaussians per class.

        Returns:
            One sketch per class, in label order.
        """
        sketches = []
        for label in range(len(self.heads.labels[self.index])):
            rows = np.flatnonzero(self.train.y == label)[: gaussians * MAX_SAMPLES_PER_GAUSSIAN]
            sketches.append(fit_class_sketch(self.encode(self.train.x[rows]), rank, gaussians))
        return sketches

    def padded(self, array: np.ndarray) -> np.ndarray:
        """Pad an array over the parameters with zeros for the parameters that later tasks have added.

        Args:
            array: A vector or matrix whose every axis runs over the parameters.

        Returns:
            A copy in which every axis has the model's current number of parameters.
        """
        return np.pad(array, [(0, self.model.num_parameters - length) for length in array.shape])

    def batch(self, step: int) -> np.ndarray:
        """Select the samples of a training step.

        Args:
            step: The index of the step within the task.

        Returns:
            The samples' indices in `train`.
        """
        return self.loss().batch(step)

    def logits(self, parameters: np.ndarray, rows: np.ndarray, task: int | None = None) -> Logits:
        """Run a forward pass on training samples.

        Args:
            parameters: The model's parameters.
            rows: The samples' indices in `train`.
            task: The index of the task whose head is read. Default: the current task.

        Returns:
            The logits, which also provide derivatives.
        """
        return self.loss().logits(parameters, rows, self.head(task))

    def loss(self) -> Loss:
        """Return the loss on this task's training samples."""
        return self._training_loss

    @cached_property
    def _training_loss(self) -> Loss:
        return self._create_loss(self.train, self.encode, self.index, 1.0)

    def past_loss(self, task: int, states: np.ndarray, labels: np.ndarray) -> Loss:
        """Create the loss on replayed states of a past task.

        Args:
            task: The index of the past task.
            states: The encoded samples, one per row.
            labels: Their class indices within that task.

        Returns:
            A callable that maps the parameters and the step to the loss and its gradient.
        """
        return self._create_loss(Samples(states, labels), np.asarray, task, 1 / self.index)

    def validation_loss(self, most: int) -> Loss:
        """Create the loss on this task's validation samples.

        Args:
            most: The maximum number of samples.

        Returns:
            The loss, whose `compute_mean` evaluates all of these samples.
        """
        samples = self.validation.subset(min(most, len(self.validation)), self.settings.seed)
        return self._create_loss(samples, self.encode, self.index, 0.5)

    def weights(self, samples: Samples, task: int | None = None) -> np.ndarray | None:
        """Compute the loss weight of each sample, from its sample weight and the `class_weight` setting.

        Args:
            samples: Samples of one task.
            task: The index of that task. Default: the current task.

        Returns:
            Weights with a mean of 1, or None if there are neither sample nor class weights.
        """
        labels = self.heads.labels[self.index if task is None else task]
        return compute_sample_weights(samples, self.settings.class_weight, labels)

    def _create_loss(
        self, samples: Samples, encode: Callable[[np.ndarray], np.ndarray], task: int, cache_fraction: float
    ) -> Loss:
        steps = self.settings.steps
        cache = self.model.cache(samples.x, encode, steps)
        if steps * self.settings.batch_size > len(samples):
            cache.keep(cache_fraction, self.progress)
        shuffle_stream = (self.index, task, 3)
        return Loss(self.model, cache, samples.y, self.head(task), shuffle_stream, self.weights(samples, task))


def compute_sample_weights(
    samples: Samples, class_weight: str | Mapping[str, float] | None, labels: Sequence[str]
) -> np.ndarray | None:
    """Return the sample weights times the class weights, scaled to a mean of 1, or None if there are neither."""
    explicit_weights = get_sample_weights(samples)
    if explicit_weights is None and class_weight is None:
        return None
    weights = np.ones(len(samples)) if explicit_weights is None else explicit_weights
    if class_weight == BALANCED:
        weights = weights / np.bincount(samples.y, weights)[samples.y]
    elif isinstance(class_weight, Mapping):
        keys = match_label_keys(labels, list(class_weight))
        label_weights = np.array([1.0 if key is None else class_weight[key] for key in keys])
        weights = weights * label_weights[samples.y]
    return weights / (weights.mean() or 1)


class Strategy:
    """A method that protects past tasks from forgetting. This base class is `none`; subclass it for a custom strategy.

    A strategy stores all of its state in `memory`, as arrays under keys of its choice. `memory` is saved with the run,
    and its size is reported as `bytes_stored`.

    Examples:
        >>> class Anchor(qcl.Strategy):
        ...     def remember(self, lesson, parameters, memory):
        ...         memory["anchor"] = parameters
        ...
        ...     def protect(self, lesson, parameters, memory):
        ...         return lambda now, gradient, step: gradient + 0.5 * (now - memory["anchor"])
        >>> run = qcl.train_continual(["mnist-5k:2,8", "mnist-5k:1,4"], strategy=Anchor(), steps=2)
        >>> run.results()["bytes_stored"]
        1984
    """

    scopes: frozenset[Scope] = frozenset()
    """The groups of strategy settings that this strategy reads."""
    name = ""
    """The name of a custom strategy in tables and directory names. Default: the name of its class."""

    def check(self, lesson: Lesson) -> None:
        """Validate a task, and raise an error for what would fail later. Called for every task before any training.

        Args:
            lesson: The context of the task.
        """

    def protect(self, lesson: Lesson, parameters: np.ndarray, memory: Memory) -> GradientTransform:
        """Create the gradient transform for a task. Called before each task but the first, and again if it resumes.

        Args:
            lesson: The context of the task.
            parameters: A copy of the parameters at the end of the previous task.
            memory: The strategy's state.

        Returns:
            A function from the current parameters, the loss's gradient and the step's index to the gradient that the
            optimiser follows.
        """
        return apply_identity_transform

    def after_step(self, lesson: Lesson, step: Step, memory: Memory) -> None:
        """Observe a training step. Called after every step of every task, including the first task.

        Args:
            lesson: The context of the task.
            step: The step's loss, gradient and parameters.
            memory: The strategy's state, to be updated in place.
        """

    def remember(self, lesson: Lesson, parameters: np.ndarray, memory: Memory) -> None:
        """Store what is needed to protect a task later. Called after each task.

        Args:
            lesson: The context of the finished task.
            parameters: A copy of the parameters at the end of the task.
            memory: The strategy's state, to be updated in place.
        """


def assign_distinct_names(strategies: Sequence[Strategy]) -> dict[int, str]:
    """Assign each strategy a directory name that differs from the other and the built-in names, ignoring case.

    Returns:
        The names, keyed by the `id` of the strategy.
    """
    names: dict[int, str] = {}
    for strategy in strategies:
        raw_name = str(strategy.name or type(strategy).__name__)
        stem = re.sub(r"[^\w.=+-]+", "-", raw_name).strip(".-")[:60] or CUSTOM
        used_names = [name.casefold() for name in (*STRATEGIES, *names.values())]
        candidates = chain([stem], (f"{stem}-{number}" for number in count(2)))
        names[id(strategy)] = next(name for name in candidates if name.casefold() not in used_names)
    return names


def apply_identity_transform(parameters: np.ndarray, gradient: np.ndarray, step: int) -> np.ndarray:
    """Return `gradient` unchanged: the identity gradient transform."""
    return gradient
