"""Failures that a user can act on. The command line prints them as one line."""

import math
from pathlib import Path

lazy import psutil

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class QclError(Exception):
    """The base class of this package's errors. The message names the cause and, where there is one, the remedy.

    Examples:
        >>> try:
        ...     qcl.load_run("nowhere")
        ... except qcl.QclError as error:
        ...     print(error)
        nowhere is not a run folder: it has no run.json
    """


class UsageError(QclError, ValueError):
    """A setting or argument is wrong, would do nothing, or asks for more than a stated limit.

    Examples:
        >>> qcl.train(layers=0)
        Traceback (most recent call last):
        qiskit_qcl.errors.UsageError: layers must be at least 1, not 0
    """


class DataError(QclError, ValueError):
    """A file or an array cannot be used as it is.

    Examples:
        >>> qcl.Encoder((2,))([[0, 0]])
        Traceback (most recent call last):
        qiskit_qcl.errors.DataError: sample 0 is blank (all zeros), so it has no quantum state; fix or remove it
    """


class JobsPending(QclError):
    """Jobs were submitted to a device, and nobody waited for them. The same call continues from there.

    Examples:
        >>> def results_so_far(run, **on_ibm):
        ...     try:
        ...         return qcl.evaluate(run, wait=False, **on_ibm)
        ...     except qcl.JobsPending:
        ...         return None
    """


class OverBudget(QclError):
    """The next jobs were not sent, because their estimate would take the run past its budget.

    Examples:
        >>> plan = qcl.Plan("ibm_fez", "live", jobs=1, executions=1000, qpu_seconds=2.3)
        >>> plan.require_budget(1)  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        qiskit_qcl.errors.OverBudget: the run needs about 3.0 QPU seconds in all, and its budget is 1; ...
    """


class ServiceError(QclError):
    """A request to a device's provider failed. `status` is the HTTP status, if a reply came.

    Examples:
        >>> qcl.ServiceError("could not submit a job", status=429).status
        429
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def format_bytes(size: float) -> str:
    """Format a number of bytes for an error message."""
    # The state of a wide circuit has more bytes than a float can hold.
    if size >= 2**70:
        return f"about 2^{math.log2(size):.0f} bytes"
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def require_memory(size: float, purpose: str) -> None:
    """Raise `UsageError` if `size` bytes exceed 80% of the machine's or the container's memory."""
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    total = min([psutil.virtual_memory().total, *map(int, filter(str.isdecimal, limits))])
    if size > 0.8 * total:
        raise UsageError(f"{purpose} needs {format_bytes(size)}; this machine has {format_bytes(total)}")
