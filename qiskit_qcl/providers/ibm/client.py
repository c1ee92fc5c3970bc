"""Every use of a private attribute of IBM's client, which is why its version is pinned."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from qiskit.primitives import PrimitiveResult
from qiskit_ibm_runtime import QiskitRuntimeService, RuntimeJobV2, Session
from qiskit_ibm_runtime.api.session import STATUS_FORCELIST
from requests.adapters import HTTPAdapter, Retry

BACKOFF_SECONDS = 0.5
# The client alone would wait for ever on a connection that has gone silent.
_CONNECT_AND_READ_SECONDS = (5.0, 300.0)


def connect_service(crn: str, account: str | None) -> QiskitRuntimeService:
    """The client for one instance, made to repeat only what is harmless: reads, and requests that never left.

    Left alone, it would repeat a POST after a 5xx reply, and so could run an accepted job twice.

    Returns:
        The client.
    """
    service = QiskitRuntimeService(name=account, instance=crn)
    statuses = (*STATUS_FORCELIST, HTTPStatus.TOO_MANY_REQUESTS)
    retry = Retry(total=5, connect=3, backoff_factor=BACKOFF_SECONDS, raise_on_status=False, status_forcelist=statuses)
    session = service._get_api_client(crn)._session
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    session._timeout = _CONNECT_AND_READ_SECONDS
    return service


def list_device_names(service: QiskitRuntimeService) -> list[str]:
    """List the instance's devices. The public method would turn a failure into an empty list."""
    return [item["name"] for item in service._get_api_client().list_backends()]


def get_device_status(service: QiskitRuntimeService, name: str) -> dict[str, Any]:
    """Fetch a device's status. The public method would fetch its configuration first."""
    return service._get_api_client().backend_status(name)


@contextmanager
def call_before_upload(service: QiskitRuntimeService, callback: Callable[[], None]) -> Iterator[None]:
    """Run a callback just before a job is posted, so that any earlier failure provably made no job."""
    api = service._get_api_client()
    upload = api.program_run

    def call_then_upload(**request: Any) -> Any:
        callback()
        return upload(**request)

    api.program_run = call_then_upload
    try:
        yield
    finally:
        del api.program_run


def fetch_result_text(job: RuntimeJobV2) -> str:
    """Fetch a job's raw result. The public method would decode it before it can be stored."""
    return job._api_client.job_results(job_id=job.job_id())


def decode_result(job: RuntimeJobV2, text: str) -> PrimitiveResult:
    """Decode a raw result as `job.result()` does."""
    result = text
    for decoder in job._result_decoders:
        if decoder.is_applicable(result):
            result = decoder.decode(result)
    return result


def get_session_seconds(service: QiskitRuntimeService, session_id: str) -> float:
    """Return how long a session has held its device. For an open one, the service may report only its start."""
    details = service._get_api_client().session_details(session_id)
    if details.get("elapsed_time") is not None or not details.get("started_at"):
        return details.get("elapsed_time") or 0.0
    end = datetime.fromisoformat(details["closed_at"]) if details.get("closed_at") else datetime.now(UTC)
    return (end - datetime.fromisoformat(details["started_at"])).total_seconds()


def close_session(service: QiskitRuntimeService, session_id: str) -> None:
    """Close a session. Its queued jobs still run."""
    service._get_api_client().close_session(session_id)


def is_accepting_jobs(group: Session) -> bool:
    """Return whether a session or a batch is still open, both locally and at the service."""
    return group._active and group.details()["accepting_jobs"]


def get_failure_reason(job: RuntimeJobV2) -> str:
    """Return the service's explanation of why a job failed."""
    return job._reason or job.error_message()
