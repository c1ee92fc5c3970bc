"""Every service failure ends in recovery or a short error message, and no work is billed twice."""

import json
import logging
import traceback

import numpy as np
import pytest
from qiskit_ibm_runtime import QiskitRuntimeService

from qiskit_qcl.errors import DataError, JobsPending, OverBudget, QclError, UsageError
from qiskit_qcl.providers.ibm import jobs as ibm_jobs
from qiskit_qcl.providers.ibm import limits as ibm_limits
from qiskit_qcl.providers.ibm import submission as ibm_submission
from qiskit_qcl.providers.ledger import Ledger
from tests.ibm.server import TOKEN, Fault, format_crn
from tests.ibm.small import STATES, THETA, make_ibm_engine

SUBMIT, POLL = "POST /jobs", r"GET /jobs/job\d+"


def measure_states(ledger_directory, **options):
    return make_ibm_engine(ledger_directory, **options).expectations(STATES, THETA)


def read_job_states(ledger_directory):
    return [entry.state for entry in Ledger(ledger_directory).entries]


@pytest.fixture
def two_jobs(monkeypatch):
    monkeypatch.setattr(ibm_limits, "MAX_EXECUTIONS", 2 * 1024)


@pytest.mark.parametrize(
    ("fault", "post_count"),
    [
        (Fault(SUBMIT, 504, times=9, accepted=True), 1),
        (Fault(SUBMIT, 503, times=9, accepted=True), 1),
        (Fault(SUBMIT, None, times=9, accepted=True), 1),
        (Fault(SUBMIT, 429, times=2), 3),
        (Fault(POLL, 429, times=3), 1),
        (Fault(POLL, 502, times=3), 1),
        (Fault(POLL + "/results", None, times=2), 1),
        (Fault(POLL + "/metrics", 500, times=99), 1),
    ],
    ids=str,
)
def test_transient_fault_recovers_with_one_job(server, tmp_path, fault, post_count):
    server.faults = [fault]
    assert measure_states(tmp_path).shape == (4, 2)
    assert len(server.jobs) == 1 and server.requests.count(SUBMIT) == post_count
    assert [state for state in read_job_states(tmp_path) if state != "lost"] == ["done"]


@pytest.mark.parametrize(
    ("route", "status", "message"),
    [
        ("POST /identity/token", 400, "rejected the API key"),
        ("POST /v3/resources/search", 500, "sign in.*HTTP 500"),
        ("GET /backends", 401, "rejected the API key"),
        ("GET /backends", 403, "list the devices.*lacks the permission"),
        ("GET /backends/ibm_manila/configuration", 404, "ibm_manila, which may be retired"),
        ("GET /backends/ibm_manila/properties", 500, "HTTP 500"),
        (SUBMIT, 401, "rejected the API key"),
        (SUBMIT, 409, "usage limit is reached"),
        (SUBMIT, 429, "limiting the rate"),
        ("GET /backends/ibm_manila/status", 500, "HTTP 500"),
        (POLL, 401, "rejected the API key"),
        (POLL, 503, "check job job0.*HTTP 503"),
        (POLL, None, "no reply from IBM Quantum"),
        (POLL + "/results", 500, "HTTP 500"),
    ],
)
def test_persistent_fault_names_the_cause_redacts_the_key_and_resumes(
    server, tmp_path, caplog, capfd, route, status, message
):
    server.faults = [Fault(route, status, times=99)]
    caplog.set_level(logging.INFO)
    with pytest.raises(QclError, match=message) as failure:
        measure_states(tmp_path)
    assert "\n" not in str(failure.value) and len(str(failure.value)) < 300
    server.faults = []
    measure_states(tmp_path)
    assert len(server.jobs) == 1
    all_output = "".join([*traceback.format_exception(failure.value), caplog.text, *capfd.readouterr()])
    assert TOKEN not in all_output and "Bearer ey" not in all_output
    assert not any(TOKEN.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_unacknowledged_job_listing_fails_is_not_resubmitted(server, tmp_path):
    server.faults = [Fault(SUBMIT, 504, accepted=True), Fault("GET /jobs", 500, times=99)]
    for _ in range(2):
        with pytest.raises(QclError, match="learn whether the job tagged qcl-"):
            measure_states(tmp_path)
    server.faults = []
    measure_states(tmp_path)
    assert len(server.jobs) == 1


def test_unacknowledged_job_listed_late_is_awaited(server, tmp_path, monkeypatch):
    monkeypatch.setattr(ibm_jobs, "SETTLE_SECONDS", 30)
    monkeypatch.setattr(ibm_jobs, "sleep_with_backoff", lambda since: setattr(server.jobs[0], "listed", True))
    server.faults, server.lists_new_jobs = [Fault(SUBMIT, 504, accepted=True)], False
    measure_states(tmp_path)
    assert len(server.jobs) == 1


def test_unacknowledged_job_found_after_resend_cancels_the_replacement(server, tmp_path):
    server.faults, server.lists_new_jobs = [Fault(SUBMIT, 504, accepted=True)], False
    server.next_job_statuses = ["Completed", "Queued"]
    with pytest.raises(JobsPending):
        measure_states(tmp_path, wait=False, resend=True)
    server.jobs[0].listed = True
    measure_states(tmp_path)
    assert read_job_states(tmp_path) == ["done", "cancelled"]


@pytest.mark.parametrize(
    ("job_status", "message"), [("Failed", "the fridge warmed up"), ("Cancelled", "was cancelled")]
)
def test_failed_job_alone_is_resubmitted_and_both_attempts_are_billed(server, tmp_path, two_jobs, job_status, message):
    server.next_job_statuses = [job_status]
    with pytest.raises(QclError, match=f"job0 .*{message}"):
        measure_states(tmp_path)
    assert read_job_states(tmp_path) == [job_status.lower(), "done"]
    with pytest.raises(OverBudget, match=r"4\.0 of the budget of 5"):
        measure_states(tmp_path, max_qpu_seconds=5)
    measure_states(tmp_path)
    assert len(server.jobs) == 3 and Ledger(tmp_path).committed_seconds == 6


def test_deleted_result_is_downloaded_again_unless_the_job_is_deleted(server, tmp_path):
    first = measure_states(tmp_path)
    next(tmp_path.glob("results/*")).unlink()
    np.testing.assert_array_equal(measure_states(tmp_path), first)
    assert server.requests.count(SUBMIT) == 1
    next(tmp_path.glob("results/*")).unlink()
    server.jobs.clear()
    with pytest.raises(QclError, match="no longer has it"):
        measure_states(tmp_path)


@pytest.mark.parametrize("length", [0, 100])
def test_truncated_result_is_downloaded_again(length, server, tmp_path):
    first, path = measure_states(tmp_path), next(tmp_path.glob("results/*"))
    path.write_bytes(path.read_bytes()[:length])
    np.testing.assert_array_equal(measure_states(tmp_path), first)
    assert server.requests.count(SUBMIT) == 1


def test_request_submits_all_jobs_before_waiting(server, tmp_path, two_jobs, monkeypatch):
    server.next_job_statuses, observed_states = ["Queued", "Running"], []
    monkeypatch.setattr(
        ibm_jobs,
        "sleep_with_backoff",
        lambda since: (observed_states.append(read_job_states(tmp_path)), server.complete_jobs()),
    )
    measure_states(tmp_path)
    assert observed_states == [["queued", "running"]]


def test_request_over_budget_submits_no_job(server, tmp_path, two_jobs):
    with pytest.raises(OverBudget, match="about 6 QPU seconds"):
        measure_states(tmp_path, max_qpu_seconds=4)
    assert not server.jobs


def test_reported_usage_is_checked_before_each_job_and_corrects_the_estimate(server, tmp_path):
    server.seconds_per_job = 9
    engine = make_ibm_engine(tmp_path, max_qpu_seconds=17)
    engine.expectations(STATES[:2], THETA)
    with pytest.raises(OverBudget, match=r"need about 9 QPU seconds, but 9\.0 of the budget of 17"):
        engine.expectations(STATES[2:], THETA)
    engine = make_ibm_engine(tmp_path, max_qpu_seconds=18)
    engine.expectations(STATES[:2], THETA)
    engine.expectations(STATES[2:], THETA)
    assert [job.request["cost"] for job in server.jobs] == [17, 9]
    assert len(server.jobs) == 2


def test_pending_usage_reserves_the_cost_cap(server, tmp_path):
    server.usage_status, server.seconds_per_job = "pending", 0.5
    engine = make_ibm_engine(tmp_path, max_qpu_seconds=5)
    engine.expectations(STATES, THETA)
    with pytest.raises(OverBudget):
        engine.expectations(STATES, THETA + 1)
    server.usage_status = "complete"
    engine.expectations(STATES, THETA + 1)
    assert Ledger(tmp_path).committed_seconds == 1


@pytest.mark.parametrize("usage", [{"usage_limit_reached": True}, {"usage_consumed_seconds": 598}])
def test_exhausted_quota_submits_nothing(server, tmp_path, usage):
    server.usage |= usage
    with pytest.raises(QclError, match=r"allowance of instance mine has [02] QPU seconds left"):
        measure_states(tmp_path)
    assert not server.jobs


def test_submission_rate_is_limited_to_five_jobs_per_minute(server, tmp_path, monkeypatch):
    monkeypatch.setattr(ibm_submission, "WINDOW_SECONDS", 61)
    pauses = []
    monkeypatch.setattr(ibm_submission.time, "sleep", lambda seconds: pauses.append((len(server.jobs), seconds)))
    engine = make_ibm_engine(tmp_path, shots=1)
    for _ in range(6):
        engine.expectations(STATES[:1], THETA)
    ((job_count, seconds),) = pauses
    assert job_count == 5 and server.jobs[-1].arrived + seconds >= server.jobs[0].arrived + 60


def test_unknown_device_error_lists_available_devices(server, tmp_path):
    with pytest.raises(UsageError, match=r"ibm_kyoto is unknown, retired.*available: ibm_fez, ibm_manila"):
        measure_states(tmp_path, device="ibm_kyoto")


def test_retired_device_queued_job_is_still_collected(server, tmp_path):
    server.next_job_statuses = ["Queued"]
    with pytest.raises(JobsPending):
        measure_states(tmp_path, wait=False)
    server.complete_jobs()
    server.instances["mine"] = ("free", [])
    assert measure_states(tmp_path).shape == (4, 2)


def test_paid_instance_is_used_only_when_named(server, tmp_path, monkeypatch):
    server.instances = {"lab": ("paygo", ["ibm_manila"])}
    monkeypatch.setenv("QISKIT_IBM_INSTANCE", format_crn("lab"))
    with pytest.raises(UsageError, match=r"only paid instances: lab \(pay-as-you-go\)"):
        measure_states(tmp_path)
    server.instances["mine"] = ("free", ["ibm_fez"])
    with pytest.raises(UsageError, match="not on this account's free instances"):
        measure_states(tmp_path)
    with pytest.raises(UsageError, match="no instance is named lob"):
        measure_states(tmp_path, instance="lob")
    assert not server.jobs
    server.instances["mine"] = ("free", ["ibm_manila"])
    measure_states(tmp_path / "free")
    measure_states(tmp_path / "paid", instance="lab")
    assert [job.instance for job in server.jobs] == ["mine", "lab"]


def test_saved_account_is_used_without_environment_variables(server, tmp_path, monkeypatch):
    monkeypatch.delenv("QISKIT_IBM_TOKEN")
    with pytest.raises(QclError, match="no IBM Quantum account"):
        measure_states(tmp_path)
    QiskitRuntimeService.save_account(TOKEN, url=server.build_environment(tmp_path)["QISKIT_IBM_URL"])
    assert measure_states(tmp_path).shape == (4, 2)


@pytest.mark.parametrize(("key", "message"), [("wrong-key", "rejected the API key"), (f'"{TOKEN}"', "quotes")])
def test_invalid_api_key_is_reported_and_redacted(server, tmp_path, monkeypatch, key, message):
    monkeypatch.setenv("QISKIT_IBM_TOKEN", key)
    with pytest.raises(QclError, match=message) as failure:
        measure_states(tmp_path)
    assert key not in str(failure.value)


def test_batch_mode_opens_one_batch_per_request(server, tmp_path, two_jobs):
    engine = make_ibm_engine(tmp_path, mode="batch")
    engine.expectations(STATES, THETA)
    engine.expectations(STATES, THETA)
    assert [job.request["session_id"] for job in server.jobs] == ["0", "0", "1", "1"]
    assert [(batch["mode"], batch["accepting_jobs"]) for batch in server.sessions] == [("batch", False)] * 2


def test_session_mode_spans_requests_and_bills_idle_time(server, tmp_path):
    with pytest.raises(UsageError, match="Open plan has no sessions"):
        measure_states(tmp_path, mode="session")
    server.instances["lab"] = ("paygo", ["ibm_manila"])
    engine = make_ibm_engine(tmp_path, mode="session", instance="lab", max_qpu_seconds=50)
    engine.expectations(STATES, THETA)
    engine.expectations(STATES, THETA)
    server.session_seconds = 49
    with pytest.raises(OverBudget, match=r"49\.0 of the budget"):
        engine.expectations(STATES, THETA)
    (session,) = server.sessions
    assert (session["mode"], session["max_ttl"], session["accepting_jobs"]) == ("dedicated", 50, False)


@pytest.mark.parametrize(("text", "message"), [(json.dumps({"format": 3}), "has format 3"), ("{", "is damaged")])
def test_unreadable_ledger_raises_before_any_request(server, tmp_path, text, message):
    (tmp_path / "ledger.json").write_text(text)
    with pytest.raises(DataError, match=message):
        measure_states(tmp_path)
    assert not server.requests
