"""Keeping a sequence of tasks within its budget when steps turn out to cost more than planned."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# Part of the budget is held in reserve, because a job needs a whole number of seconds and no estimate is exact.
RESERVE_FRACTION = 0.005
RESERVE_SECONDS = 2.0


@dataclass(frozen=True)
class BudgetScheduler:
    """Limits the steps of each task so that the run stays within `budget` QPU seconds."""

    budget: float
    closing: Sequence[float]
    """For each task, the estimated seconds for the tests and the Fisher estimate that follow it."""
    get_limit_seconds: Callable[[], float] = lambda: math.inf
    """A second bound on the run's total usage, such as the instance's quota, which other work may use up meanwhile."""
    max_steps: Sequence[int] | None = None
    """For each task, the steps that the run's plan stated. Cheaper jobs must not make the run send more than that."""

    def steps(
        self, task: int, completed_steps: int, step_seconds: float, estimated_seconds: float, billed_seconds: float
    ) -> int:
        """Compute the total number of steps that a task can take if every later task is to take as many.

        Args:
            task: The index of the current task.
            completed_steps: The steps that it has taken.
            step_seconds: The estimated seconds per step.
            estimated_seconds: The estimate for all jobs that have been billed.
            billed_seconds: The seconds billed for those jobs.

        Returns:
            The step count, which is at least `completed_steps`.
        """
        usable_seconds = (1 - RESERVE_FRACTION) * min(self.budget, self.get_limit_seconds()) - RESERVE_SECONDS
        billing_ratio = max(1.0, billed_seconds / estimated_seconds)
        seconds_for_steps = (usable_seconds - billed_seconds) / billing_ratio - sum(self.closing[task:])
        remaining_task_count = len(self.closing) - task
        step_count = math.floor((seconds_for_steps / step_seconds + completed_steps) / remaining_task_count + 1e-9)
        if self.max_steps is not None:
            step_count = min(step_count, self.max_steps[task])
        return max(completed_steps, step_count)
