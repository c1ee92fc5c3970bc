"""The JSON documents that a program needs to classify with the exported circuits. docs/devices.md has the format."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qiskit_qcl.encoding.loaders import Loader
from qiskit_qcl.hardware.experiment import build_experiments, compute_z_coefficients
from qiskit_qcl.runs.run import Run
from qiskit_qcl.training.readout import Head, Readout

FORMAT = 1


def describe_classifier(run: Run, readout: Readout, parameters: np.ndarray, loader: Loader) -> dict[str, Any]:
    """Describe the observables, preprocessing and readout of `run`. `parameters` are those of `readout`."""
    assert run.ansatz
    observable_count = len(run.ansatz.observables)
    last_task = len(run.tasks) - 1
    coefficients_by_basis = [
        compute_z_coefficients(experiment.outcome_values) for experiment in build_experiments(run.ansatz)
    ]
    circuits = [
        [
            {"value": circuit * observable_count + value, "bits": mask, "coefficient": float(terms[value, mask])}
            for value, mask in np.argwhere(np.abs(terms) > 1e-14 * np.abs(terms).max()).tolist()
        ]
        for circuit in range(run.settings.circuits)
        for terms in coefficients_by_basis
    ]
    tasks = [
        {
            "name": task.name,
            "classes": run.heads.classes(index, last_task),
            "preprocessing": {"encoding": run.settings.encoding, "columns": task.columns} | task.encoder.described(),
            **_describe_affine_map(readout, parameters, run.heads.head(index, last_task)),
        }
        for index, task in enumerate(run.tasks)
    ]
    angles = [parameter.name for parameter in run.ansatz.inputs or loader.circuit.parameters]
    summary = {"format": FORMAT, "loader": loader.name, "angles": angles, "values": readout.observables}
    return summary | {"circuits": circuits, "tasks": tasks}


def _describe_affine_map(readout: Readout, parameters: np.ndarray, head: Head) -> dict[str, Any]:
    if readout.born:
        weights = np.outer([0.5, -0.5], np.eye(readout.observables)[head.start])
        return {"weights": weights.tolist(), "bias": [0.5, 0.5], "softmax": False}
    bias, *unit_logits = readout.logits(np.eye(readout.observables + 1, readout.observables, k=-1), parameters, head)
    return {"weights": (np.array(unit_logits) - bias).T.tolist(), "bias": bias.tolist(), "softmax": True}


def describe_samples(run: Run, loader: Loader, task: int, names: Sequence[str], x: np.ndarray) -> dict[str, Any]:
    """Return the document that lists the circuit's input angles for each sample in `x`."""
    assert run.ansatz
    rows = run.tasks[task].encoder(x)
    return {
        "task": task,
        "inputs": list(names),
        "angles": (rows if run.ansatz.inputs else loader.angles(rows)).tolist(),
    }
