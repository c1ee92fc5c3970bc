"""Random sequences of faults and `qcl train` or `qcl continual` commands on one paid run.

`QCL_FAULT_SEQUENCES=500 pytest tests/ibm/test_training_fault_sequences.py` runs more of them.
"""

import json
import os
import random
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from qiskit_qcl_cli.main import qcl as command

import qiskit_qcl as qcl
from qiskit_qcl.providers.ibm import jobs, service
from qiskit_qcl.providers.ledger import find_ledgers
from tests.ibm.commands import ON_IBM
from tests.ibm.server import UNFINISHED, Fault, use_original_calibration
from tests.ibm.test_devices import make_dead_coupler_edit, make_faulty_qubit_edit
from tests.ibm.test_failed_writes import UNLIMITED_FAILURES, FailingDisk

COMMAND_COUNT = 4
QUOTA_SECONDS = 600
SUBMIT, JOB = "POST /jobs", r"GET /jobs/job\d+"
WRITTEN_FILES = ["ledger.json", "checkpoint.npz", "run.json", "replies/*", "results/*", "failed-layouts.json"]
# Each leaves one of the two layouts in service.
DEVICE_FAILURES = [
    make_faulty_qubit_edit(0),
    make_faulty_qubit_edit(4),
    make_dead_coupler_edit((0, 1)),
    make_dead_coupler_edit((3, 4)),
]


def sample_random_bits(item, shots, simulator):
    """Replaces the server's simulation, which would take most of the time."""
    rng = np.random.default_rng(zlib.crc32(item.circuit_arguments.tobytes()))
    shape = (*item.circuit_arguments.shape[:-1], shots, item.circuit.num_clbits)
    return {item.circuit.cregs[0].name: rng.random(shape) < 0.5}


def invoke_command(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


class FaultSequence:
    """One user repeats one training command while the service, the device, the quota and the disk fail."""

    def __init__(self, server, disk, data, seed):
        self.server, self.disk, self.data, self.random = server, disk, data, random.Random(seed)
        choose = self.random.choice
        self.task_count = choose([1, 1, 2])
        self.budget = 34 if self.task_count == 2 else choose([14, 20])
        self.device_failure = choose(DEVICE_FAILURES)
        tasks = ["continual", "--task", data / "a.npz", "--task", data / "b.npz", "--strategy", "none"]
        self.arguments = [
            *(tasks if self.task_count == 2 else ["train", "--data", data / "a.npz"]),
            *ON_IBM, "--layers", 1, "--loader", "exact", "--no-scale", "--batch-size", 2, "--shots", 16,
            "--validation-size", 0, "--test-size", 2, "--max-qpu-seconds", self.budget,
            *choose([[], [], [], ["--steps", 2]]), *choose([[], [], ["--copies", 1]]), *choose([[], ["--private"]]),
        ]  # fmt: skip
        self.finished_parameters, self.checkpoint_step_count = None, 0
        self.holds_other_run = False

    def run_next_command(self):
        server, choose = self.server, self.random.choice
        server.seconds_per_job = choose([1, 2, 2, 3])
        server.next_job_statuses = [choose(["Completed"] * 8 + ["Queued", "Queued", "Failed"]) for _ in range(20)]
        seconds_left = choose([QUOTA_SECONDS] * 3 + [self.budget - 4, 9, 5, 0])
        server.usage["usage_consumed_seconds"] = QUOTA_SECONDS - seconds_left
        server.edit_properties = choose([server.edit_properties] * 4 + [self.device_failure, use_original_calibration])
        if self.random.random() < 0.1:
            qcl.train(self.data / "a.npz", steps=0, out="run", overwrite=True)
            self.holds_other_run = True
        options = [*choose([[], ["--overwrite"]]), *choose([[], ["--no-wait"]])]
        self.run_planned_command(options, choose(["run"] * 7 + ["other"]) if self.has_jobs() else "run", self.add_fault)
        choose(
            [server.complete_jobs, server.complete_jobs, lambda: invoke_command("jobs", "collect", "run"), lambda: None]
        )()

    def has_jobs(self):
        return bool(self.server.jobs)

    def add_fault(self):
        server, choose = self.server, self.random.choice
        result_route = f"GET /jobs/job{len(server.jobs) + choose([0, 1, 2])}/results"
        pattern, failure_count = choose(WRITTEN_FILES), choose([1, 6, UNLIMITED_FAILURES])

        def fail_device():
            server.edit_properties = self.device_failure

        def consume_quota():
            server.usage["usage_consumed_seconds"] = QUOTA_SECONDS - choose([0, 4, 8])

        match choose(["none", "write", "later write", "later write", "device", "device", "quota", "reply", "read"]):
            case "write":
                self.disk.fail_writes(pattern, failure_count)
            case "later write":
                server.faults = [Fault(result_route, 502, action=lambda: self.disk.fail_writes(pattern, failure_count))]
            case "device":
                server.faults = [Fault(result_route, 502, action=fail_device)]
            case "quota":
                server.faults = [Fault(result_route, 502, action=consume_quota)]
            case "reply":
                server.faults = [Fault(SUBMIT, 504, accepted=True)]
            case "read":
                server.faults = [Fault(choose([JOB, JOB + "/results", JOB + "/metrics"]), 500, times=9)]

    def run_planned_command(self, options, output_directory, add_fault):
        """Run the command, and check that it sends no more than its dry run states."""
        server = self.server
        arguments = [*self.arguments, *options, "--out", output_directory, "--json"]
        dry_run = invoke_command(*arguments, "--dry-run")
        plan = json.loads(dry_run.stdout) if dry_run.exit_code == 0 else {"jobs": 0, "executions": 0}
        job_count = len(server.jobs)
        add_fault()
        result = invoke_command(*arguments)
        server.faults = []
        self.disk.fail_writes("", 0)
        new_jobs = server.jobs[job_count:]
        assert len(new_jobs) <= plan["jobs"], result.output
        assert sum(job.executions for job in new_jobs) <= plan["executions"], result.output
        assert output_directory == "run" or not new_jobs
        if result.exit_code == 0 and "pending" not in json.loads(result.stdout):
            self.holds_other_run = False
        self.check_model()
        return result

    def check_model(self):
        """The paid model only ever gains steps, and a finished one never changes."""
        if self.holds_other_run or not Path("run/checkpoint.npz").exists():
            return
        with np.load("run/checkpoint.npz") as checkpoint:
            step_count, parameters = len(checkpoint["losses"]), checkpoint["parameters"]
        assert step_count >= self.checkpoint_step_count
        self.checkpoint_step_count = step_count
        if self.finished_parameters is not None:
            np.testing.assert_array_equal(parameters, self.finished_parameters)
        elif json.loads(Path("run/run.json").read_text())["results"]:
            self.finished_parameters = parameters

    def finish_without_faults(self):
        server = self.server
        server.next_job_statuses, server.seconds_per_job, server.usage["usage_consumed_seconds"] = [], 2, 0
        server.complete_jobs()
        invoke_command("jobs", "wait", "run")
        options = ["--overwrite"]
        if self.has_jobs():
            # Failed jobs are charged, and may have used up the budget.
            options += ["--max-qpu-seconds", self.budget + 40]
        result = self.run_planned_command(options, "run", lambda: None)
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize("seed", range(int(os.environ.get("QCL_FAULT_SEQUENCES", "8"))))
def test_paid_training_under_random_faults_keeps_its_guarantees(server, data, tmp_path, monkeypatch, blank_plots, seed):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(server, "_sample_item", sample_random_bits)
    monkeypatch.setattr(jobs, "sleep_with_backoff", lambda since: server.complete_jobs())
    # Signing in for each command, and forecasting its accuracy, would take much of the time.
    cached_account = cache(service.Account)
    monkeypatch.setattr("qiskit_qcl_cli.ibm.Account", cached_account)
    monkeypatch.setattr(jobs, "Account", cached_account)
    monkeypatch.setattr(service, "Account", cached_account)
    monkeypatch.setattr("qiskit_qcl_cli.ibm.simulate_forecast", lambda training: None)
    sequence = FaultSequence(server, FailingDisk(monkeypatch), data, seed)

    for _ in range(COMMAND_COUNT):
        sequence.run_next_command()
    assert sum(job.used or 0 for job in server.jobs) <= sequence.budget
    sequence.finish_without_faults()

    # Each request has a number and one job, so no work ran twice if the jobs with results have distinct numbers.
    (ledger,) = [ledger for ledger in find_ledgers(tmp_path) if ledger.entries]
    request_numbers = {entry.job_id: entry.key.partition("-")[0] for entry in ledger.entries}
    completed = [request_numbers[job.id] for job in server.jobs if job.status in ("Completed", *UNFINISHED)]
    assert len(completed) == len(set(completed))
    # Each of them also went into the model. A step on a budget is one job, and so is a cell of the accuracy matrix.
    run = qcl.load_run("run")
    jobs_per_step = 1 if run.settings.allocated else 2
    assert len(completed) == jobs_per_step * len(run.state.losses) + sequence.task_count**2
