"""A paid training is never repeated, replaced by a less trained one, or left unfinished by a short quota."""

import shutil

import numpy as np
import pytest

import qiskit_qcl as qcl
from qiskit_qcl.runs import folder as run_files
from tests.ibm.commands import ON_IBM, invoke_cli, invoke_json
from tests.ibm.server import Fault

pytestmark = pytest.mark.usefixtures("blank_plots")

OPTIONS = {"layers": 1, "loader": "exact", "scale": False, "batch_size": 2, "validation_size": 0, "test_size": 2}
PYTHON_OPTIONS = OPTIONS | {"backend": "ibm", "device": "ibm_manila", "shots": 16}
ARGUMENTS = (*ON_IBM, "--layers", 1, "--loader", "exact", "--no-scale", "--batch-size", 2, "--shots", 16)
ARGUMENTS += ("--validation-size", 0, "--test-size", 2)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def train_arguments(data):
    return ("train", "--data", data / "a.npz", *ARGUMENTS, "--max-qpu-seconds", 20)


def count_steps(run_directory):
    return len(qcl.load_run(run_directory).state.losses)


def test_overwrite_finished_run_returns_it_and_sends_nothing(server, train_arguments):
    first = invoke_json(*train_arguments, "--out", "run")
    parameters, job_count = qcl.load_run("run").parameters, len(server.jobs)
    assert count_steps("run") > 1
    assert invoke_json(*train_arguments, "--out", "run", "--overwrite", "--dry-run")["jobs"] == 0
    assert invoke_json(*train_arguments, "--out", "run", "--overwrite") == first
    np.testing.assert_array_equal(qcl.load_run("run").parameters, parameters)
    assert len(server.jobs) == job_count


@pytest.mark.parametrize("replaces_a_run", [False, True])
def test_overwrite_interrupted_run_resumes_it(server, train_arguments, data, replaces_a_run):
    if replaces_a_run:
        qcl.train(data / "a.npz", steps=1, out="run")
    arguments = (*train_arguments, "--out", "run", "--overwrite", "--no-wait")
    server.next_job_statuses = ["Completed"] * 3 + ["Queued"]
    assert invoke_json(*arguments)["pending"] == ["job3"]
    server.complete_jobs()
    planned_job_count = invoke_json(*arguments, "--dry-run")["jobs"]
    invoke_json(*arguments)
    assert len(server.jobs) == 4 + planned_job_count
    assert count_steps("run") == qcl.load_run("run").settings.steps == len(server.jobs) - 1


@pytest.mark.parametrize("loss", ["overwritten", "deleted"])
def test_train_paid_model_was_lost_restores_it_without_jobs(server, train_arguments, data, tmp_path, loss):
    first = invoke_json(*train_arguments, "--out", "run")
    parameters, job_count = qcl.load_run("run").parameters, len(server.jobs)
    if loss == "overwritten":
        qcl.train(data / "a.npz", steps=1, out="run", overwrite=True)
        server.usage["usage_consumed_seconds"] = 600
    else:
        for path in (tmp_path / "run").glob("*.*"):
            path.unlink()
    assert invoke_json(*train_arguments, "--out", "run", "--overwrite", "--dry-run")["jobs"] == 0
    assert invoke_json(*train_arguments, "--out", "run", "--overwrite") == first
    np.testing.assert_array_equal(qcl.load_run("run").parameters, parameters)
    assert len(server.jobs) == job_count


def test_plan_later_jobs_are_cheaper_still_bounds_the_job_count(server, train_arguments):
    arguments = (*train_arguments, "--max-qpu-seconds", 40, "--out", "run")
    server.seconds_per_job, server.next_job_statuses = 6, ["Completed", "Queued"]
    invoke_cli(*arguments, "--no-wait")
    server.complete_jobs()
    server.seconds_per_job = 1
    planned_job_count = invoke_json(*arguments, "--dry-run")["jobs"]
    invoke_json(*arguments)
    assert len(server.jobs) == 2 + planned_job_count


@pytest.mark.parametrize("interface", ["command", "python"])
@pytest.mark.parametrize("limit", ["seconds", "units", "max_resource_units"])
def test_budget_above_another_limit_is_sized_to_that_limit(server, data, interface, limit):
    server.usage = {"usage_limit_seconds": 600, "usage_consumed_seconds": 100, "usage_consumed_ru": 300}
    options = {}
    if limit == "seconds":
        server.usage["usage_consumed_seconds"] = 582
    elif limit == "units":
        server.usage["usage_limit_ru"] = 300 + 3 * 18
    else:
        options = {"max_resource_units": 3 * 18}
    if interface == "python":
        qcl.train(data / "a.npz", max_qpu_seconds=60, out="run", **PYTHON_OPTIONS, **options)
    else:
        unit_arguments = ["--max-resource-units", 3 * 18] if options else []
        invoke_cli(
            "train", "--data", data / "a.npz", *ARGUMENTS, "--max-qpu-seconds", 60, "--out", "run", *unit_arguments
        )
    results = qcl.load_run("run").results()
    assert (results["planned_seconds"], results["requested_seconds"]) == (18, 60)
    assert 10 < results["qpu_seconds"] <= 18
    assert qcl.evaluate("run")["test_size"] == 2


@pytest.mark.parametrize("when", ["between commands", "during the command"])
@pytest.mark.parametrize("seconds_left", [3, 9])
def test_quota_shrinks_after_the_start_run_still_finishes(server, train_arguments, monkeypatch, when, seconds_left):
    arguments = (*train_arguments, "--max-qpu-seconds", 40, "--out", "run")
    write_checkpoint = run_files.write_checkpoint

    def consume_quota():
        server.usage["usage_consumed_seconds"] = 600 - seconds_left

    def interrupt_after_two_steps(state, directory):
        write_checkpoint(state, directory)
        if state.step == 2:
            raise KeyboardInterrupt

    if when == "between commands":
        with monkeypatch.context() as patch:
            patch.setattr(run_files, "write_checkpoint", interrupt_after_two_steps)
            invoke_cli(*arguments, status=1)
        consume_quota()
    else:
        server.faults = [Fault("GET /jobs/job1/results", 502, action=consume_quota)]
    assert invoke_json(*arguments)["test_accuracy"] is not None
    assert 2 <= count_steps("run") < qcl.load_run("run").settings.steps
    assert server.usage["usage_consumed_seconds"] <= 600


@pytest.mark.parametrize("sizes", [{"steps": 6}, {}], ids=["fixed sizes", "open sizes"])
def test_quota_too_small_for_the_run_sends_nothing(server, data, sizes):
    server.usage["usage_consumed_seconds"] = 595
    with pytest.raises(qcl.QclError, match=r"allowance.* 5 QPU seconds.*nothing was sent"):
        qcl.train(data / "a.npz", max_qpu_seconds=100, out="run", **PYTHON_OPTIONS, **sizes)
    assert not server.jobs


def test_evaluate_quota_covers_only_the_first_task_sends_nothing(server, data):
    qcl.train_continual([data / "a.npz", data / "b.npz"], steps=1, scale=False, layers=1, out="run")
    server.usage["usage_consumed_seconds"] = 596
    result = invoke_cli("evaluate", "run", *ON_IBM, "--shots", 16, "--max-qpu-seconds", 60, status=1)
    assert "4 QPU seconds left" in result.stderr
    assert not server.jobs


@pytest.mark.parametrize("first_directory", ["runs/exp/one", "../elsewhere"])
def test_train_has_jobs_in_another_directory_is_refused(server, train_arguments, data, tmp_path, first_directory):
    first_directory = first_directory.replace("elsewhere", f"{tmp_path.name}-elsewhere")
    # The second call finds another quota, which would give it other settings.
    server.usage["usage_consumed_seconds"] = 582
    invoke_json(*train_arguments, "--out", first_directory)
    job_count, server.usage["usage_consumed_seconds"] = len(server.jobs), 0
    assert "has jobs in" in invoke_cli(*train_arguments, status=2).stderr
    with pytest.raises(qcl.UsageError, match="has jobs in"):
        qcl.train(data / "a.npz", max_qpu_seconds=20, out="from-python", **PYTHON_OPTIONS)
    assert len(server.jobs) == job_count
    assert invoke_json(*train_arguments, "--max-qpu-seconds", 40, "--dry-run", "--out", "larger")["jobs"] > job_count


def test_train_copy_of_a_directory_is_behind_the_original_is_refused(server, train_arguments):
    server.next_job_statuses = ["Completed", "Queued"]
    invoke_cli(*train_arguments, "--out", "original", "--no-wait")
    shutil.copytree("original", "copy")
    server.complete_jobs()
    invoke_json(*train_arguments, "--out", "original")
    assert "has jobs in original" in invoke_cli(*train_arguments, "--out", "copy", status=2).stderr


def test_run_sized_to_the_quota_is_found_under_another_spelling(server, train_arguments):
    server.usage["usage_consumed_seconds"] = 584
    first = invoke_json(*train_arguments)
    job_count, server.usage["usage_consumed_seconds"] = len(server.jobs), 0
    assert invoke_json(*train_arguments, "--seed", 0) == first
    assert len(server.jobs) == job_count


def test_run_that_sent_nothing_is_sized_again(server, train_arguments):
    arguments = (*train_arguments, "--max-qpu-seconds", 300, "--out", "run")
    server.faults = [Fault("POST /jobs", 403)]
    invoke_cli(*arguments, status=1)
    server.usage["usage_consumed_seconds"] = 584
    assert invoke_json(*arguments)["planned_seconds"] == 16
