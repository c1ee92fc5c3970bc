"""Elastic weight consolidation, as in Jiang, Lu and Deng (arXiv:2108.02786), and two variants."""

from collections.abc import Sequence

import numpy as np

from qiskit_qcl.continual.auto_lambda import choose_lambdas, store_probe_sketch
from qiskit_qcl.continual.fisher import clip_negative_eigenvalues, estimate_fisher_information, validate_fisher_memory
from qiskit_qcl.continual.lesson import Lesson, Memory, Strategy
from qiskit_qcl.errors import UsageError
from qiskit_qcl.settings.rules import SCALED, SEARCHED, Scope
from qiskit_qcl.training.loop import GradientTransform

# With few shots, some Fisher entries are 0 by chance, so under a QPU budget every diagonal entry gains this fraction
# of the mean.
_FISHER_FLOOR_FRACTION = 0.2
# The residual that is assumed where a stored run has none.
_DEFAULT_RESIDUAL = 0.15
# Below this residual a task is almost perfectly fitted, and the 1 / residual^2 term of lambda dominates.
_CLOSE_FIT_RESIDUAL = 0.025
_RESIDUAL_EPSILON = 1e-9


class Penalty:
    """The sum over past tasks of lambda (theta - anchor)^T F (theta - anchor), with no factor of one half."""

    def __init__(self, lambdas: Sequence[float], fishers: Sequence[np.ndarray], anchors: Sequence[np.ndarray]) -> None:
        # The gradient is linear, so the terms collapse into one and a step's cost does not grow with the tasks.
        self._hessian = np.zeros(fishers[0].shape)
        self._offset = np.zeros(len(anchors[0]))
        for strength, fisher, anchor in zip(lambdas, fishers, anchors, strict=True):
            self._hessian += 2 * strength * fisher
            self._offset += 2 * strength * _multiply_fisher(fisher, anchor)

    def __call__(self, parameters: np.ndarray, gradient: np.ndarray, step: int) -> np.ndarray:
        return gradient + (_multiply_fisher(self._hessian, parameters) - self._offset)

    def proximal(self, parameters: np.ndarray, step_size: float) -> np.ndarray:
        """Apply the penalty's proximal operator, which is stable for any lambda. See `Proximal`."""
        shifted = parameters + step_size * self._offset
        if self._hessian.ndim == 1:
            return shifted / (1 + step_size * self._hessian)
        return np.linalg.solve(np.eye(len(shifted)) + step_size * self._hessian, shifted)


def _multiply_fisher(fisher: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Return the product of a Fisher matrix, given in full or as its diagonal, with `vector`."""
    return fisher * vector if fisher.ndim == 1 else fisher @ vector


def _get_diagonal(fisher: np.ndarray) -> np.ndarray:
    return fisher if fisher.ndim == 1 else fisher.diagonal()


def _parse_explicit_lambdas(lesson: Lesson) -> list[float]:
    """Return the numbers in the `lambda_` setting, or an empty list if it names a selection rule."""
    text = lesson.settings.lambda_
    if text in (SCALED, SEARCHED):
        return []
    return [float(part) for part in text.split(",")]


class Ewc(Strategy):
    """Elastic weight consolidation with one diagonal Fisher term per past task."""

    scopes = frozenset({Scope.FISHER})
    full = False
    strength = 3.5
    budget_strength = 0.8
    """The strengths scale `_compute_scaled_lambdas`. They and the Fisher floor were tuned on validation data."""

    def protect(self, lesson: Lesson, parameters: np.ndarray, memory: Memory) -> GradientTransform:
        """Return the penalty of all past tasks, and store its lambdas in `memory`."""
        terms = [task for task in range(lesson.index) if f"fisher/{task}" in memory]
        fishers = [lesson.padded(memory[f"fisher/{task}"]) for task in terms]
        anchors = [lesson.padded(memory[f"anchor/{task}"]) for task in terms]
        fisher_means = [_get_diagonal(fisher).mean() for fisher in fishers]
        key = f"lambda/{lesson.index}"
        if explicit_lambdas := _parse_explicit_lambdas(lesson):
            # The last explicit lambda applies to all further terms.
            memory[key] = np.array(
                [explicit_lambdas[min(term, len(explicit_lambdas) - 1)] for term in range(len(terms))]
            )
        elif lesson.settings.lambda_ == SCALED:
            memory[key] = self._compute_scaled_lambdas(lesson, terms, fisher_means, memory)
        elif key not in memory:
            memory[key] = choose_lambdas(
                lesson, parameters, memory, fisher_means, lambda lambdas: Penalty(lambdas, fishers, anchors)
            )
        return Penalty(memory[key].tolist(), fishers, anchors)

    def remember(self, lesson: Lesson, parameters: np.ndarray, memory: Memory) -> None:
        """Store the task's Fisher information, anchor and residual in `memory`."""
        settings = lesson.settings
        samples = lesson.some(settings.fisher_samples)
        cache = lesson.model.cache(samples.x, lesson.encode, len(samples) // settings.batch_size, per_sample=True)
        labels = samples.y if settings.fisher == "empirical" else None
        fisher, residual = estimate_fisher_information(
            lesson.model,
            cache,
            parameters,
            lesson.head(),
            labels,
            weights=lesson.weights(samples),
            full=self.full,
            of_logits=settings.fisher == "logits",
            progress=lesson.progress,
        )
        if cache.estimator.stochastic:
            fisher = clip_negative_eigenvalues(fisher)
        if settings.allocated:
            fisher += _FISHER_FLOOR_FRACTION * _get_diagonal(fisher).mean() * (np.eye(len(fisher)) if self.full else 1)
        memory[f"fisher/{lesson.index}"] = self._finalize_fisher(fisher, lesson, memory)
        memory[f"anchor/{lesson.index}"] = parameters
        memory[f"residual/{lesson.index}"] = np.array(residual)
        if settings.lambda_ == SEARCHED:
            store_probe_sketch(lesson, memory)

    def _compute_scaled_lambdas(
        self, lesson: Lesson, terms: list[int], fisher_means: list[float], memory: Memory
    ) -> np.ndarray:
        """Compute one lambda per term from the residual of its task, or from its Fisher mean under a QPU budget.

        The empirical Fisher information scales with the square of the residual, but the curvature of the loss with the
        residual itself, so lambda compensates for one power. An almost perfectly fitted task needs the other power too,
        because its curvature does not show how far the parameters can move before samples are misclassified.

        Returns:
            The lambdas, in the order of `terms`.
        """
        if lesson.settings.allocated:
            # A few noisy steps fit no task closely, and their proximal step depends on the penalty's size.
            return self.budget_strength / np.maximum(fisher_means, 1e-30)
        residuals = np.array([memory.get(f"residual/{task}", _DEFAULT_RESIDUAL) for task in terms]) + _RESIDUAL_EPSILON
        lambdas = self.strength * (1 / residuals + _CLOSE_FIT_RESIDUAL / residuals**2)
        if lesson.index > 1:
            # The latest anchor was found under the earlier penalties, so it protects those tasks too.
            lambdas[-1] *= 2
        return lambdas

    def _finalize_fisher(self, fisher: np.ndarray, lesson: Lesson, memory: Memory) -> np.ndarray:
        """Return the array to store as this task's Fisher information. Subclasses transform the estimate here."""
        return fisher


class FullEwc(Ewc):
    """EWC with the full Fisher matrix.

    Damping shrinks the matrix towards its diagonal, which protects the directions that no sample gradient spans.
    """

    scopes = Ewc.scopes | {Scope.FULL_FISHER}
    full = True
    strength = 10.0
    budget_strength = 0.6

    def check(self, lesson: Lesson) -> None:
        validate_fisher_memory(lesson.model.num_parameters, 2 * len(lesson.heads.labels))

    def _finalize_fisher(self, fisher: np.ndarray, lesson: Lesson, memory: Memory) -> np.ndarray:
        damping = lesson.settings.damping
        return (1 - damping) * fisher + damping * np.diag(fisher.diagonal())


class OnlineEwc(Ewc):
    """EWC with one term for any number of tasks: a decayed sum of Fisher diagonals, anchored at the latest task."""

    scopes = Ewc.scopes | {Scope.ONLINE_FISHER}

    def check(self, lesson: Lesson) -> None:
        if len(_parse_explicit_lambdas(lesson)) > 1:
            raise UsageError(
                "ewc-online keeps one penalty for all past tasks, so it takes one lambda, "
                f"not lambda_={lesson.settings.lambda_!r}"
            )

    def _finalize_fisher(self, fisher: np.ndarray, lesson: Lesson, memory: Memory) -> np.ndarray:
        if not lesson.index:
            return fisher
        del memory[f"anchor/{lesson.index - 1}"]
        memory.pop(f"residual/{lesson.index - 1}", None)
        previous_fisher = lesson.padded(memory.pop(f"fisher/{lesson.index - 1}"))
        return fisher + lesson.settings.decay * previous_fisher
