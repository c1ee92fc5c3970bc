"""Finding the ledger, and with it the device, on which a command's work has been begun already."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

lazy import numpy as np

from qiskit_qcl.errors import UsageError
from qiskit_qcl.settings.rules import LEAST_BUSY, OFF, Scope
from qiskit_qcl.settings.values import RULES
lazy from qiskit_qcl.digests import compute_digest
lazy from qiskit_qcl.providers.ibm.catalogue import least_busy
lazy from qiskit_qcl.providers.ibm.measurements import contains_work
lazy from qiskit_qcl.providers.ledger import find_ledgers, list_known_ledgers
lazy from qiskit_qcl.runs.paid_training import find_training_ledgers
lazy from qiskit_qcl.runs.prediction import read_samples
lazy from qiskit_qcl.runs.record import DEFAULT_PARENT, LEDGERS
lazy from qiskit_qcl.runs.run import Run
lazy from qiskit_qcl.runs.samples import select_test_tasks
lazy from qiskit_qcl.runs.trainer import Training


def find_measurement_ledger(
    use: Callable[..., object], run: Run, out: Path | None, engine: Mapping[str, Any], asked: Mapping[str, Any]
) -> tuple[Path, str]:
    """The folder and the device for `evaluate` or `predict`.

    A folder is named `command-samples-options`, by two digests. Version 0.1.0 named it `command-options`, and put it
    in `out`. Options can be spelt in many ways, so between folders of the same samples their requests decide.

    Returns:
        The ledger directory and the device's name.

    Raises:
        UsageError: If neither `engine` nor the run names a device.
    """
    assert run.folder
    device, seed = engine.get("device", run.settings.device), engine.get("seed", run.settings.seed)
    if device in (None, OFF):
        raise UsageError("the ibm back end needs a device, such as --device ibm_fez")
    samples, options = (
        _hash_samples(run, seed, engine, asked),
        _hash_options(run, {"device": device, **engine, **asked}),
    )
    name, old_name = f"{use.__name__}-{samples}-{options}", f"{use.__name__}-{options}"
    parents = [folder / LEDGERS for folder in (run.folder, out) if folder]
    existing = [ledger for parent in parents for ledger in find_ledgers(parent) if ledger.entries]
    for ledger in existing:
        if ledger.folder.name in (name, old_name):
            return ledger.folder, ledger.entries[0].device
    for ledger in existing:
        command, *digests = ledger.folder.name.split("-")
        # Another seed asks for new measurements, and an old name does not say which it had.
        same_samples = samples in digests or (len(digests) == 1 and seed == run.settings.seed)
        used = ledger.entries[0].device
        if command != "train" and same_samples and device in (used, LEAST_BUSY):
            there = {**asked, **engine, "device": used, "max_qpu_seconds": 0}
            if contains_work(ledger, partial(use, run, **there)):
                return ledger.folder, used
    return parents[0] / name, _find_least_busy_device(run.num_qubits, engine) if device == LEAST_BUSY else device


def _hash_samples(run: Run, seed: int, engine: Mapping[str, Any], asked: Mapping[str, Any]) -> str:
    if "inputs" in asked:
        _, x = read_samples(run, asked["inputs"], asked["task"], engine.get("channel_order"))
        task = run.tasks[run.task_index(asked["task"])]
    else:
        # Evaluations that share their first task share its jobs, and so a ledger.
        task = select_test_tasks(run, asked["test_size"], asked.get("data"), assume_unseen="assume_unseen" in asked)[0]
        x = task.test.x
    return compute_digest(run.parameters, seed, np.round(task.encoder(x), 6) + 0.0)[:8]


def _hash_options(run: Run, typed: dict[str, Any]) -> str:
    if str(typed.get("shots")).isdecimal():
        typed["shots"] = int(typed["shots"])
    # Mitigation only adds to the same measurements, so asking for it later reuses them.
    shared = (*(name for name, rule in RULES.items() if rule.incidental), "mitigate_readout", "zne")
    defining = sorted((name, value) for name, value in typed.items() if name not in shared)
    return hashlib.sha256(run.parameters.tobytes() + repr(defining).encode()).hexdigest()[:8]


def build_on_selected_device(
    set_up: Callable[[dict[str, Any]], list[Training]], settings: dict[str, Any], out: Path | None
) -> list[Training]:
    """The trainings for these settings. For `least-busy`, they stay on the device on which they were begun."""
    trainings = set_up(settings)
    if trainings[0].run.settings.device != LEAST_BUSY or Scope.PAID not in trainings[0].scopes:
        return trainings
    directories = [out] if out else []
    ledgers = list_known_ledgers(DEFAULT_PARENT, *directories)
    for device in sorted({entry.device for ledger in ledgers for entry in ledger.entries}):
        # A device of earlier work may be unable to hold this model.
        with suppress(UsageError):
            existing = set_up(settings | {"device": device})
            if find_training_ledgers(existing[0], *directories) or (
                out and existing[0].find_previous(out, overwrite=True)
            ):
                return existing
    return set_up(settings | {"device": _find_least_busy_device(trainings[0].run.num_qubits, settings)})


def _find_least_busy_device(num_qubits: int, settings: Mapping[str, Any]) -> str:
    return least_busy(num_qubits, instance=settings.get("instance"), account=settings.get("account"))
