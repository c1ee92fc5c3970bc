"""Reading records of format 1."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qiskit_qcl.engines.resolution import is_metered, resolve_engine
from qiskit_qcl.runs import record as names
from qiskit_qcl.runs.request import with_fisher_samples
from qiskit_qcl.settings.rules import OFF, SEARCHED, SHIPPED, read_lambda
from qiskit_qcl.settings.values import Settings

_ORIGIN = ("train_size", "validation_size", "test_size", "seed", "image_size", "label_column")
_DEFAULTS = {"lambda_": SEARCHED, "sketch_rank": 32}
_LEFT_OUT_OF_THE_IDENTITY = ("max_qpu_seconds", "wait", "instance", "mode")


def migrate_format_1(old: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The record as format 2 would hold it. The folder itself stays as it is."""
    given = old["settings"] | {"lambda_": read_lambda(old["settings"]["lambda_"]), "scale": False, "copies": 1}
    has_exact_values = given["device"] and not given["shots"] and not is_metered(Settings(**given))
    if has_exact_values:
        # Accuracies under a device's noise were those of infinite shots.
        given["shots"] = OFF
    settings, scopes = resolve_engine(Settings(**given, averaged_readout=True, calibration=SHIPPED))
    old_defaults = ["scale", "averaged_readout", "copies", *(["gradient"] if settings.shot_count else [])]
    old_defaults += [name for name, value in _DEFAULTS.items() if given[name] == value]
    if has_exact_values:
        old_defaults.append("shots")
    known = {*given, "averaged_readout", "calibration"}
    tests = [names.get_samples_file_name(index) for index in range(len(old["tasks"]))]
    tasks = [
        task
        | {
            "sample_shape": _sample_shape(folder / test, task),
            "origin": {"spec": task["name"]} | {name: given[name] for name in _ORIGIN},
            "validation_fingerprint": None,
            "left_out": [],
        }
        for task, test in zip(old["tasks"], tests, strict=True)
    ]
    from_classifier = old["tasks"][-1]["name"] == f"task {len(tasks)}" and (folder / names.LABELS).exists()
    optional = {names.CIRCUIT: old["observables"], names.LABELS: from_classifier}
    return {
        **old,
        "settings": {
            name: value for name, value in vars(with_fisher_samples(settings, scopes)).items() if name in known
        },
        "asked": {name: value for name, value in given.items() if value is not None},
        "continual": len(tasks) > 1 or settings.strategy != "none",
        "tasks": tasks,
        "inputs": [],
        "files": [*filter(optional.get, optional), *tests, names.CHECKPOINT, names.HISTORY, names.PLOT, names.RECORD],
        "old_defaults": old_defaults,
        "format_1": old,
    }


def _sample_shape(test: Path, task: Mapping[str, Any]) -> tuple[int, ...]:
    if not test.exists():
        return tuple(task["encoder"]["shape"])
    with np.load(test) as archive:
        return archive["x"].shape[1:]


def format_1_identity(old: Mapping[str, Any], gates: Any, strategy: Any, start: np.ndarray, noise_model: Any) -> str:
    """What format 1 would have called a run with the old record's settings and data, and with these other parts."""
    description = {name: old[name] for name in ("settings", "tasks", "observables")}
    description["settings"] = old["settings"] | dict.fromkeys(_LEFT_OUT_OF_THE_IDENTITY)
    identity = _hash_as_format_1(description, gates, type(strategy).__name__, repr(vars(strategy)), start)
    if noise_model is None:
        return identity
    return _hash_as_format_1(identity, [error | {"id": None} for error in noise_model.to_dict()["errors"]])


def _hash_as_format_1(*parts: Any) -> str:
    text = json.dumps(parts, default=lambda numbers: np.asarray(numbers).tobytes().hex())
    return hashlib.sha256(text.encode()).hexdigest()[:16]
