"""The samples on which a trained run is tested."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from qiskit_qcl.continual.tasks import DataUnavailableError, Task
from qiskit_qcl.data.dataset import Dataset, Samples, reorder_dataset
from qiskit_qcl.errors import QclError, UsageError
from qiskit_qcl.runs.leakage import collect_training_digests, require_checkable
from qiskit_qcl.runs.overlap import hash_task_samples, match_training_samples
from qiskit_qcl.runs.request import Data
from qiskit_qcl.runs.run import Run
from qiskit_qcl.runs.set_up import load_data


def select_test_tasks(
    run: Run, size: int | None, data: Data | Sequence[Data] | None = None, *, assume_unseen: bool = False
) -> list[Task]:
    """The run's tasks, each with `size` test samples at hand: of its own, or of its entry in `data`."""
    if size is not None and size < 1:
        raise UsageError(f"test_size must be at least 1, not {size}")
    sources = data if isinstance(data, list) else [] if data is None else [data]
    if sources and len(sources) != len(run.tasks):
        raise UsageError(f"the run has {len(run.tasks)} tasks, so give --data once for each, in their order")
    if assume_unseen and not sources and size is None:
        raise UsageError("assume_unseen would do nothing here: --assume-unseen applies only to --data and --test-size")
    tasks = run.tasks
    if sources:
        tasks = [_with_data(run, task, source, assume_unseen) for task, source in zip(tasks, sources, strict=True)]
    try:
        return [replace(task, splits={"test": _select_test_samples(run, task, size, assume_unseen)}) for task in tasks]
    except DataUnavailableError as error:
        raise DataUnavailableError(
            f"{error}; say with --data where they are now, or give other data to test on"
        ) from None


def _with_data(run: Run, task: Task, source: Data, assume_unseen: bool) -> Task:
    if isinstance(source, str | Path):
        try:
            data = task.draw(str(source))
        except UsageError:
            # Other data may be too small for the sizes of the task's own splits.
            data = task.draw(str(source), train_size=None, validation_size=None, test_size=None)
    else:
        data = reorder_dataset(
            load_data(source, run.settings, known_labels=task.labels), labels=task.labels, columns=task.columns
        )
    if task.is_drawn_from(data):
        return replace(task, origin=data.origin, splits=task.splits_of(data))
    x, y = (np.concatenate([getattr(split, part) for split in data.splits]) for part in "xy")
    task.encoder.validate_pixels(data.name, x)
    unseen = Samples(x, y) if assume_unseen else _select_unseen(run, task, Samples(x, y), data)
    if not len(unseen):
        raise UsageError(f"the run was trained on all samples of {data.name}")
    return replace(task, name=data.name, origin=None, splits={"test": unseen})


def _select_test_samples(run: Run, task: Task, size: int | None, assume_unseen: bool) -> Samples:
    """The task's own, a stratified part of them, or more of the same split from the data itself."""
    held = len(task.test)
    if not held and size is None:
        task.source()
        raise UsageError(f"the run has no test samples of {task.name}; ask for some with --test-size")
    if size is None or size == held:
        return task.test
    if size < held:
        return task.test.subset(size)
    try:
        trained = task.source()
        assert trained.origin
        sizes = {"train_size": len(trained.train), "validation_size": len(trained.validation), "test_size": size}
        data = task.draw(trained.origin["spec"], **sizes)
    except QclError as error:
        raise UsageError(f"the run has {held} test samples, and {size} are not to be had: {error}") from error
    return data.test if assume_unseen else _select_unseen(run, task, data.test, data)


def _select_unseen(run: Run, task: Task, samples: Samples, data: Dataset) -> Samples:
    trained_on = collect_training_digests(run, [data])
    require_checkable(run, trained_on, data)
    sample_digests = hash_task_samples(task, samples)
    return samples.take(~match_training_samples(sample_digests, trained_on).possible)
