"""Estimated and billed usage of jobs and sessions."""

import time

import pytest

import qiskit_qcl as qcl
from qiskit_qcl.errors import OverBudget, QclError
from qiskit_qcl.providers.ibm import submission
from qiskit_qcl.providers.ledger import Ledger
from tests.ibm.commands import BUDGET, ON_IBM, invoke_cli, invoke_json
from tests.ibm.small import STATES, THETA, make_ibm_engine


def test_estimate_equals_ibm_formula_plus_reset_time(server, tmp_path):
    server.price_factor = 1
    make_ibm_engine(tmp_path, shots=1000).expectations(STATES, THETA)
    (entry,) = Ledger(tmp_path).entries
    assert entry.estimated_seconds == pytest.approx(entry.used_seconds + entry.executions * 5.5147e-6, abs=1e-4)


def test_job_overrun_is_terminated_at_the_budget(server, tmp_path):
    server.price_factor = 10
    with pytest.raises(QclError, match="TOO LONG"):
        make_ibm_engine(tmp_path, max_qpu_seconds=7).expectations(STATES, THETA)
    assert Ledger(tmp_path).committed_seconds == 7
    with pytest.raises(OverBudget, match="need about 8 QPU seconds"):
        make_ibm_engine(tmp_path, max_qpu_seconds=14).expectations(STATES, THETA)
    assert len(server.jobs) == 1


def test_ledger_usage_counts_successful_jobs_and_reports_finality(server, tmp_path):
    server.next_job_statuses, server.usage_status = ["Failed"], "pending"
    with pytest.raises(QclError, match="fridge"):
        make_ibm_engine(tmp_path).expectations(STATES, THETA)
    make_ibm_engine(tmp_path).expectations(STATES, THETA)
    ledger = Ledger(tmp_path)
    keys, estimate = [ledger.entries[0].key], ledger.entries[1].estimated_seconds
    assert vars(ledger.usage(keys)) == {
        "estimated_seconds": estimate, "billed_seconds": None, "resource_units": None, "final": False
    }  # fmt: skip
    assert ledger.reserved_seconds == sum(job.request["cost"] for job in server.jobs) > ledger.committed_seconds
    server.usage_status = "complete"
    invoke_cli("jobs", "collect", tmp_path)
    assert list(vars(Ledger(tmp_path).usage(keys)).values()) == [estimate, 2, 6, True]
    assert not Ledger(tmp_path).usage([*keys, "unsent"]).final


@pytest.fixture
def in_units(server):
    server.reports, server.usage = {"units"}, {"usage_limit_ru": 100, "usage_consumed_ru": 0}


def test_usage_in_resource_units_is_recorded_without_seconds(server, in_units, run):
    arguments = ("evaluate", run, *ON_IBM)
    plan = invoke_json(*arguments, "--dry-run")
    assert (plan["allowance"], plan["allowance_units"], plan["resource_units"]) == (None, 100, None)
    result = invoke_cli(*arguments, *BUDGET)
    assert (
        "100 resource units left" in result.stderr and "estimated QPU seconds: 4.1 (6 resource units)" in result.stdout
    )
    (job,) = invoke_json("jobs", run)["jobs"]
    assert (job["used_seconds"], job["resource_units"], job["settled"]) == (None, 6, True)


def test_resource_unit_budget_is_enforced_once_the_rate_is_known(server, in_units, tmp_path):
    engine = make_ibm_engine(tmp_path, max_resource_units=16)
    engine.expectations(STATES, THETA)
    engine.expectations(STATES, THETA)
    with pytest.raises(OverBudget, match=r"resource units, but 12\.0 of the budget of 16.*max_resource_units"):
        engine.expectations(STATES, THETA)
    assert len(server.jobs) == 2


def test_resource_unit_rate_unknown_submits_one_job_first(server, in_units, tmp_path, monkeypatch):
    monkeypatch.setattr("qiskit_qcl.providers.ibm.limits.MAX_EXECUTIONS", 2 * 1024)
    server.next_job_statuses = ["Queued"]
    with pytest.raises(OverBudget, match="no rate"):
        make_ibm_engine(tmp_path, max_resource_units=0.5).expectations(STATES, THETA)
    with pytest.raises(qcl.JobsPending):
        make_ibm_engine(tmp_path, max_resource_units=50, wait=False).expectations(STATES, THETA)
    assert len(server.jobs) == 1


@pytest.mark.parametrize(
    ("consumed_units", "seconds"), [(99.999, None), (95, 10)], ids=["no rate", "the instance's rate"]
)
def test_resource_unit_quota_nearly_exhausted_submits_nothing(server, in_units, tmp_path, consumed_units, seconds):
    server.usage |= {"usage_consumed_ru": consumed_units} | ({"usage_consumed_seconds": seconds} if seconds else {})
    with pytest.raises(QclError, match=f"has {100 - consumed_units:g} resource units left"):
        make_ibm_engine(tmp_path).expectations(STATES, THETA)
    assert not server.jobs


def test_shorter_rep_delay_lowers_planned_and_billed_seconds(server, run):
    server.price_factor, arguments = 1, ("evaluate", run, *ON_IBM, *BUDGET)
    default_seconds, short_delay_seconds = (
        invoke_json(*arguments, *extra_arguments, "--dry-run")["qpu_seconds"]
        for extra_arguments in ([], ["--rep-delay", 50e-6])
    )
    assert default_seconds - short_delay_seconds == pytest.approx(8 * 1024 * 200e-6)
    assert invoke_json(*arguments, "--rep-delay", 50e-6)["qpu_seconds"] == pytest.approx(short_delay_seconds, abs=0.05)
    assert "from 0 to 0.0005 seconds, not 100" in invoke_cli(*arguments, "--rep-delay", 100, status=2).stderr
    assert len(server.jobs) == 1


def test_session_plan_uses_wall_clock_time(server, run, tmp_path, monkeypatch):
    server.instances["lab"], server.price_factor, slept_seconds = ("paygo", ["ibm_manila"]), 1, [0.0]

    class FakeClock:
        """A replacement for `time` whose `sleep` advances the server's and the submitter's clock without blocking."""

        monotonic = time.monotonic

        def time():
            return time.time() + slept_seconds[0]

        def sleep(seconds):
            slept_seconds[0] += seconds

    monkeypatch.setattr(submission, "time", FakeClock)
    monkeypatch.setattr(submission, "WINDOW_SECONDS", 61)
    server.clock = FakeClock.time
    arguments = ("train", "--from", run, *ON_IBM, "--steps", 5, "--batch-size", 1, "--gradient", "spsa", "--shots", 8)
    arguments = (*arguments, "--instance", "lab", "--out", tmp_path / "tuned")
    job_mode_plan, plan = (
        invoke_json(*arguments, "--dry-run"),
        invoke_json(*arguments, "--mode", "session", "--dry-run"),
    )
    assert (
        plan["jobs"] == 11 and job_mode_plan["qpu_seconds"] < 23 and plan["qpu_seconds"] == pytest.approx(124, abs=0.1)
    )
    assert "nothing was sent" in invoke_cli(*arguments, "--mode", "session", "--max-qpu-seconds", 60, status=1).stderr
    billed = invoke_json(*arguments, "--mode", "session", *BUDGET)["qpu_seconds"]
    assert plan["qpu_seconds"] - 0.1 < billed < 1.2 * plan["qpu_seconds"]


def test_open_session_without_elapsed_time_is_timed_from_its_start(server, tmp_path):
    server.instances["lab"], server.hides_open_sessions_time = ("paygo", ["ibm_manila"]), True
    engine = make_ibm_engine(tmp_path, mode="session", instance="lab", max_qpu_seconds=50)
    engine.expectations(STATES, THETA)
    server.session_seconds = 49
    with pytest.raises(OverBudget, match=r"49\.\d of the budget"):
        engine.expectations(STATES, THETA)


def test_resumed_run_closes_its_previous_session_first(server, tmp_path):
    server.instances["lab"] = ("paygo", ["ibm_manila"])
    killed = make_ibm_engine(tmp_path, mode="session", instance="lab", max_qpu_seconds=50)
    killed.expectations(STATES, THETA)
    server.session_seconds = 20
    resumed = make_ibm_engine(tmp_path, mode="session", instance="lab", max_qpu_seconds=50)
    resumed.expectations(STATES, THETA + 1)
    assert [(session["max_ttl"], session["accepting_jobs"]) for session in server.sessions] == [(50, False), (30, True)]
