"""Which ledger holds an evaluation or a prediction: the one with the same requests, however they were asked for."""

import shutil
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

from qiskit_qcl.errors import UsageError
from qiskit_qcl.providers.ibm.submission import SubmissionBlockedError, block_submissions
from qiskit_qcl.providers.ledger import Ledger


def contains_work(ledger: Ledger, work: Callable[..., object]) -> bool:
    """Whether the work's first request is among the ledger's. `work` takes a folder as `ledger`.

    A request's name depends on the circuit as it was transpiled, so the work is begun on a copy of the ledger.

    Returns:
        True if the ledger has an attempt at a job of that request.
    """
    with tempfile.TemporaryDirectory() as scratch, block_submissions(), warnings.catch_warnings(action="ignore"):
        copy = Path(scratch) / "ledger"
        shutil.copytree(ledger.folder, copy, ignore=shutil.ignore_patterns("results", "*.lock", ".*"))
        try:
            work(ledger=copy)
        except SubmissionBlockedError as request:
            return any(ledger.list_attempts(key) for key in request.keys)
        except UsageError:
            # Its device cannot run this work. Any other mistake comes up again in the plan.
            pass
    return False
