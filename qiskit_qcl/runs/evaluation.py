"""A trained run's accuracy and signal on its test samples, on any back end."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from qiskit_qcl.continual.tasks import Task
from qiskit_qcl.encoding.fit_cache import use_disk_cache
from qiskit_qcl.errors import UsageError
from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.runs.copies import compare_copies
from qiskit_qcl.runs.folder import load_single_run
from qiskit_qcl.runs.request import Data
from qiskit_qcl.runs.run import Run
from qiskit_qcl.runs.samples import select_test_tasks
from qiskit_qcl.settings.groups import EvaluationSettings
from qiskit_qcl.settings.help import expand_settings_signature
from qiskit_qcl.settings.rules import OFF
from qiskit_qcl.simulators.primitives import concatenate_replica_values
from qiskit_qcl.training.classification_metrics import compute_mean_accuracy_interval
from qiskit_qcl.training.model import Model, Outputs
lazy from qiskit_qcl.hardware.devices import load_device

_INFIDELITY_SAMPLES = 64


@expand_settings_signature
def evaluate(
    run: Run | str | Path,
    *,
    data: Data | Sequence[Data] | None = None,
    test_size: int | None = None,
    assume_unseen: bool = False,
    noise_model: Any = None,
    ledger: str | Path | None = None,
    progress: Progress = ignore_progress,
    **engine: Unpack[EvaluationSettings],
) -> dict[str, Any]:
    """Measure a run's test accuracy, on the engine that it was trained on or on another.

    Args:
        run: The run, or its folder.
        data: Where its data is now, as a list for several tasks. Of other data, all untrained samples are tested.
        test_size: Samples per task. Default: the whole test split.
        assume_unseen: Do not check other data against the run's training samples.
        noise_model: One of Aer's, in place of the run's own.
        ledger: The folder that records a real device's jobs.
        progress: Called with a stage's name, the work done and the total.

    Returns:
        `test_accuracy` with its standard error and its 95% interval; each task's accuracy; the figures of merit, such
        as `balanced_accuracy`, `auc` and `confusion_matrix`, which for several tasks are listed under `by_task`; and,
        under noise, `signal_retained`: the least-squares slope of noisy against noiseless expectation values.

    Raises:
        UsageError: If a setting is invalid or would do nothing.
        DataError: If the data or a stored run cannot be read.
        OverBudget: If the next jobs would exceed `max_qpu_seconds` or `max_resource_units`.
        JobsPending: With `wait=False`, while jobs are queued or running.
        ServiceError: If a request to the device's provider fails.

    Examples:
        >>> run = qcl.train("mnist-5k:2,8", image_size=4, layers=2, steps=20)
        >>> round(qcl.evaluate(run, noise="readout=0.1")["signal_retained"], 6)
        0.8
    """
    run = load_single_run(run)
    model = run.model(noise_model=noise_model, ledger=ledger, **engine).evaluation_model
    require_use_for_seed(run, model, engine)
    signal_model = make_signal_model(model, run.has_default_shots(model.settings, engine))
    tasks = select_test_tasks(run, test_size, data, assume_unseen=assume_unseen)
    with use_disk_cache(run.has_public_data and data is None):
        return _compute_results(run, tasks, model, signal_model, progress)


def _compute_results(
    run: Run, tasks: Sequence[Task], model: Model, signal_model: Model, progress: Progress
) -> dict[str, Any]:
    outputs = partial(_compute_test_outputs, run, tasks, progress)
    found = outputs(model)
    accuracies = _compute_accuracies(tasks, found)
    results = {
        "test_accuracy": float(np.mean(accuracies)),
        "test_accuracy_error": _compute_accuracy_error(accuracies, tasks),
        "tasks": [task.name for task in tasks],
        "task_accuracies": accuracies,
        "test_size": sum(len(task.test) for task in tasks),
    }
    merits = [
        part.compute_classification_metrics(task.test.y, run.heads.classes(index, len(tasks) - 1))
        for index, (task, part) in enumerate(zip(tasks, found, strict=True))
    ]
    interval = list(compute_mean_accuracy_interval(accuracies, [len(task.test) for task in tasks]))
    results |= merits[0] if len(tasks) == 1 else {"accuracy_interval": interval, "by_task": merits}
    results |= describe_shots(model, found) | model.spending()
    if model.costs_money:
        results |= describe_device_results(model, run, tasks, accuracies, found)
    if model.noisy:
        noisy = found if signal_model is model else outputs(signal_model)
        noiseless = outputs(make_reference_model(model))
        results["signal_retained"] = compute_signal_retained(
            _concatenate_field(noisy, "expectations"), _concatenate_field(noiseless, "expectations")
        )
    return results | describe_engine(model, tasks)


def describe_shots(model: Model, found: Sequence[Outputs]) -> dict[str, Any]:
    """Return the mean number of adaptive shots, if the model used them."""
    return {"mean_shots": float(_concatenate_field(found, "shots").mean())} if model.settings.adaptive else {}


def require_use_for_seed(run: Run, model: Model, given: Mapping[str, Any]) -> None:
    """Raise `UsageError` for a new seed without shots, which are all that it affects in a trained run."""
    if given.get("seed") not in (None, run.settings.seed) and not model.settings.shot_count:
        raise UsageError("seed would do nothing here: for a trained run, --seed applies only to shots")


def _compute_test_outputs(run: Run, tasks: Sequence[Task], progress: Progress, model: Model) -> list[Outputs]:
    heads = [run.heads.head(index, len(tasks) - 1) for index in range(len(tasks))]
    return [
        model.outputs(model.cache(task.test.x, task.encoder), run.parameters, head, progress)
        for task, head in zip(tasks, heads, strict=True)
    ]


def _concatenate_field(parts: Sequence[Outputs], name: str) -> np.ndarray:
    return np.concatenate([getattr(part, name) for part in parts])


def _compute_accuracies(tasks: Sequence[Task], found: Sequence[Outputs]) -> list[float]:
    return [part.compute_accuracy(task.test.y) for task, part in zip(tasks, found, strict=True)]


def _compute_accuracy_error(accuracies: Sequence[float], tasks: Sequence[Task]) -> float:
    """The binomial standard error of the mean over the tasks."""
    variances = [share * (1 - share) / len(task.test) for share, task in zip(accuracies, tasks, strict=True)]
    return float(np.sqrt(sum(variances)) / len(tasks))


def describe_device_results(
    model: Model, run: Run, tasks: Sequence[Task], accuracies: Sequence[float], found: Sequence[Outputs] = ()
) -> dict[str, Any]:
    """Return the standard error, the noise model's prediction and the cost of accuracies from a real device."""
    if not all(task.test_if_any() for task in tasks):
        return model.spending()
    simulated = model.to_device_simulation()
    expected = _compute_test_outputs(run, tasks, ignore_progress, simulated) if simulated else []
    notes = {
        "test_accuracy_error": _compute_accuracy_error(accuracies, tasks),
        "predicted_accuracy": float(np.mean(_compute_accuracies(tasks, expected))) if expected else None,
    }
    return notes | (compare_with_prediction(found, expected) if found else {}) | model.spending()


def compare_with_prediction(found: Sequence[Outputs], expected: Sequence[Outputs]) -> dict[str, Any]:
    """Return the shot error and the distance from the prediction, as root mean squares over the values."""
    gaps = (
        _concatenate_field(found, "expectations") - _concatenate_field(expected, "expectations") if expected else None
    )
    by_copy = [concatenate_replica_values([part.by_copy for part in parts]) for parts in (found, expected)]
    return compare_copies(*by_copy) | {
        "shot_error": float(np.sqrt(_concatenate_field(found, "variances").mean())),
        "prediction_gap": None if gaps is None else float(np.sqrt(np.mean(np.square(gaps)))),
    }


def make_signal_model(model: Model, has_default_shots: bool) -> Model:
    """Return the model whose values give the signal: without mitigation, and without shots that were not requested.

    The signal is a property of the noise, to which shots only add variance.
    """
    changes: dict[str, Any] = {}
    if has_default_shots:
        changes |= {"shots": OFF, "gradient": None}
    if model.settings.mitigate_readout or model.settings.zne:
        changes |= {"mitigate_readout": False, "zne": False}
    return model.with_engine_settings(**changes) if changes else model


def make_reference_model(model: Model) -> Model:
    """Return the noiseless model with the same loader, against which the signal is measured."""
    return model.to_noiseless(
        **{name: getattr(model.settings, name) for name in ("loader", "loader_cnots", "loader_fit")}
    )


def compute_signal_retained(noisy: np.ndarray, ideal: np.ndarray) -> float:
    """Return the least-squares slope of noisy against ideal values, with an offset for each observable."""
    centred = ideal - ideal.mean(axis=0)
    if np.abs(centred).max() < 1e-9:
        centred = ideal
    return float(np.sum(centred * noisy) / max(np.sum(centred**2), 1e-30))


def describe_engine(model: Model, tasks: Sequence[Task]) -> dict[str, Any]:
    """Return the back end, device, noise and shots that the model ran on, and its loader's infidelity."""
    settings = model.settings
    notes: dict[str, Any] = {name: getattr(settings, name) for name in ("backend", "device", "noise")}
    if not model.engine:
        return notes
    if settings.calibration:
        notes["calibrated_on"] = load_device(settings.device, settings.calibration).calibrated_on
    if settings.device:
        notes["copies"] = model.engine.copies
    infidelities = []
    for task in tasks if settings.loader == "shallow" else ():
        if samples := task.splits.get("test") or task.splits.get("train"):
            states = task.encoder(samples.x[:_INFIDELITY_SAMPLES])
            infidelities.append(model.engine.loader(np.iscomplexobj(states)).infidelity(states).mean())
    infidelity = float(np.mean(infidelities or 0.0))
    notes |= {"shots": settings.shot_count, "precision": settings.precision}
    return notes | {"loader": settings.loader, "loader_infidelity": infidelity}
