"""From a request for outcomes to the jobs that answer it."""

import hashlib
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Protocol

import numpy as np
from qiskit_ibm_runtime.executor.calculate_twirling_shots import calculate_twirling_shots

from qiskit_qcl.digests import to_rounded_bytes
from qiskit_qcl.engines.failover import ReplicaOutOfService
from qiskit_qcl.engines.meter import Meter
from qiskit_qcl.errors import QclError
from qiskit_qcl.hardware.copies import replicate_experiment
from qiskit_qcl.hardware.cost import estimate_execution_seconds, estimate_qpu_seconds, estimate_signal
from qiskit_qcl.hardware.devices import Device
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.hardware.mitigation import apply_readout_error, build_confusion_matrices, invert_confusion_matrices
from qiskit_qcl.hardware.noise_steps import find_active_qubits
from qiskit_qcl.hardware.packing import QubitLayout
from qiskit_qcl.providers.ibm.calibration import Calibration, fingerprint
from qiskit_qcl.providers.ibm.key_aliases import KeyAliases
from qiskit_qcl.providers.ibm.limits import count_circuits_per_job, require_instructions, split_request
from qiskit_qcl.providers.ibm.submission import CircuitOutOfService, JobRequest, Submitter
from qiskit_qcl.providers.ibm.template import Program
from qiskit_qcl.providers.ledger import Ledger
from qiskit_qcl.settings.values import Settings
from qiskit_qcl.simulators.primitives import PackedSampler, Replica, Sampler

log = logging.getLogger("qiskit_qcl.hardware")

# Each request waits its turn in the queue, so they are made far larger than a simulator's.
_REQUEST_BYTES = 2**28


class MostlyNoise(UserWarning):
    """The device's calibration says that little of the circuit's signal will survive."""


def get_job_position(key: str) -> str:
    """A job's key without the digest of its angles, which depend on results that a dry run does not have."""
    number, form, _, part = key.split("-")
    return f"{number}-{form}-{part}"


def sum_billed_seconds(ledger: Ledger, request_count: int) -> float:
    """Return the ledger's usage up to request number `request_count`.

    A replay finds later jobs in the ledger, and must pace its steps by what the original run had spent at that point.
    """
    later_entries = [entry for entry in ledger.entries if int(entry.key.partition("-")[0]) > request_count]
    return ledger.committed_seconds - sum(entry.charge for entry in later_entries)


class Requests:
    """Names a request by its content and its number, so that a replay finds its jobs and a repeat gets new ones."""

    def __init__(self, meter: Meter, aliases: KeyAliases | None = None) -> None:
        self._meter, self.aliases, self._interrupted = meter, aliases, False
        self._numbers: dict[str, int] = {}

    def count(self, orders: Sequence[JobRequest]) -> None:
        """Add answered jobs to what the meter has spent."""
        spent = self._meter.spent
        spent.jobs += len(orders)
        spent.executions += sum(order.executions for order in orders)
        spent.seconds += sum(order.seconds for order in orders)

    @contextmanager
    def assign_request_name(
        self, form: object, inputs: np.ndarray, angles: np.ndarray, *, counts: bool
    ) -> Iterator[str]:
        values_digest = hashlib.sha256(to_rounded_bytes(inputs) + to_rounded_bytes(angles)).hexdigest()[:16]
        if self.aliases:
            values_digest = self.aliases.resolve_digest(inputs, angles, values_digest)
        content = f"{hashlib.sha256(repr(form).encode()).hexdigest()[:12]}-{values_digest}"
        if self._interrupted:
            # A call that raised is being made again on the same engine: go back to where it began.
            self._meter.draws = self._numbers.get(content, self._meter.draws)
        self._numbers[content] = self._meter.draws
        self._meter.draws += counts
        self._interrupted = True
        try:
            yield f"{self._meter.draws:05}-{content}"
        except ReplicaOutOfService:
            # The request is repeated on other layouts, under the same number.
            self._meter.draws -= counts
            self._interrupted = False
            raise
        self._interrupted = False


class Transpiler(Protocol):
    """What a `Calibration` offers."""

    @property
    def device(self) -> Device: ...

    def get_transpiled_experiment(self, experiment: Experiment, fold: int) -> Experiment: ...


class DeviceChip(PackedSampler):
    """Cuts each request into jobs that keep to IBM's limits. Without `places`, there is one copy, at the best."""

    name, gives_frequencies = "ibm", True

    def __init__(
        self, calibration: Transpiler, requests: Requests, settings: Settings, logical: Experiment, fold: int,
        places: Sequence[QubitLayout],
    ) -> None:  # fmt: skip
        assert logical.loader
        device, best = calibration.device, calibration.get_transpiled_experiment(logical, fold)
        self._layouts = list(places) or [tuple(find_active_qubits(best))]
        replicas = replicate_experiment(best, device, self._layouts)
        # A lone copy's angles are in the order of its own gates.
        self.experiments = replicas.experiments if places else [best]
        self._program = Program(self.experiments, device, unscheduled=settings.twirling, has_layouts=bool(places))
        self.angles = replicas.angles if places else self._program.templates[0].angles
        require_instructions(self._program.circuit, device.target, device.name)
        self._logical = logical
        self._loader, self._outcomes = logical.loader, best.outcome_values.shape[1]
        self._requests, self._fold, self._settings = requests, fold, settings
        circuits = count_circuits_per_job(self._program.circuit, settings.twirling)
        # A job holds its circuit once. But ledgers know the jobs of a lone copy by pieces that allow one per sample.
        self._most_samples = None if places else circuits
        self.copies = [
            Replica(tuple(find_active_qubits(copy)), signal, device.confusion(copy.measured_qubits, settings.twirling))
            for copy, signal in zip(self.experiments, replicas.signals, strict=True)
        ]
        device.validate_rep_delay(settings.rep_delay)
        longest = max(estimate_execution_seconds(copy, device, settings.rep_delay) for copy in self.experiments)
        self._seconds, self._fingerprint = partial(estimate_qpu_seconds, longest), fingerprint(logical, fold)
        self._particulars: tuple[object, ...] = tuple(places)
        if settings.rep_delay is not None and not math.isclose(settings.rep_delay, device.rep_delay):
            self._particulars += (settings.rep_delay,)
        report = estimate_signal(best, device)
        folded = f" with its gates folded {fold} times" if fold > 1 else ""
        warning = f"expect mostly noise from the circuit{folded} on {device.name}. {report.verdict}"
        self._warning = None if report.is_usable else warning

    def prepare(self, states: np.ndarray) -> np.ndarray:
        loader_angles = self._loader.angles(states)
        if self._requests.aliases:
            self._requests.aliases.register_samples(states, loader_angles)
        return loader_angles

    def chunk_size(self, states: np.ndarray) -> int:
        return max(1, _REQUEST_BYTES // (16 * states.shape[1]))

    @contextmanager
    def _build_job_requests(
        self, inputs: np.ndarray, angles: np.ndarray, shots: int
    ) -> Iterator[list[tuple[slice, slice, JobRequest]]]:
        settings, circuit = self._settings, self._program.circuit
        identity = (settings.device, self._fingerprint, shots, settings.twirling, settings.dynamical_decoupling)
        form = (identity + self._particulars, inputs.shape, (len(angles), angles[0].size))
        run = int(np.prod(calculate_twirling_shots(shots, "auto", "auto"))) if settings.twirling else shots
        per_row = self._seconds(run, jobs=0)
        pieces = split_request(circuit.num_parameters, len(inputs), len(angles), run, per_row, self._most_samples)
        # A folded circuit shares the plain one's number, so the plain results are found again without extrapolation.
        with self._requests.assign_request_name(form, inputs, angles, counts=self._fold == 1) as name:
            orders = []
            for index, (samples, rows) in enumerate(pieces):
                executions = len(inputs[samples]) * len(angles[rows]) * run
                values = partial(self._program.values, inputs[samples], angles[rows])
                order = JobRequest(f"{name}-{index}", circuit, values, executions, self._seconds(executions), shots)
                orders.append((samples, rows, order))
            yield orders
        self._requests.count([order for _, _, order in orders])

    def _require_layouts_in_service(self, calibration: Calibration, is_sent: Sequence[bool]) -> None:
        """Raise `ReplicaOutOfService` for a new request on a layout that has failed.

        `is_sent` has an entry for each job of the request. Only the first failed layout is replaced. So the sequence of
        replacements does not depend on later failures, and a replay visits the layouts that the original run used.

        Raises:
            ReplicaOutOfService: With the layouts on which to repeat the request.
        """
        if all(is_sent) or (any(is_sent) and not self._settings.resend):
            return
        failed_layouts = calibration.read_failed_layouts()
        for index, failed_layout in enumerate(failed_layouts):
            if failed_layout not in self._layouts:
                continue
            remaining = [layout for layout in self._layouts if layout != failed_layout]
            if remaining := remaining or self._list_spares(calibration, failed_layouts[: index + 1])[:1]:
                raise ReplicaOutOfService(remaining)

    def _list_spares(self, calibration: Calibration, failed_layouts: Sequence[QubitLayout]) -> list[QubitLayout]:
        return [layout for layout in calibration.places(self._logical, None, 1) if layout not in failed_layouts]

    def _read_frequencies(
        self, ledger: Ledger, orders: Sequence[tuple[slice, slice, JobRequest]], sample_count: int, row_count: int
    ) -> np.ndarray:
        result = np.zeros((sample_count, row_count, len(self.copies), self._outcomes))
        for samples, rows, order in orders:
            part = result[samples, rows]
            for sample, words in enumerate(ledger.outcomes(order.key)):
                part[sample] = count_frequencies(words, len(self.copies), self._outcomes)
            if self._settings.mitigate_readout:
                self._exchange_readout_error(part, ledger.readout_flips(order.key))
        return result

    def _exchange_readout_error(self, job_frequencies: np.ndarray, job_error_rates: np.ndarray | None) -> None:
        """Mitigation undoes the readout error that the run began with, so the job's own is exchanged for that."""
        if job_error_rates is None:
            return
        for index, (copy, experiment) in enumerate(zip(self.copies, self.experiments, strict=True)):
            job_confusion = build_confusion_matrices(
                job_error_rates[experiment.measured_qubits], self._settings.twirling
            )
            exchange = invert_confusion_matrices(job_confusion) @ np.asarray(copy.confusion)
            job_frequencies[:, :, index] = apply_readout_error(job_frequencies[:, :, index], exchange)


class SubmittingChip(DeviceChip):
    """Sends the jobs that the ledger does not have yet, and reads all outcomes from it."""

    def __init__(
        self, submitter: Submitter, calibration: Calibration, requests: Requests, logical: Experiment, fold: int,
        places: Sequence[QubitLayout],
    ) -> None:  # fmt: skip
        with submitter.ledger.locked():
            super().__init__(calibration, requests, submitter.settings, logical, fold, places)
        self._submitter, self._calibration = submitter, calibration
        if self._warning:
            warnings.warn(self._warning, MostlyNoise, stacklevel=2)

    def distributions(self, inputs: np.ndarray, angles: np.ndarray, shots: int | None) -> np.ndarray:
        assert shots
        with self._build_job_requests(inputs, angles, shots) as orders:
            self._submit_with_failover([order for _, _, order in orders])
        return self._read_frequencies(self._submitter.ledger, orders, len(inputs), len(angles))

    def _submit_with_failover(self, orders: Sequence[JobRequest]) -> None:
        if self._calibration.read_failed_layouts():
            self._require_layouts_in_service(self._calibration, self._check_sent(orders))
        try:
            self._submitter.run(orders)
        except CircuitOutOfService as error:
            is_sent = self._check_sent(orders)
            if any(is_sent) and not self._settings.resend:
                raise QclError(
                    f"{error}. Part of this request has run there; --resend repeats all of it on the other qubits"
                ) from None
            with self._submitter.ledger.locked():
                self._record_failures(error.device)
            self._require_layouts_in_service(self._calibration, is_sent)
            raise

    def _check_sent(self, orders: Sequence[JobRequest]) -> list[bool]:
        sent_keys = Ledger(self._submitter.ledger.folder).get_active_keys(resend=self._settings.resend)
        return [order.key in sent_keys for order in orders]

    def _record_failures(self, live_device: Device) -> None:
        """Nothing is recorded if no layout would remain, so that the run can go on once its qubits are back."""
        calibration = self._calibration
        known_failures = calibration.read_failed_layouts()
        new_failures = [
            layout
            for layout, experiment in zip(self._layouts, self.experiments, strict=True)
            if layout not in known_failures and live_device.find_failed_component(experiment.circuit)
        ]
        failures = [*known_failures, *new_failures]
        if set(self._layouts) <= set(failures):
            transpiled = calibration.get_transpiled_experiment(self._logical, 1)
            spares = replicate_experiment(transpiled, calibration.device, self._list_spares(calibration, failures))
            if all(live_device.find_failed_component(experiment.circuit) for experiment in spares.experiments):
                return
        calibration.record_failed_layouts(new_failures)
        for layout in new_failures:
            log.warning("the copy on qubits %s is out of service, and the run continues without it", list(layout))


class SingleReplicaSampler(Sampler):
    """A chip with one copy, at the shots that the meter names."""

    source: PackedSampler
    gives_frequencies = True

    def __init__(self, source: PackedSampler, meter: Meter) -> None:
        self.source, self.name, self.angles, self._meter = source, source.name, source.angles, meter
        self.confusion = source.copies[0].confusion

    def distributions(self, inputs: np.ndarray, angles: np.ndarray) -> np.ndarray:
        return self.source.distributions(inputs, angles[:, None], self._meter.shots)[:, :, 0]


def count_frequencies(words: np.ndarray, copies: int, outcomes: int) -> np.ndarray:
    """(rows, copies, outcomes), from one sample's part of `Ledger.outcomes`."""
    rows, shots, width = *words.shape[:2], outcomes.bit_length() - 1
    as_bytes = np.ascontiguousarray(words).reshape(rows, shots, -1).view(np.uint8)
    bits = np.unpackbits(as_bytes, axis=2, count=copies * width, bitorder="little")
    read = bits.reshape(rows, shots, copies, width) @ 2 ** np.arange(width)
    bins = outcomes * np.arange(rows * copies).reshape(rows, 1, copies)
    return np.bincount((read + bins).ravel(), minlength=bins.size * outcomes).reshape(rows, copies, -1) / shots
