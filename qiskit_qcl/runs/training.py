"""Training a run: on one task or on a sequence, from scratch, from another run, or from where it was interrupted."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from qiskit_qcl.data.named import reject_repeated_permutation
from qiskit_qcl.errors import UsageError
from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.providers.ledger import Ledger
from qiskit_qcl.registry import MODELS
from qiskit_qcl.runs import folder as files
from qiskit_qcl.runs.ownership import check_overwrite, install_staged, list_managed_files, lock_directory, remove_files
from qiskit_qcl.runs.paid_training import fit_to_quota, plan_training, require_no_jobs_elsewhere
from qiskit_qcl.runs.record import CHECKPOINT, RECORD, STAGING, list_run_files
from qiskit_qcl.runs.request import Data, Request
from qiskit_qcl.runs.run import Run
from qiskit_qcl.runs.trainer import Training
from qiskit_qcl.settings.groups import ContinualSettings, TrainingSettings
from qiskit_qcl.settings.help import expand_settings_signature
from qiskit_qcl.storage import read_json, write_json

CHECKPOINT_SECONDS = 5.0
DEFAULT_DATA = "mnist-5k"
DEFAULT_TASKS = ("mnist-5k:2,8", "mnist-5k:1,4", "mnist-5k:0,9")


@expand_settings_signature
def train(
    data: Data | None = None,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    start: Run | str | Path | None = None,
    noise_model: Any = None,
    observables: str | Sequence[str] | None = None,
    inputs: str | Sequence[str] | None = None,
    progress: Progress = ignore_progress,
    **settings: Unpack[TrainingSettings],
) -> Run:
    """Train a classifier on one data set, by minimising the mean cross-entropy of softmax(scale * <observables>).

    Args:
        data: A name such as "mnist-5k:2,8", a path, a `Dataset`, a pair `(x, y)`, or a DataFrame with labels.
        out: The run's folder. The same call resumes it, or returns it if it is finished.
        overwrite: Replace another run in that folder, once the new one is whole.
        start: A run to fine-tune, or its folder.
        noise_model: One of Aer's. It is stored with the run.
        observables: For a circuit file as the model: one per class, such as "Z0,Z1Z2".
        inputs: For a circuit file as the model: the name of the parameters that take the data, such as "x".
        progress: Called with a stage's name, the work done and the total.

    Returns:
        The trained run.

    Raises:
        UsageError: If a setting is invalid or would do nothing.
        DataError: If the data or a stored run cannot be read.
        OverBudget: If the next jobs would exceed `max_qpu_seconds` or `max_resource_units`.
        JobsPending: With `wait=False`, while jobs are queued or running.
        ServiceError: If a request to the device's provider fails.
        QclError: If `out` holds another run and `overwrite` is not set, or the instance's allowance is too small.

    Examples:
        >>> run = qcl.train("mnist-5k:2,8", image_size=8, layers=4, steps=60)
        >>> run.results()["test_accuracy"] > 0.9
        True
    """
    given = {**settings, "observables": observables, "inputs": inputs}
    training = Training(
        build_request([data], given, continual=False, start=start, noise_model=noise_model, progress=progress)
    )
    return execute_training(training.checked(), out, overwrite)


@expand_settings_signature
def train_continual(
    tasks: Sequence[Data] = (),
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    start: Run | str | Path | None = None,
    noise_model: Any = None,
    observables: str | Sequence[str] | None = None,
    inputs: str | Sequence[str] | None = None,
    progress: Progress = ignore_progress,
    **settings: Unpack[ContinualSettings],
) -> Run:
    """Learn task after task, while a strategy protects the earlier ones.

    The default is the elastic weight consolidation of Jiang, Lu and Deng (arXiv:2108.02786), which adds
    lambda * sum(F * (theta - theta_old)^2) to the loss for each past task, with no factor of one half.

    Args:
        tasks: Each as `train`'s `data`. Default: the digits 2/8, 1/4 and 0/9.
        out: The run's folder. The same call resumes it, or returns it if it is finished.
        overwrite: Replace another run in that folder, once the new one is whole.
        start: A run to add the tasks to, or its folder.
        noise_model: One of Aer's. It is stored with the run.
        observables: For a circuit file as the model: one per class, such as "Z0,Z1Z2".
        inputs: For a circuit file as the model: the name of the parameters that take the data, such as "x".
        progress: Called with a stage's name, the work done and the total.

    Returns:
        The trained run, whose `accuracy_matrix` shows what was forgotten.

    Raises:
        UsageError: If a setting is invalid or would do nothing.
        DataError: If the data or a stored run cannot be read.
        OverBudget: If the next jobs would exceed `max_qpu_seconds` or `max_resource_units`.
        JobsPending: With `wait=False`, while jobs are queued or running.
        ServiceError: If a request to the device's provider fails.
        QclError: If `out` holds another run and `overwrite` is not set, or the instance's allowance is too small.

    Examples:
        >>> run = qcl.train_continual(["mnist-5k:2,8", "mnist-5k:1,4"], lambda_=30, steps=20)
        >>> run.accuracy_matrix.shape
        (2, 2)
    """
    given = {**settings, "observables": observables, "inputs": inputs}
    training = Training(
        build_request(tasks, given, continual=True, start=start, noise_model=noise_model, progress=progress)
    )
    return execute_training(training.checked(), out, overwrite)


def build_request(
    data: Sequence[Data], given: dict[str, Any], *, continual: bool, start: Run | str | Path | None, **rest: Any
) -> Request:
    """With the default data where none is named."""
    parent = None if start is None else files.load_single_run(start)
    sources = [source for source in data if source is not None] if isinstance(data, list | tuple) else [data]
    if continual and any(isinstance(source, np.ndarray) for source in sources):
        raise UsageError("give a list of tasks, such as [(x, y)]")
    reject_repeated_permutation(sources)
    request = Request.read(sources, given, continual=continual, start=parent, **rest)
    if parent and not continual and len(parent.tasks) > 1 and parent.settings.heads != "shared":
        raise UsageError(f"a run with {parent.settings.heads} heads can only go on as a continual run")
    if sources:
        return request
    if parent and continual:
        raise UsageError("name the task to add to the stored run, with --task")
    if parent:
        return replace(request, sources=[parent.tasks[-1].spec])
    name = request.unresolved.model
    for_two_classes = name in MODELS and MODELS.load(name).two_digits_by_default
    return replace(
        request, sources=DEFAULT_TASKS if continual else DEFAULT_TASKS[:1] if for_two_classes else [DEFAULT_DATA]
    )


def resolve_resume_state(training: Training, output_directory: Path, overwrite: bool) -> Training:
    """Return the training that will run in `output_directory`: the one that was begun there, or else a new one.

    Raises:
        UsageError: If another directory has paid jobs of this training that `output_directory` lacks.
    """
    if training.output_directory == output_directory:
        return training
    previous = training.find_previous(output_directory, overwrite)
    resolved = previous[0] if previous else training
    if training.is_billed:
        require_no_jobs_elsewhere(resolved, output_directory)
        # A run that has sent nothing yet is sized to the quota of today.
        if not Ledger(resolved.ledger(output_directory)).entries and not (previous and _has_checkpoint(previous[1])):
            resolved = fit_to_quota(training)
            require_no_jobs_elsewhere(resolved, output_directory)
    resolved.output_directory = output_directory
    return resolved


def execute_training(training: Training, out: str | Path | None = None, overwrite: bool = False) -> Run:
    """Train, in the run directory `out` if there is one."""
    if out is None:
        # Only the dry run of `make_plan` gets this far on a real device, and it must count the real run's jobs.
        return (fit_to_quota(training) if training.is_billed else training).train_in_memory()
    output_directory, start = Path(out).expanduser(), training.request.start
    if start and start.folder and output_directory.resolve() == start.folder.resolve():
        raise UsageError(f"{output_directory} holds the run to go on from, which would be lost; choose another --out")
    training = resolve_resume_state(training, output_directory, overwrite)
    return _train_in_directory(training, output_directory, overwrite)


def _train_in_directory(training: Training, output_directory: Path, overwrite: bool) -> Run:
    run, untrained = training.run, copy.copy(training)
    untrained.run = replace(run, state=copy.copy(run.state))
    model = training.build_model(training.ledger(output_directory))
    with lock_directory(output_directory):
        _, previous = untrained.find_previous(output_directory, overwrite) or (None, None)
        if previous == output_directory and files.is_finished(output_directory):
            return _update_finished_run(training, output_directory)
        if training.is_billed and training.max_steps is None:
            plan_training(untrained, output_directory).require_quota()
            training.max_steps = untrained.max_steps
        destination = output_directory
        if previous != output_directory and check_overwrite(output_directory, list_run_files(run), overwrite):
            destination = output_directory / STAGING
        if destination not in (output_directory, previous):
            remove_files(destination, list_managed_files(destination))
        resumes = False
        if previous and _has_checkpoint(previous):
            run.state, resumes = files.read_checkpoint(previous), True
        # A finished run that is restored from its ledger measures nothing, so it keeps what it reported then.
        final_notes = read_json(previous / RECORD)["notes"] if previous and files.is_finished(previous) else {}
        remove_files(destination, [name for name in list_managed_files(destination) if name not in list_run_files(run)])
        files.write_start(run, destination)
        if resumes and destination != previous:
            files.write_checkpoint(run.state, destination)
        training.learn_tasks(model, _make_checkpoint_writer(run, destination), resumes)
        run.notes |= final_notes
        training.add_baselines(run)
        files.write_results(run, destination)
        install_staged(output_directory)
    run.folder = output_directory
    return run


def _has_checkpoint(directory: Path) -> bool:
    return (directory / CHECKPOINT).exists()


def _update_finished_run(training: Training, run_directory: Path) -> Run:
    """Return the stored run, after applying the options that may change without retraining."""
    stored, options = files.load_run(run_directory), training.request.asked
    for stored_task, task in zip(stored.tasks, training.run.tasks, strict=True):
        stored_task.splits.update(task.splits | stored_task.splits)
    keep_samples = training.run.settings.keep_samples
    if keep_samples != stored.settings.keep_samples and (keep_samples or "keep_samples" in options):
        stored.settings = stored.settings.replace(keep_samples=keep_samples)
        check_overwrite(run_directory, list_run_files(stored), overwrite=True)
        files.write_finished_run(stored, run_directory)
    if "baselines" not in stored.notes and training.add_baselines(stored):
        record = read_json(run_directory / RECORD)
        write_json(run_directory / RECORD, record | {"notes": stored.notes, "results": stored.results()})
    if options.get("baselines") is False:
        stored.notes.pop("baselines", None)
    return stored


def _make_checkpoint_writer(run: Run, directory: Path) -> Callable[[bool], None]:
    due = time.monotonic() + CHECKPOINT_SECONDS

    def save(force_checkpoint: bool) -> None:
        nonlocal due
        if force_checkpoint or time.monotonic() >= due:
            files.write_checkpoint(run.state, directory)
            due = time.monotonic() + CHECKPOINT_SECONDS

    return save
