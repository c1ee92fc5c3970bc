"""The record of every job that a run meant to send, written before the job can exist anywhere else."""

import json
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from qiskit_qcl.errors import DataError, QclError
from qiskit_qcl.storage import (
    read_arrays,
    read_json,
    retry_file_operation,
    translate_read_errors,
    write_arrays,
    write_atomically,
    write_json,
)
from qiskit_qcl.user_state import list_registered_ledgers

FORMAT = 2
LEDGER_FILE = "ledger.json"
_RAN_TOO_LONG = "Error code 1305"


class LedgerBusy(QclError):
    """Another process holds the ledger."""


@dataclass
class JobAttempt:
    """One attempt at one job. `key` names the work, so attempts share it; `tag` names the attempt at IBM.

    `state` starts as *sending*, which means that the reply is unknown. It becomes *queued*, *running*, and then
    *done*, *failed* or *cancelled*; *unread*, while the service does not hand out a finished job's result; or *lost*,
    once it is proven that no job has the tag.
    """

    key: str
    tag: str
    device: str
    instance: str
    executions: int
    estimated_seconds: float
    sent_at: float
    state: str = "sending"
    job_id: str | None = None
    session_id: str | None = None
    used_seconds: float | None = None
    resource_units: float | None = None
    reason: str | None = None
    cap_seconds: int | None = None
    """The service stops the job after these. Format 1 did not record them."""
    settled: bool = False
    """Whether the usage is final. The service may have given it in one unit only."""
    gave_result: bool = False
    """Whether the stored outcomes of its key are this attempt's."""
    account: str | None = None

    @property
    def pending(self) -> bool:
        return self.state in ("sending", "queued", "running", "unread")

    @property
    def is_unconfirmed(self) -> bool:
        """Whether the job may be charged although its submission or its result is unconfirmed."""
        return self.state in ("sending", "unread")

    @property
    def overran(self) -> bool:
        """Whether the service stopped it at its cap."""
        reached = self.cap_seconds is not None and (self.used_seconds or 0) >= self.cap_seconds
        return self.state == "failed" and (reached or _RAN_TOO_LONG in (self.reason or ""))

    @property
    def charge(self) -> float:
        """The billed QPU seconds, or the estimate while the service has reported none."""
        if self.used_seconds is not None:
            return self.used_seconds
        return 0.0 if self.state == "lost" else self.estimated_seconds


@dataclass(frozen=True)
class Usage:
    """Of some finished jobs. A billed figure is None unless the service has given it for them all."""

    estimated_seconds: float
    billed_seconds: float | None
    resource_units: float | None
    final: bool
    """Whether all of them are finished and accounted for, so that these figures will never change."""


class Ledger:
    """A folder with `ledger.json` and each finished job's outcomes. Anyone may read; writers hold `locked`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()
        self.entries: list[JobAttempt] = []
        self.sessions: dict[str, float] = {}
        """The seconds for which each of IBM's sessions has held the device."""
        self._load()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the ledger's reentrant lock, and reload it. The operating system releases the lock of a dead process."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder.resolve() / "ledger.lock", is_singleton=True)
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            raise LedgerBusy(f"another process is working on the jobs in {self.folder}") from None
        with held:
            self._load()
            yield

    def save(self) -> None:
        jobs = [asdict(entry) for entry in self.entries]
        write_json(self.folder / LEDGER_FILE, {"format": FORMAT, "jobs": jobs, "sessions": self.sessions})

    @property
    def committed_seconds(self) -> float:
        """Used, or promised to jobs in flight. A session is charged as a whole, its pauses included."""
        by_session: dict[str | None, float] = {}
        for entry in self.entries:
            by_session[entry.session_id] = by_session.get(entry.session_id, 0) + entry.charge
        for session, seconds in self.sessions.items():
            by_session[session] = max(seconds, by_session.get(session, 0))
        return sum(by_session.values())

    @property
    def reserved_seconds(self) -> float:
        """The most that may be charged: a job counts at its cap until it is settled. A session has a cap of its own."""
        headroom = [
            entry.cap_seconds - entry.charge
            for entry in self.entries
            if entry.cap_seconds and not (entry.settled or entry.state == "lost" or entry.session_id in self.sessions)
        ]
        return self.committed_seconds + sum(headroom)

    @property
    def is_billed(self) -> bool:
        """Whether `committed_seconds` holds no estimate."""
        return all(entry.used_seconds is not None or entry.state == "lost" for entry in self.entries)

    @property
    def resource_units(self) -> float | None:
        """Billed so far, if the service has given any."""
        billed = [entry.resource_units for entry in self.entries if entry.resource_units is not None]
        return sum(billed) if billed else None

    def compute_reserved_units(self, units_per_second: float) -> float:
        """Return `reserved_seconds` in resource units. Usage that is not billed in units yet is converted."""
        billed_seconds = sum(entry.charge for entry in self.entries if entry.resource_units is not None)
        return (self.resource_units or 0.0) + units_per_second * (self.reserved_seconds - billed_seconds)

    @property
    def units_per_second(self) -> float | None:
        """From the finished jobs: per billed second, or per estimated one where only units are billed."""
        billed = [entry for entry in self.entries if entry.state == "done" and entry.resource_units and entry.charge]
        seconds = sum(entry.charge for entry in billed)
        return sum(entry.resource_units or 0.0 for entry in billed) / seconds if billed else None

    @property
    def correction(self) -> float:
        """The finished jobs' billed seconds over their estimates, by which further estimates are multiplied."""
        billed = [entry for entry in self.entries if entry.state == "done" and entry.used_seconds]
        estimated = sum(entry.estimated_seconds for entry in billed)
        return sum(entry.charge for entry in billed) / estimated if billed else 1.0

    def usage(self, keys: Collection[str]) -> Usage:
        """Return the usage of the attempts that produced the outcomes of `keys`."""
        requested_keys = set(keys)
        jobs = [entry for entry in self.entries if entry.gave_result and entry.key in requested_keys]
        return Usage(
            estimated_seconds=sum(entry.estimated_seconds for entry in jobs),
            billed_seconds=_sum_if_known([entry.used_seconds for entry in jobs]),
            resource_units=_sum_if_known([entry.resource_units for entry in jobs]),
            final=len(jobs) == len(requested_keys) and all(entry.settled for entry in jobs),
        )

    def list_attempts(self, key: str) -> list[JobAttempt]:
        return [entry for entry in self.entries if entry.key == key]

    def get_active_keys(self, *, resend: bool) -> set[str]:
        """Return the keys of finished and pending jobs. With `resend`, unconfirmed jobs do not count."""
        in_flight = {entry.key for entry in self.entries if entry.pending and not (resend and entry.is_unconfirmed)}
        return in_flight | {entry.key for entry in self.entries if entry.state == "done" or self.is_done(entry.key)}

    def is_done(self, key: str) -> bool:
        """Whether the job's outcomes are stored. A file that was cut off does not count, so it is fetched again."""
        return zipfile.is_zipfile(self._get_result_path(key))

    def store(self, key: str, outcomes: np.ndarray) -> None:
        with write_atomically(self._get_result_path(key)) as scratch:
            np.savez_compressed(scratch, outcomes=outcomes)

    def outcomes(self, key: str) -> np.ndarray:
        """(samples, rows of angles, shots): each shot's bits as a number or, past 64, as one more axis of them."""
        path = self._get_result_path(key)
        with translate_read_errors(f"{path}, which a rerun fetches again at no cost once it is deleted,"):
            return read_arrays(path)["outcomes"]

    def store_readout_flips(self, key: str, flips: Sequence[tuple[float, float]]) -> None:
        write_arrays(self._get_error_rates_path(key), {"flips": np.array(flips, dtype=float)})

    def readout_flips(self, key: str) -> np.ndarray | None:
        """(the device's qubits, 2): `Device.readout_flips` at the time when the job ran, if that is known."""
        path = self._get_error_rates_path(key)
        if not path.exists():
            return None
        with translate_read_errors(str(path)):
            flips = read_arrays(path)["flips"]
        return flips if len(flips) else None

    def get_reply_path(self, entry: JobAttempt) -> Path:
        """Holds a result as it came from the service, until its outcomes are stored."""
        return self.folder / "replies" / f"{entry.tag}.json"

    def _get_error_rates_path(self, key: str) -> Path:
        return self.folder / "readout" / f"{key}.npz"

    def _get_result_path(self, key: str) -> Path:
        return self.folder / "results" / f"{key}.npz"

    def _load(self) -> None:
        path = self.folder / LEDGER_FILE
        if not path.exists():
            return
        try:
            record = retry_file_operation(lambda: read_json(path))
            if record["format"] not in (1, FORMAT):
                raise DataError(f"{path} has format {record['format']}; this version reads formats 1 and {FORMAT}")
            self.entries, self.sessions = [JobAttempt(**job) for job in record["jobs"]], record["sessions"]
            if record["format"] == 1:
                _migrate_format_1(self.entries)
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
            raise DataError(f"{path} is damaged, so what was already paid for is unknown: {error}") from None


def _migrate_format_1(entries: list[JobAttempt]) -> None:
    for entry in entries:
        entry.settled = entry.used_seconds is not None
        # Format 1 gave a job up after half a minute, which proved nothing.
        if entry.state == "lost":
            entry.state = "sending"
    for entry in {entry.key: entry for entry in reversed(entries) if entry.state == "done"}.values():
        entry.gave_result = True


def _sum_if_known(figures: list[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return sum(known) if len(known) == len(figures) else None


def list_known_ledgers(*directories: Path) -> list[Ledger]:
    """Return the readable ledgers under `directories`, and those in the user's index."""
    paths = [path.parent.resolve() for directory in directories for path in sorted(directory.rglob(LEDGER_FILE))]
    ledgers = []
    for path in dict.fromkeys([*paths, *list_registered_ledgers()]):
        # Another project's damaged ledger must not block this one.
        with suppress(DataError):
            ledgers.append(Ledger(path))
    return ledgers


def find_ledgers(folder: str | Path) -> list[Ledger]:
    """Return the ledgers at any depth under `folder`."""
    return [Ledger(path.parent) for path in sorted(Path(folder).rglob(LEDGER_FILE))]
