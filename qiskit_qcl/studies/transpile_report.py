"""Transpile reports: a model's circuits on a device, their QPU time and their estimated signal."""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.encoding.loaders import Loader
from qiskit_qcl.errors import DataError, UsageError
from qiskit_qcl.hardware import cost
from qiskit_qcl.hardware.copies import replicate_experiment
from qiskit_qcl.hardware.devices import Device
from qiskit_qcl.hardware.experiment import Experiment, build_experiments
from qiskit_qcl.hardware.packing import find_replica_layouts, select_model_layouts
from qiskit_qcl.hardware.transpilation import extract_active_circuit, synthesize_unrouted_circuits, transpile_experiment
from qiskit_qcl.output_files import check_replaceable, replace_outputs
from qiskit_qcl.providers.ibm.limits import MAX_EXECUTIONS
from qiskit_qcl.storage import write_json, write_text
from qiskit_qcl.studies.transpile.checks import check_expectations, check_instructions, compute_sample_bindings
from qiskit_qcl.studies.transpile.exports import build_file_names, export_circuits, find_previous_files
from qiskit_qcl.studies.transpile.markdown import render_markdown
from qiskit_qcl.studies.transpile.picture import draw_layout

_CHECKED_STATE_COUNT = 2


def transpile_report(
    name: str,
    ansatz: Ansatz,
    loader: Loader,
    states: ArrayLike,
    theta: ArrayLike,
    device: Device,
    out: str | Path,
    *,
    exports: bool = True,
    keep_samples: bool = False,
    copies: int | None = None,
    model_circuits: int = 1,
    documents: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Transpile loader and ansatz, check the result, and write NAME-DEVICE.json, .md and .png.

    Args:
        name: The model's name, for the title and the files.
        ansatz: The model's circuit and observables.
        loader: The circuit that prepares each input, from `make_loader`.
        states: Typical inputs, shape (N, 2^qubits), for the loader's infidelity and the check of the values.
        theta: The ansatz's parameter values; for a wide model, those of one circuit after another.
        device: From `load_device` or `Device.from_backend`.
        out: The output directory. A previous report of this name there is replaced, and no other file is.
        exports: Also write the circuits as QPY and OpenQASM 3.
        keep_samples: Let the OpenQASM files load the first of `states`, which anyone can then read from them.
            By default they load the uniform superposition, or inputs of zero.
        copies: The maximum number of replicas. Default: all whose estimated signal is at least half of the best.
        model_circuits: How many circuits like the ansatz a wide model has.
        documents: Further JSON documents to write with the exports, under the keys "model" and "angles".

    Returns:
        The content of the JSON file. `files` has names within `out`. With several measurement bases, `circuits`
        describes each, and the top-level metrics are those of the worst.

    Raises:
        UsageError: If `loader` or `theta` does not match `ansatz`.
        DataError: If `states` is empty.
        QclError: If a check fails, or a file that qcl did not write would be replaced. Nothing is written.

    Examples:
        >>> import qiskit_qcl as qcl
        >>> from qiskit_qcl.encoding.loaders import make_loader
        >>> from qiskit_qcl.hardware.devices import load_device
        >>> ansatz, loader = qcl.hardware_efficient(num_qubits=2, layers=1), make_loader("exact", 2)
        >>> theta, device = np.ones(ansatz.num_parameters), load_device("fake_fez")
        >>> report = transpile_report("hea", ansatz, loader, [[0.6, 0, 0, 0.8]], theta, device, "reports")
        >>> report["worth_running"], report["files"]["markdown"]
        (True, 'hea-fake_fez.md')
    """
    out = Path(out)
    states = np.asarray(states)
    theta = np.asarray(theta, dtype=float)
    if loader.num_qubits != ansatz.num_qubits:
        raise UsageError(f"the loader has {loader.num_qubits} qubits, but the ansatz has {ansatz.num_qubits}")
    if theta.shape != (model_circuits * ansatz.num_parameters,) or not np.isfinite(theta).all():
        raise UsageError(
            f"theta must have {model_circuits * ansatz.num_parameters} finite parameters, got shape {theta.shape}"
        )
    thetas = theta.reshape(model_circuits, ansatz.num_parameters)
    if not states.size:
        raise DataError(f"states must have at least one state to load, got shape {states.shape}")
    infidelity = float(loader.infidelity(states).mean())

    logical = build_experiments(ansatz, loader, prune=True)
    stem = re.sub(r"[^\w.-]+", "-", f"{name}-{device.name}").lstrip(".-")
    files = build_file_names(stem, len(logical) if exports else 0, documents or {})
    previous_files = find_previous_files(out, stem, files)
    output_names = sorted({*previous_files, *files.values()})
    check_replaceable(out, output_names, is_legacy_output=lambda path: path.name in previous_files)
    transpiled = [transpile_experiment(experiment, device) for experiment in logical]
    checks = {
        "instruction_set": check_instructions(transpiled, device),
        "expectations": check_expectations(transpiled, ansatz, loader, states[:_CHECKED_STATE_COUNT], thetas[0]),
    }
    circuits = [
        _describe_circuit(logical_experiment, transpiled_experiment, device, ansatz.num_parameters)
        | _describe_replicas(transpiled_experiment, device, copies, model_circuits)
        for logical_experiment, transpiled_experiment in zip(logical, transpiled, strict=True)
    ]
    weakest_index = min(range(len(circuits)), key=lambda position: circuits[position]["signal"])
    assessment = cost.Assessment(circuits[weakest_index]["signal"])

    report = {
        "name": name,
        "device": device.name,
        "snapshot": device.snapshot,
        "calibrated_on": device.calibrated_on,
        "qubits": ansatz.num_qubits,
        "model_circuits": model_circuits,
        "parameters": model_circuits * ansatz.num_parameters,
        "copies": min(len(circuit["places"]) for circuit in circuits),
        "qubits_used": min(sum(map(len, circuit["places"])) for circuit in circuits),
        "loader": loader.name,
        "loader_infidelity": infidelity,
        "inputs": [parameter.name for parameter in ansatz.inputs],
        "states": len(states),
        "two_qubit_gates": max(circuit["two_qubit_gates"]["total"] for circuit in circuits),
        "two_qubit_depth": max(circuit["two_qubit_depth"]["total"] for circuit in circuits),
        "duration_seconds": max(circuit["duration_seconds"] for circuit in circuits),
        "success_probability": min(circuit["success_probability"] for circuit in circuits),
        "estimated_signal": assessment.signal,
        "shots_needed": assessment.shots,
        "worth_running": assessment.is_usable,
        "verdict": assessment.verdict,
        "rep_delay_seconds": device.rep_delay,
        "qpu_seconds": [
            _estimate_sample_costs(circuits, shots, model_circuits)
            for shots in sorted({cost.REFERENCE_SHOTS, assessment.shots})
        ],
        "checks": checks,
        "circuits": circuits,
        "pictured_circuit": weakest_index,
        "holds_a_sample": exports and keep_samples,
        "files": files,
    }
    with replace_outputs(out, output_names):
        for stale in previous_files - set(files.values()):
            (out / stale).unlink(missing_ok=True)
        # The list of files goes first, so that an interrupted report can be replaced.
        write_json(out / files["json"], report)
        write_text(out / files["markdown"], render_markdown(report))
        draw_layout(device, circuits[weakest_index], out / files["picture"])
        if exports:
            size = 2**loader.num_qubits
            neutral = np.zeros(len(ansatz.inputs)) if ansatz.inputs else np.full(size, size**-0.5)
            sample = compute_sample_bindings(ansatz, loader, states[0] if keep_samples else neutral)
            export_circuits(transpiled, thetas, sample, out, files)
        for kind, document in (documents or {}).items():
            write_json(out / files[kind], document)
    return report


def _describe_circuit(logical: Experiment, transpiled: Experiment, device: Device, weight_count: int) -> dict[str, Any]:
    compacted, physical = extract_active_circuit(transpiled)
    loader, ansatz = synthesize_unrouted_circuits(logical)
    unrouted = loader.compose(ansatz)
    theta = set(transpiled.theta[:weight_count])
    variable = [gate.params[0] for gate in compacted.data if gate.is_parameterized()]
    couplers: dict[tuple[int, ...], dict[str, Any]] = {}
    for gate in compacted.data:
        if len(gate.qubits) == 2:
            pair = tuple(physical[compacted.find_bit(qubit).index] for qubit in gate.qubits)
            ends = tuple(sorted(pair))
            couplers.setdefault(ends, {"qubits": list(ends), "error": device.error(gate.name, pair), "gates": 0})
            couplers[ends]["gates"] += 1

    def count_by_part(count: Callable[[QuantumCircuit], int]) -> dict[str, int]:
        total = count(compacted)
        return {"loader": count(loader), "ansatz": count(ansatz), "routing": total - count(unrouted), "total": total}

    return {
        "two_qubit_gates": count_by_part(QuantumCircuit.num_nonlocal_gates),
        "two_qubit_depth": count_by_part(lambda circuit: circuit.depth(lambda gate: len(gate.qubits) == 2)),
        "instructions": dict(compacted.count_ops()),
        "trained_angles": sum(not theta.isdisjoint(angle.parameters) for angle in variable),
        "duration_seconds": cost.estimate_duration(transpiled, device),
        "seconds_per_execution": cost.estimate_execution_seconds(transpiled, device),
        "success_probability": cost.estimate_success_probability(transpiled, device),
        "signal": cost.estimate_signal(transpiled, device).signal,
        "active_qubits": physical,
        **transpiled.circuit.metadata,
        "measured_qubits": transpiled.measured_qubits,
        "readout_errors": [device.error("measure", (qubit,)) for qubit in transpiled.measured_qubits],
        "couplers": [couplers[ends] for ends in sorted(couplers)],
    }


def _describe_replicas(
    transpiled: Experiment, device: Device, max_count: int | None, model_circuits: int
) -> dict[str, Any]:
    layouts = select_model_layouts(partial(find_replica_layouts, transpiled, device), model_circuits, max_count)
    signals = [
        cost.estimate_signal(replica, device).signal
        for replica in replicate_experiment(transpiled, device, layouts).experiments
    ]
    return {"places": [list(layout) for layout in layouts], "signals": signals}


def _estimate_sample_costs(circuits: list[dict[str, Any]], shots: int, model_circuits: int) -> dict[str, float]:
    """Estimate the QPU seconds for one sample. A gradient includes the unshifted circuit, which the loss needs."""

    def estimate_seconds(circuit: dict[str, Any], row_count: int) -> float:
        copies = len(circuit["places"])
        executions = row_count * shots * math.ceil(model_circuits / copies) // max(1, copies // model_circuits)
        return cost.estimate_qpu_seconds(
            circuit["seconds_per_execution"], executions, math.ceil(executions / MAX_EXECUTIONS)
        )

    return {
        "shots": shots,
        "prediction": sum(estimate_seconds(circuit, 1) for circuit in circuits),
        "spsa_gradient": sum(estimate_seconds(circuit, 3) for circuit in circuits),
        "shift_gradient": sum(estimate_seconds(circuit, 1 + 2 * circuit["trained_angles"]) for circuit in circuits),
    }
