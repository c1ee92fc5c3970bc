"""The calibration and the transpiled circuits that a run began with, kept so that it resumes with the same."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from qiskit import qpy
from qiskit.providers import BackendV2

from qiskit_qcl.circuits.lowering import Fixed, Rotation, lower_circuit
from qiskit_qcl.digests import to_rounded_bytes
from qiskit_qcl.hardware.devices import Device
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.hardware.packing import QubitLayout, find_replica_layouts
from qiskit_qcl.hardware.stored_backend import StoredBackend, is_stored, store_backend
from qiskit_qcl.hardware.transpilation import transpile_experiment
from qiskit_qcl.storage import read_json, write_atomically, write_json

_FAILED_LAYOUTS = "failed-layouts.json"


class Calibration:
    """One device's files in a ledger's folder. `fetch` is called only if they are not there yet."""

    def __init__(self, ledger: Path, name: str, fetch: Callable[[], BackendV2] | None = None) -> None:
        self._folder, self._fetch = ledger / name, fetch

    @property
    def is_stored(self) -> bool:
        return is_stored(self._folder)

    @cached_property
    def device(self) -> Device:
        if self._fetch and not self.is_stored:
            store_backend(self._fetch(), self._folder)
        return Device.from_backend(StoredBackend(self._folder, self._folder.name))

    def get_transpiled_experiment(self, experiment: Experiment, fold: int) -> Experiment:
        """As `transpile_experiment`. The circuit's metadata hold its layout."""
        path = self._folder / f"{fingerprint(experiment, fold)}.qpy"
        if not path.exists():
            circuit = transpile_experiment(experiment, self.device, fold=fold).circuit
            with write_atomically(path) as scratch, scratch.open("wb") as file:
                qpy.dump(circuit, file)
        with path.open("rb") as file:
            (circuit,) = qpy.load(file)
        # Parameters of the same name are different objects in another process.
        own = {parameter.name: parameter for parameter in experiment.circuit.parameters}
        renewed = {old: own[old.name] for old in circuit.parameters if old != own[old.name]}
        return replace(experiment, circuit=circuit.assign_parameters(renewed))

    def places(self, experiment: Experiment, most: int | None, needed: int) -> list[QubitLayout]:
        """As `find_replica_layouts`."""
        path = self._folder / f"{fingerprint(experiment, 1)}-places-{most}-{needed}.json"
        if not path.exists():
            write_json(
                path,
                {
                    "places": find_replica_layouts(
                        self.get_transpiled_experiment(experiment, 1), self.device, most, needed=needed
                    )
                },
            )
        return [tuple(layout) for layout in read_json(path)["places"]]

    def read_failed_layouts(self) -> list[QubitLayout]:
        """Return the layouts that went out of service during the run, in the order in which that was noticed."""
        path = self._folder / _FAILED_LAYOUTS
        return [tuple(layout) for layout in read_json(path)["layouts"]] if path.exists() else []

    def record_failed_layouts(self, layouts: Sequence[QubitLayout]) -> None:
        """Exclude `layouts` from all further jobs of the run, so that a replay makes the same choice."""
        write_json(self._folder / _FAILED_LAYOUTS, {"layouts": [*self.read_failed_layouts(), *layouts]})


def fingerprint(experiment: Experiment, fold: int) -> str:
    """Names what an untranspiled experiment does, alike in every process."""
    digest = hashlib.sha256(repr((fold, experiment.measured_qubits)).encode())
    for step in lower_circuit(experiment.circuit.remove_final_measurements(inplace=False)).steps:
        if isinstance(step, Rotation):
            digest.update(f"{step.axes}{step.qubits}{step.angle}".encode())
        elif isinstance(step, Fixed):
            digest.update(f"{step.qubits}".encode() + to_rounded_bytes(step.matrix))
    return digest.hexdigest()[:16]
