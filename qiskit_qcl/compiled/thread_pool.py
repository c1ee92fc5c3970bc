"""A thread pool that runs one kernel in parallel without the GIL, whose handoff takes as long as a small circuit.

The calling thread publishes its job in a shared *job descriptor*. It and the active workers then claim chunks until
none is left. Workers keep polling briefly after each job, because a training loop submits the next one within
microseconds.
"""

import os
import threading
from functools import cache
from queue import SimpleQueue
from types import FunctionType
from typing import Any

import numpy as np

from qiskit_qcl.compiled.atomics import add_atomic, compare_and_swap, load_atomic, yield_core
from qiskit_qcl.compiled.kernels import count_chunks, kernel
from qiskit_qcl.compiled.numba_internals import call_by_address, get_call_addresses

# The fields of the job descriptor. The last four count chunks.
_LOCK, _FUNCTION, _ARGUMENTS, _ITEM_COUNT, _CHUNK_COUNT, _UNCLAIMED, _UNFINISHED, _FAILED = range(8)
# The number of polls after which an idle worker sleeps: about 0.15 ms.
_MAX_IDLE_POLLS = 600
_MIN_SECONDS_PER_CHUNK = 1e-5


def run_parallel_kernel(target_kernel: Any, arguments: tuple[Any, ...], count: int, seconds: float = 1.0) -> None:
    """Call `target_kernel(*arguments, start, stop)` in parallel on chunks of `range(count)`.

    `seconds` is an estimate of the total serial time. Each item must write a separate output, so that results do not
    depend on the number of threads.
    """
    chunk_count = count_chunks(count, seconds / _MIN_SECONDS_PER_CHUNK)
    process_id = os.getpid()
    for worker_index in range(1, chunk_count):
        wake_queue = _get_wake_queue(process_id, worker_index)
        if wake_queue.empty():
            wake_queue.put(None)
    _get_dispatcher(target_kernel)(_get_job_descriptor(process_id), count, chunk_count, arguments)


@cache
def _get_job_descriptor(process_id: int) -> np.ndarray:
    """Return the job descriptor. It is keyed by `process_id`, because a forked child inherits no threads."""
    return np.zeros(_FAILED + 1, np.int64)


@cache
def _get_wake_queue(process_id: int, worker_index: int) -> SimpleQueue[None]:
    """Return the queue that wakes a worker thread, which is started on first use."""
    wake_queue: SimpleQueue[None] = SimpleQueue()
    descriptor = _get_job_descriptor(process_id)
    _poll_jobs(descriptor, 0)  # Compile now, so that the worker misses no jobs while compiling.

    def run_worker() -> None:
        while True:
            wake_queue.get()
            _poll_jobs(descriptor, _MAX_IDLE_POLLS)

    threading.Thread(target=run_worker, name="qcl kernel worker", daemon=True).start()
    return wake_queue


@kernel
def _run_chunks(descriptor: np.ndarray) -> bool:
    """Claim and run chunks until none is left. Return whether this thread claimed any."""
    has_claimed = False
    while True:
        unclaimed = load_atomic(descriptor, _UNCLAIMED)
        if not unclaimed:
            return has_claimed
        if compare_and_swap(descriptor, _UNCLAIMED, unclaimed, unclaimed - 1):
            # The descriptor is not overwritten until this chunk has finished.
            has_claimed = True
            count = descriptor[_ITEM_COUNT]
            chunk_count = descriptor[_CHUNK_COUNT]
            start, stop = count * (unclaimed - 1) // chunk_count, count * unclaimed // chunk_count
            add_atomic(descriptor, _FAILED, call_by_address(descriptor[_FUNCTION], descriptor[_ARGUMENTS], start, stop))
            add_atomic(descriptor, _UNFINISHED, -1)


@kernel
def _poll_jobs(descriptor: np.ndarray, max_idle_polls: int) -> None:
    """Run chunks until `max_idle_polls` consecutive polls find none."""
    idle_polls = 0
    while idle_polls < max_idle_polls:
        idle_polls = 0 if _run_chunks(descriptor) else idle_polls + 1
        yield_core()


@kernel
def _dispatch_job(descriptor: np.ndarray, count: int, chunk_count: int, function: int, arguments: int) -> None:
    """Publish a job and wait for its chunks. If another caller holds the descriptor, run the job serially."""
    if chunk_count > 1 and compare_and_swap(descriptor, _LOCK, 0, 1):
        descriptor[_FUNCTION] = function
        descriptor[_ARGUMENTS] = arguments
        descriptor[_ITEM_COUNT] = count
        descriptor[_CHUNK_COUNT] = chunk_count
        descriptor[_UNFINISHED] = chunk_count
        descriptor[_FAILED] = 0
        add_atomic(descriptor, _UNCLAIMED, chunk_count)
        _run_chunks(descriptor)
        while load_atomic(descriptor, _UNFINISHED):
            yield_core()
        failed = descriptor[_FAILED] > 0
        add_atomic(descriptor, _LOCK, -1)
    else:
        failed = call_by_address(function, arguments, 0, count)
    # Kernels do no bounds checking, so a failed allocation is their only exception.
    if failed:
        raise MemoryError


_target_kernel: Any = None


def _dispatch_kernel(descriptor: np.ndarray, count: int, chunk_count: int, arguments: tuple[Any, ...]) -> None:
    # Python holds the arguments until this returns.
    function, packed_arguments = get_call_addresses(_target_kernel, arguments)
    _dispatch_job(descriptor, count, chunk_count, function, packed_arguments)


@cache
def _get_dispatcher(target_kernel: Any) -> Any:
    """Return `_dispatch_kernel` compiled for `target_kernel`, and cached with that kernel's source file.

    The target is passed as a global, because Numba cannot cache a closure over a kernel.
    """
    code = _dispatch_kernel.__code__.replace(co_filename=target_kernel.__code__.co_filename)
    function = FunctionType(code, globals() | {"_target_kernel": target_kernel})
    function.__qualname__ = f"{target_kernel.__name__}.dispatcher"
    return kernel(function)
