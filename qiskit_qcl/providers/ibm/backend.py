"""The back end `ibm`: requests for outcomes become jobs on a device, or are answered from the ledger."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.engines.backends.base import Backend
from qiskit_qcl.engines.backends.chips import SimulatedChip
from qiskit_qcl.errors import QclError, UsageError
from qiskit_qcl.hardware.copies import replicate_experiment
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.hardware.noise_models import build_device_noise_model
from qiskit_qcl.hardware.noise_steps import attach_noise
from qiskit_qcl.hardware.packing import QubitLayout
from qiskit_qcl.hardware.snapshots import is_valid_directory_name
from qiskit_qcl.providers.billed_backend import BilledBackend
from qiskit_qcl.providers.budget import InstanceQuota, compute_limit_seconds
from qiskit_qcl.providers.ibm.calibration import Calibration
from qiskit_qcl.providers.ibm.dry_run import DryRunBackend, current_dry_run
from qiskit_qcl.providers.ibm.key_aliases import KeyAliases
from qiskit_qcl.providers.ibm.samplers import Requests, SingleReplicaSampler, SubmittingChip, sum_billed_seconds
from qiskit_qcl.providers.ibm.service import read_quota
from qiskit_qcl.providers.ibm.submission import Submitter
from qiskit_qcl.providers.ledger import Ledger
from qiskit_qcl.settings.rules import LEAST_BUSY
from qiskit_qcl.settings.values import Settings
from qiskit_qcl.simulators.density.primitives import DensitySampler
from qiskit_qcl.simulators.primitives import PackedSampler, Sampler

# Beyond this, simulating the noise of each sample takes longer than anyone would wait for a remark.
MAX_PREDICTED_QUBITS = 10


def require_real_device(name: str) -> None:
    """Refuse a name that cannot be that of one of IBM's devices."""
    if name.startswith("fake_"):
        raise UsageError(f"{name} is a snapshot: name a device such as ibm_fez, or use --dry-run or another back end")
    if name == LEAST_BUSY:
        raise UsageError(f"{name} is for the command line; call qiskit_qcl.providers.ibm.catalogue.least_busy")
    if not is_valid_directory_name(name):
        raise UsageError(f"{name!r} is not a device's name, such as ibm_fez")


class IbmBackend(BilledBackend):
    """A device of IBM Quantum."""

    is_portable = False

    def __init__(self, ansatz: Ansatz, settings: Settings, noise_model: Any, ledger: Path | None) -> None:
        super().__init__(ansatz, settings, noise_model, ledger)
        if settings.max_qpu_seconds is None or ledger is None:
            raise UsageError("the ibm back end needs a budget, max_qpu_seconds, and a folder for its ledger")
        if settings.mode == "session" and not settings.wait:
            raise UsageError("a session is charged until it is closed, so it needs waiting for")
        require_real_device(settings.device)
        self._submitter = Submitter(Ledger(ledger), settings)
        self._calibration = Calibration(
            self._submitter.ledger.folder, settings.device, self._submitter.get_live_backend
        )
        self._requests, self._widest = Requests(self.meter, KeyAliases(self.ledger_directory)), 0

    @classmethod
    def open(cls, ansatz: Ansatz, settings: Settings, noise_model: Any, ledger: Path | None) -> Backend:
        kind = DryRunBackend if current_dry_run.get() else cls
        return kind(ansatz, settings, noise_model, ledger)

    @property
    def ledger_directory(self) -> Path:
        return self._submitter.ledger.folder

    def sampler(self, experiment: Experiment, fold: int) -> Sampler:
        return SingleReplicaSampler(self.chip(experiment, fold, []), self.meter)

    def places(self, experiment: Experiment, most: int | None, needed: int) -> list[QubitLayout]:
        with self._submitter.ledger.locked():
            return self._calibration.places(experiment, most, needed)

    def chip(self, experiment: Experiment, fold: int, places: list[QubitLayout]) -> PackedSampler:
        chip = SubmittingChip(self._submitter, self._calibration, self._requests, experiment, fold, places)
        self._widest = max(self._widest, len(chip.copies[0].qubits))
        return chip

    def prediction(self) -> Backend | None:
        if self._widest > MAX_PREDICTED_QUBITS:
            return None
        return _Calibrated(
            self.ansatz, self.settings.replace(shots=None, gradient="parameter-shift"), self._calibration
        )

    def billed_seconds(self) -> float:
        return sum_billed_seconds(self._submitter.ledger, self.meter.draws)

    def get_limit_seconds(self) -> float:
        quota = InstanceQuota()
        # The next submission reports a failure. Until then, finished jobs can still be collected.
        with suppress(QclError):
            quota = self._submitter.read_quota()
        return compute_limit_seconds(quota, self.settings.max_resource_units, self._submitter.ledger)

    @classmethod
    def read_initial_limit_seconds(cls, settings: Settings) -> float:
        if not settings.device.startswith("fake_"):
            require_real_device(settings.device)
        quota = read_quota(settings.device, settings.instance, settings.account)
        return compute_limit_seconds(quota, settings.max_resource_units)

    def spending(self) -> dict[str, Any]:
        ledger = Ledger(self._submitter.ledger.folder)
        job_ids = [entry.job_id for entry in ledger.entries if entry.job_id]
        return {
            "job_ids": job_ids,
            "jobs": len(job_ids),
            "executions": sum(entry.executions for entry in ledger.entries if entry.job_id),
            "qpu_seconds": ledger.committed_seconds,
            "qpu_seconds_estimated": not ledger.is_billed,
            "resource_units": ledger.resource_units,
            "calibrated_on": self._calibration.device.calibrated_on if self._calibration.is_stored else None,
            "ledger": str(self.ledger),
            "dropped_copies": [list(layout) for layout in self._calibration.read_failed_layouts()],
        }


class _Calibrated(Backend):
    """The very circuits that are submitted, under the noise of the calibration that they were laid out for."""

    packs_by_default = True

    def __init__(self, ansatz: Ansatz, settings: Settings, calibration: Calibration) -> None:
        super().__init__(ansatz, settings)
        self._calibration = calibration

    def sampler(self, experiment: Experiment, fold: int) -> Sampler:
        return self._build_device_sampler(self._calibration.get_transpiled_experiment(experiment, fold))

    def places(self, experiment: Experiment, most: int | None, needed: int) -> list[QubitLayout]:
        return self._calibration.places(experiment, most, needed)

    def chip(self, experiment: Experiment, fold: int, places: list[QubitLayout]) -> PackedSampler:
        replicas = replicate_experiment(
            self._calibration.get_transpiled_experiment(experiment, fold), self._calibration.device, places
        )
        return SimulatedChip(replicas, [self._build_device_sampler(copy) for copy in replicas.experiments])

    def _build_device_sampler(self, transpiled: Experiment) -> DensitySampler:
        noise = build_device_noise_model(
            self._calibration.device, transpiled.circuit, averaged_readout=self.settings.twirling
        )
        return DensitySampler(attach_noise(transpiled, noise))
