"""Chooses EWC's lambdas by trial trainings in noiseless simulation.

A trial is scored on the current task's own data and, for each past task, on states drawn from a small sketch of it.
The sketches only score trials: no gradient is ever taken on them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from qiskit_qcl.continual.lesson import Lesson, Memory
from qiskit_qcl.continual.sketches import MIN_CLASS_SAMPLES, load_sketches, sample_from_sketches, store_sketches
from qiskit_qcl.training.loop import DivergenceError, GradientTransform, run_optimizer

_PROBE_RANK = 16
_PROBE_SAMPLE_COUNT = 600
# The search starts where lambda times the mean Fisher information has this value, however closely the past tasks were
# fitted. It doubles or halves all lambdas while the score improves, and then does so once for each of the latest terms.
_INITIAL_STRENGTH = 0.1
_MAX_DOUBLINGS = 10
_MAX_SEPARATELY_TUNED_TERMS = 4


def store_probe_sketch(lesson: Lesson, memory: Memory) -> None:
    """Store the sketch on which later trials are scored for this task, if the task can be sketched."""
    if lesson.model.takes_states and np.bincount(lesson.train.y).min() >= MIN_CLASS_SAMPLES:
        store_sketches(lesson.sketches(_PROBE_RANK), memory, f"probe/{lesson.index}")


def choose_lambdas(
    lesson: Lesson,
    parameters: np.ndarray,
    memory: Memory,
    fisher_means: Sequence[float],
    create_penalty: Callable[[Sequence[float]], GradientTransform],
) -> np.ndarray:
    """Search for the lambdas whose trial training gives the best mean accuracy.

    Returns:
        One lambda per term. If a past task has no sketch, no trial can be scored, and these are the initial lambdas.
    """
    term_count = len(fisher_means)
    initial_lambda = _INITIAL_STRENGTH / max(float(np.mean(fisher_means)), 1e-30)
    if not all(f"probe/{task}/0" in memory for task in range(lesson.index)):
        return np.full(term_count, initial_lambda)
    trial = replace(lesson, model=lesson.model.to_noiseless())
    loss = trial.loss()
    compute_accuracy = _create_scorer(trial, memory)
    single_term_moves = list(np.eye(term_count, dtype=int)[-_MAX_SEPARATELY_TUNED_TERMS:]) if term_count > 1 else []

    @cache
    def score_trial(*doublings: int) -> float:
        trial_count = score_trial.cache_info().currsize
        trial_parameters = parameters.copy()
        lesson.progress("choosing lambda", trial_count, max(trial_count + 1, 4 + 2 * len(single_term_moves)))
        transform_gradient = create_penalty([initial_lambda * 2.0**power for power in doublings])
        try:
            for _ in run_optimizer(
                loss, transform_gradient, trial_parameters, np.zeros((2, len(trial_parameters))), lesson.settings
            ):
                pass
        except DivergenceError:
            # Below every real score, and falling with lambda, so that the search moves to smaller lambdas.
            return -1.0 - max(doublings) - _MAX_DOUBLINGS
        return compute_accuracy(trial_parameters)

    def select_best_neighbour(point: np.ndarray, move: np.ndarray | int) -> np.ndarray:
        return max((point, point - move, point + move), key=lambda candidate: score_trial(*candidate))

    best_doublings = np.zeros(term_count, int)
    while abs(best_doublings[0]) < _MAX_DOUBLINGS:
        next_doublings = select_best_neighbour(best_doublings, 1)
        if next_doublings is best_doublings:
            break
        best_doublings = next_doublings
    for move in single_term_moves:
        best_doublings = select_best_neighbour(best_doublings, move)
    lesson.model.meter.circuits += trial.model.meter.circuits
    return initial_lambda * 2.0**best_doublings


def _create_scorer(lesson: Lesson, memory: Memory) -> Callable[[np.ndarray], float]:
    """Return a function from parameters to the mean accuracy over all tasks so far."""
    model = lesson.model
    training_subset = lesson.some(_PROBE_SAMPLE_COUNT)
    validation_subset = lesson.validation.subset(min(_PROBE_SAMPLE_COUNT, len(lesson.validation)))
    # A small validation set alone is too noisy to rank the trials.
    x = np.concatenate([validation_subset.x, training_subset.x])
    y = np.concatenate([validation_subset.y, training_subset.y])
    evaluation_sets = [(model.cache(x[:_PROBE_SAMPLE_COUNT], lesson.encode), y[:_PROBE_SAMPLE_COUNT], lesson.head())]
    for task, labels in enumerate(lesson.heads.labels[: lesson.index]):
        sketches = load_sketches(memory, f"probe/{task}", len(labels))
        states, y = sample_from_sketches(sketches, math.ceil(_PROBE_SAMPLE_COUNT / len(labels)), lesson.generator(task))
        evaluation_sets.append((model.cache(states), y, lesson.head(task)))

    def compute_mean_accuracy(parameters: np.ndarray) -> float:
        accuracies = [
            model.outputs(samples, parameters, head).compute_accuracy(y) for samples, y, head in evaluation_sets
        ]
        return float(np.mean(accuracies))

    return compute_mean_accuracy
