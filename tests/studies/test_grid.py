import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from qiskit_qcl.compiled.kernels import get_thread_count
from qiskit_qcl.digests import compute_digest
from qiskit_qcl.errors import QclError, UsageError
from qiskit_qcl.output_files import replace_outputs
from qiskit_qcl.studies import grid as grid_module
from qiskit_qcl.studies.grid import DeferredArgument, GridJob, run_grid_jobs


def compute_square(x, blocker=None):
    if blocker and Path(blocker).exists():
        raise RuntimeError("blocked")
    return (x * x,)


def create_square_jobs(count):
    return [GridJob(compute_square, {"x": x}, f"x {x}") for x in range(count)]


def test_grid_duplicate_and_cached_jobs_run_once(tmp_path):
    first = run_grid_jobs(
        [*create_square_jobs(3), GridJob(compute_square, {"x": 2}, "another label")], tmp_path, workers=1
    )
    again = run_grid_jobs(create_square_jobs(3), tmp_path, workers=1)
    assert (first.computed_count, again.computed_count, again.reused_count) == (3, 0, 3)
    assert (
        [first[job] for job in create_square_jobs(3)]
        == [again[job] for job in create_square_jobs(3)]
        == [[0], [1], [4]]
    )


def test_grid_after_interrupt_resumes(tmp_path):
    def raise_interrupt(stage, done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_grid_jobs(create_square_jobs(5), tmp_path, workers=1, progress=raise_interrupt)
    grid = run_grid_jobs(create_square_jobs(5), tmp_path, workers=1)
    assert (grid.reused_count, grid.computed_count) == (2, 3)


def test_grid_failed_job_is_isolated_and_retried(tmp_path):
    blocker = tmp_path / "blocker"
    blocker.touch()
    jobs = [GridJob(compute_square, {"x": 7, "blocker": str(blocker)}, "seven"), *create_square_jobs(2)]
    grid = run_grid_jobs(jobs, tmp_path, workers=1)
    assert (grid.format_failures(jobs), grid.computed_count) == (["seven: RuntimeError: blocked"], 2)
    blocker.unlink()
    grid = run_grid_jobs(jobs, tmp_path, workers=1)
    assert (grid.computed_count, grid[jobs[0]], grid.errors) == (1, [49], {})


def test_grid_corrupt_cached_result_is_recomputed(tmp_path):
    job = create_square_jobs(4)[3]
    run_grid_jobs([job], tmp_path)
    (tmp_path / "cells" / f"{job.key}.json").write_text('{"resu')
    assert run_grid_jobs([job], tmp_path)[job] == [9]


@pytest.mark.parametrize("before", ["nothing", "another study", "a study without outputs", "the user's own cells"])
def test_grid_user_file_raises_before_any_job(before, tmp_path):
    if before == "the user's own cells":
        (tmp_path / "cells").mkdir()
        (tmp_path / "cells" / "counts.json").write_text("[]")
    elif before != "nothing":
        run_grid_jobs(create_square_jobs(1), tmp_path, output_names=["other.csv"] if before == "another study" else [])
    (tmp_path / "table.csv").write_text("mine")
    files = set(tmp_path.rglob("*"))
    for _ in range(2):
        with pytest.raises(QclError, match=r"table\.csv was not written by qcl.*another --out"):
            run_grid_jobs(create_square_jobs(2), tmp_path, output_names=["plot.png", "table.csv"], workers=1)
    assert set(tmp_path.rglob("*")) == files


def test_grid_shared_directory_lets_each_study_replace_its_outputs(tmp_path):
    for name in ["first.csv", "second.csv"] * 2:
        grid = run_grid_jobs(create_square_jobs(1), tmp_path, output_names=[name])
        with replace_outputs(tmp_path, [name]):
            (tmp_path / name).touch()
    assert grid.reused_count == 1


def test_grid_release_0_1_cache_makes_existing_files_replaceable(tmp_path):
    (tmp_path / "cells").mkdir()
    (tmp_path / "cells" / f"{create_square_jobs(1)[0].key}.json").write_text('{"cell": "x 0", "result": [0]}')
    for name in ("first.csv", "second.csv"):
        (tmp_path / name).touch()
    for name in ("first.csv", "second.csv"):
        assert run_grid_jobs(create_square_jobs(1), tmp_path, output_names=[name]).reused_count == 1


def test_grid_output_listed_by_release_0_2_is_replaceable(tmp_path):
    (tmp_path / "cells").mkdir()
    (tmp_path / "cells" / "outputs.txt").write_text("listed.csv")
    for name in ("listed.csv", "unlisted.csv"):
        (tmp_path / name).touch()
    assert run_grid_jobs(create_square_jobs(1), tmp_path, output_names=["listed.csv"]).computed_count == 1
    with pytest.raises(QclError, match="was not written by qcl"):
        run_grid_jobs(create_square_jobs(1), tmp_path, output_names=["unlisted.csv"])


def test_grid_non_json_result_is_failure():
    job = GridJob(compute_square, {"x": float("nan")}, "nan")
    assert "JSON" in run_grid_jobs([job]).get_result_or_error(job)["error"]


def test_job_key_depends_on_content_and_version(monkeypatch):
    assert compute_digest({"a": 1, "b": np.arange(3)}) == compute_digest({"b": np.arange(3), "a": 1})
    assert len({compute_digest(x) for x in (np.zeros(4), np.zeros((2, 2)), np.zeros(4, int), np.ones(4))}) == 4
    before = create_square_jobs(1)[0].key
    monkeypatch.setattr(grid_module, "_get_package_versions", lambda: ["99"])
    assert create_square_jobs(1)[0].key != before


def test_deferred_argument_cached_job_is_not_fetched(tmp_path):
    fetched = []
    job = GridJob(compute_square, {"x": DeferredArgument("three", lambda: fetched.append(3) or 3)}, "deferred")
    assert [run_grid_jobs([job], tmp_path)[job] for _ in range(2)] == [[9], [9]]
    assert fetched == [3]


def test_grid_two_workers_split_threads_and_survive_crash(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "4")
    threads, fatal = GridJob(get_thread_count, {}, "threads"), GridJob(os._exit, {"status": 1}, "fatal")
    rounded = [GridJob(round, {"number": x + 0.25}, "round") for x in range(2)]
    grid = run_grid_jobs([fatal, threads, *rounded], workers=2)
    assert [grid[job] for job in (threads, *rounded)] == [2, 0, 1]
    assert grid.format_failures([fatal]) == ["fatal: its worker died, perhaps for lack of memory"]


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2, "scheduler": "tcp://127.0.0.1:1"}])
def test_grid_invalid_workers_raise(options):
    with pytest.raises(UsageError, match="workers"):
        run_grid_jobs(create_square_jobs(1), **options)


def test_grid_workers_killed_parent_exit(tmp_path):
    grid = {"data": "mnist-5k:2,8", "steps": 10**7, "grid": {"seed": [0, 1]}}
    code = f"import qiskit_qcl as qcl; qcl.sweep({grid}, workers=2)"
    study = psutil.Popen([sys.executable, "-c", code], cwd=tmp_path, stderr=subprocess.DEVNULL)
    try:
        while sum("LokyProcess" in " ".join(child.cmdline()) for child in study.children()) < 2:
            assert study.poll() is None
            time.sleep(0.1)
        workers = [child for child in study.children() if "LokyProcess" in " ".join(child.cmdline())]
    finally:
        study.kill()
    deadline = time.monotonic() + 60
    while (alive := [worker for worker in workers if is_alive(worker)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    for worker in alive:
        worker.kill()
    assert not alive


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
