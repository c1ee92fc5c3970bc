"""Compilation of Numba kernels, and parallel execution of Python callables.

Kernels release the GIL and run on ordinary Python threads. Numba's threading layers abort either after a fork or when
two callers overlap, and both happen under scikit-learn, PyTorch and Dask.
"""

import os
import threading
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from queue import SimpleQueue
from typing import Any

import numba
lazy import joblib

from qiskit_qcl.compiled.numba_internals import INLINE_OPTIONS
from qiskit_qcl.compiled.source_digests import add_source_digest

_COMPILER_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy"}
# Dispatching to a thread takes tens of microseconds, so short work stays on the calling thread.
_MIN_SECONDS_PER_THREAD = 1e-4
_WORKER_THREAD_NAME = "qcl worker"


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use and cache it beside the source, or in the user's cache if that is read-only.

    A kernel must not return a tuple. Ctrl-C during a kernel is raised while Numba converts an array for Python, and
    Numba does not check for that between a tuple's items: the caller gets a `SystemError`, or a corrupt tuple.

    Returns:
        The Numba dispatcher, which releases the GIL when called.
    """
    return numba.njit(cache=True, nogil=True, **_COMPILER_OPTIONS)(add_source_digest(function))


def inline_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` for inlining into kernels.

    It does no reference counting, so it must not allocate or return an array.

    Returns:
        The Numba dispatcher, which only kernels can call.
    """
    return numba.njit(**INLINE_OPTIONS, **_COMPILER_OPTIONS)(function)


def get_thread_count() -> int:
    """Return NUMBA_NUM_THREADS, which joblib also sets in its workers, or else the number of usable CPUs."""
    return int(os.environ.get("NUMBA_NUM_THREADS") or _count_usable_cpus())


@cache
def _count_usable_cpus() -> int:
    """Return joblib's CPU count, which unlike Numba's respects a container's CPU quota as well as the affinity mask."""
    return joblib.cpu_count()


def count_chunks(item_count: int, max_useful_threads: float) -> int:
    """Return the number of chunks to split `item_count` items into. Below 2, the calling thread runs them all."""
    chunk_count = min(item_count, int(max_useful_threads))
    if chunk_count <= 1:
        return chunk_count
    return min(chunk_count, get_thread_count())


@cache
def _get_worker_queue(process_id: int, worker_index: int) -> SimpleQueue[Any]:
    """Return the job queue of a worker thread, which is started on first use.

    The cache is keyed by `process_id`, because a forked child inherits no threads. A `ThreadPoolExecutor` would reject
    jobs from a user's thread after the main thread has exited.
    """
    jobs: SimpleQueue[Any] = SimpleQueue()

    def run_job(job: Callable[[], Any], results: SimpleQueue[BaseException | None]) -> None:
        try:
            job()
            results.put(None)
        except BaseException as error:
            results.put(error)

    def run_worker() -> None:
        while True:
            run_job(*jobs.get())

    threading.Thread(target=run_worker, name=_WORKER_THREAD_NAME, daemon=True).start()
    return jobs


def run_in_threads(function: Callable[[int, int], Any], count: int, seconds: float = 1.0) -> None:
    """Call `function(start, stop)` in parallel on chunks of `range(count)`, and re-raise any worker's exception.

    `seconds` is an estimate of the total serial time. Each item must write a separate output, so that results do not
    depend on the number of threads. If `function` is a single kernel, `thread_pool.run_parallel_kernel` is faster.
    """
    chunk_count = count_chunks(count, seconds / _MIN_SECONDS_PER_THREAD)
    if chunk_count <= 1 or threading.current_thread().name == _WORKER_THREAD_NAME:
        function(0, count)
        return
    caller_chunk, *worker_chunks = pairwise(count * chunk // chunk_count for chunk in range(chunk_count + 1))
    results: SimpleQueue[BaseException | None] = SimpleQueue()
    for worker_index, bounds in enumerate(worker_chunks):
        _get_worker_queue(os.getpid(), worker_index).put((partial(function, *bounds), results))
    try:
        function(*caller_chunk)
    finally:
        errors = [results.get() for _ in worker_chunks]
    for error in filter(None, errors):
        raise error
