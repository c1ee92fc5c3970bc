"""The batch or the session in which a run's jobs are sent."""

import weakref
from collections.abc import Callable
from contextlib import suppress

from qiskit_ibm_runtime import Batch, Session

from qiskit_qcl.errors import ServiceError
from qiskit_qcl.providers.ibm import client
from qiskit_qcl.providers.ibm.jobs import Tracker
from qiskit_qcl.providers.ibm.service import Account, BackendHandle


class SessionManager:
    """A batch lasts for one request. A session lasts until the engine goes, or the service ends it."""

    def __init__(self, mode: str, account: Account, access: BackendHandle, tracker: Tracker) -> None:
        self._mode, self._account, self._access, self._tracker = mode, account, access, tracker
        self._open: Session | None = None
        self._ended: set[str] = set()
        self.close: Callable[[], object] = lambda: None

    def close_earlier_sessions(self) -> None:
        """A session may hold the device for all that was left of the budget, so no job goes out beside one."""
        if self._open:
            with self._account.translate_errors(f"check the {self._mode}"):
                if client.is_accepting_jobs(self._open):
                    return
            self._open = None
        ledger = self._tracker.ledger
        earlier = ledger.sessions.keys() - self._ended
        self._tracker.refresh_sessions(earlier, close=True)
        self._tracker.wait([entry for entry in ledger.entries if entry.session_id in earlier])
        self._tracker.refresh_sessions(earlier)
        self._ended |= earlier

    def get_current_session(self, room: int) -> Session | None:
        """The group for the next job. A new session ends by itself after `room` seconds."""
        if self._mode != "job" and not self._open:
            backend = self._access.backend
            with self._account.translate_errors(f"open a {self._mode}"):
                self._open = Batch(backend) if self._mode == "batch" else Session(backend, max_time=room)
            self.close = weakref.finalize(self, _close, self._account, self._open)
            if self._mode == "session":
                self._tracker.ledger.sessions[self._open.session_id] = 0.0
        return self._open


def _close(account: Account, group: Session) -> None:
    # Its jobs still run, and the service closes a group that stays idle, so a failure here loses nothing.
    with suppress(ServiceError), account.translate_errors("close a session"):
        group.close()
