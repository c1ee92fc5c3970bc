"""Following a ledger's jobs at IBM: finding, collecting, waiting for and cancelling them."""

import logging
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from http import HTTPStatus

import numpy as np
from qiskit.primitives import PrimitiveResult
from qiskit_ibm_runtime import RuntimeJobV2
from qiskit_ibm_runtime.exceptions import RuntimeInvalidStateError, RuntimeJobNotFound

from qiskit_qcl.errors import ServiceError
from qiskit_qcl.hardware.devices import get_calibrated_readout_errors
from qiskit_qcl.providers.ibm import client, replies
from qiskit_qcl.providers.ibm.service import Account
from qiskit_qcl.providers.ledger import JobAttempt, Ledger
from qiskit_qcl.storage import translate_read_errors

log = logging.getLogger("qiskit_qcl.hardware")

# How long a command waits for a job whose submission went unanswered to appear in the service's listing.
SETTLE_SECONDS = 30.0
# A job that the service does not know this long after its submission does not exist.
ABSENT_SECONDS = 3600.0
# How long a command waits for the final usage of a finished job, when the next job depends on it.
ACCOUNTING_SECONDS = 300.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 20.0
_RESULT_ATTEMPTS = 5
_STATES = {"RUNNING": "running", "DONE": "done", "ERROR": "failed", "CANCELLED": "cancelled"}


def sleep_with_backoff(since: float) -> None:
    """Poll less often as the wait grows, for a queue can take hours."""
    time.sleep(min(_LONGEST_PAUSE, _FIRST_PAUSE + (time.monotonic() - since) / 4))


class Tracker:
    """Brings a ledger up to date with the service. Callers hold the ledger's lock, except to `cancel`."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._accounts: dict[str | None, Account] = {}

    def account(self, name: str | None) -> Account:
        if name not in self._accounts:
            self._accounts[name] = Account(name)
        return self._accounts[name]

    def refresh(self, entries: Sequence[JobAttempt]) -> None:
        """Look once at each job whose fate or usage is open, and keep the results that have come."""
        for entry in entries:
            if not entry.job_id:
                self.find_job_by_tag(entry)
            if entry.job_id and (entry.pending or not entry.settled):
                self._update_attempt(entry)

    def wait(self, entries: Sequence[JobAttempt]) -> None:
        """Until none is queued or running."""
        started = time.monotonic()
        self.refresh(entries)
        while any(entry.pending and not entry.is_unconfirmed for entry in entries):
            sleep_with_backoff(started)
            self.refresh(entries)

    def find_job_by_tag(self, entry: JobAttempt) -> None:
        """Learn, by its tag, whether a submission that went unanswered became a job."""
        started = time.monotonic()
        while not (job := self._fetch_tagged_job(entry)) and time.time() < entry.sent_at + SETTLE_SECONDS:
            sleep_with_backoff(started)
        if job:
            self._attach_job(entry, job)
        elif entry.pending and _is_overdue(entry):
            entry.state = "lost"
            self.ledger.save()

    def cancel(self, entry: JobAttempt) -> bool:
        """Whether there was a job to stop. The ledger learns of it at the next `refresh`."""
        job = self._fetch_job(entry) if entry.job_id else self._fetch_tagged_job(entry)
        if job:
            with (
                self.account(entry.account).translate_errors(f"cancel job {job.job_id()}"),
                suppress(RuntimeInvalidStateError),
            ):
                job.cancel()
                return True
        return False

    def refresh_sessions(self, sessions: Iterable[str], *, close: bool = False) -> None:
        """Read for how long each has held its device. One that has had no job has cost nothing."""
        members = {entry.session_id: entry for entry in self.ledger.entries}
        for session in set(sessions) & set(members):
            account = self.account(members[session].account)
            service = account.service(members[session].instance)
            with account.translate_errors("read a session's usage"):
                if close:
                    client.close_session(service, session)
                self.ledger.sessions[session] = client.get_session_seconds(service, session)
            self.ledger.save()

    def _attach_job(self, entry: JobAttempt, job: RuntimeJobV2) -> None:
        duplicates = [duplicate for duplicate in self.ledger.list_attempts(entry.key) if duplicate is not entry]
        entry.job_id, entry.state = job.job_id(), "queued"
        self.ledger.save()
        log.info("found job %s by its tag", entry.job_id)
        # Where the work was sent again meanwhile, one of the two is needless.
        if self.ledger.is_done(entry.key) or any(duplicate.state == "running" for duplicate in duplicates):
            self.cancel(entry)
        elif duplicates and self._fetch_status(entry, job) not in ("failed", "cancelled"):
            for duplicate in duplicates:
                if duplicate.state == "queued":
                    self.cancel(duplicate)

    def _fetch_tagged_job(self, entry: JobAttempt) -> RuntimeJobV2 | None:
        account = self.account(entry.account)
        service = account.service(entry.instance)
        with account.translate_errors(f"learn whether the job tagged {entry.tag} arrived"):
            return next(iter(service.jobs(job_tags=[entry.tag], limit=1)), None)

    def _fetch_job(self, entry: JobAttempt) -> RuntimeJobV2 | None:
        account = self.account(entry.account)
        service = account.service(entry.instance)
        with account.translate_errors(f"check job {entry.job_id}"), suppress(RuntimeJobNotFound):
            return service.job(entry.job_id)
        return None

    def _fetch_status(self, entry: JobAttempt, job: RuntimeJobV2) -> str:
        with self.account(entry.account).translate_errors(f"check job {entry.job_id}"):
            return _STATES.get(job.status(), "queued")

    def _update_attempt(self, entry: JobAttempt) -> None:
        job = self._fetch_job(entry)
        if job:
            if entry.pending:
                self._update_state(entry, job)
            if entry.state not in ("queued", "running"):
                self._read_usage(entry, job)
        elif entry.settled or _is_overdue(entry):
            entry.settled = True
            if entry.pending:
                entry.state, entry.reason = "failed", "the service no longer has it"
        self.ledger.save()

    def _update_state(self, entry: JobAttempt, job: RuntimeJobV2) -> None:
        state = self._fetch_status(entry, job)
        if state == "done" and not self.ledger.is_done(entry.key) and not self._collect_result(entry, job):
            state = "unread"
        if state == "failed":
            entry.reason = self.account(entry.account).redact_credentials(client.get_failure_reason(job))
        if state != entry.state:
            log.info("job %s is %s", entry.job_id, state)
        entry.state = state

    def _collect_result(self, entry: JobAttempt, job: RuntimeJobV2) -> bool:
        """Store a finished job's outcomes. Return False if the service has no result yet."""
        reply_path = self.ledger.get_reply_path(entry)
        reply = replies.read_reply(reply_path)
        if not reply:
            self._store_calibration(entry, job)
            replies.reserve_space(reply_path, entry.executions)
            reply = self._fetch_result_text(entry, job)
            if not reply:
                reply_path.unlink()
                return False
            # If this copy cannot be written, the outcomes may still be stored from memory.
            with suppress(OSError):
                replies.write_reply(reply_path, reply)
        for attempt in self.ledger.list_attempts(entry.key):
            attempt.gave_result = attempt is entry
        with translate_read_errors(f"the result of job {entry.job_id}, in {reply_path},"):
            outcomes = _pack_outcomes(client.decode_result(job, reply))
        try:
            self.ledger.save()
        finally:
            self.ledger.store(entry.key, outcomes)
        with suppress(OSError):
            reply_path.unlink()
        return True

    def _fetch_result_text(self, entry: JobAttempt, job: RuntimeJobV2) -> str:
        """Empty if the service has none: it answers 204 for a result that is not ready."""
        started = time.monotonic()
        for _ in range(_RESULT_ATTEMPTS):
            try:
                with self.account(entry.account).translate_errors(f"fetch the result of job {entry.job_id}"):
                    if text := client.fetch_result_text(job):
                        return text
            except ServiceError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
            sleep_with_backoff(started)
        return ""

    def _store_calibration(self, entry: JobAttempt, job: RuntimeJobV2) -> None:
        # A device that has retired has none any more, which is no reason to withhold a result.
        flips = []
        with suppress(ServiceError), self.account(entry.account).translate_errors("read a job's calibration"):
            if properties := job.properties():
                flips = [get_calibrated_readout_errors(properties, qubit) for qubit in range(len(properties.qubits))]
        if not flips:
            log.info("IBM does not give the calibration of job %s, so mitigation uses the run's", entry.job_id)
        self.ledger.store_readout_flips(entry.key, flips)

    def _read_usage(self, entry: JobAttempt, job: RuntimeJobV2) -> None:
        # Without an answer the job stays unsettled, which is no reason to withhold a result.
        with (
            suppress(ServiceError),
            self.account(entry.account).translate_errors(f"read the usage of job {entry.job_id}"),
        ):
            usage = job.metrics().get("usage", {})
            if usage.get("status", "pending") != "pending":
                entry.used_seconds, entry.resource_units = usage.get("qpu_charge_time_seconds"), usage.get("value")
                entry.settled = True


def _is_overdue(entry: JobAttempt) -> bool:
    return time.time() > entry.sent_at + ABSENT_SECONDS


def _pack_outcomes(result: PrimitiveResult) -> np.ndarray:
    """As `Ledger.outcomes`. A job in a ledger of format 1 has a PUB for each sample."""
    reads = [pub.join_data() for pub in result]
    word = np.min_scalar_type(2 ** min(64, reads[0].num_bits) - 1)
    lowest_first = np.concatenate([bits.array.reshape(-1, *bits.array.shape[-3:])[..., ::-1] for bits in reads])
    padding = [(0, 0)] * 3 + [(0, -lowest_first.shape[3] % word.itemsize)]
    words = np.ascontiguousarray(np.pad(lowest_first, padding)).view(word)
    return words[..., 0] if words.shape[3] == 1 else words
