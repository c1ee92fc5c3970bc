"""The back end of a plan: it counts the jobs that a device would get, and answers with random numbers."""

from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.errors import QclError, UsageError
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.hardware.packing import QubitLayout
from qiskit_qcl.providers.billed_backend import BilledBackend
from qiskit_qcl.providers.budget import InstanceQuota, compute_limit_seconds
from qiskit_qcl.providers.ibm.calibration import Calibration
from qiskit_qcl.providers.ibm.key_aliases import KeyAliases
from qiskit_qcl.providers.ibm.samplers import (
    DeviceChip,
    Requests,
    SingleReplicaSampler,
    get_job_position,
    sum_billed_seconds,
)
from qiskit_qcl.providers.ibm.service import read_quota
from qiskit_qcl.providers.ibm.submission import JobRequest
from qiskit_qcl.providers.ledger import Ledger
from qiskit_qcl.settings.values import Settings
from qiskit_qcl.simulators.primitives import PackedSampler, Sampler


@dataclass
class DryRun:
    """What would be sent. `jobs` has the executions and estimated seconds of each job that `record` lacks."""

    calibration: Calibration
    record: Ledger
    """Of the real work so far."""
    jobs: dict[str, tuple[int, float]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    settings: Settings = field(default_factory=Settings)
    is_exact: bool = True
    """Whether all results so far came from `record`, so that the next job has the key that it would really have."""

    @cached_property
    def _sent_keys(self) -> set[str]:
        return self.record.get_active_keys(resend=self.settings.resend)

    def is_sent(self, key: str) -> bool:
        """Return whether `record` has the job. After a random result, only the job's position can be compared."""
        if self.is_exact:
            return key in self._sent_keys
        return get_job_position(key) in map(get_job_position, self._sent_keys)

    def add_jobs(self, orders: Sequence[JobRequest]) -> None:
        """Count the jobs of one request."""
        for order in orders:
            if not self.is_sent(order.key):
                self.jobs[get_job_position(order.key)] = (order.executions, order.seconds)
        self.is_exact = self.is_exact and all(self.record.is_done(order.key) for order in orders)

    def list_unsent_jobs(self) -> list[tuple[int, float]]:
        """The executions of each job that the record lacks, and its seconds at the price of those that it has."""
        return [(executions, self.record.correction * seconds) for executions, seconds in self.jobs.values()]


current_dry_run: ContextVar[DryRun | None] = ContextVar("current_dry_run", default=None)
"""`make_plan` is given a function without arguments, so only the context can tell its engines of the plan."""


class DryRunBackend(BilledBackend):
    """How many circuits a run needs never depends on their results, so random ones will do."""

    gives_results = False

    def __init__(self, ansatz: Ansatz, settings: Settings, noise_model: Any, ledger: Path | None) -> None:
        super().__init__(ansatz, settings)
        if ledger is not None:
            raise UsageError("a plan's results are random and must not be stored: give its work no out or ledger")
        dry_run = current_dry_run.get()
        assert dry_run
        dry_run.settings = settings
        self._dry_run = dry_run
        self._requests = Requests(self.meter, KeyAliases(self.ledger_directory, read_only=True))

    @property
    def ledger_directory(self) -> Path:
        return self._dry_run.record.folder

    def sampler(self, experiment: Experiment, fold: int) -> Sampler:
        return SingleReplicaSampler(self.chip(experiment, fold, []), self.meter)

    def billed_seconds(self) -> float:
        unsent_seconds = sum(seconds for _, seconds in self._dry_run.list_unsent_jobs())
        return sum_billed_seconds(self._dry_run.record, self.meter.draws) + unsent_seconds

    def get_limit_seconds(self) -> float:
        return compute_limit_seconds(self._quota, self.settings.max_resource_units, self._dry_run.record)

    @cached_property
    def _quota(self) -> InstanceQuota:
        # If jobs remain to be sent, the plan looks the instance up again and reports the failure.
        with suppress(QclError):
            return read_quota(self.settings.device, self.settings.instance, self.settings.account)
        return InstanceQuota()

    def places(self, experiment: Experiment, most: int | None, needed: int) -> list[QubitLayout]:
        return self._dry_run.calibration.places(experiment, most, needed)

    def chip(self, experiment: Experiment, fold: int, places: list[QubitLayout]) -> PackedSampler:
        return _CountingChip(self._dry_run, self._requests, self.settings, experiment, fold, places)


class _CountingChip(DeviceChip):
    def __init__(
        self, dry_run: DryRun, requests: Requests, settings: Settings, logical: Experiment, fold: int,
        places: list[QubitLayout],
    ) -> None:  # fmt: skip
        super().__init__(dry_run.calibration, requests, settings, logical, fold, places)
        self._dry_run, self._random = dry_run, np.random.default_rng(settings.seed)
        if self._warning:
            dry_run.warnings.append(self._warning)

    def prepare(self, states: np.ndarray) -> np.ndarray:
        if self._dry_run.record.entries:
            return super().prepare(states)
        return np.zeros((len(states), self._loader.circuit.num_parameters))

    def distributions(self, inputs: np.ndarray, angles: np.ndarray, shots: int | None) -> np.ndarray:
        assert shots
        with self._build_job_requests(inputs, angles, shots) as orders:
            is_sent = [self._dry_run.is_sent(order.key) for _, _, order in orders]
            self._require_layouts_in_service(self._dry_run.calibration, is_sent)
            self._dry_run.add_jobs([order for _, _, order in orders])
        if self._dry_run.is_exact:
            return self._read_frequencies(self._dry_run.record, orders, len(inputs), len(angles))
        shares = self._random.dirichlet(np.ones(self._outcomes), angles.shape[:2])
        return np.broadcast_to(shares, (len(inputs), *shares.shape))
