"""Early stopping of a task whose validation loss no longer decreases."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qiskit_qcl.continual.lesson import Lesson

_MAX_VALIDATION_SAMPLES = 1000
_CHECKS_PER_PATIENCE = 5


class Best(NamedTuple):
    """The validation check with the lowest loss so far."""

    loss: float
    step: int
    parameters: list[float]


class EarlyStopping:
    """The early-stopping rule. It is stateless: the caller holds `best`, because the checkpoint must store it."""

    def __init__(self, lesson: Lesson) -> None:
        self._patience = lesson.settings.patience or max(1, lesson.settings.steps // 5)
        self._check_interval = math.ceil(self._patience / _CHECKS_PER_PATIENCE)
        self._last_step = lesson.settings.steps
        self._loss = lesson.validation_loss(_MAX_VALIDATION_SAMPLES)

    def update_best(self, best: Best | None, step: int, parameters: np.ndarray) -> Best | None:
        """Return the updated `best`, evaluating the validation loss if a check is due at `step`."""
        if step % self._check_interval and step < self._last_step:
            return best
        loss = self._loss.compute_mean(parameters)
        if best is None or loss < best.loss:
            return Best(float(loss), step, parameters.tolist())
        return best

    def select_parameters(self, best: Best, initial_parameters: Sequence[float] | None) -> Best:
        """Select `best`, or step 0 if the task's initial parameters have a lower validation loss.

        They compete only here, at the end. If they also counted against `patience`, a task whose loss rises before it
        falls would stop untrained. `initial_parameters` is None in a checkpoint that did not store them.

        Returns:
            The step and parameters with which the task ends.
        """
        if initial_parameters is None:
            return best
        initial_loss = float(self._loss.compute_mean(np.array(initial_parameters)))
        return Best(initial_loss, 0, list(initial_parameters)) if initial_loss < best.loss else best

    def should_stop(self, best: Best | None, step: int) -> bool:
        """Return whether a check is due at `step` and the loss has not improved for `patience` steps."""
        return best is not None and step % self._check_interval == 0 and step - best.step >= self._patience
