"""A real Dask scheduler and two workers on loopback, each with a separate working directory."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import qiskit_qcl as qcl
from qiskit_qcl.compiled.kernels import get_thread_count
from qiskit_qcl.studies.grid import GridJob, run_grid_jobs

distributed = pytest.importorskip("distributed")

# The dask command, restricted to loopback like the tests. By default it looks up its external address.
DASK = """
import sys
def guard(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        host = args[1][0] if event == "socket.connect" else args[0]
        if host not in ("127.0.0.1", "localhost"):
            raise OSError(f"tests may only contact loopback, not {host}")
sys.addaudithook(guard)
from dask.cli import run_cli
run_cli()
"""
ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def find_free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def dask(tmp_path):
    started = []

    def start_process(*arguments):
        node_directory = tmp_path / f"node-{len(started)}"
        node_directory.mkdir()
        env = os.environ | {"QCL_CACHE_DIR": str(node_directory), "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1"}
        env.pop("NUMBA_NUM_THREADS", None)
        with (node_directory / "log").open("w") as log:
            command = [sys.executable, "-c", DASK, *arguments, *ON_LOOPBACK]
            started.append(subprocess.Popen(command, cwd=node_directory, env=env, stdout=log, stderr=log))
        return started[-1]

    yield start_process
    for process in started:
        process.kill()
        process.wait()


def test_dask_studies_killed_worker_match_local_results(dask, tmp_path, monkeypatch):
    address = find_free_address()
    dask("scheduler", "--port", address.rpartition(":")[2])
    worker = ["worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", "."]
    killed_worker, _ = dask(*worker), dask(*worker)
    # Relative paths, which do not exist in the workers' directories.
    monkeypatch.chdir(tmp_path)
    np.savez("own.npz", x=np.random.default_rng(0).uniform(size=(60, 4, 4)), y=np.arange(60) % 2)
    config = {"data": "own.npz", "image_size": 4, "steps": 20, "grid": {"layers": [1, 2], "seed": range(5)}}
    local = qcl.sweep(config, workers=1)
    with distributed.Client(address, timeout=120) as client:
        client.wait_for_workers(2, timeout=120)

    def kill_worker_after_two_jobs(stage, done, total):
        if (stage, done) == ("cells", 2):
            killed_worker.kill()

    remote = qcl.sweep(config, out="remote", scheduler=address, progress=kill_worker_after_two_jobs)
    assert killed_worker.wait(timeout=30) != 0
    assert remote.rows == local.rows and not remote.failures
    assert len(list(tmp_path.glob("remote/cells/*.json"))) == 10

    qcl.train("own.npz", image_size=4, layers=1, steps=5, out="run")
    local_study, remote_study = (
        qcl.noise_study("run", vary={"shots": [8]}, scheduler=scheduler) for scheduler in (None, address)
    )
    assert local_study.rows == remote_study.rows and not remote_study.failures

    threads = GridJob(get_thread_count, {}, "threads")
    assert run_grid_jobs([threads], scheduler=address)[threads] == 1

    # Dask abandons a job once it has killed two workers. That must be a failure, not an endless wait.
    dask(*worker)
    fatal = GridJob(os._exit, {"status": 1}, "fatal")
    assert "worker died" in run_grid_jobs([fatal], scheduler=address).get_result_or_error(fatal)["error"]


def test_dask_grid_unreachable_scheduler_raises_qcl_error():
    from dask import config

    with config.set({"distributed.comm.timeouts.connect": "0.2s"}), pytest.raises(qcl.QclError, match="no Dask sch"):
        run_grid_jobs([GridJob(get_thread_count, {}, "threads")], scheduler=find_free_address())
