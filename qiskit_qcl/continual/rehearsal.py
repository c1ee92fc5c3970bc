"""Strategies that keep training on stored or synthetic samples of each past task."""

import math

import numpy as np
lazy from scipy.optimize import nnls

from qiskit_qcl.continual.lesson import Lesson, Memory, Strategy
from qiskit_qcl.continual.sketches import MIN_CLASS_SAMPLES, load_sketches, sample_from_sketches, store_sketches
from qiskit_qcl.errors import UsageError
from qiskit_qcl.settings.rules import Scope
from qiskit_qcl.training.loop import GradientTransform

# Limits on the states that are sampled from the sketches of one past task.
_SAMPLE_COUNT_WITH_LOADER = 512
_MAX_SAMPLE_BYTES = 2**26
# The lower bound on GEM's dual variables, which biases a projected gradient towards past tasks. The authors' value.
_GEM_MARGIN = 0.5


class Replay(Strategy):
    """Store some samples of each task. Every step adds one batch per past task, so all tasks have equal weight."""

    scopes = frozenset({Scope.STORED_SAMPLES})

    def remember(self, lesson: Lesson, parameters: np.ndarray, memory: Memory) -> None:
        samples = lesson.some(self._get_stored_sample_count(lesson))
        memory[f"states/{lesson.index}"] = lesson.encode(samples.x)
        memory[f"labels/{lesson.index}"] = samples.y

    def protect(self, lesson: Lesson, parameters: np.ndarray, memory: Memory) -> GradientTransform:
        losses = [
            lesson.past_loss(task, *self._get_replay_samples(lesson, task, memory)) for task in range(lesson.index)
        ]

        def add_replay_gradients(current_parameters: np.ndarray, gradient: np.ndarray, step: int) -> np.ndarray:
            past_gradients = np.array([loss(current_parameters, step)[1] for loss in losses])
            return self._combine_gradients(gradient, past_gradients)

        return add_replay_gradients

    def _get_stored_sample_count(self, lesson: Lesson) -> int:
        return lesson.settings.memory_size

    def _get_replay_samples(self, lesson: Lesson, task: int, memory: Memory) -> tuple[np.ndarray, np.ndarray]:
        """Return the states and labels to replay for the past task with index `task`."""
        return memory[f"states/{task}"], memory[f"labels/{task}"]

    def _combine_gradients(self, gradient: np.ndarray, past_gradients: np.ndarray) -> np.ndarray:
        """Combine the current task's gradient with `past_gradients`, which has one row per past task."""
        return gradient + past_gradients.sum(axis=0)


class Joint(Replay):
    """Store and replay every sample, which gives the upper bound for the other strategies."""

    scopes = frozenset()

    def _get_stored_sample_count(self, lesson: Lesson) -> int:
        return len(lesson.train)


class Gem(Replay):
    """Gradient episodic memory (arXiv:1706.08840): follow the nearest gradient that raises no past task's loss."""

    def _combine_gradients(self, gradient: np.ndarray, past_gradients: np.ndarray) -> np.ndarray:
        if (np.einsum("tp,p->t", past_gradients, gradient) >= 0).all():
            return gradient
        biased_gradient = gradient + _GEM_MARGIN * past_gradients.sum(axis=0)
        multipliers, _ = nnls(past_gradients.T, -biased_gradient)
        return biased_gradient + np.einsum("t,tp->p", multipliers, past_gradients)


class Sketch(Replay):
    """Store each class as a mixture of Gaussians instead of samples, and replay states sampled from it."""

    scopes = frozenset({Scope.SKETCHES})

    def check(self, lesson: Lesson) -> None:
        if not lesson.model.takes_states:
            raise UsageError(
                "strategy='sketch' models states, so it needs amplitude encoding, "
                f"not encoding={lesson.settings.encoding!r}; use replay"
            )
        class_counts = np.bincount(lesson.train.y)
        if class_counts.min() < MIN_CLASS_SAMPLES:
            smallest_class = lesson.heads.labels[lesson.index][class_counts.argmin()]
            raise UsageError(
                f"class {smallest_class!r} has {class_counts.min()} training samples; "
                f"a sketch of fewer than {MIN_CLASS_SAMPLES} would amount to storing them, so add some or use replay"
            )

    def remember(self, lesson: Lesson, parameters: np.ndarray, memory: Memory) -> None:
        settings = lesson.settings
        store_sketches(
            lesson.sketches(settings.sketch_rank, settings.sketch_gaussians), memory, f"sketch/{lesson.index}"
        )

    def _get_replay_samples(self, lesson: Lesson, task: int, memory: Memory) -> tuple[np.ndarray, np.ndarray]:
        sketches = load_sketches(memory, f"sketch/{task}", len(lesson.heads.labels[task]))
        uses_loader = lesson.model.noisy or lesson.settings.loader == "shallow"
        # Where states are cheap to load, none is reused, because a wide model would overfit a few thousand.
        sample_count = _SAMPLE_COUNT_WITH_LOADER if uses_loader else lesson.settings.steps * lesson.settings.batch_size
        sample_count = min(sample_count, _MAX_SAMPLE_BYTES // (16 * sketches[0].gaussians[0].shape[1]))
        return sample_from_sketches(sketches, max(1, math.ceil(sample_count / len(sketches))), lesson.generator(task))
