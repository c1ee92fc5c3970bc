"""Telling, by their content, whether samples were trained on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy.special import bdtrc

from qiskit_qcl.continual.tasks import Task
from qiskit_qcl.data.dataset import Samples
from qiskit_qcl.errors import DataError
from qiskit_qcl.user_state import get_key_id, hash_with_key

TrainedOn = Mapping[str, np.ndarray]
"""The digests of the training samples of each task that a run or its ancestors learnt.

An entry is named "FINGERPRINT-BITS-KEY_ID". It holds keyed digests of the first BITS bits of `hash_samples`, so that
it reveals nothing without the user's key. Release 0.2.0 stored those bits themselves, under "FINGERPRINT-BITS", and
kept only a few of them for short rows.
"""

_VALUES_PER_PASS = 2**16
# More matches than chance would give this often prove an overlap.
_CHANCE = 1e-6
_DIGEST_BITS = 63


def hash_samples(x: np.ndarray, are_images: bool) -> np.ndarray:
    """63 bits per sample, which do not depend on its type or, for an image, on its scale."""
    flat = x.reshape(len(x), math.prod(x.shape[1:]))
    found = np.empty(len(x), np.int64)
    step, weights = max(1, _VALUES_PER_PASS // flat.shape[1]), None
    for start in range(0, len(x), step):
        rows = np.ascontiguousarray(flat[start : start + step], np.complex64 if np.iscomplexobj(x) else np.float32)
        rows = rows.view(np.float32) + 0
        whole = np.rint(rows * (255 / np.abs(rows).max(axis=1, keepdims=True))) if are_images else rows.view(np.uint16)
        if weights is None:
            # Unlike Generator, RandomState promises the same stream in every NumPy version.
            weights = np.random.RandomState(0).randint(2**53 // (2**16 * whole.shape[1]), size=(whole.shape[1], 3))
        # Whole numbers below 2^53 add up exactly, in whatever order BLAS takes them.
        sums = (whole.astype(float) @ weights.astype(float)).astype(np.int64)
        found[start : start + step] = sums @ [0x2545F4914F6CDD1D, 0x1B03738712FAD5C9, 0x5851F42D4C957F2D]
    return found >> 1 & (2**63 - 1)


def hash_task_samples(task: Task, samples: Samples) -> np.ndarray:
    """Return the digests of `samples`, read as images or as rows according to the task's encoder."""
    return hash_samples(samples.x, are_images=len(task.encoder.shape) > 1)


def hash_split(task: Task, split: str) -> np.ndarray:
    """Return the digests of the task's split named `split`."""
    return hash_task_samples(task, getattr(task, split))


class Matches(NamedTuple):
    """Boolean masks over samples."""

    possible: np.ndarray
    """Includes the chance matches of a short digest. None of these samples may be tested on."""
    certain: np.ndarray


def record_training_samples(task: Task) -> tuple[TrainedOn, int]:
    """Return the task's entry of `TrainedOn`, and the number of its test samples that its training split repeats."""
    train_digests = hash_split(task, "train")
    test_digests = hash_split(task, "test")
    held_out_digests = np.concatenate([test_digests, hash_split(task, "validation")])
    entry = {f"{task.fingerprint}-{_DIGEST_BITS}": np.setdiff1d(train_digests, held_out_digests)}
    return apply_key(entry), int(np.isin(test_digests, train_digests).sum())


def apply_key(trained_on: TrainedOn) -> TrainedOn:
    """Return `trained_on` with the user's key applied to each entry that has none."""
    keyed = {}
    for name, stored in trained_on.items():
        fingerprint, _, *key_id = name.split("-")
        if key_id:
            keyed[name] = stored
        else:
            keyed[f"{name}-{get_key_id()}"] = np.sort(_hash_digests(stored, fingerprint))
    return keyed


def list_fingerprints(trained_on: TrainedOn) -> set[str]:
    """Return the fingerprints of the tasks that have an entry."""
    return {name.split("-")[0] for name in trained_on}


def select_readable(trained_on: TrainedOn, *, full_length: bool = False) -> TrainedOn:
    """Return the entries that the user's key can check: with `full_length`, only those without chance matches."""
    suffix = f"-{_DIGEST_BITS}-{get_key_id()}" if full_length else f"-{get_key_id()}"
    return {name: stored for name, stored in apply_key(trained_on).items() if name.endswith(suffix)}


def match_training_samples(sample_digests: np.ndarray, trained_on: TrainedOn) -> Matches:
    """Compare `sample_digests`, from `hash_samples`, with the entries that the user's key can check."""
    possible = np.zeros(len(sample_digests), bool)
    certain = np.zeros(len(sample_digests), bool)
    for name, stored in select_readable(trained_on).items():
        fingerprint, bits, _ = name.split("-")
        prefixes = sample_digests >> (_DIGEST_BITS - int(bits))
        matches = np.isin(_hash_digests(prefixes, fingerprint), stored)
        possible |= matches
        chance_per_sample = len(stored) / 2 ** int(bits)
        if matches.any() and bdtrc(matches.sum() - 1, len(matches), chance_per_sample) < _CHANCE:
            certain |= matches
    return Matches(possible, certain)


def _hash_digests(sample_digests: np.ndarray, fingerprint: str) -> np.ndarray:
    messages = (value.to_bytes(8, "little") for value in sample_digests.tolist())
    return np.frombuffer(b"".join(hash_with_key(messages, context=fingerprint)), "<i8")


def remove_test_leakage(tasks: Sequence[Task]) -> list[Task]:
    """The tasks, each without the training samples that are another one's test samples."""
    tests = [hash_task_samples(task, task.test_if_any()) for task in tasks]
    filtered_tasks = list(tasks)
    for index, task in enumerate(tasks):
        others = np.setdiff1d(np.concatenate(tests), tests[index])
        if "train" in task.splits and len(others) and (shared := np.isin(hash_split(task, "train"), others)).any():
            train = task.train.take(~shared)
            if len(np.unique(train.y)) < len(task.labels):
                raise DataError(f"all training samples of a class of {task.name} are test samples of another task")
            filtered_tasks[index] = replace(task, splits=task.splits | {"train": train})
    return filtered_tasks
