"""From a request to an untrained run. All that can be refused is refused here, before any work."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qiskit_qcl.circuits.families.base import TooFewObservables
from qiskit_qcl.continual.sequence import Checkpoint
from qiskit_qcl.continual.tasks import DataUnavailableError, Task, compute_fingerprint
from qiskit_qcl.data.columns import has_feature_names
from qiskit_qcl.data.dataset import Dataset, attach_columns, reorder_dataset
from qiskit_qcl.data.sources import as_dataset, load
from qiskit_qcl.errors import DataError, UsageError
from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.registry import ENCODINGS
from qiskit_qcl.runs.leakage import collect_training_digests, require_checkable
from qiskit_qcl.runs.overlap import (
    TrainedOn,
    hash_split,
    match_training_samples,
    record_training_samples,
    remove_test_leakage,
)
from qiskit_qcl.runs.request import Data, Request
from qiskit_qcl.runs.run import Run
from qiskit_qcl.settings.rules import SHIPPED, Scope
from qiskit_qcl.settings.values import RULES, Settings
lazy from qiskit_qcl.runs.allocation import CostModel, allocate_budget

SPLIT_SETTINGS = ("train_size", "validation_size", "test_size", "seed", "label_column", "channel_order")
# More add time, but next to no accuracy.
_MAX_DEFAULT_CIRCUITS = 18


def create_run(request: Request, stored: Run | None = None) -> tuple[Run, set[Scope]]:
    """Create an untrained run, and return it with its scopes. With `stored`, use that run's settings and encodings."""
    start = request.start
    past = [replace(task, splits=dict(task.splits)) for task in start.tasks] if start else []
    datasets: list[Dataset] = []
    # Only the data tells whether two splits are the same, so it is split as asked even for a stored run.
    split_options = {name: getattr(request.unresolved, name) for name in SPLIT_SETTINGS if name != "seed"}
    reading = stored.settings.replace(**split_options) if stored else request.unresolved
    known_labels = [label for task in past for label in task.labels]
    for source in request.sources:
        data = load_data(source, reading, request.progress, known_labels, request.legacy_reader)
        datasets.append(_match_by_name(data, [*past, *datasets], request))
    settings, scopes = request.resolve(datasets)
    if stored:
        settings = stored.settings.replace(
            **{name: getattr(settings, name) for name in RULES if RULES[name].incidental}
        )

    tasks = list(past)
    for position, data in enumerate(datasets, -len(datasets)):
        encoder = stored.tasks[position].encoder if stored else _fit_encoding(data, settings, tasks, request)
        tasks.append(_build_task(data, encoder))
    _check_tasks(tasks, settings)
    learnt = collect_training_digests(start, datasets) if start else {}
    if settings.assume_unseen and not start:
        raise UsageError("assume_unseen would do nothing here: --assume-unseen applies only with --from")
    if start and not settings.assume_unseen:
        for data in datasets:
            if len(data.test) or len(data.validation):
                require_checkable(start, learnt, data)
        for index in range(-len(datasets), 0):
            stored_task = stored.tasks[index] if stored else None
            tasks[index] = _exclude_trained_samples(tasks[index], learnt, request.continual, stored_task)

    requested = {name: value for name, value in {**request.base, **request.asked}.items() if not RULES[name].incidental}
    idle = request.idle(scopes)
    asked = {name: value for name, value in requested.items() if value is not None and name not in idle}
    if settings.calibration not in (None, SHIPPED):
        # Refreshing a device asks for its new calibration, so the same command is then another run.
        asked["calibration"] = settings.calibration
    if Scope.METERED in scopes and Scope.PAID not in scopes:
        # A paid run goes on under a new budget, whereas a simulated one is to show what that budget buys.
        asked["max_qpu_seconds"] = settings.max_qpu_seconds
    own = tasks if request.continual else tasks[-1:]
    run = Run(settings, own, request.custom, Checkpoint(), request.noise_model, asked, request.continual, learnt)
    if settings.heads != "shared" and "readout" not in request.given and _lacks_observables(run):
        return create_run(replace(request, asked={**request.asked, "readout": "linear"}), stored)
    for task in tasks[len(past) :]:
        if not run.ansatz and np.iscomplexobj(task.train.x):
            raise UsageError(f"{settings.model} takes real inputs, but the states of {task.name} are complex")
    if settings.circuits is None:
        settings = run.settings = settings.replace(circuits=min(_MAX_DEFAULT_CIRCUITS, CostModel(run).copies))
    heads = [run.heads.head(task, task) for task in range(len(run.tasks))]
    if settings.link == "born" and any(head.stop - head.start > 1 for head in heads):
        raise UsageError("the born link is for tasks of two classes with a readout each; use the logistic link")
    enough = settings.circuits == run.heads.outputs or (request.continual and settings.circuits > run.heads.outputs)
    if settings.circuits > 1 and settings.readout == "fixed" and not enough:
        raise UsageError(
            f"with the fixed readout each class has its own circuit, so circuits must be {run.heads.outputs}"
        )
    run.settings = request.with_step_sizes(run, scopes)
    if start:
        run.state = copy.deepcopy(start.state) if request.continual else Checkpoint(start.parameters.copy())
    if start and request.continual and settings.strategy != start.settings.strategy:
        run.state.memory = {}
        if settings.strategy != "none":
            _require_past_data(past, start.settings.strategy, settings.strategy)
    _record_overlaps(run, len(datasets))
    if settings.assume_unseen:
        run.notes["assume_unseen"] = True
    if stored and settings.allocated:
        run.notes["planned_seconds"] = stored.notes["planned_seconds"]
    elif Scope.ALLOCATED in scopes and request.budget is not None and not stored:
        run.settings = allocate_budget(run, request.budget, len(datasets), scopes, request.given)
        run.notes["planned_seconds"] = request.budget
    return run, scopes


def _lacks_observables(run: Run) -> bool:
    """Return whether the tasks need more outputs than the fixed readout has."""
    try:
        _ = run.ansatz
    except TooFewObservables:
        return run.settings.link != "born"
    return False


def load_data(
    source: Data,
    settings: Settings,
    progress: Progress = ignore_progress,
    known_labels: Collection[str] = (),
    legacy_reader: bool = False,
) -> Dataset:
    """The splits that the settings ask for."""
    if isinstance(source, Dataset):
        return source
    split: dict[str, Any] = {name: getattr(settings, name) for name in SPLIT_SETTINGS}
    split |= {"known_labels": known_labels, "legacy_reader": legacy_reader}
    if isinstance(source, str | Path):
        # An image that will be cropped is reduced only afterwards, or it would be blurred twice.
        return load(str(source), image_size=None if settings.crop else settings.image_size, progress=progress, **split)
    return as_dataset(source, **split)


def _match_by_name(data: Dataset, earlier: Sequence[Task | Dataset], request: Request) -> Dataset:
    """Return `data` with its classes and columns in the order that the model has learnt."""
    labels = data.labels
    if earlier and not request.continual:
        known = earlier[-1].labels
        if len(known) != len(labels):
            raise UsageError(f"the stored run tells {len(known)} classes apart, but {data.name} has {len(labels)}")
        new = iter(label for label in labels if label not in known)
        labels = tuple(label if label in labels else next(new) for label in known)
    elif request.unresolved.heads == "shared":
        labels = next((task.labels for task in earlier if set(task.labels) == set(labels)), labels)
    if labels != data.labels and data.origin and data not in request.sources:
        # The split depends on the order of the classes, so it is drawn in the model's.
        data = replace(load(**{**data.origin, "classes": labels}, legacy_reader=request.legacy_reader), name=data.name)
    named = [task.columns for task in earlier if task.columns and data.columns]
    columns = next((names for names in reversed(named) if not set(names).isdisjoint(data.columns or ())), None)
    if request.continual and columns and not set(columns) <= set(data.columns or ()):
        columns = None
    return reorder_dataset(data, labels=labels if labels != data.labels else None, columns=columns)


def _fit_encoding(data: Dataset, settings: Settings, earlier: Sequence[Task], request: Request) -> Any:
    """Fit an encoding to `data`, or reuse that of an earlier task with the same features."""
    one_meaning = not request.continual or settings.heads == "class-incremental"
    for task in reversed(earlier):
        same_features = task.sample_shape == data.train.x.shape[1:] and (task.columns == data.columns or one_meaning)
        if same_features and (task.columns or one_meaning):
            task.encoder.validate_pixels(data.name, data.train.x)
            return task.encoder
    encoders = [task.encoder for task in earlier]
    # A stored model that resamples named columns as an image has the qubits for that, so it goes on doing so.
    resamples_columns = any(has_feature_names(task.columns) and len(task.encoder.shape) > 1 for task in earlier)
    samples = data.train if resamples_columns else attach_columns(data.train, data.columns)
    return ENCODINGS.load(settings.encoding).fit(samples, settings, encoders, request.custom)


def _build_task(data: Dataset, encoder: Any) -> Task:
    return Task(
        name=data.name,
        labels=data.labels,
        encoder=encoder,
        sample_shape=data.train.x.shape[1:],
        columns=data.columns,
        fingerprint=compute_fingerprint(data.train, data.test),
        validation_fingerprint=compute_fingerprint(data.validation),
        origin=data.origin,
        splits={"train": data.train, "validation": data.validation, "test": data.test},
    )


def _check_tasks(tasks: Sequence[Task], settings: Settings) -> None:
    first, owners = tasks[0], dict[str, str]()
    for task in tasks:
        if len(task.labels) < 2:
            raise DataError(f"{task.name} has one class; a classifier needs at least two")
        if task.encoder.inputs.num_qubits != first.encoder.inputs.num_qubits:
            raise UsageError(
                f"{first.name} takes {first.encoder.inputs.num_qubits} qubits, but {task.name} takes "
                f"{task.encoder.inputs.num_qubits}; the tasks of one model must match"
            )
        for label in task.labels if settings.heads == "class-incremental" else ():
            if label in owners:
                raise UsageError(
                    f"class-incremental tasks need distinct labels, but {label!r} is in {owners[label]} too"
                )
            owners[label] = task.name


def _exclude_trained_samples(task: Task, trained_on: TrainedOn, continual: bool, stored_task: Task | None) -> Task:
    """Remove the test and validation samples that were trained on. Fine-tuning refuses them instead."""
    if not trained_on:
        return task
    excluded = {}
    for split in ("test", "validation"):
        matches = match_training_samples(hash_split(task, split), trained_on)
        if matches.certain.any() and not continual:
            raise UsageError(
                f"{matches.certain.sum()} {split} samples of {task.name} are ones that the stored run trained on; keep "
                "the run's data, seed and split sizes, or give the new data a test split of its own. If equal samples "
                "occur independently in this data, give --assume-unseen"
            )
        excluded[split] = matches.possible
    if stored_task and stored_task.fingerprint == task.fingerprint:
        # A resumed run keeps the test samples that it began with, whatever digests are available now.
        excluded["test"] = np.isin(np.arange(len(task.test)), stored_task.left_out)
    unseen = {split: task.splits[split].take(~mask) for split, mask in excluded.items()}
    return replace(task, left_out=np.flatnonzero(excluded["test"]).tolist(), splits=task.splits | unseen)


def _require_past_data(past: Sequence[Task], old: str, new: str) -> None:
    for task in past:
        try:
            len(task.train)
        except DataUnavailableError as error:
            raise DataError(
                f"the run was trained with strategy {old}, so {new} needs its data again, but {error}"
            ) from None


def _record_overlaps(run: Run, new_tasks: int) -> None:
    """Keep the tasks' test samples out of each other's training, and record what will be trained on."""
    run.tasks = remove_test_leakage(run.tasks) if len(run.tasks) > 1 else run.tasks
    repeated = 0
    for task in run.tasks[-new_tasks:]:
        entry, count = record_training_samples(task)
        run.trained_on, repeated = {**run.trained_on, **entry}, repeated + count
    if repeated:
        run.notes["test_samples_also_in_training"] = repeated
