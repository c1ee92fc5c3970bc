"""Whole commands, and their Python counterparts, against the loopback server."""

import json
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import qiskit_qcl as qcl
from qiskit_qcl.errors import OverBudget
from qiskit_qcl.providers.ibm import backend as ibm
from qiskit_qcl.providers.ledger import find_ledgers
from qiskit_qcl.runs.plan import make_plan
from tests.ibm.commands import BUDGET, ON_IBM, SMALL, invoke_cli, invoke_json
from tests.ibm.server import TOKEN, Fault


def start_cli_process(*arguments):
    """Start qcl in a child process, which inherits the variables that direct the client to the server."""
    script = Path(__file__).with_name("guarded_qcl.py")
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, script, *map(str, arguments)], text=True, **pipes)


def test_evaluate_on_ibm_matches_exact_backend_and_plan(server, run):
    arguments = ("evaluate", run, *ON_IBM, "--shots", 8192)
    plan = invoke_json(*arguments, "--dry-run", "--price", 60)
    assert not server.jobs and not (run / "ibm").exists()
    assert (plan["instance"], plan["plan"], plan["paid"], plan["allowance"]) == ("mine", "open", False, 600)
    assert plan["dollars"] == pytest.approx(plan["qpu_seconds"])

    results, exact = invoke_json(*arguments, *BUDGET), invoke_json("evaluate", run)
    assert [job.executions for job in server.jobs] == [plan["executions"]] == [8 * 8192]
    assert invoke_json("jobs", run)["jobs"][0]["estimated_seconds"] == plan["qpu_seconds"]
    assert results["test_accuracy"] == results["predicted_accuracy"] == exact["test_accuracy"] == 1
    assert results["signal_retained"] == pytest.approx(exact["signal_retained"], abs=0.02)
    assert 0 < results["prediction_gap"] < 2 * results["shot_error"] < 2 / np.sqrt(8192)
    assert (results["job_ids"], results["qpu_seconds"]) == (["job0"], 2)

    server.requests.clear()
    assert "noise model's accuracy: 1.0000" in invoke_cli(*arguments).stdout
    assert not server.requests


def test_evaluate_with_mitigation_submits_only_the_folded_circuits(server, data, tmp_path):
    qcl.train_continual([data / "a.npz", data / "b.npz"], out=tmp_path, steps=2, strategy="none", **SMALL)
    arguments = ("evaluate", tmp_path, *ON_IBM)
    assert invoke_json(*arguments, "--zne", "--dry-run")["jobs"] == 4
    unmitigated = invoke_json(*arguments, *BUDGET)
    mitigated = invoke_json(*arguments, *BUDGET, "--zne", "--mitigate-readout")
    assert len(server.jobs) == 4
    assert mitigated["signal_retained"] == unmitigated["signal_retained"]
    assert mitigated["shot_error"] > 1.5 * unmitigated["shot_error"]


def test_predict_on_ibm_includes_noise_model_predictions(server, run, data, monkeypatch):
    arguments = ("predict", run, data / "inputs.npy", *ON_IBM, *BUDGET)
    exact = qcl.predict(run, data / "inputs.npy", shots="none").outputs.expectations
    for record, expected in zip(invoke_json(*arguments)["predictions"], exact, strict=True):
        np.testing.assert_allclose(record["predicted_expectations"], expected, atol=1e-9)
        assert np.all(np.abs(record["expectations"] - expected) < 4 * np.array(record["shot_errors"]))
    assert "noise model's label" in invoke_cli(*arguments).stdout
    monkeypatch.setattr(ibm, "MAX_PREDICTED_QUBITS", 1)
    assert "too wide for the noise model" in invoke_cli(*arguments).stderr
    assert len(server.jobs) == 1


def test_training_step_and_fisher_estimate_match_exact_backend(server, data, tmp_path):
    settings = SMALL | {
        "steps": 1, "batch_size": 2, "fisher_samples": 2, "optimizer": "nesterov", "learning_rate": 0.1,
        "logit_scale": 1, "test_size": 2,
    }  # fmt: skip
    exact, untrained = (qcl.train_continual([data / "a.npz"], **settings | {"steps": steps}) for steps in (1, 0))
    option_arguments = [
        "--no-scale",
        *(f"--{name.replace('_', '-')}={value}" for name, value in settings.items() if name != "scale"),
    ]
    arguments = ("continual", "--task", data / "a.npz", *option_arguments, *ON_IBM, "--shots", 8192, "--out", tmp_path)
    plan = invoke_json(*arguments, "--dry-run")
    results = invoke_json(*arguments, *BUDGET)
    assert (plan["jobs"], plan["executions"]) == (len(server.jobs), sum(job.executions for job in server.jobs))
    assert len(results["job_ids"]) == 7 and results["predicted_accuracy"] == exact.results()["test_accuracy"]

    ibm_run, sigma = qcl.load_run(tmp_path), 1 / np.sqrt(8192)
    step, fisher = exact.parameters - untrained.parameters, exact.state.memory["fisher/0"]
    assert np.abs(step).max() > 2 * sigma and fisher.max() > 2 * sigma
    np.testing.assert_allclose(ibm_run.parameters - untrained.parameters, step, atol=0.2 * sigma)
    np.testing.assert_allclose(ibm_run.state.memory["fisher/0"], fisher, atol=0.3 * sigma)


def test_train_killed_in_each_job_state_resumes_without_resubmitting(server, run, tmp_path):
    arguments = ("train", "--from", run, *ON_IBM, *BUDGET, "--steps", 2, "--batch-size", 2, "--gradient", "spsa")
    arguments += ("--shots", 1024)
    uninterrupted = invoke_json(*arguments, "--out", tmp_path / "undisturbed")
    submitted_arguments = [job.program.items[0].circuit_arguments for job in server.jobs]
    server.clear_jobs()
    shutil.rmtree(tmp_path / "undisturbed" / "ibm")

    kill_points = [
        ("POST /jobs", "sending"),
        ("GET /jobs/job1", "queued"),
        ("GET /jobs/job2/results", "queued"),
        ("GET /jobs/job3/metrics", "queued"),
    ]
    for route, state in [("GET /backends/ibm_manila/status", None), *kill_points]:
        child = start_cli_process(*arguments, "--out", tmp_path / "killed")
        server.faults = [Fault(route, None, accepted=True, action=child.kill)]
        _, stderr = child.communicate(timeout=300)
        assert child.returncode == -signal.SIGKILL, stderr
        entries = [entry for ledger in find_ledgers(tmp_path / "killed") for entry in ledger.entries]
        assert (entries[-1].state if entries else None) == state

    resumed = invoke_json(*arguments, "--out", tmp_path / "killed")
    np.testing.assert_equal([job.program.items[0].circuit_arguments for job in server.jobs], submitted_arguments)
    np.testing.assert_array_equal(*(qcl.load_run(results["run"]).parameters for results in (resumed, uninterrupted)))
    assert (resumed["test_accuracy"], resumed["qpu_seconds"]) == (uninterrupted["test_accuracy"], 2 * 5)


def test_waiting_command_holds_the_lock_and_sigint_prints_resume_hint(server, run):
    arguments, polled = ("evaluate", run, *ON_IBM, *BUDGET), threading.Event()
    server.next_job_statuses, server.faults = ["Queued"], [Fault("GET /jobs/job0", 502, action=polled.set)]
    child = start_cli_process(*arguments)
    try:
        assert polled.wait(300)
        assert "another process is working" in invoke_cli(*arguments, status=1).stderr
        assert "job0" in invoke_cli("jobs", run).stdout
        child.send_signal(signal.SIGINT)
        _, stderr = child.communicate(timeout=60)
    finally:
        child.kill()
    assert "Still queued or running at IBM: job0" in stderr and "same command again" in stderr
    assert "Traceback" not in stderr and TOKEN not in stderr
    server.complete_jobs()
    assert invoke_json(*arguments)["job_ids"] == ["job0"]


def test_evaluate_no_wait_then_collect_reruns_offline(server, run):
    arguments = ("evaluate", run, *ON_IBM, *BUDGET)
    server.next_job_statuses = ["Queued"]
    assert invoke_json(*arguments, "--no-wait")["pending"] == ["job0"]
    assert "qcl jobs cancel" in invoke_cli(*arguments, "--no-wait").stdout
    assert [job["state"] for job in invoke_json("jobs", "collect", run)["jobs"]] == ["queued"]
    server.complete_jobs()
    (job,) = invoke_json("jobs", "wait", run)["jobs"]
    assert (job["state"], job["used_seconds"], job["resource_units"]) == ("done", 2, 6)
    server.requests.clear()
    assert invoke_json(*arguments)["test_accuracy"] == 1
    assert not server.requests


def test_continual_resumes_within_fisher_estimate_and_next_task(server, run, data, tmp_path):
    arguments = ("continual", "--from", run, "--task", data / "b.npz", *ON_IBM, *BUDGET, "--steps", 2, "--shots", 64)
    arguments = (
        *arguments,
        "--batch-size",
        1,
        "--fisher-samples",
        2,
        "--gradient",
        "spsa",
        "--no-wait",
        "--out",
        tmp_path / "c",
    )
    planned_job_count = invoke_json(*arguments, "--dry-run")["jobs"]
    server.next_job_statuses = [
        "Queued" if job_index in (2, 7, 10) else "Completed" for job_index in range(planned_job_count)
    ]
    for job_index in (2, 7, 10):
        assert invoke_json(*arguments)["pending"] == [f"job{job_index}"]
        assert invoke_json(*arguments, "--dry-run")["jobs"] == planned_job_count - job_index - 1
        server.complete_jobs()
    assert len(invoke_json(*arguments)["job_ids"]) == len(server.jobs) == planned_job_count


def test_jobs_cancel_running_job_is_resubmitted_by_a_rerun(server, run):
    arguments = ("evaluate", run, *ON_IBM, *BUDGET)
    server.next_job_statuses = ["Running"]
    invoke_cli(*arguments, "--no-wait")
    invoke_cli("jobs", "cancel", status=2)
    invoke_cli("jobs", "cancle", run, status=2)
    assert "cancelled" in invoke_cli("jobs", "cancel", run).stdout
    assert server.jobs[0].status == "Cancelled"
    assert invoke_json(*arguments)["job_ids"] == ["job0", "job1"]


def test_submission_requires_confirmation_or_budget(server, run):
    arguments = ("evaluate", run, *ON_IBM)
    for answer in (None, "\n", "n\n"):
        assert "nothing was sent" in invoke_cli(*arguments, answer=answer, status=2).stderr
    assert "its budget is 3; nothing was sent" in invoke_cli(*arguments, "--max-qpu-seconds", 3, status=1).stderr
    assert not server.jobs
    stderr = invoke_cli(*arguments, answer="y\n").stderr
    assert "mine (open plan), 600 QPU seconds left" in stderr and "budget of 7 QPU seconds" in stderr
    assert [job.request["cost"] for job in server.jobs] == [7]


def test_budget_of_resumed_run_includes_earlier_usage(server, run, tmp_path):
    arguments = ("train", "--from", run, *ON_IBM, "--steps", 1, "--batch-size", 1, "--shift-parameters", 1)
    arguments, server.seconds_per_job = (*arguments, "--shots", 1024, "--out", tmp_path / "tuned"), 9
    assert "they were not sent" in invoke_cli(*arguments, "--max-qpu-seconds", 13, status=1).stderr
    assert "nothing was sent" in invoke_cli(*arguments, "--max-qpu-seconds", 13, status=1).stderr
    assert len(server.jobs) == 1
    plan = invoke_json(*arguments, "--dry-run")
    assert (plan["jobs"], plan["sent_jobs"], plan["sent_seconds"]) == (2, 1, 9)
    assert plan["correction"] == 9 / invoke_json("jobs", tmp_path / "tuned")["jobs"][0]["estimated_seconds"]
    assert invoke_json(*arguments, "--max-qpu-seconds", 45, "--instance", "mine")["qpu_seconds"] == 27


def test_service_failure_prints_one_line_after_the_plan(server, run):
    server.faults = [Fault("GET /jobs/job0", 401, times=9)]
    stderr = invoke_cli("evaluate", run, *ON_IBM, *BUDGET, status=1).stderr.splitlines()
    assert stderr[-1].startswith("Error: could not check job job0: IBM Quantum rejected the API key")
    assert "job0" in stderr[-3]


def test_dry_run_without_account_sends_no_request(server, run, monkeypatch):
    fake = invoke_json("evaluate", run, "--backend", "ibm", "--device", "fake_manila", "--dry-run")
    assert (fake["jobs"], fake["executions"], fake["instance"]) == (1, 8 * 1024, None)
    assert 2 + 8 * 1024 * 250e-6 < fake["qpu_seconds"] < 2 + 8 * 1024 * 265e-6
    monkeypatch.delenv("QISKIT_IBM_TOKEN")
    assert "an offline snapshot" in invoke_cli("evaluate", run, *ON_IBM, "--dry-run").stdout
    assert "no IBM Quantum account" in invoke_cli("evaluate", run, *ON_IBM, status=1).stderr
    invoke_cli("evaluate", run, "--backend", "ibm", "--device", "fake_manila", *BUDGET, status=2)
    invoke_cli("evaluate", run, "--dry-run", status=2)
    assert not server.requests


def test_plan_deep_circuit_warns_of_noise(data, tmp_path):
    arguments = (
        "train",
        "--data",
        data / "a.npz",
        "--steps",
        1,
        "--backend",
        "ibm",
        "--device",
        "fake_manila",
        "--dry-run",
    )
    assert not invoke_json(*arguments, "--layers", 1)["warnings"]
    assert "Warning: expect mostly noise" in invoke_cli(*arguments, "--layers", 200, "--gradient", "spsa").stdout


def test_plan_of_the_tutorial_is_under_one_minute(tmp_path):
    """Training changes the angles, but neither the circuit nor its cost."""
    qcl.train("mnist-5k:2,8", device="ibm_fez", steps=0, test_size=2, validation_size=0, curve_points=0, out=tmp_path)
    ansatz, parameters = qcl.load_run(tmp_path).ansatz, qcl.load_run(tmp_path).parameters
    images = np.eye(256)[:200]
    plan = make_plan(
        lambda: qcl.make_engine(ansatz, "ibm", "fake_fez", shots=512).expectations(images, parameters), "fake_fez"
    )
    assert (plan.jobs, plan.executions, plan.warnings) == (1, 200 * (512 // 14), [])
    assert 2 + plan.executions * 250e-6 < plan.qpu_seconds < 60 / 1.5


def test_python_api_missing_or_exceeded_budget_submits_nothing(server, run, data, tmp_path):
    ibm_options = {"backend": "ibm", "device": "ibm_manila"}
    for missing in ({"max_qpu_seconds": 9}, {"ledger": tmp_path}):
        with pytest.raises(qcl.UsageError, match="needs a budget"):
            qcl.evaluate(run, **ibm_options, **missing)
    with pytest.raises(qcl.UsageError, match="needs a budget"):
        qcl.train(data / "a.npz", **ibm_options, max_qpu_seconds=9)
    with pytest.raises(OverBudget):
        qcl.train(data / "a.npz", **ibm_options, max_qpu_seconds=3, out=tmp_path / "new")
    with pytest.raises(qcl.UsageError, match="must not be stored"):
        make_plan(lambda: qcl.train(data / "a.npz", **ibm_options, out=tmp_path / "rehearsed"), "ibm_manila")
    assert not (tmp_path / "rehearsed").exists()
    plan = make_plan(lambda: qcl.evaluate(run, **ibm_options), "ibm_manila")
    with pytest.raises(OverBudget):
        qcl.evaluate(run, **ibm_options, max_qpu_seconds=plan.qpu_seconds - 0.01, ledger=tmp_path / "jobs")
    assert not server.jobs
    budget_seconds = np.ceil(plan.qpu_seconds)
    assert (
        qcl.evaluate(run, **ibm_options, max_qpu_seconds=budget_seconds, ledger=tmp_path / "jobs")["test_accuracy"] == 1
    )


@pytest.mark.parametrize("arguments", ["--json", ". --json", "--json list", "--json collect .", "wait --json ."])
def test_jobs_subcommand_omitted_or_after_its_options_is_found(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    assert json.loads(invoke_cli("jobs", *arguments.split()).stdout) == {"jobs": []}


def test_devices_option_value_equals_a_subcommand_name_still_lists(server):
    server.instances = {"refresh": ("free", ["ibm_manila"])}
    assert [device["name"] for device in invoke_json("devices", "--instance", "refresh")["devices"]] == ["ibm_manila"]
