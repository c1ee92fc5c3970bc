"""Two strategies that store no samples. They use only the public `Strategy` interface."""

from collections import Counter

import numpy as np
from scipy.special import softmax

from qiskit_qcl.continual.lesson import Lesson, Memory, Strategy
from qiskit_qcl.errors import UsageError
from qiskit_qcl.settings.rules import Scope
from qiskit_qcl.training.loop import GradientTransform, Step

# These are the values of the methods' authors.
_SI_DAMPING = 0.1
_TEMPERATURE = 2.0


class SynapticIntelligence(Strategy):
    """Synaptic intelligence (Zenke, Poole and Ganguli, arXiv:1703.04200).

    The penalty is strength * sum(importance * (theta - anchor)^2), where the anchor is the end of the previous task.
    Each task adds to a parameter's importance the loss decrease due to its steps, divided by its squared net change.
    """

    scopes = frozenset({Scope.STRENGTH})

    def after_step(self, lesson: Lesson, step: Step, memory: Memory) -> None:
        if step.number == 0:
            memory["start"] = step.before
            memory["gain"] = np.zeros(len(step.before))
        memory["gain"] -= step.gradient * (step.after - step.before)

    def remember(self, lesson: Lesson, parameters: np.ndarray, memory: Memory) -> None:
        importance = lesson.padded(memory.get("importance", np.zeros(0)))
        if "gain" in memory:
            loss_decrease = np.maximum(memory.pop("gain"), 0)
            displacement = parameters - memory.pop("start")
            importance += loss_decrease / (displacement**2 + _SI_DAMPING)
        elif lesson.settings.steps:
            raise UsageError(
                "strategy='si' needs the steps of every task, "
                f"but task {lesson.index + 1} was trained with another strategy"
            )
        memory["importance"] = importance

    def protect(self, lesson: Lesson, parameters: np.ndarray, memory: Memory) -> GradientTransform:
        strength = lesson.settings.filled(strength=3.0).strength
        hessian_diagonal = 2 * strength * lesson.padded(memory["importance"])
        return lambda current_parameters, gradient, step: (
            gradient + hessian_diagonal * (current_parameters - parameters)
        )


class LearningWithoutForgetting(Strategy):
    """Learning without forgetting (Li and Hoiem, arXiv:1606.09282): distil each past task's outputs on the new samples.

    Each past task adds strength * T^2 times the cross-entropy between its old and its new softmax at temperature T.
    """

    scopes = frozenset({Scope.STRENGTH})

    def protect(self, lesson: Lesson, parameters: np.ndarray, memory: Memory) -> GradientTransform:
        strength = lesson.settings.filled(strength=1.0).strength
        # Tasks that share their outputs share their term, too.
        first_task_by_outputs: dict[tuple[int, int], int] = {}
        heads = [lesson.head(task) for task in range(lesson.index)]
        task_counts = Counter(
            first_task_by_outputs.setdefault((head.start, head.stop), task) for task, head in enumerate(heads)
        )

        def compute_distillation_gradient(task: int, current_parameters: np.ndarray, rows: np.ndarray) -> np.ndarray:
            previous_class_count = len(lesson.heads.classes(task, lesson.index - 1))
            previous_logits = lesson.logits(parameters, rows, task)
            current_logits = lesson.logits(current_parameters, rows, task)
            logit_gradient = softmax(current_logits.values / _TEMPERATURE, axis=1)
            logit_gradient[:, :previous_class_count] -= softmax(
                previous_logits.values[:, :previous_class_count] / _TEMPERATURE, axis=1
            )
            return current_logits.gradient(strength * task_counts[task] * _TEMPERATURE / len(rows) * logit_gradient)

        def add_distillation_gradients(current_parameters: np.ndarray, gradient: np.ndarray, step: int) -> np.ndarray:
            rows = lesson.batch(step)
            return gradient + sum(compute_distillation_gradient(task, current_parameters, rows) for task in task_counts)

        return add_distillation_gradients
