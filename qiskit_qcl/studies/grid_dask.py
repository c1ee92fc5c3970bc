"""A joblib backend for a Dask cluster.

The backend that ships with joblib stores large arguments on single workers, so they are lost when a worker dies. It
also waits forever for a task that Dask has abandoned.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from joblib import ParallelBackendBase
from threadpoolctl import threadpool_limits
lazy from distributed import Client, KilledWorker

from qiskit_qcl.errors import QclError, UsageError

WORKER_TIMEOUT_SECONDS = 60


@contextmanager
def connect_cluster(address: str) -> Iterator[ParallelBackendBase]:
    """Connect to the Dask scheduler at `address` and wait for its first worker.

    Yields:
        A joblib backend that submits to the cluster.

    Raises:
        UsageError: If Dask is not installed.
        QclError: If the scheduler is unreachable, or has no worker within `WORKER_TIMEOUT_SECONDS`.
    """
    try:
        client = Client(address, set_as_default=False)
    except ImportError:
        raise UsageError(f"scheduler={address!r} needs Dask; run: pip install 'dask[distributed]'") from None
    except (OSError, ValueError) as error:
        raise QclError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise QclError(f"the Dask scheduler at {address} got no worker in {WORKER_TIMEOUT_SECONDS} s") from None
        yield _DaskBackend(client)


class _DaskBackend(ParallelBackendBase):
    supports_retrieve_callback = True

    def __init__(self, client: Any) -> None:
        super().__init__(nesting_level=0)
        self._client = client

    def effective_n_jobs(self, n_jobs: int) -> int:
        # Given one job, joblib would do the work on this machine.
        return max(2, sum(self._client.nthreads().values()))

    def submit(self, func: Callable[[], Any], callback: Callable[[Any], None]) -> Any:
        future = self._client.submit(_run_single_threaded, func, pure=False)
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Any) -> list[Any]:
        """Return the results of `future`, or none if Dask abandoned the job because it killed several workers."""
        try:
            return future.result()
        except KilledWorker:
            return []
        except Exception as error:
            raise QclError(f"the Dask cluster failed, and a rerun continues from here: {error!r}") from error


def _run_single_threaded(batch: Callable[[], Any]) -> Any:
    """Run `batch` on one thread unless the environment sets more, since a worker runs one job per thread."""
    threads = os.environ.setdefault("NUMBA_NUM_THREADS", "1")
    for name in ("OMP_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ.setdefault(name, threads)
    # The limit is permanent, since concurrent jobs would undo each other's temporary limits.
    threadpool_limits(1, "blas")
    return batch()
