"""A trained run's answers for new samples, in its own labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from qiskit_qcl.continual.tasks import Task
from qiskit_qcl.data.dataset import Samples
from qiskit_qcl.data.inputs import read_inputs, read_memory_inputs
from qiskit_qcl.display import TableReprMixin
from qiskit_qcl.errors import UsageError
from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.runs.evaluation import compare_with_prediction, describe_engine, describe_shots, require_use_for_seed
from qiskit_qcl.runs.folder import load_single_run
from qiskit_qcl.runs.run import Run
from qiskit_qcl.settings.groups import EvaluationSettings
from qiskit_qcl.settings.help import expand_settings_signature
from qiskit_qcl.training.model import Model, Outputs


@dataclass(frozen=True, repr=False)
class Predictions(TableReprMixin):
    """What `predict` returns: `labels`, and `probabilities` with a column for each of `classes`.

    Examples:
        >>> run = qcl.train("mnist-5k:2,8", steps=1)
        >>> qcl.predict(run, run.tasks[0].test.x[:5]).to_frame().columns.tolist()
        ['label', 'p(2)', 'p(8)']
    """

    inputs: Sequence[str]
    classes: tuple[str, ...]
    outputs: Outputs
    notes: dict[str, Any]
    expected: Outputs | None = None
    """On a real device, what the device's noise model predicted."""

    @property
    def probabilities(self) -> np.ndarray:
        return self.outputs.probabilities

    @property
    def labels(self) -> list[str]:
        return [self.classes[best] for best in self.probabilities.argmax(axis=1)]

    def records(self) -> list[dict[str, Any]]:
        """Return one record per sample. With shots, each has its expectation values and their standard errors."""
        records = [
            {"input": name, "label": label, "probabilities": dict(zip(self.classes, row, strict=True))}
            for name, label, row in zip(self.inputs, self.labels, self.probabilities.tolist(), strict=True)
        ]
        if self.notes.get("shots"):
            for record, values, variances in zip(
                records, self.outputs.expectations, self.outputs.variances, strict=True
            ):
                record |= {"expectations": values.tolist(), "shot_errors": np.sqrt(variances).tolist()}
        if self.expected:
            labels = self.expected.probabilities.argmax(axis=1)
            for record, values, best in zip(records, self.expected.expectations, labels, strict=True):
                record |= {"predicted_expectations": values.tolist(), "predicted_label": self.classes[best]}
        return records

    def to_frame(self) -> Any:
        """Return a DataFrame of the label and each class's probability, indexed by input."""
        frame = pd.DataFrame(self.probabilities, self.inputs, [f"p({label})" for label in self.classes])
        frame.insert(0, "label", self.labels)
        return frame

    def _build_table(self) -> tuple[str, Any]:
        return f"Predictions for {len(self.inputs):,} samples", self.to_frame().reset_index(names="input")


@expand_settings_signature
def predict(
    run: Run | str | Path,
    inputs: ArrayLike | Sequence[str | Path] | Path,
    *,
    task: int | str | None = None,
    channel_order: str | None = None,
    noise_model: Any = None,
    ledger: str | Path | None = None,
    progress: Progress = ignore_progress,
    **engine: Unpack[EvaluationSettings],
) -> Predictions:
    """Classify new samples.

    Args:
        run: The run, or its folder.
        inputs: A batch of samples, a DataFrame, or files and folders. Named columns are matched by name.
        task: Whose labels to answer in: a task's name, or its number counted from 1.
        channel_order: "planes" or "interleaved", for colour images as flat rows. Default: that of the training data.
        noise_model: One of Aer's, in place of the run's own.
        ledger: The folder that records a real device's jobs.
        progress: Called with a stage's name, the work done and the total.

    Returns:
        Each sample's label and probabilities.

    Raises:
        UsageError: If a setting is invalid or would do nothing.
        DataError: If the data or a stored run cannot be read.
        OverBudget: If the next jobs would exceed `max_qpu_seconds` or `max_resource_units`.
        JobsPending: With `wait=False`, while jobs are queued or running.
        ServiceError: If a request to the device's provider fails.

    Examples:
        >>> run = qcl.train("mnist-5k:2,8", image_size=8, layers=4, steps=60)
        >>> qcl.predict(run, run.tasks[0].test.x[:2]).labels
        ['2', '8']
    """
    run = load_single_run(run)
    index, last = run.task_index(task), len(run.tasks) - 1
    chosen = run.tasks[index]
    if channel_order and len(chosen.sample_shape) < 3:
        raise UsageError("channel_order would do nothing here: --channel-order applies only to models of colour images")
    names, x = read_samples(run, inputs, task, channel_order)
    model = run.model(noise_model=noise_model, ledger=ledger, **engine)
    require_use_for_seed(run, model, engine)

    def outputs(on: Model) -> Outputs:
        return on.outputs(on.cache(x, chosen.encoder), run.parameters, run.heads.head(index, last), progress)

    found, expected = outputs(model), None
    notes = describe_engine(model, [replace(chosen, splits={"test": Samples(x, np.zeros(len(x), int))})])
    notes |= describe_shots(model, [found]) | model.spending()
    if model.costs_money:
        expected = outputs(simulated) if (simulated := model.to_device_simulation()) else None
        notes |= compare_with_prediction([found], [expected] if expected else [])
    return Predictions(names, run.heads.classes(index, last), found, notes, expected)


def read_samples(run: Run, inputs: Any, task: int | str | None, order: str | None) -> tuple[list[str], np.ndarray]:
    """The names and the arrays of what `predict` is given."""
    chosen = run.tasks[run.task_index(task)]
    return _read(chosen, inputs, order or (chosen.origin or {}).get("channel_order", run.settings.channel_order))


def _read(task: Task, inputs: Any, channel_order: str | None) -> tuple[list[str], np.ndarray]:
    paths, encoder = [inputs] if isinstance(inputs, str | Path) else inputs, task.encoder
    if isinstance(paths, list | tuple) and paths and isinstance(paths[0], str | Path):
        return read_inputs(
            paths,
            encoder.shape,
            sample_shape=task.sample_shape,
            label_column=(task.origin or {}).get("label_column"),
            columns=task.columns,
            channel_order=channel_order,
            validate_pixels=encoder.validate_pixels,
        )
    x = read_memory_inputs(inputs, encoder.shape, task.sample_shape, task.columns, channel_order)
    encoder.validate_pixels("the input", x)
    return [str(index) for index in range(len(x))], x
