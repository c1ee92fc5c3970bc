"""A run's metrics at one noise level, with 95% confidence intervals over its test samples."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qiskit_qcl.encoding.fit_cache import use_disk_cache
from qiskit_qcl.runs.evaluation import compute_signal_retained, describe_engine, make_reference_model, make_signal_model
from qiskit_qcl.runs.run import Run
from qiskit_qcl.settings.values import Settings
from qiskit_qcl.training.batch_cache import BatchCache
from qiskit_qcl.training.classification_metrics import compute_mean_accuracy_interval
from qiskit_qcl.training.model import Model, Outputs

_RESAMPLE_COUNT = 1000


# The names of this function and its parameters are part of stored cache keys.
def measure_noise_level(
    run: Run, settings: dict[str, Any], noise_model: Any, has_default_shots: bool
) -> dict[str, Any]:
    """Return the accuracy and retained signal, plus forgetting if `run` is continual and asymmetry if equivariant."""
    with use_disk_cache(run.has_public_data):
        model = run.model_under(Settings(**settings), noise_model, None).evaluation_model
        return _compute_metrics(run, model, make_signal_model(model, has_default_shots))


def _compute_metrics(run: Run, model: Model, signal_model: Model) -> dict[str, Any]:
    last_task = len(run.tasks) - 1
    states = [task.encoder(task.test.x) for task in run.tasks]

    def compute_outputs(
        evaluated_model: Model, cache: BatchCache, task: int, snapshot_index: int = last_task
    ) -> Outputs:
        return evaluated_model.outputs(cache, run.state.snapshots[snapshot_index], run.heads.head(task, snapshot_index))

    final_outputs, correct, accuracy_drops, asymmetries, shot_noise_floors = [], [], [], [], []
    for index, (task, task_states) in enumerate(zip(run.tasks, states, strict=True)):
        cache = model.cache(task_states)
        if index < last_task:
            cache.keep()
        final_outputs.append(compute_outputs(model, cache, index))
        correct.append(final_outputs[-1].compute_correct_mask(task.test.y).astype(float))
        if index < last_task:
            accuracy_drops.append(
                compute_outputs(model, cache, index, index).compute_correct_mask(task.test.y) - correct[-1]
            )
        # X on the qubits of a flip moves amplitude i to i ^ flip.
        mirrored = [
            model.cache(task_states[:, np.arange(task_states.shape[1]) ^ flip]) for flip in task.encoder.inputs.flips
        ]
        if changes := [
            compute_outputs(model, other, index).probabilities - final_outputs[-1].probabilities for other in mirrored
        ]:
            asymmetries.append(np.abs(changes).sum(axis=2).mean(axis=0) / 2)
            if model.settings.shot_count:
                # Measuring the same images again gives the asymmetry due to shot noise alone.
                repeat_difference = compute_outputs(model, cache, index).probabilities - final_outputs[-1].probabilities
                shot_noise_floors.append(np.abs(repeat_difference).sum(axis=1) / 2)

    def compute_final_outputs(evaluated_model: Model) -> list[Outputs]:
        return [
            compute_outputs(evaluated_model, evaluated_model.cache(task_states), task)
            for task, task_states in enumerate(states)
        ]

    noisy = final_outputs if signal_model is model else compute_final_outputs(signal_model)
    noiseless = compute_final_outputs(make_reference_model(model))
    pairs = [np.stack([a.expectations, b.expectations], axis=1) for a, b in zip(noisy, noiseless, strict=True)]
    intervals = {
        "accuracy": _compute_wilson_interval(correct),
        "signal_retained": _compute_bootstrap_interval(
            lambda values_by_task: compute_signal_retained(*np.concatenate(values_by_task).swapaxes(0, 1)), pairs
        ),
    }
    intervals |= {
        name: _compute_bootstrap_interval(_average_over_tasks, values_by_task)
        for name, values_by_task in (("forgetting", accuracy_drops), ("asymmetry", asymmetries))
        if values_by_task
    }
    row: dict[str, Any] = {}
    for name, (value, low, high) in intervals.items():
        row |= {name: value, f"{name}_low": low, f"{name}_high": high}
    if shot_noise_floors:
        row["asymmetry_floor"] = _average_over_tasks(shot_noise_floors)
    notes = describe_engine(model, run.tasks)
    for name in ("device", "calibrated_on", "noise", "shots", "loader", "loader_infidelity"):
        row[name] = notes.get(name)
    return row


def _average_over_tasks(values_by_task: Sequence[np.ndarray]) -> float:
    """Return the mean of the per-task means, so that every task has the same weight."""
    return float(np.mean([task_values.mean() for task_values in values_by_task]))


def _compute_wilson_interval(correct: Sequence[np.ndarray]) -> tuple[float, float, float]:
    accuracies = [float(task_values.mean()) for task_values in correct]
    return _average_over_tasks(correct), *compute_mean_accuracy_interval(
        accuracies, [len(task_values) for task_values in correct]
    )


def _compute_bootstrap_interval(
    statistic: Callable[[Sequence[np.ndarray]], float], values_by_task: Sequence[np.ndarray]
) -> tuple[float, float, float]:
    """Return `statistic` and its 95% percentile interval, from resampling within each task."""
    rng = np.random.default_rng(0)
    resampled = [
        statistic(
            [task_values[rng.integers(len(task_values), size=len(task_values))] for task_values in values_by_task]
        )
        for _ in range(_RESAMPLE_COUNT)
    ]
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    return statistic(values_by_task), low, high
