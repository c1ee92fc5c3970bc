"""Execution of independent grid jobs, locally or on a Dask cluster, with each result cached as soon as it arrives."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_limits
lazy import psutil

from qiskit_qcl.compiled.kernels import get_thread_count
from qiskit_qcl.digests import compute_digest
from qiskit_qcl.errors import QclError, UsageError
from qiskit_qcl.output_files import MANIFEST_NAME, check_replaceable, record_outputs
from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.registry import list_registered_classes
from qiskit_qcl.storage import read_json, write_json, write_text
lazy from qiskit_qcl.studies.grid_dask import connect_cluster

_WORKER_DIED_MESSAGE = "its worker died, perhaps for lack of memory"
# Release 0.2.0 listed a study's tables and plots in this file, among the cells.
_LEGACY_OUTPUT_LIST = "outputs.txt"
# Qiskit decides the transpiled circuits, Aer the noise models, and IBM's client the shipped calibrations.
_RESULT_PACKAGES = ("qiskit-qcl", "qiskit", "qiskit-aer", "qiskit-ibm-runtime")


@dataclass(frozen=True, eq=False)
class DeferredArgument:
    """A large argument that is fetched only when its job is submitted, so that workers need no data files.

    `identity` replaces the value in the job's key.
    """

    identity: str
    fetch: Callable[[], Any]


@dataclass(frozen=True, eq=False)
class GridJob:
    """A call of a module-level function with a JSON-serializable result. Users and files know it as a "cell".

    `label` appears in messages and is not part of `key`.
    """

    function: Callable[..., Any]
    arguments: Mapping[str, Any]
    label: str

    @cached_property
    def key(self) -> str:
        """The result's cache key. It includes the names of the function and its arguments, which must not change."""
        arguments = {name: _replace_with_identity(value) for name, value in self.arguments.items()}
        return compute_digest(_get_package_versions(), list_registered_classes(), self.function.__qualname__, arguments)


@dataclass
class GridResults:
    """The results and error messages of grid jobs by key, and the counts of computed and cached results."""

    results: dict[str, Any] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    computed_count: int = 0
    reused_count: int = 0

    def __getitem__(self, job: GridJob) -> Any:
        return self.results[job.key]

    def get_result_or_error(self, job: GridJob) -> dict[str, Any]:
        """Return the dictionary that `job` returned, or `{"error": message}` if it failed."""
        if job.key in self.errors:
            return {"error": self.errors[job.key]}
        return self[job]

    def format_failures(self, jobs: Sequence[GridJob]) -> list[str]:
        """Return one line for each distinct failure among `jobs`."""
        lines = [f"{job.label}: {self.errors[job.key]}" for job in jobs if job.key in self.errors]
        return list(dict.fromkeys(lines))


def run_grid_jobs(
    jobs: Sequence[GridJob],
    out: str | Path | None = None,
    *,
    output_names: Sequence[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> GridResults:
    """Run each distinct job whose result is not cached in `out`. Failures are reported and never cached.

    Args:
        jobs: The jobs. Those with equal keys run once.
        out: The output directory, whose subdirectory `cells` is the cache. None disables caching.
        output_names: The files that the caller will write to `out` afterwards. If one exists and is not an unmodified
            output, the call is rejected before any job runs.
        workers: The number of local processes. Default: one per core.
        scheduler: The address of a Dask cluster to use instead.
        progress: Called with a stage name, the completed count and the total count.

    Returns:
        The result or the error message of each job.

    Raises:
        UsageError: If `workers` is less than 1, or is combined with `scheduler`.
    """
    if workers is not None and scheduler:
        raise UsageError(f"workers={workers} conflicts with scheduler={scheduler!r}, whose cluster has its own workers")
    if workers is not None and workers < 1:
        raise UsageError(f"workers must be at least 1, not {workers}")
    cache_directory = None if out is None else Path(out).expanduser() / "cells"
    grid = GridResults()
    distinct_jobs = {job.key: job for job in jobs}
    if cache_directory:
        _check_outputs(cache_directory, output_names)
        for key in distinct_jobs:
            # A result that is missing or corrupt is computed again.
            with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                grid.results[key] = read_json(cache_directory / f"{key}.json")["result"]
    grid.reused_count = len(grid.results)
    pending_jobs = {key: job for key, job in distinct_jobs.items() if key not in grid.results}
    if not pending_jobs:
        return grid
    progress("cells", grid.reused_count, len(distinct_jobs))
    with _open_parallel_backend(min(workers or get_thread_count(), len(pending_jobs)), scheduler):
        for key, result, error in _generate_outcomes(pending_jobs):
            if error:
                grid.errors[key] = error
            else:
                grid.results[key] = result
                grid.computed_count += 1
                if cache_directory:
                    write_json(cache_directory / f"{key}.json", {"cell": distinct_jobs[key].label, "result": result})
            progress("cells", len(grid.results) + len(grid.errors), len(distinct_jobs))
    return grid


def _check_outputs(cache_directory: Path, names: Sequence[str]) -> None:
    """Reject `names` if they would overwrite a user's file next to `cache_directory`."""
    directory = cache_directory.parent
    legacy_list_path = cache_directory / _LEGACY_OUTPUT_LIST
    has_list = legacy_list_path.exists() or (directory / MANIFEST_NAME).exists()
    if not has_list and any(cache_directory.glob("[0-9a-f]" * 24 + ".json")):
        # Release 0.1.0 listed no outputs, so any file beside its cells may be one.
        write_text(legacy_list_path, "\n".join(path.name for path in directory.iterdir()))
    legacy_names = legacy_list_path.read_text(encoding="utf-8").splitlines() if legacy_list_path.exists() else []
    check_replaceable(directory, names, is_legacy_output=lambda path: path.name in legacy_names)
    # The manifest must exist before the first result does, or the directory would look like one of release 0.1.0.
    record_outputs(directory, [])


@contextmanager
def _open_parallel_backend(workers: int, scheduler: str | None) -> Iterator[None]:
    if scheduler:
        with connect_cluster(scheduler) as backend, parallel_config(backend, n_jobs=-1):
            yield
        return
    threads = max(1, get_thread_count() // workers)
    # Without max_nbytes, large arrays would arrive as read-only maps, for which every kernel compiles again.
    worker_options = {"initializer": _start_parent_watchdog, "initargs": (os.getpid(),)}
    with parallel_config("loky", n_jobs=workers, inner_max_num_threads=threads, max_nbytes=None, **worker_options):
        yield


def _start_parent_watchdog(parent_pid: int) -> None:
    """Start a thread that exits this worker when `parent_pid` ends, since a killed parent cannot stop it."""

    def watch_parent() -> None:
        with suppress(psutil.Error):
            process = psutil.Process(parent_pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()


def _generate_outcomes(jobs: Mapping[str, GridJob]) -> Iterator[tuple[str, Any, str | None]]:
    """Run `jobs` in parallel. If a worker dies, rerun the jobs in progress one at a time to identify the cause.

    Yields:
        Each job's key, result and error message, in order of completion.
    """
    queued = dict(jobs)
    running: dict[str, GridJob] = {}

    def generate_calls() -> Iterator[Any]:
        for key in list(queued):
            job = running[key] = queued.pop(key)
            arguments = {name: _fetch_deferred(value) for name, value in job.arguments.items()}
            yield delayed(_execute_job)(key, partial(job.function, **arguments), _get_qcl_version())

    while queued:
        try:
            for key, result, error in Parallel(return_as="generator_unordered", batch_size=1)(generate_calls()):
                del running[key]
                yield key, result, error
        except BrokenProcessPool:
            while len(jobs) > 1 and running:
                yield from _generate_outcomes(dict([running.popitem()]))
        while running:
            yield running.popitem()[0], None, _WORKER_DIED_MESSAGE


def _replace_with_identity(value: Any) -> Any:
    if isinstance(value, list):
        return [_replace_with_identity(item) for item in value]
    return value.identity if isinstance(value, DeferredArgument) else value


def _fetch_deferred(value: Any) -> Any:
    if isinstance(value, list):
        return [_fetch_deferred(item) for item in value]
    return value.fetch() if isinstance(value, DeferredArgument) else value


def _execute_job(key: str, call: Callable[[], Any], caller_version: str) -> tuple[str, Any, str | None]:
    try:
        if _get_qcl_version() != caller_version:
            raise QclError(f"the worker has qiskit-qcl {_get_qcl_version()}, not {caller_version}")
        # BLAS's rounding depends on its thread count. Passing through JSON makes fresh results equal stored ones.
        with threadpool_limits(1, "blas"):
            return key, json.loads(json.dumps(call(), allow_nan=False)), None
    except Exception as error:
        message = str(error) if isinstance(error, QclError) else f"{type(error).__name__}: {error}"
        return key, None, message


@cache
def _get_package_versions() -> list[str]:
    return [version(package) for package in _RESULT_PACKAGES]


@cache
def _get_qcl_version() -> str:
    return version("qiskit-qcl")
