"""Which samples a stored run was trained on, also where its own digests are missing, short or another user's."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from qiskit_qcl.continual.tasks import Task
from qiskit_qcl.data.dataset import Dataset
from qiskit_qcl.errors import QclError, UsageError
from qiskit_qcl.runs.overlap import TrainedOn, apply_key, list_fingerprints, record_training_samples, select_readable
from qiskit_qcl.runs.run import Run
from qiskit_qcl.user_state import get_digest_key_path


def collect_training_digests(run: Run, new_datasets: Sequence[Dataset]) -> TrainedOn:
    """Return the run's digests. Those that are not full-length ones under the user's key are computed again.

    That needs the task's data, which is looked for at its recorded source and among `new_datasets`.
    """
    trained_on = dict(apply_key(run.trained_on))
    complete_fingerprints = list_fingerprints(select_readable(trained_on, full_length=True))
    for task in run.tasks:
        if task.fingerprint in complete_fingerprints:
            continue
        if entry := _recompute_digests(task, new_datasets):
            for name in select_readable(trained_on):
                if name.startswith(task.fingerprint):
                    del trained_on[name]
            trained_on |= entry
    return trained_on


def require_checkable(run: Run, trained_on: TrainedOn, data: Dataset) -> None:
    """Raise `UsageError` if `data` may hold training samples of `run` whose digests have another user's key."""
    unreadable_fingerprints = list_fingerprints(trained_on) - list_fingerprints(select_readable(trained_on))
    may_overlap = any(set(task.labels) & set(data.labels) for task in run.tasks)
    if unreadable_fingerprints and may_overlap:
        raise UsageError(
            f"cannot check whether the stored run trained on samples of {data.name}: its training data is unavailable, "
            f"and its digests were made with a key other than {get_digest_key_path()}. Copy that file from the "
            "machine that trained the run, or give --assume-unseen if the run has seen none of these samples"
        )


def _recompute_digests(task: Task, new_datasets: Sequence[Dataset]) -> TrainedOn:
    candidates = [replace(task, splits={})]
    for data in new_datasets:
        if task.is_drawn_from(data):
            candidates.insert(0, replace(task, splits=task.splits_of(data)))
        elif task.origin and data.origin:
            candidates.append(replace(task, origin={**task.origin, "spec": data.origin["spec"]}, splits={}))
    for candidate in candidates:
        with suppress(QclError):
            return record_training_samples(candidate)[0]
    return {}
