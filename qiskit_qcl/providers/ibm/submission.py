"""Sending jobs to IBM: each once, within the budget, and at the pace that the service allows."""

import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus

import numpy as np
from qiskit import QuantumCircuit
from qiskit.providers import BackendV2
from qiskit_ibm_runtime import Sampler, Session

from qiskit_qcl.errors import JobsPending, OverBudget, QclError, ServiceError, UsageError
from qiskit_qcl.hardware.devices import Device
from qiskit_qcl.providers.budget import Budget, InstanceQuota
from qiskit_qcl.providers.ibm import client, jobs
from qiskit_qcl.providers.ibm.groups import SessionManager
from qiskit_qcl.providers.ibm.limits import MAX_JOB_SECONDS, require_instructions
from qiskit_qcl.providers.ibm.service import ACTIVE, Account, BackendHandle
from qiskit_qcl.providers.ledger import JobAttempt, Ledger
from qiskit_qcl.settings.values import Settings
from qiskit_qcl.user_state import register_ledger

log = logging.getLogger("qiskit_qcl.hardware")

JOBS_PER_WINDOW, WINDOW_SECONDS = 5, 61.0
_ATTEMPTS = 3
_UNANSWERED = "It may still run: a rerun looks for it, and only --resend sends it again within the hour"
# One entry for each `block_submissions` that is in force. A context variable would not hold for other threads.
_holds: list[None] = []


@dataclass(frozen=True)
class JobRequest:
    """One job to be. `values` gives (samples, rows, circuit parameters), which are swept in a single PUB."""

    key: str
    circuit: QuantumCircuit
    values: Callable[[], np.ndarray]
    executions: int
    seconds: float
    shots: int


class CircuitOutOfService(QclError):
    """A job was not sent, because its circuit uses a `component` that does not work on `device` as calibrated now."""

    def __init__(self, device: Device, component: str) -> None:
        super().__init__(
            f"{device.name} has been calibrated again, and {component}, which this run uses, is out of service; "
            "nothing more was sent. A rerun continues once it is back"
        )
        self.device = device


class SubmissionBlockedError(UsageError):
    """A request reached a real engine under `block_submissions`. `keys` are those of its jobs."""

    def __init__(self, keys: Sequence[str]) -> None:
        super().__init__("nothing is sent while a plan is made: build the engine inside the work, without a ledger")
        self.keys = keys


@contextmanager
def block_submissions() -> Iterator[None]:
    """Within it, every engine of this process refuses requests for a real device."""
    _holds.append(None)
    try:
        yield
    finally:
        _holds.pop()


class Submitter:
    """Sends one engine's jobs."""

    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self.ledger, self.settings = ledger, settings
        self.device, self.mode = settings.device, settings.mode
        self._tracker = jobs.Tracker(self.ledger)

    @property
    def _account(self) -> Account:
        return self._tracker.account(self.settings.account)

    @cached_property
    def access(self) -> BackendHandle:
        access = self._account.access(self.device, self.settings.instance)
        if self.mode == "session" and access.instance.plan == "open":
            raise UsageError("the Open plan has no sessions; use the job or batch mode")
        return access

    @cached_property
    def _groups(self) -> SessionManager:
        return SessionManager(self.mode, self._account, self.access, self._tracker)

    def get_live_backend(self) -> BackendV2:
        return self.access.backend

    def read_quota(self) -> InstanceQuota:
        """Return what the instance has left now."""
        return self._account.allowance(self.access.instance)

    def run(self, orders: Sequence[JobRequest]) -> None:
        """Get each order's outcomes into the ledger. Only those neither finished nor in flight are sent."""
        if _holds:
            if all(self.ledger.is_done(order.key) for order in orders):
                return
            raise SubmissionBlockedError([order.key for order in orders])
        with self.ledger.locked():
            register_ledger(self.ledger.folder)
            unfinished = [order for order in orders if not self.ledger.is_done(order.key)]
            if not unfinished:
                return
            unsent = self._refresh_and_select_unsent(unfinished)
            if not unsent:
                self._collect_results(unfinished)
                return
            groups = self._groups
            try:
                self._submit_jobs(unsent)
                self._collect_results(unfinished)
            except BaseException:
                groups.close()
                raise

    def _list_attempts(self, orders: Sequence[JobRequest]) -> list[JobAttempt]:
        keys = {order.key for order in orders}
        return [entry for entry in self.ledger.entries if entry.key in keys]

    def _refresh_and_select_unsent(self, orders: Sequence[JobRequest]) -> list[JobRequest]:
        attempts = self._list_attempts(orders)
        self._tracker.refresh([entry for entry in attempts if entry.is_unconfirmed or entry.state == "lost"])
        for entry in attempts:
            if entry.state == "done" and not self.ledger.is_done(entry.key):
                # Its stored result was deleted. The service still has it.
                entry.state = "running"
        return self._select_unsent(orders)

    def _select_unsent(self, orders: Sequence[JobRequest]) -> list[JobRequest]:
        under_way = self.ledger.get_active_keys(resend=self.settings.resend)
        return [order for order in orders if order.key not in under_way]

    def _submit_jobs(self, orders: Sequence[JobRequest]) -> None:
        allowance, checked = self.read_quota(), False
        for position, order in enumerate(orders):
            for attempt in range(1, _ATTEMPTS + 1):
                self._enforce_rate_limit()
                self._groups.close_earlier_sessions()
                budget = self._wait_for_budget(allowance, orders[position:])
                # Bringing the ledger up to date may have found an earlier attempt.
                rest = self._select_unsent(orders[position:])
                if not rest or rest[0] is not order:
                    break
                cap = min(MAX_JOB_SECONDS, budget.compute_cap([(later.key, later.seconds) for later in rest]))
                if not checked:
                    needed = self.ledger.correction * sum(later.seconds for later in rest)
                    budget.require_allowance(self.access.instance.name, needed)
                    self._require_device(order.circuit)
                    checked = True
                try:
                    self._send_job(order, cap, self._groups.get_current_session(budget.room))
                    break
                except ServiceError as error:
                    busy = error.status == HTTPStatus.TOO_MANY_REQUESTS
                    if attempt == _ATTEMPTS or not (busy or (self.settings.resend and not _is_client_error(error))):
                        raise
                    log.info("%s; trying again", error)
                    time.sleep(WINDOW_SECONDS * attempt / 2 if busy else 0)
        if self.mode == "batch":
            self._groups.close()

    def _enforce_rate_limit(self) -> None:
        if len(self.ledger.entries) >= JOBS_PER_WINDOW:
            left = self.ledger.entries[-JOBS_PER_WINDOW].sent_at + WINDOW_SECONDS - time.time()
            if left > 0:
                log.info("waiting %.0f s, since IBM takes %d jobs a minute", left, JOBS_PER_WINDOW)
                time.sleep(min(left, WINDOW_SECONDS))

    def _wait_for_budget(self, allowance: InstanceQuota, orders: Sequence[JobRequest]) -> Budget:
        """By the latest usage. Where only caps or a missing rate stand in the way, final figures are waited for."""
        ledger, started = self.ledger, time.monotonic()
        budget = Budget(ledger, self.settings.max_qpu_seconds, self.settings.max_resource_units, allowance)
        while True:
            self._tracker.refresh(ledger.entries)
            self._read_session_clock()
            unsettled = [entry for entry in ledger.entries if entry.job_id and not entry.settled]
            lacks_rate = budget.units is not None and not budget.rate
            lacks_room = budget.room < sum(budget.estimate_seconds(order.key, order.seconds) for order in orders)
            if not (unsettled and (lacks_rate or lacks_room)):
                return budget
            if any(entry.pending and not entry.is_unconfirmed for entry in unsettled):
                if not self.settings.wait:
                    raise self._build_pending_error(unsettled)
                self._tracker.wait(unsettled)
                started = time.monotonic()
            elif time.monotonic() < started + jobs.ACCOUNTING_SECONDS:
                jobs.sleep_with_backoff(started)
            elif lacks_rate:
                raise OverBudget("IBM has not yet said how many resource units the first job used. A rerun continues")
            else:
                return budget

    def _read_session_clock(self) -> None:
        """Only the last session can be open."""
        self._tracker.refresh_sessions(list(self.ledger.sessions)[-1:])

    def _require_device(self, circuit: QuantumCircuit) -> None:
        """The circuit was placed under the calibration that the run began with, and this checks it under today's."""
        device = self._account.fetch_live_device(self.access)
        device.validate_rep_delay(self.settings.rep_delay)
        if broken := device.find_failed_component(circuit):
            raise CircuitOutOfService(device, broken)
        require_instructions(circuit, device.target, self.device)
        status, _ = self._account.status(self.device, self.access.instance)
        if status != ACTIVE:
            log.warning("%s", format_status_warning(self.device, status))

    def _send_job(self, order: JobRequest, cap: int, group: Session | None) -> None:
        settings, account, instance = self.settings, self._account, self.access.instance.crn
        entry = JobAttempt(
            order.key, f"qcl-{uuid.uuid4().hex}", self.device, instance, order.executions, order.seconds, 0.0,
            session_id=group.session_id if group else None, cap_seconds=cap, account=settings.account,
        )  # fmt: skip
        options = {
            "max_execution_time": cap,
            "environment": {"job_tags": ["qiskit-qcl", entry.tag], "private": settings.private},
            "execution": {"rep_delay": settings.rep_delay},
            "twirling": {"enable_gates": settings.twirling, "enable_measure": settings.twirling},
            # Without the second, it would pulse every qubit of the chip.
            "dynamical_decoupling": {"enable": settings.dynamical_decoupling, "skip_reset_qubits": True},
        }
        sampler = Sampler(group or self.access.backend, options)
        pubs = [(order.circuit, order.values())]

        def record() -> None:
            entry.sent_at = time.time()
            self.ledger.entries.append(entry)
            try:
                self.ledger.save()
            except BaseException:
                # The upload comes after this callback, so the job provably does not exist.
                self.ledger.entries.remove(entry)
                raise

        try:
            with account.translate_errors("submit a job"), client.call_before_upload(account.service(instance), record):
                entry.job_id, entry.state = sampler.run(pubs, shots=order.shots).job_id(), "queued"
        except ServiceError as error:
            if entry not in self.ledger.entries:
                raise
            if _is_client_error(error):
                self.ledger.entries.remove(entry)
                raise
            entry.sent_at = time.time()
            log.info("%s; looking for the job by its tag", error)
            self._tracker.find_job_by_tag(entry)
            if not entry.job_id:
                raise ServiceError(f"{error}. {_UNANSWERED}", error.status) from None
        finally:
            # The pace is reckoned from the end of the upload.
            entry.sent_at = time.time()
            self.ledger.save()
        log.info("submitted job %s: about %.1f QPU seconds", entry.job_id, order.seconds)

    def _collect_results(self, orders: Sequence[JobRequest]) -> None:
        attempts = self._list_attempts(orders)
        if self.settings.wait:
            self._tracker.wait(attempts)
        else:
            self._tracker.refresh(attempts)
        self._read_session_clock()
        missing = [entry for entry in attempts if not self.ledger.is_done(entry.key)]
        in_flight = {entry.key: entry for entry in missing if entry.pending and not entry.is_unconfirmed}
        for entry in {entry.key: entry for entry in missing if entry.key not in in_flight}.values():
            raise QclError(_describe_missing_result(entry))
        if in_flight:
            raise self._build_pending_error(list(in_flight.values()))

    def _build_pending_error(self, entries: Sequence[JobAttempt]) -> JobsPending:
        ids = ", ".join(str(entry.job_id) for entry in entries if entry.pending)
        return JobsPending(f"jobs are queued or running on {self.device}: {ids}. A rerun continues")


def format_status_warning(device: str, status: str) -> str:
    """For a device that is not active."""
    return f"the status of {device} is {status}, so jobs will wait until it is active again"


def _describe_missing_result(entry: JobAttempt) -> str:
    if entry.state == "sending":
        return f"the submission of the job tagged {entry.tag} went unanswered. {_UNANSWERED}"
    if entry.state == "unread":
        return f"job {entry.job_id} is done, but IBM gives no result. A rerun asks again; --resend pays for a new job"
    fates = {"failed": f"failed: {entry.reason}", "cancelled": "was cancelled", "lost": "never arrived"}
    name = entry.job_id or entry.tag
    return f"job {name} {fates[entry.state]}. Finished results are kept, and a rerun sends this job again"


def _is_client_error(error: ServiceError) -> bool:
    """Only a 4xx reply proves that no job was made."""
    return error.status is not None and 400 <= error.status < 500
