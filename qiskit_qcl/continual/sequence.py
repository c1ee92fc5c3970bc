"""Learning tasks one after another, from a state that can be saved after any step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qiskit_qcl.continual.budget_scheduler import BudgetScheduler
from qiskit_qcl.continual.lesson import Lesson, Memory, Strategy, apply_identity_transform
from qiskit_qcl.continual.stopping import Best, EarlyStopping
from qiskit_qcl.continual.tasks import Heads, Task
from qiskit_qcl.data.labels import format_name_list, match_label_keys
from qiskit_qcl.engines.meter import QpuUsage
from qiskit_qcl.errors import UsageError
from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.training.batch_cache import BatchCache
from qiskit_qcl.training.loop import GradientTransform, run_optimizer
from qiskit_qcl.training.model import Model, Outputs

# A point of the learning curve uses this many samples per task.
CURVE_SAMPLES = 256


@dataclass
class Checkpoint:
    """The mutable training state of a sequence of tasks."""

    parameters: np.ndarray = field(default_factory=lambda: np.empty(0))
    moments: np.ndarray = field(default_factory=lambda: np.empty((2, 0)))
    step: int = 0
    """The number of steps taken in the current task."""
    losses: list[float] = field(default_factory=list)
    task_ends: list[int] = field(default_factory=list)
    """For each finished task, the total number of steps at its end."""
    snapshots: list[np.ndarray] = field(default_factory=list)
    """The parameters after each finished task."""
    accuracies: list[list[float]] = field(default_factory=list)
    untrained_accuracies: list[float] = field(default_factory=list)
    """The accuracy of the initial parameters on each task but the first. Empty if it would cost QPU seconds."""
    validation_accuracies: list[float] = field(default_factory=list)
    """The final accuracy on each task whose validation samples were in memory."""
    curve: list[tuple[int, int, float]] = field(default_factory=list)
    """Rows of total steps, task index, and accuracy on the `curve_split` setting's samples."""
    memory: Memory = field(default_factory=dict)
    draws: int = 0
    circuits: int = 0
    spent: list[Any] = field(default_factory=list)
    """The fields of the meter's `QpuUsage`."""
    steps: int | None = None
    """The current task's step count, if the budget allows fewer than planned."""
    best: Best | None = None
    """The current task's best validation check, if it can stop early."""
    initial_parameters: list[float] | None = None
    """The parameters at step 0 of the current task, if it can stop early."""
    best_steps: list[int] = field(default_factory=list)
    """For each task that could stop early: the step whose parameters were kept."""
    merit: dict[str, Any] = field(default_factory=dict)
    """The final classification metrics, if the run has a single task."""

    def extend_parameters(self, starting_point: np.ndarray) -> None:
        """Append the entries of `starting_point` that belong to the outputs of new tasks."""
        added = starting_point[len(self.parameters) :]
        self.parameters = np.append(self.parameters, added)
        self.snapshots = [np.append(snapshot, added) for snapshot in self.snapshots]
        self.moments = np.pad(self.moments, ((0, 0), (0, len(self.parameters) - self.moments.shape[1])))


@dataclass(eq=False)
class TaskSequence:
    """Trains a model on its tasks with a strategy. The argument of `save` says whether a checkpoint must be written."""

    model: Model
    tasks: Sequence[Task]
    heads: Heads
    strategy: Strategy
    state: Checkpoint
    progress: Progress = ignore_progress
    save: Callable[[bool], None] = lambda force_checkpoint: None
    pacing: BudgetScheduler | None = None

    def __post_init__(self) -> None:
        self._caches: dict[tuple[Model, int, str, int], BatchCache] = {}

    def create_lesson(self, index: int) -> Lesson:
        """Create the context that the strategy receives for the task with this `index`."""
        task = self.tasks[index]
        return Lesson(index, self.model, self.heads, task.train, task.validation, task.encoder, self.progress)

    def check(self, *, is_class_weight_stored: bool = False) -> None:
        """Validate the settings and the strategy against the remaining tasks.

        Args:
            is_class_weight_stored: Whether `class_weight` comes from a stored run, and so may name other classes.

        Raises:
            UsageError: If early stopping has no validation samples, or `class_weight` names an unknown class.
        """
        for index in range(len(self.state.task_ends), len(self.tasks)):
            self.strategy.check(self.create_lesson(index))
            if self.model.settings.early_stopping and not len(self.tasks[index].validation):
                raise UsageError(f"early stopping needs validation samples, but {self.tasks[index].name} has none")
        if isinstance(self.model.settings.class_weight, dict):
            self._validate_class_weight(list(self.model.settings.class_weight), is_class_weight_stored)

    def _validate_class_weight(self, keys: list[str], is_stored: bool) -> None:
        matched_keys = {key for task in self.tasks for key in match_label_keys(task.labels, keys)}
        unknown_keys = [key for key in keys if key not in matched_keys]
        classes = format_name_list(sorted({label for task in self.tasks for label in task.labels}))
        if unknown_keys == keys and not self.state.task_ends:
            raise UsageError(
                f"class_weight names none of the classes, which are {classes}; its keys are {format_name_list(keys)}"
            )
        if unknown_keys and not is_stored:
            raise UsageError(
                f"class_weight names {format_name_list(unknown_keys)}, but the classes are {classes}; "
                "correct or remove the key"
            )

    def train_tasks(self, unprotected_tasks: Sequence[int] = ()) -> None:
        """Train all remaining tasks.

        Args:
            unprotected_tasks: The indices of past tasks that were trained with another strategy. This strategy's
                `remember` is called for them first.
        """
        state = self.state
        meter = self.model.meter
        meter.draws = state.draws
        meter.circuits = state.circuits
        meter.spent = QpuUsage(*state.spent)
        for index in unprotected_tasks:
            self.strategy.remember(self.create_lesson(index), state.snapshots[index].copy(), state.memory)
        for index in range(len(state.task_ends), len(self.tasks)):
            lesson = self.create_lesson(index)
            self._train_task(lesson)
            self.strategy.remember(lesson, state.parameters.copy(), state.memory)
            state.snapshots.append(state.parameters.copy())
            state.accuracies.append([])
            with self._exclude_from_circuit_count():
                self._complete_accuracy_matrix()
                if index == len(self.tasks) - 1 and not self.model.costs_money:
                    state.validation_accuracies = self._measure_validation_accuracies()
                if index == len(self.tasks) - 1:
                    state.untrained_accuracies = [] if self.model.metered else self._measure_untrained_accuracies()
            state.task_ends.append(len(state.losses))
            state.step = 0
            state.steps = None
            state.moments = np.zeros_like(state.moments)
            self._save_checkpoint(force_checkpoint=True)

    def _train_task(self, lesson: Lesson) -> None:
        """Run the remaining optimiser steps of one task."""
        state = self.state
        settings = self.model.settings
        transform_gradient: GradientTransform = apply_identity_transform
        if lesson.index:
            transform_gradient = self.strategy.protect(lesson, state.snapshots[-1].copy(), state.memory)
        curve_point_count = 0 if self.model.metered else min(settings.curve_points, max(1, settings.steps))
        curve_steps = {round(settings.steps * point / curve_point_count) for point in range(1, curve_point_count + 1)}
        if curve_steps and not state.curve:
            self._add_to_curve(lesson.index)
        stage = f"task {lesson.index + 1} of {len(self.tasks)}" if len(self.tasks) > 1 else "training"

        stopping = EarlyStopping(lesson) if settings.early_stopping else None
        if stopping and state.step == 0:
            state.initial_parameters = state.parameters.tolist()

        def get_step_count() -> int:
            if stopping and stopping.should_stop(state.best, state.step):
                return state.step
            return state.steps or settings.steps

        previous_seconds = self.model.meter.spent.seconds
        for step in run_optimizer(
            lesson.loss(), transform_gradient, state.parameters, state.moments, settings, state.step, get_step_count
        ):
            self.strategy.after_step(lesson, step, state.memory)
            state.step += 1
            if self.pacing and self.model.engine:
                estimated_seconds = self.model.meter.spent.seconds
                billed_seconds = self.model.engine.backend.billed_seconds()
                affordable_steps = self.pacing.steps(
                    lesson.index, state.step, estimated_seconds - previous_seconds, estimated_seconds, billed_seconds
                )
                state.steps = min(settings.steps, affordable_steps)
                previous_seconds = estimated_seconds
            state.losses.append(step.loss)
            if stopping:
                with self._exclude_from_circuit_count():
                    state.best = stopping.update_best(state.best, state.step, state.parameters)
            if state.step in curve_steps:
                self._add_to_curve(lesson.index)
            self._save_checkpoint(force_checkpoint=self.model.costs_money)
            self.progress(stage, state.step, get_step_count())
        if stopping and state.best:
            self._restore_best_parameters(stopping, state.best)
            if curve_steps:
                state.curve = [point for point in state.curve if point[0] < len(state.losses)]
                self._add_to_curve(lesson.index)
        state.best = None
        state.initial_parameters = None

    def _restore_best_parameters(self, stopping: EarlyStopping, best: Best) -> None:
        rng_counter = self.model.meter.draws
        with self._exclude_from_circuit_count():
            selected = stopping.select_parameters(best, self.state.initial_parameters)
        # Later measurements get the same shots whether or not the checkpoint stored the initial parameters.
        self.model.meter.draws = rng_counter
        self.state.best_steps.append(selected.step)
        self.state.parameters[:] = selected.parameters

    def _save_checkpoint(self, force_checkpoint: bool) -> None:
        self.state.draws = self.model.meter.draws
        self.state.circuits = self.model.meter.circuits
        self.state.spent = list(vars(self.model.meter.spent).values())
        self.save(force_checkpoint)

    @contextmanager
    def _exclude_from_circuit_count(self) -> Iterator[None]:
        """Exclude monitoring from the circuit count, because it is the same for every strategy."""
        circuit_count = self.model.meter.circuits
        yield
        self.model.meter.circuits = circuit_count

    def _evaluate_split(
        self, model: Model, task: int, current_task: int, parameters: np.ndarray, split: str, size: int | None
    ) -> tuple[Outputs | None, np.ndarray]:
        """Return the outputs on the first `size` samples of a split, or None if it is empty, and their labels."""
        samples = self.tasks[task].if_any(split)
        labels = samples.y[:size]
        key = (model, task, split, len(labels))
        if not len(labels):
            return None, labels
        if key not in self._caches:
            self._caches[key] = model.cache(samples.x[:size], self.tasks[task].encoder)
            if size or len(self.tasks) > 1:
                self._caches[key].keep(0.5 / len(self.tasks), self.progress)
        progress = ignore_progress if size == CURVE_SAMPLES else self.progress
        return model.outputs(self._caches[key], parameters, self.heads.head(task, current_task), progress), labels

    def _add_to_curve(self, current_task: int) -> None:
        state = self.state
        with self._exclude_from_circuit_count():
            for task in range(len(self.tasks)):
                split = self.model.settings.curve_split
                outputs, labels = self._evaluate_split(
                    self.model, task, current_task, state.parameters, split, CURVE_SAMPLES
                )
                state.curve.append((len(state.losses), task, _compute_accuracy(outputs, labels)))

    def _complete_accuracy_matrix(self) -> None:
        """Fill the missing entries of the accuracy matrix, using the snapshots for tasks added to a stored run."""
        test_model = self.model.evaluation_model
        size = self.model.settings.tested_samples
        for current_task, (row, parameters) in enumerate(zip(self.state.accuracies, self.state.snapshots, strict=True)):
            if test_model is not self.model:
                # Each row then gets the same shots after an interruption, and the last those that `evaluate` gets.
                test_model.meter.draws = 0
            for task in range(len(row), len(self.tasks)):
                outputs, labels = self._evaluate_split(test_model, task, current_task, parameters, "test", size)
                row.append(_compute_accuracy(outputs, labels))
                if outputs and len(self.tasks) == 1:
                    self.state.merit = outputs.compute_classification_metrics(labels, self.tasks[0].labels)
                else:
                    self.state.merit = {}

    def _measure_untrained_accuracies(self) -> list[float]:
        test_model = self.model.evaluation_model
        initial_parameters = self.model.starting_point()
        # Tasks that are added later get the same shots as if they had been there all along.
        rng_counter = test_model.meter.draws
        later_tasks = range(1, len(self.tasks))
        accuracies = [
            _compute_accuracy(*self._evaluate_split(test_model, task, task - 1, initial_parameters, "test", None))
            for task in later_tasks
        ]
        test_model.meter.draws = rng_counter
        return accuracies

    def _measure_validation_accuracies(self) -> list[float]:
        test_model = self.model.unmetered.evaluation_model
        accuracies = []
        for index, task in enumerate(self.tasks):
            if samples := task.splits.get("validation"):
                cache = test_model.cache(samples.x, task.encoder)
                head = self.heads.head(index, len(self.tasks) - 1)
                accuracies.append(
                    test_model.outputs(cache, self.state.parameters, head, self.progress).compute_accuracy(samples.y)
                )
        return accuracies


def _compute_accuracy(outputs: Outputs | None, labels: np.ndarray) -> float:
    return outputs.compute_accuracy(labels) if outputs else float("nan")
