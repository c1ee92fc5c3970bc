"""A run's record, `run.json`: what defines the run, which files are its own, and its results."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from qiskit_qcl.circuits.files import format_observables
from qiskit_qcl.continual.tasks import Task
from qiskit_qcl.registry import ENCODINGS
from qiskit_qcl.runs.run import Run
from qiskit_qcl.settings.values import RULES, Settings

FORMAT = 2
RECORD, CHECKPOINT, HISTORY, PLOT = "run.json", "checkpoint.npz", "history.csv", "learning-curve.png"
CIRCUIT, NOISE_MODEL, LABELS, TRAINED_ON = "circuit.qpy", "noise-model.npz", "labels.npz", "trained-on.npz"
COMPARISON, COMPARISON_TABLE, COMPARISON_PLOT = "comparison.json", "comparison.csv", "comparison.png"
LEDGERS = "ibm"
"""The subfolder that holds a ledger for each piece of work that was sent to a device."""
STAGING = ".next"
"""The subdirectory in which a run is written until it is complete, and can replace the old one."""
DEFAULT_PARENT = Path("runs")
"""Where the command puts a run without `--out`."""
_PACKAGES = ("qiskit-qcl", "qiskit", "qiskit-aer", "qiskit-ibm-runtime", "numpy", "numba")
_TASK_FIELDS = ("name", "fingerprint", "validation_fingerprint", "origin", "left_out")


def get_training_ledger(run_directory: Path, identity: str) -> Path:
    """Return the ledger directory of a training. A run that overwrites another starts with a budget of its own."""
    return run_directory / LEDGERS / f"train-{identity[:8]}"


def get_run_directory(directory: Path) -> Path:
    """Return the run directory that a staging or ledger directory belongs to, or that `directory` is."""
    if directory.name == STAGING:
        return directory.parent
    return directory.parents[1] if directory.parent.name == LEDGERS else directory


def get_samples_file_name(index: int) -> str:
    """The name of the file with a task's test samples."""
    return f"test-{index + 1}.npz"


def list_run_files(run: Run) -> list[str]:
    """Every file that the run writes, with the record last."""
    optional = {CIRCUIT: run.custom, NOISE_MODEL: run.noise_model is not None, LABELS: run.label_values}
    tests = [get_samples_file_name(index) for index in range(len(run.tasks))] if run.settings.keep_samples else []
    return [*filter(optional.get, optional), *tests, TRAINED_ON, CHECKPOINT, HISTORY, PLOT, RECORD]


def describe_task(task: Task) -> dict[str, Any]:
    """A task's entry, which holds none of its samples."""
    lists = {"labels": task.labels, "sample_shape": task.sample_shape, "columns": task.columns}
    return {name: getattr(task, name) for name in _TASK_FIELDS} | lists | {"encoder": task.encoder.record()}


def build_record(run: Run, results: Mapping[str, Any] | None) -> dict[str, Any]:
    """`results` is None until the training has ended."""
    return {
        "format": FORMAT,
        "seed": run.settings.seed,
        "settings": vars(run.settings),
        "asked": run.asked,
        "continual": run.continual,
        "tasks": [describe_task(task) for task in run.tasks],
        "observables": run.custom and format_observables(run.custom),
        "inputs": [parameter.name for parameter in run.custom.inputs] if run.custom else [],
        "files": list_run_files(run),
        "versions": {package: version(package) for package in _PACKAGES},
        "notes": run.notes,
        "results": results,
    }


def build_run_from_record(record: Mapping[str, Any], folder: Path) -> Run:
    """The run as far as its record describes it, without the other files."""
    missing = {name: rule.before for name, rule in RULES.items() if rule.before is not None}
    settings = Settings(**missing | record["settings"])
    tasks = [
        Task(
            labels=tuple(task["labels"]),
            encoder=ENCODINGS.load(settings.encoding)(**task["encoder"]),
            sample_shape=tuple(task["sample_shape"]),
            columns=task["columns"] and tuple(task["columns"]),
            folder=folder,
            **{name: task[name] for name in _TASK_FIELDS},
        )
        for task in record["tasks"]
    ]
    return Run(
        settings, tasks, asked=record["asked"], continual=record["continual"], folder=folder, notes=record["notes"]
    )
