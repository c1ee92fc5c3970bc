import multiprocessing
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import qiskit_qcl
from qiskit_qcl.compiled.kernels import kernel, run_in_threads
from qiskit_qcl.compiled.source_digests import find_source_files
from qiskit_qcl.compiled.thread_pool import run_parallel_kernel
from qiskit_qcl.simulators.statevector.su2 import FusedCircuit, bind_angles

PACKAGE_DIRECTORY = Path(qiskit_qcl.__file__).parent


@pytest.fixture(autouse=True)
def use_three_threads(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")


@kernel
def increment_counts(visit_counts, allocation_size, start, stop):
    for item in range(start, stop):
        visit_counts[item] += len(np.ones(allocation_size if item == 0 else 1))


def count_visits(count):
    visit_counts = np.zeros(count, int)

    def increment_chunk(start, stop):
        visit_counts[start:stop] += 1

    run_in_threads(increment_chunk, count)
    kernel_counts = np.zeros(count, int)
    run_parallel_kernel(increment_counts, (kernel_counts, 1), count)
    assert kernel_counts.tolist() == visit_counts.tolist()
    return visit_counts.tolist()


def test_thread_pools_overlapping_callers_visit_each_item_once():
    counts = [*range(9)] * 20
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(count_visits, counts)) == [[1] * count for count in counts]


def test_run_in_threads_nested_calls_finish():
    results = []
    run_in_threads(lambda start, stop: results.append(count_visits(5)), 3)
    assert results == [[1] * 5] * 3


def test_run_in_threads_worker_error_propagates_and_worker_survives():
    with pytest.raises(ZeroDivisionError):
        run_in_threads(lambda start, stop: 1 / (stop - 3), 3)
    assert count_visits(3) == [1, 1, 1]


@pytest.mark.parametrize("count", [1, 3])
def test_run_parallel_kernel_out_of_memory_raises_and_releases_descriptor(count):
    with pytest.raises(MemoryError):
        run_parallel_kernel(increment_counts, (np.zeros(count, int), 2**58), count)
    assert count_visits(3) == [1, 1, 1]


def test_run_in_threads_after_main_thread_exits_completes():
    script = """
import threading
from qiskit_qcl.compiled.kernels import run_in_threads
late = lambda: (threading.main_thread().join(), run_in_threads(lambda start, stop: None, 3), print("done"))
threading.Thread(target=late).start()
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "done\n"


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_thread_pools_in_forked_child_start_new_threads():
    count_visits(3)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(count_visits, (3,)).get(60) == [1, 1, 1]


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
@pytest.mark.parametrize("exception", [KeyboardInterrupt, SystemExit])
def test_bind_angles_interrupted_by_signal_raises_the_handlers_exception(exception):
    """The timer counts this process's CPU time, nearly all of which is spent inside the kernel."""
    circuit = FusedCircuit(qiskit_qcl.generic(4, 20).lowered)
    angles = np.random.default_rng(0).normal(size=(200, 240))
    arguments = circuit.factors, circuit.constants, angles, circuit.num_slots
    bind_angles(*arguments)

    def raise_exception(signal_number, frame):
        raise exception

    previous_handler = signal.signal(signal.SIGVTALRM, raise_exception)
    try:
        for _ in range(20):
            with pytest.raises(exception):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
                for _ in range(10_000):
                    bind_angles(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)


def run_script(script, directory, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")} | variables
    command = [sys.executable, "-c", script]
    return subprocess.run(command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


KERNEL_SOURCES = {
    "factor": "FACTOR = 2",
    "scaling": """
from qiskit_qcl.compiled.factor import FACTOR
from qiskit_qcl.compiled.kernels import inline_kernel

@inline_kernel
def scale(value):
    return FACTOR * value + 0
""",
    "example": """
from qiskit_qcl.compiled import (
    scaling,
)
from qiskit_qcl.compiled.kernels import kernel

@kernel
def apply_scale(value):
    return scaling.scale(value)
""",
}


def test_kernel_cache_imported_source_changes_recompiles(tmp_path):
    shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "qiskit_qcl", ignore=shutil.ignore_patterns("__pycache__"))
    script = """
from qiskit_qcl.compiled.example import apply_scale
print(apply_scale(10), "cached" if apply_scale.stats.cache_hits else "compiled")
"""

    def run_with_sources(**sources):
        for name, source in sources.items():
            (tmp_path / "qiskit_qcl/compiled" / f"{name}.py").write_text(source)
        return run_script(script, tmp_path, PYTHONDONTWRITEBYTECODE="1").strip()

    assert run_with_sources(**KERNEL_SOURCES) == "20 compiled"
    assert run_with_sources(unrelated="VALUE = 1") == "20 cached"
    assert run_with_sources(scaling=KERNEL_SOURCES["scaling"].replace("+ 0", "+ 1")) == "21 compiled"
    assert run_with_sources(factor="FACTOR = 3") == "31 compiled"


def test_find_source_files_gpu_kernels_includes_tables_and_constants():
    names = {path.name for path in find_source_files(PACKAGE_DIRECTORY / "simulators/statevector/cuda_kernels.py")}
    assert names >= {"cuda_kernels.py", "cuda_tables.py", "stages.py", "bits.py"}


def test_package_sources_for_the_digest_scan_have_no_relative_imports():
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        assert not re.search(r"(?m)^\s*(lazy )?from \.", path.read_text(encoding="utf-8")), path


# A host with 64 CPUs, and a cgroup that grants two and a half.
CPU_QUOTA_SCRIPT = """
import builtins, io, os
real_open, real_exists, quota_file = builtins.open, os.path.exists, "/sys/fs/cgroup/cpu.max"
builtins.open = lambda path, *args, **kwargs: (
    io.StringIO("250000 100000") if path == quota_file else real_open(path, *args, **kwargs)
)
os.path.exists = lambda path: path == quota_file or real_exists(path)
os.cpu_count, os.sched_getaffinity = lambda: 64, lambda process: set(range(64))
"""


def test_thread_count_under_cpu_quota_follows_the_quota():
    script = CPU_QUOTA_SCRIPT + "from qiskit_qcl.compiled.kernels import get_thread_count as f; print(f())"
    assert run_script(script, PACKAGE_DIRECTORY.parent) == "3\n"
    assert run_script(script, PACKAGE_DIRECTORY.parent, NUMBA_NUM_THREADS="5") == "5\n"


def test_run_cells_under_cpu_quota_starts_that_many_workers():
    script = """
from joblib.parallel import get_active_backend
from qiskit_qcl.studies import grid

def print_worker_count(pending):
    backend, worker_count = get_active_backend()
    print(worker_count, backend.inner_max_num_threads)
    return []

grid._generate_outcomes = print_worker_count
grid.run_grid_jobs([grid.GridJob(round, {"number": number}, "round") for number in range(10)])
"""
    assert run_script(CPU_QUOTA_SCRIPT + script, PACKAGE_DIRECTORY.parent) == "3 1\n"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tests a threshold of glibc's allocator")
def test_allocator_threshold_changes_at_the_first_large_buffer_and_not_on_import():
    """`hblkhd` counts the bytes in memory-mapped blocks, which glibc uses for requests above its threshold."""
    script = """
import ctypes
import numpy as np
import qiskit_qcl.simulators.statevector.cpu
from qiskit_qcl.compiled.simd import allocate_aligned

class AllocatorInfo(ctypes.Structure):
    _fields_ = [("before", ctypes.c_int * 4), ("hblkhd", ctypes.c_int), ("after", ctypes.c_int * 5)]

get_info = ctypes.CDLL(None).mallinfo
get_info.restype = AllocatorInfo
arrays = []

def is_array_memory_mapped():
    mapped_bytes = get_info().hblkhd
    arrays.append(np.empty(2**24, np.uint8))
    return get_info().hblkhd > mapped_bytes

print(is_array_memory_mapped())
allocate_aligned((2**16,))
print(is_array_memory_mapped())
"""
    assert run_script(script, PACKAGE_DIRECTORY.parent).split() == ["True", "False"]


def test_numba_core_in_package_is_imported_by_one_module():
    paths = PACKAGE_DIRECTORY.rglob("*.py")
    importers = [path.name for path in paths if re.search(r"\bnumba\.core\b", path.read_text(encoding="utf-8"))]
    assert importers == ["numba_internals.py"]


def test_kernels_module_on_import_defers_joblib():
    script = "import sys, qiskit_qcl.compiled.kernels; print('joblib' in sys.modules)"
    assert run_script(script, PACKAGE_DIRECTORY.parent) == "False\n"
