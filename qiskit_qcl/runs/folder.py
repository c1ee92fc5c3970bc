"""Writing a run into its folder, and reading it back."""

import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
lazy from qiskit import qpy

from qiskit_qcl.circuits.files import read_stored_ansatz
from qiskit_qcl.continual.sequence import Checkpoint
from qiskit_qcl.continual.stopping import Best
from qiskit_qcl.data.dataset import Samples
from qiskit_qcl.errors import DataError, UsageError
from qiskit_qcl.runs import record as names
from qiskit_qcl.runs.overlap import apply_key
from qiskit_qcl.runs.ownership import (
    check_overwrite,
    install_staged,
    is_finished,
    list_compared_runs,
    lock_directory,
    read_record,
)
from qiskit_qcl.runs.record import STAGING, build_record, build_run_from_record, list_run_files
from qiskit_qcl.runs.run import Run
from qiskit_qcl.storage import read_arrays, translate_read_errors, write_arrays, write_atomically, write_csv, write_json
lazy from qiskit_qcl.hardware.aer_internals import deserialize_noise_model, serialize_noise_model
lazy from qiskit_qcl.runs.plots import save_figure

_ARRAYS = ("parameters", "moments", "losses", "snapshots")


def write_start(run: Run, folder: Path) -> None:
    """The record goes first and claims the folder. Until a checkpoint follows, a rerun starts afresh."""
    write_json(folder / names.RECORD, build_record(run, None))
    write_arrays(folder / names.TRAINED_ON, apply_key(run.trained_on))
    for index, task in enumerate(run.tasks if run.settings.keep_samples else ()):
        test = task.test_if_any()
        write_arrays(folder / names.get_samples_file_name(index), {"x": test.x, "y": test.y})
    if run.label_values:
        # Without pickle, Python's strings are stored as NumPy's.
        typed = [np.array(labels.tolist()) if labels.dtype == object else labels for labels in run.label_values]
        write_arrays(folder / names.LABELS, {str(index): labels for index, labels in enumerate(typed)})
    if run.noise_model is not None:
        write_arrays(folder / names.NOISE_MODEL, serialize_noise_model(run.noise_model))
    if run.custom:
        with write_atomically(folder / names.CIRCUIT) as scratch, scratch.open("wb") as file:
            qpy.dump(run.custom.circuit, file)


def write_checkpoint(state: Checkpoint, folder: Path) -> None:
    """One file, so that it is always consistent with itself."""
    small = {part.name: getattr(state, part.name) for part in fields(state) if part.name not in (*_ARRAYS, "memory")}
    arrays = {name: np.array(getattr(state, name)) for name in _ARRAYS}
    memory = {f"memory/{name}": array for name, array in state.memory.items()}
    write_arrays(folder / names.CHECKPOINT, arrays | memory | {"progress": np.array(json.dumps(small).encode())})


def read_checkpoint(folder: Path) -> Checkpoint:
    """The counterpart of `write_checkpoint`."""
    with translate_read_errors(f"the run in {folder}"):
        arrays = read_arrays(folder / names.CHECKPOINT)
        small = json.loads(arrays["progress"].item())
        small["curve"] = [tuple(point) for point in small["curve"]]
        small["best"] = Best(*small["best"]) if small.get("best") else None
        return Checkpoint(
            parameters=arrays["parameters"],
            moments=arrays["moments"],
            losses=arrays["losses"].tolist(),
            snapshots=list(arrays["snapshots"]),
            memory={name.removeprefix("memory/"): a for name, a in arrays.items() if name.startswith("memory/")},
            **small,
        )


def write_results(run: Run, folder: Path) -> None:
    """The record goes last, and says that the run is whole."""
    write_csv(folder / names.HISTORY, run.history_rows())
    save_figure(run.plot(), folder / names.PLOT)
    write_json(folder / names.RECORD, build_record(run, run.results()))


def write_finished_run(run: Run, folder: Path) -> None:
    """Store a finished run in a folder that is locked and claimed."""
    write_start(run, folder / STAGING)
    write_checkpoint(run.state, folder / STAGING)
    write_results(run, folder / STAGING)
    install_staged(folder)


def save_run(run: Run, folder: str | Path, *, overwrite: bool = False) -> None:
    """Store a finished run that was trained without a folder, or a copy of one.

    Args:
        run: The run. Its test samples go along only if it has `keep_samples`.
        folder: Where it goes.
        overwrite: Replace a run that is there. No other file is ever replaced.

    Raises:
        QclError: If `folder` holds another run and `overwrite` is not set, or a file that qcl did not write.

    Examples:
        >>> qcl.save_run(qcl.train("mnist-5k:2,8", steps=1), "digits")
        >>> qcl.load_run("digits").settings.steps
        1
    """
    path = Path(folder).expanduser()
    with lock_directory(path):
        check_overwrite(path, list_run_files(run), overwrite)
        write_finished_run(run, path)


def load_run(folder: str | Path) -> Run:
    """Read a finished run, of this version or of any earlier one.

    Args:
        folder: The run's folder or its `run.json`. For the folder of a comparison, it is the first of its runs.

    Returns:
        The run. Its tasks draw their samples from the data's source when they are first used.

    Raises:
        DataError: If `folder` holds no finished run.

    Examples:
        >>> _ = qcl.train("mnist-5k:2,8", steps=1, out="digits")
        >>> qcl.load_run("digits").tasks[0].labels
        ('2', '8')
    """
    path = _list_run_directories(folder)[0]
    source_directory = path / STAGING if is_finished(path / STAGING) else path
    record = read_record(source_directory)
    if record is None:
        raise DataError(f"{path} is not a run folder: it has no {names.RECORD}")
    with translate_read_errors(f"the run in {path}"):
        if record["results"] is None:
            raise DataError(f"the training in {path} has not finished; run its command again to resume it")
        run, files = load_untrained_run(record, source_directory), record["files"]
        for index, task in enumerate(run.tasks):
            if names.get_samples_file_name(index) in files:
                task.splits["test"] = Samples(**read_arrays(source_directory / names.get_samples_file_name(index)))
        run.trained_on = read_arrays(source_directory / names.TRAINED_ON) if names.TRAINED_ON in files else {}
        run.label_values = list(read_arrays(source_directory / names.LABELS).values()) if names.LABELS in files else ()
        run.state, run.folder = read_checkpoint(source_directory), path
        return run


def load_all_runs(source: Run | str | Path) -> list[Run]:
    """Return a run, the run in a directory, or all runs in the directory of a comparison."""
    if isinstance(source, Run):
        return [source]
    return [load_run(directory) for directory in _list_run_directories(source)]


def _list_run_directories(source: str | Path) -> list[Path]:
    path = Path(source).expanduser()
    if path.name == names.RECORD:
        path = path.parent
    if is_finished(path / STAGING):
        return [path]
    return [path / name for name in list_compared_runs(path)] or [path]


def load_untrained_run(record: Mapping[str, Any], folder: Path) -> Run:
    """What a record defines, with the circuit and the noise model that lie beside it."""
    run = build_run_from_record(record, folder)
    if names.CIRCUIT in record["files"]:
        run.custom = read_stored_ansatz(folder / names.CIRCUIT, record["observables"], record["inputs"])
    if names.NOISE_MODEL in record["files"]:
        run.noise_model = deserialize_noise_model(read_arrays(folder / names.NOISE_MODEL))
    return run


def load_single_run(run: Run | str | Path) -> Run:
    """Return a run, or the one in a directory. A comparison is refused, since none of its runs stands for it."""
    if isinstance(run, Run):
        return run
    directories = _list_run_directories(run)
    if len(directories) > 1:
        choices = ", ".join(map(str, directories))
        raise UsageError(f"{run} holds a comparison of {len(directories)} runs; give one of {choices}")
    return load_run(run)
