"""A transpile report's file names, its overwrite check, and the export of its circuits to QPY and OpenQASM 3."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from qiskit import QuantumCircuit, qasm3, qpy
from qiskit.circuit import Parameter

from qiskit_qcl.errors import UsageError
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.hardware.transpilation import extract_active_circuit
from qiskit_qcl.storage import read_json, write_atomically, write_text


def build_file_names(stem: str, circuit_count: int, documents: Iterable[str] = ("model", "angles")) -> dict[str, str]:
    """Return a report's file names by kind. There is one QPY file for all circuits, and an OpenQASM 3 file for each."""
    files = {"json": f"{stem}.json", "markdown": f"{stem}.md", "picture": f"{stem}.png"}
    if circuit_count:
        files |= {"qpy": f"{stem}.qpy", "qasm": f"{stem}.qasm"}
    files |= {kind: f"{stem}-{kind}.json" for kind in documents}
    return files | {f"qasm_{number}": f"{stem}-{number}.qasm" for number in range(2, circuit_count + 1)}


def find_previous_files(output_directory: Path, stem: str, files: Mapping[str, str]) -> set[str]:
    """Find the files of the previous report with the name `stem`, which may be replaced.

    Returns:
        Their names, or an empty set if there is no readable report.

    Raises:
        UsageError: If one of `files` exists and does not belong to that report.
    """
    try:
        previous_report = read_json(output_directory / files["json"])
        # Accept only generated names, so that an edited report cannot cause another file to be deleted.
        previous_files = set(previous_report["files"].values()) & set(
            build_file_names(stem, len(previous_report["circuits"])).values()
        )
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        previous_files = set()
    for name in files.values():
        if name not in previous_files and (output_directory / name).exists():
            raise UsageError(
                f"{output_directory / name} is not part of an earlier transpile report; "
                "move it, or write to another directory"
            )
    return previous_files


def export_circuits(
    transpiled: Sequence[Experiment],
    thetas: np.ndarray,
    sample: Mapping[Parameter, float],
    output_directory: Path,
    files: Mapping[str, str],
) -> None:
    """Write the QPY and OpenQASM 3 files among `files`. The latter hold only a wide model's first circuit.

    The QPY circuits leave a sample's angles free. OpenQASM has them bound to `sample`, because
    reading it back reorders free parameters.
    """
    circuits = [_bind_trained_parameters(experiment, theta) for theta in thetas for experiment in transpiled]
    with write_atomically(output_directory / files["qpy"]) as temporary_path, temporary_path.open("wb") as file:
        qpy.dump(circuits, file)
    names = [name for kind, name in files.items() if kind.startswith("qasm")]
    for name, circuit in zip(names, circuits, strict=False):
        write_text(output_directory / name, qasm3.dumps(circuit.assign_parameters(sample, strict=False)))


def _bind_trained_parameters(experiment: Experiment, theta: np.ndarray) -> QuantumCircuit:
    """Return the experiment's circuit with `theta` bound, and without the delays on the device's unused qubits."""
    circuit = experiment.circuit.assign_parameters(dict(zip(experiment.theta, theta, strict=False)), strict=False)
    active = {circuit.qubits[index] for index in extract_active_circuit(experiment)[1]}
    circuit.data = [gate for gate in circuit.data if gate.qubits[0] in active]
    return circuit
