"""The tasks of a sequence, and which of the model's outputs serve each."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from qiskit_qcl.data.dataset import Dataset, Samples, reorder_dataset
from qiskit_qcl.data.sources import is_existing_spec, load
from qiskit_qcl.encoding.encoding import Encoding
from qiskit_qcl.errors import DataError, QclError
from qiskit_qcl.training.readout import Head


class DataUnavailableError(DataError):
    """A task's samples are not stored, and cannot be reloaded from their source."""


def compute_fingerprint(*splits: Samples) -> str:
    """Return a digest of the samples and their labels, which detects a changed source file."""
    digest = hashlib.sha256()
    for samples in splits:
        for array in vars(samples).values():
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Task:
    """One data set that a run learns. Splits that are not in memory are reloaded from their source on first use.

    Examples:
        >>> task = qcl.train("mnist-5k:2,8", steps=1).tasks[0]
        >>> task.labels, task.test.x.shape
        (('2', '8'), (200, 28, 28))
    """

    name: str
    labels: tuple[str, ...]
    encoder: Encoding
    sample_shape: tuple[int, ...]
    columns: tuple[str, ...] | None
    fingerprint: str
    """The digest of the training and test splits."""
    validation_fingerprint: str | None
    origin: Mapping[str, Any] | None
    """The arguments of `load`. None for data that was given in memory."""
    left_out: Sequence[int] = ()
    """Indices in the test split of samples that an earlier task was trained on."""
    splits: dict[str, Samples] = field(default_factory=dict, repr=False)
    folder: Path | None = None
    """The run directory. Its parents are searched for data that was moved together with the run."""

    @property
    def train(self) -> Samples:
        return self._get_split("train")

    @property
    def validation(self) -> Samples:
        return self._get_split("validation")

    @property
    def test(self) -> Samples:
        return self._get_split("test")

    def test_if_any(self) -> Samples:
        """Return the test split, or an empty one if the data is unavailable."""
        return self.if_any("test")

    def if_any(self, split: str) -> Samples:
        """Return a split, or an empty one if the data is unavailable.

        Args:
            split: "train", "validation" or "test".

        Returns:
            The samples of the split.
        """
        try:
            return self._get_split(split)
        except DataUnavailableError:
            return self.splits.setdefault(split, Samples(np.empty((0, *self.sample_shape)), np.empty(0, int)))

    def _get_split(self, name: str) -> Samples:
        if name not in self.splits:
            self.splits.update(self.splits_of(self.source()) | self.splits)
        return self.splits[name]

    def splits_of(self, data: Dataset) -> dict[str, Samples]:
        """Extract this task's splits from its data set.

        Args:
            data: The task's data set, as `source` returns it.

        Returns:
            The splits by name, without the test samples in `left_out`.
        """
        test = data.test
        if self.left_out:
            test = test.take(np.delete(np.arange(len(test)), self.left_out))
        return {"train": data.train, "validation": data.validation, "test": test}

    def draw(self, spec: str, **overrides: Any) -> Dataset:
        """Load any data with the split arguments of this task.

        Args:
            spec: The name or path of the data.
            **overrides: Arguments of `load` that replace those in `origin`.

        Returns:
            The data set, with its classes and columns in this task's order.
        """
        arguments = {**(self.origin or {}), "spec": spec, "classes": self.labels, **overrides}
        return reorder_dataset(load(**arguments), labels=self.labels, columns=self.columns)

    def is_drawn_from(self, data: Dataset) -> bool:
        """Check whether a data set is the one that this task was learnt from.

        Args:
            data: The data set to compare.

        Returns:
            Whether its training and test splits match `fingerprint`.
        """
        return compute_fingerprint(data.train, data.test) == self.fingerprint

    def source(self) -> Dataset:
        """Reload the task's data.

        Returns:
            The data set as it was when the task was learnt.

        Raises:
            DataUnavailableError: If the data was passed in memory, or its source is missing or has changed.
        """
        causes = []
        # The legacy reader reproduces the data of runs whose files are now read differently.
        for legacy_reader, spec in product((False, True), self._iter_candidate_specs()):
            try:
                data = self.draw(spec, legacy_reader=legacy_reader)
            except QclError as error:
                causes.append(str(error))
                continue
            if self.is_drawn_from(data):
                return data
            causes.append(f"{spec} has changed")
        cause = causes[0] if causes else "it was given in memory"
        raise DataUnavailableError(
            f"the run does not hold the samples of {self.name}, and their source is gone: {cause}"
        )

    @property
    def spec(self) -> str:
        """The task's name if that resolves to data from the working directory, or else the path of its data."""
        candidates = [self.name, *self._iter_candidate_specs()]
        return next(filter(is_existing_spec, candidates), self.name)

    def _iter_candidate_specs(self) -> Iterator[str]:
        """Yield the candidate locations of the data: the original one, the name, and paths near the run directory."""
        if self.origin:
            nearby_paths = [str(parent / self.name) for parent in self.folder.resolve().parents] if self.folder else []
            yield from dict.fromkeys([self.origin["spec"], self.name, *nearby_paths])


@dataclass(frozen=True)
class Heads:
    """The assignment of model outputs to tasks.

    `kind` is shared, per-task or class-incremental. With `paired`, a task of two classes uses a single output.
    """

    kind: str
    labels: Sequence[tuple[str, ...]]
    paired: bool

    def head(self, task: int, current_task: int) -> Head:
        """Return the head of `task`, during or after the training of `current_task`."""
        if self.kind == "class-incremental":
            return Head(0, len(self.classes(task, current_task)), sum(map(len, self.labels[:task])))
        widths = [1 if self.paired and len(labels) == 2 else len(labels) for labels in self.labels]
        start = sum(widths[:task]) if self.kind == "per-task" else 0
        return Head(start, start + widths[task])

    def classes(self, task: int, current_task: int) -> tuple[str, ...]:
        """Return the labels of the probabilities of `task`'s head, during or after the training of `current_task`."""
        if self.kind != "class-incremental":
            return self.labels[task]
        return tuple(label for labels in self.labels[: max(task, current_task) + 1] for label in labels)

    @property
    def outputs(self) -> int:
        return max(self.head(task, task).stop for task in range(len(self.labels)))
