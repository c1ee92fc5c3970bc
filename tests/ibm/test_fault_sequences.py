"""Random sequences of faults and commands, after each of which the billing invariants must hold.

`QCL_FAULT_SEQUENCES=500 pytest tests/ibm/test_fault_sequences.py` runs more of them.
"""

import os
import random
import shutil
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pytest
from click.testing import CliRunner
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_qcl_cli.main import qcl as command

from qiskit_qcl.errors import QclError
from qiskit_qcl.providers.ibm import jobs, submission
from qiskit_qcl.providers.ibm.service import Account
from qiskit_qcl.providers.ibm.submission import JobRequest, Submitter
from qiskit_qcl.providers.ledger import Ledger
from qiskit_qcl.settings.values import Settings
from tests.ibm.server import UNFINISHED, Fault

SUBMIT, JOB = "POST /jobs", r"GET /jobs/job\d+"
# Two requests, by the numbers of their jobs.
REQUESTS = [[0, 1], [2]]
STEP_COUNT = 6


def build_job_request(number):
    """Return a request for one shot of a circuit whose only angle is `number`."""
    circuit = QuantumCircuit(5, 1)
    circuit.rz(Parameter("number"), 0)
    circuit.measure(0, 0)
    return JobRequest(f"work-{number}", circuit, partial(np.full, (1, 1, 1), float(number)), 1, 2.5, 1)


def get_job_number(job):
    return int(job.program.items[0].circuit_arguments.item())


def sample_job_parity(item, shots, simulator):
    """Replace the simulation with an outcome that equals the parity of the job's number."""
    return {"c": np.full((1, shots, 1), int(item.circuit_arguments.item()) % 2 == 1)}


class FaultSequence:
    """Random commands of one user on one ledger, while the service fails at random."""

    def __init__(self, server, directory, seed):
        self.server, self.directory, self.random = server, directory, random.Random(seed)
        self.budget, self.private = self.random.choice([9, 14.5, 30, 120]), self.random.random() < 0.3
        self.mode = self.random.choice(["job", "job", "batch"])
        self.explicitly_resent_ids = set()
        directory.mkdir()

    def run_next_command(self):
        server, choose = self.server, self.random.choice
        server.lists_new_jobs, server.usage_status = choose([True, False]), choose(["complete", "complete", "pending"])
        server.next_job_statuses = [choose(["Completed", "Completed", "Queued", "Running", "Failed"]) for _ in range(9)]
        server.seconds_per_job, server.results_not_ready = choose([2, 2, 3, 7]), choose([0, 0, 0, 2, 6])
        rerun = partial(self.submit_requests, wait=choose([True, False]), resend=self.random.random() < 0.2)
        action = choose(
            [rerun] * 7 + [partial(self.invoke_jobs_command, name) for name in ("list", "collect", "wait", "cancel")]
        )
        kind = choose(["none", "5xx before", "5xx after", "5xx after", "429", "reads", "kill", "kill"])
        status, times = choose([500, 502, 504, None]), choose([1, 1, 3, 9])
        server.faults = {
            "5xx before": [Fault(SUBMIT, status, times)],
            "5xx after": [Fault(SUBMIT, status, times, accepted=True)],
            "429": [Fault(SUBMIT, 429, times)],
            "reads": [Fault(choose(["GET /jobs", JOB, JOB + "/results", JOB + "/metrics"]), status, times)],
        }.get(kind, [])
        self.run_until_killed(action) if kind == "kill" else action()
        server.faults = []
        choose([lambda: None, lambda: None, server.complete_jobs, self.make_jobs_listed, self.advance_one_hour])()

    def submit_requests(self, *, wait, resend):
        settings = Settings(
            device="ibm_manila", shots=1, max_qpu_seconds=self.budget, mode=self.mode, private=self.private, wait=wait,
            resend=resend,
        )  # fmt: skip
        submitter, job_count = Submitter(Ledger(self.directory), settings), len(self.server.jobs)
        with suppress(QclError):
            for request in REQUESTS:
                submitter.run([build_job_request(number) for number in request])
        if resend:
            self.explicitly_resent_ids |= {job.id for job in self.server.jobs[job_count:]}

    def invoke_jobs_command(self, action):
        CliRunner().invoke(command, ["jobs", action, str(self.directory)], catch_exceptions=False)

    def run_until_killed(self, action):
        """Run `action` and emulate SIGKILL at a random request: later writes and requests have no effect."""
        snapshot_directory = self.directory.with_name("frozen")
        route = self.random.choice([SUBMIT, SUBMIT, SUBMIT, "GET /jobs", JOB, JOB + "/results", JOB + "/metrics"])
        # No client can save a private result that is sent to a dead process.
        accepted = self.random.random() < 0.7 and not (self.private and route.endswith("results"))

        def simulate_kill():
            shutil.copytree(self.directory, snapshot_directory)
            self.server.faults = [Fault(".*", 400, times=10**6)]

        self.server.faults = [Fault(route, 400, accepted=accepted, action=simulate_kill)]
        action()
        if snapshot_directory.exists():
            shutil.rmtree(self.directory)
            snapshot_directory.rename(self.directory)

    def make_jobs_listed(self):
        for job in self.server.jobs:
            job.listed = True

    def advance_one_hour(self):
        self.make_jobs_listed()
        ledger = Ledger(self.directory)
        for entry in ledger.entries:
            entry.sent_at -= jobs.ABSENT_SECONDS + 1
        ledger.save()

    def find_duplicate_jobs(self, job):
        """Return the IDs of other jobs with the same work as `job` that are unfinished or completed."""
        duplicates = [
            other for other in self.server.jobs if other is not job and get_job_number(other) == get_job_number(job)
        ]
        return [other.id for other in duplicates if other.status in (*UNFINISHED, "Completed")]

    def sum_reserved_seconds(self):
        """Return the cost caps of the unfinished jobs plus the billed seconds of the others."""
        return sum(job.request["cost"] if job.used is None else job.used for job in self.server.jobs)

    def clear_faults(self):
        server = self.server
        server.next_job_statuses, server.usage_status, server.results_not_ready = [], "complete", 0
        server.lists_new_jobs, server.seconds_per_job = True, 2
        self.advance_one_hour()
        self.invoke_jobs_command("wait")


@pytest.mark.parametrize("seed", range(int(os.environ.get("QCL_FAULT_SEQUENCES", "20"))))
def test_submitter_under_random_faults_keeps_billing_invariants(server, tmp_path, monkeypatch, seed):
    sequence, duplicates_by_job, budget_excesses = FaultSequence(server, tmp_path / "ledger", seed), {}, []
    route_request = server.route_request

    def route_and_record(route, *rest):
        """Record duplicates and the budget excess at each accepted submission, counting the new job at its cap."""
        server.bill_jobs()
        job_count, exposure = len(server.jobs), sequence.sum_reserved_seconds()
        response = route_request(route, *rest)
        for job in server.jobs[job_count:]:
            duplicates_by_job[job.id] = sequence.find_duplicate_jobs(job)
            budget_excesses.append(exposure + job.request["cost"] - sequence.budget)
        return response

    def complete_jobs_unless_killed(since):
        if not any(fault.route == ".*" for fault in server.faults):
            server.complete_jobs()

    monkeypatch.setattr(server, "route_request", route_and_record)
    monkeypatch.setattr(server, "_sample_item", sample_job_parity)
    monkeypatch.setattr(jobs, "sleep_with_backoff", complete_jobs_unless_killed)
    # Signing in anew for each command would take most of the time.
    monkeypatch.setattr(jobs, "Account", cache(Account))
    monkeypatch.setattr(submission, "WINDOW_SECONDS", 0)
    for _ in range(STEP_COUNT):
        sequence.run_next_command()
        tags = {entry.tag for entry in Ledger(sequence.directory).entries if entry.state != "lost"}
        assert all(tags.intersection(job.request["tags"]) for job in server.jobs)
    assert max(budget_excesses, default=0) <= 0 and sequence.sum_reserved_seconds() <= sequence.budget

    sequence.clear_faults()
    ledger = Ledger(sequence.directory)
    assert sorted(entry.job_id for entry in ledger.entries if entry.job_id) == sorted(job.id for job in server.jobs)
    assert ledger.reserved_seconds == ledger.committed_seconds == sequence.sum_reserved_seconds()
    assert all(
        ledger.is_done(build_job_request(get_job_number(job)).key) for job in server.jobs if job.status == "Completed"
    )

    sequence.budget += 100
    sequence.submit_requests(wait=True, resend=False)
    assert [ledger.outcomes(build_job_request(number).key).item() for number in range(3)] == [0, 1, 0]
    assert not [
        job for job, duplicates in duplicates_by_job.items() if duplicates and job not in sequence.explicitly_resent_ids
    ]
