"""No job is submitted without the user's consent, and no work is billed twice."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from qiskit_ibm_runtime import QiskitRuntimeService

import qiskit_qcl as qcl
from qiskit_qcl.providers.ibm import client, jobs
from qiskit_qcl.providers.ledger import Ledger
from tests.ibm.commands import BUDGET, ON_IBM, invoke_cli, invoke_json
from tests.ibm.server import TOKEN, Fault
from tests.ibm.small import STATES, THETA, make_ibm_engine

SUBMIT = "POST /jobs"


def measure_states(ledger_directory, **options):
    return make_ibm_engine(ledger_directory, **options).expectations(STATES, THETA)


@pytest.fixture
def unanswered(server):
    """Make the server accept three submissions, answer them with HTTP 504 and omit them from its listing."""
    server.faults, server.lists_new_jobs = [Fault(SUBMIT, 504, times=3, accepted=True)], False
    server.next_job_statuses = ["Queued"] * 3


@pytest.mark.parametrize("action", ["list", "collect", "wait", "cancel"])
def test_unacknowledged_job_is_reserved_and_reconciled_without_resending(server, unanswered, run, action):
    for _ in range(3):
        assert "--resend" in invoke_cli("evaluate", run, *ON_IBM, "--max-qpu-seconds", 20, status=1).stderr
    (job,) = server.jobs
    assert Ledger(next(run.glob("ibm/*"))).reserved_seconds == job.request["cost"] == 20
    assert "is not listed yet" in invoke_cli("jobs", action, run).stderr
    job.listed, job.status = True, "Completed" if action == "wait" else "Queued"
    assert invoke_json("jobs", action, run)["jobs"][0]["job_id"] == "job0"
    assert (job.status == "Cancelled") == (action == "cancel")


def test_resend_keeps_all_cost_caps_within_budget(server, unanswered, tmp_path):
    with pytest.raises(qcl.OverBudget, match="at their caps"):
        measure_states(tmp_path, resend=True, max_qpu_seconds=60)
    assert [job.request["cost"] for job in server.jobs] == [46, 14]


def test_confirmed_absent_job_releases_its_cap_and_is_resubmitted(server, tmp_path, monkeypatch):
    server.faults = [Fault(SUBMIT, 500)]
    with pytest.raises(qcl.ServiceError, match=r"submit a job.*HTTP 500"):
        measure_states(tmp_path, max_qpu_seconds=5)
    monkeypatch.setattr(jobs, "ABSENT_SECONDS", 0)
    measure_states(tmp_path, max_qpu_seconds=5)
    assert [entry.state for entry in Ledger(tmp_path).entries] == ["lost", "done"]


def test_format_1_lost_job_is_reconciled_again(server, unanswered, tmp_path):
    with pytest.raises(qcl.ServiceError):
        measure_states(tmp_path)
    (job,) = json.loads((tmp_path / "ledger.json").read_text())["jobs"]
    format_1_entry = {
        name: value for name, value in job.items() if name not in ("cap_seconds", "settled", "gave_result", "account")
    }
    (tmp_path / "ledger.json").write_text(
        json.dumps({"format": 1, "jobs": [format_1_entry | {"state": "lost"}], "sessions": {}})
    )
    with pytest.raises(qcl.QclError, match="went unanswered"):
        measure_states(tmp_path)
    assert len(server.jobs) == 1


def test_new_job_not_found_yet_is_polled_again(server, tmp_path):
    server.faults = [Fault("GET /jobs/job0", 404, times=2)]
    measure_states(tmp_path)
    assert [entry.state for entry in Ledger(tmp_path).entries] == ["done"]


@pytest.mark.parametrize(
    "extra_options",
    ["--shots 1024", "--seed 0", "--out elsewhere", "--test-size 8", "--loader exact", "--no-twirling",
     "--rep-delay 250e-6", "--data {data}/a.npz", "--device least-busy"],
)  # fmt: skip
def test_evaluate_equivalent_options_reuse_the_ledger(server, run, data, extra_options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ("evaluate", run, *ON_IBM, *BUDGET)
    first, second = (
        invoke_json(*arguments, *extra_options.format(data=data).replace("least-busy", "ibm_manila").split()),
        invoke_json(*arguments),
    )
    assert (
        first["ledger"]
        == second["ledger"]
        == invoke_json(*arguments, *extra_options.format(data=data).split())["ledger"]
    )
    assert len(server.jobs) == 1


def test_predict_ledger_is_identified_by_content(server, run, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.npy", "copy.npy"):
        shutil.copy(data / "inputs.npy", name)

    def predict_and_get_ledger(*arguments):
        return invoke_json("predict", run, *arguments, *ON_IBM, *BUDGET)["ledger"]

    first = predict_and_get_ledger("a.npy")
    assert (
        first
        == predict_and_get_ledger("./a.npy")
        == predict_and_get_ledger("copy.npy")
        == predict_and_get_ledger("a.npy", "--task", 1)
    )
    others = {
        predict_and_get_ledger("a.npy", "--seed", 1),
        predict_and_get_ledger("a.npy", "--shots", 9),
        predict_and_get_ledger("a.npy", "--rep-delay", 1e-4),
    }
    np.save("a.npy", np.load("a.npy") + 1)
    assert len({first, *others, predict_and_get_ledger("a.npy")}) == len(server.jobs) == 5


def test_train_in_another_directory_is_not_billed_again(server, run, tmp_path, monkeypatch, blank_plots):
    monkeypatch.chdir(tmp_path)
    arguments = ("train", "--from", run, *ON_IBM, *BUDGET, "--steps", 0)
    run_directory = invoke_json(*arguments)["run"]
    assert invoke_json(*arguments, "--shots", 1024, "--seed", 0)["run"] == run_directory
    assert f"has jobs in {run_directory}" in invoke_cli(*arguments, "--out", "mine", status=2).stderr
    assert len(server.jobs) == 1


@pytest.mark.parametrize("in_a_thread", [False, True])
def test_make_plan_blocks_submissions(server, tmp_path, in_a_thread):
    engine = make_ibm_engine(tmp_path)

    def request_expectations():
        if not in_a_thread:
            return engine.expectations(STATES, THETA)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(measure_states, tmp_path).result()

    with pytest.raises(qcl.UsageError, match="while a plan is made"):
        qcl.make_plan(request_expectations, "ibm_manila")
    assert not server.jobs
    engine.expectations(STATES, THETA)
    measure_states(tmp_path)
    assert len(server.jobs) == 1


@pytest.mark.parametrize("command", ["train", "continual"])
def test_config_file_with_budget_requires_confirmation(server, data, tmp_path, command, blank_plots):
    server.instances["lab"] = ("paygo", ["ibm_manila"])
    settings = {"backend": "ibm", "device": "ibm_manila", "instance": "lab", "max_qpu_seconds": 99, "steps": 0}
    config = tmp_path / "theirs.json"
    config.write_text(json.dumps(settings | {"data": str(data / "a.npz"), "layers": 1}))
    arguments = (command, "--config", config, *(["--strategy", "none"] if command == "continual" else []), "--out")
    stderr = invoke_cli(*arguments, tmp_path / "a", status=2).stderr
    assert "lab (pay-as-you-go plan)" in stderr and "budget of 99" in stderr and not server.jobs
    invoke_cli(*arguments, tmp_path / "a", answer="y\n")
    assert "Submit" not in invoke_cli(*arguments, tmp_path / "b", "--backend", "ibm", "--seed", 1).stderr
    assert len(server.jobs) == 2


def test_result_not_ready_is_requested_again(server, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "sleep_with_backoff", lambda since: None)
    server.results_not_ready = 7
    with pytest.raises(qcl.QclError, match="job0 is done, but IBM gives no result"):
        measure_states(tmp_path)
    assert measure_states(tmp_path).shape == (4, 2) and len(server.jobs) == 1


def test_private_result_is_stored_before_decoding(server, tmp_path, monkeypatch):
    def raise_interrupt(job, text):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(client, "decode_result", raise_interrupt)
        measure_states(tmp_path, private=True)
    assert measure_states(tmp_path).shape == (4, 2)
    assert server.jobs[0].request["private"] and server.requests.count("GET /jobs/job0/results") == 1


def test_private_result_lost_in_transit_is_resubmitted_only_with_resend(server, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "sleep_with_backoff", lambda since: None)
    server.faults = [Fault("GET /jobs/job0/results", None, accepted=True)]
    for _ in range(2):
        with pytest.raises(qcl.QclError, match="--resend pays for a new job"):
            measure_states(tmp_path, private=True)
    measure_states(tmp_path, private=True, resend=True)
    assert len(server.jobs) == 2


def test_named_account_submits_and_collects_its_jobs(server, run, tmp_path, monkeypatch):
    QiskitRuntimeService.save_account(TOKEN, url=server.build_environment(tmp_path)["QISKIT_IBM_URL"], name="work")
    monkeypatch.setenv("QISKIT_IBM_TOKEN", "the-default-account-is-another")
    arguments, server.next_job_statuses = ("evaluate", run, *ON_IBM, *BUDGET, "--no-wait"), ["Queued"]
    assert "the saved ones are: work" in invoke_cli(*arguments, "--account", "wrok", status=2).stderr
    assert invoke_json(*arguments, "--account", "work")["pending"] == ["job0"]
    server.complete_jobs()
    assert invoke_json("jobs", "collect", run)["jobs"][0]["state"] == "done"


def test_jobs_cancel_listing_fails_still_cancels_known_jobs(server, tmp_path):
    server.next_job_statuses = ["Queued"]
    with pytest.raises(qcl.JobsPending):
        measure_states(tmp_path, wait=False)
    server.faults = [Fault(SUBMIT, 504), Fault("GET /jobs", 500, times=99)]
    with pytest.raises(qcl.ServiceError):
        measure_states(tmp_path, shots=5)
    invoke_cli("jobs", "cancel", tmp_path, status=1)
    assert server.jobs[0].status == "Cancelled"
