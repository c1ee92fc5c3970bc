"""Compatibility with what version 0.1.0 stored, through the CLI and documented names. See format-1/README.md."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from qiskit_qcl_cli.main import qcl as command
from sklearn.datasets import load_iris

import qiskit_qcl as qcl
from tests.ibm.server import Job

STORED = Path(__file__).with_name("format-1")
EXPECTED = json.loads((STORED / "expected.json").read_text())
FINISHED = EXPECTED["finished"]
# Commands take one run of a comparison.
FINISHED["comparison"]["folder"] = "comparison/replay"
ONE_TASK = [name for name, run in FINISHED.items() if len(run["accuracy_matrix"]) == 1]
# A record stores neither the run that it started from nor the consent to submit jobs.
NOT_RECORDED = {
    "fine-tuned": "--from plain",
    "interrupted-on-ibm": "--from device --backend ibm --max-qpu-seconds 100",
}


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch, blank_plots):
    """Run each test in a copy of the stored directory."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))


@pytest.fixture
def jobs(server):
    """Return the server's job list, initialised with the six completed jobs of the stored ledgers."""
    # The expected results are those of a server with symmetric readout errors.
    server.biased_readout = False
    for job in json.loads(Path("jobs-at-ibm.json").read_text()):
        server.jobs.append(Job(job["id"], job["request"], job["instance"], "Completed", reply=job["reply"]))
    return server.jobs


def invoke_json(line):
    arguments = shlex.split(line.removeprefix("qcl "))
    result = CliRunner().invoke(command, [*arguments, "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def build_config_command(line, run_directory):
    """Return the command `line` with its options replaced by the run's record as a config file."""
    unrecorded_options = NOT_RECORDED.get(run_directory, "")
    return f"{line.split()[1]} --config {run_directory}/run.json --out {run_directory} {unrecorded_options}"


def get_checkpoint_mtimes():
    """Return each checkpoint's modification time. Any training changes or adds an entry."""
    return {path: path.stat().st_mtime_ns for path in Path().rglob("checkpoint.npz")}


def assert_predicts_as(run_directory, expected):
    for task, rows in enumerate(expected["probabilities"], 1):
        predictions = invoke_json(f"predict {run_directory} {expected['inputs']} --task {task}")["predictions"]
        assert [prediction["probabilities"] for prediction in predictions] == [
            pytest.approx(row, abs=1e-7) for row in rows
        ]


@pytest.mark.parametrize("name", FINISHED)
def test_stored_run_loads_predicts_and_evaluates_unchanged(name):
    expected = FINISHED[name]
    assert qcl.load_run(expected["folder"]).accuracy_matrix.tolist() == expected["accuracy_matrix"]
    assert_predicts_as(expected["folder"], expected)
    assert invoke_json(f"evaluate {expected['folder']}")["task_accuracies"] == expected["accuracy_matrix"][-1]


@pytest.mark.parametrize("name", FINISHED)
def test_stored_run_without_data_files_predicts_and_evaluates(name):
    expected = FINISHED[name]
    for path in [*Path().glob("digits-*.npz"), Path("iris.csv"), Path("mine.qpy")]:
        path.unlink()
    assert_predicts_as(expected["folder"], expected)
    assert invoke_json(f"evaluate {expected['folder']}")["task_accuracies"] == expected["accuracy_matrix"][-1]


@pytest.mark.parametrize("recorded", [False, True], ids=["command", "record"])
@pytest.mark.parametrize("name", FINISHED)
def test_stored_run_is_reused_without_training(name, recorded):
    expected, before = FINISHED[name], get_checkpoint_mtimes()
    run_directory = expected["folder"]
    results = invoke_json(build_config_command(expected["command"], run_directory) if recorded else expected["command"])
    assert (Path(results["run"]), results["accuracy_matrix"]) == (Path(run_directory), expected["accuracy_matrix"])
    assert get_checkpoint_mtimes() == before


@pytest.mark.parametrize("name", ONE_TASK)
def test_fine_tuning_starts_from_the_stored_model(name):
    expected = FINISHED[name]
    invoke_json(f"train --from {expected['folder']} --steps 0 --out unchanged")
    assert_predicts_as("unchanged", expected)
    invoke_json(f"train --from {expected['folder']} --steps 1 --learning-rate 0.001 --out tuned")
    parameter_changes = np.abs(qcl.load_run("tuned").parameters - qcl.load_run(expected["folder"]).parameters)
    # The size of Adam's first step equals the learning rate.
    assert parameter_changes.max() == pytest.approx(0.001, rel=0.01)


@pytest.mark.parametrize("name", FINISHED)
def test_stored_run_learns_another_task(name):
    expected = FINISHED[name]
    task = "iris-more.csv" if name == "table" else "digits-09.npz"
    matrix = np.array(
        invoke_json(f"continual --from {expected['folder']} --task {task} --steps 3 --out more")["accuracy_matrix"]
    )
    assert matrix[:-1, :-1].tolist() == expected["accuracy_matrix"]
    old, new = qcl.load_run(expected["folder"]).parameters, qcl.load_run("more").parameters
    assert 0 < np.abs(new[: len(old)] - old).max() < 0.2


@pytest.mark.parametrize("recorded", [False, True], ids=["command", "record"])
def test_interrupted_run_finishes_with_the_pinned_result(recorded):
    expected = EXPECTED["interrupted"]
    # Starting over would reach the same result too, but would lose this mark on the last stored step.
    with np.load("interrupted/checkpoint.npz") as archive:
        arrays = dict(archive)
    arrays["losses"][-1] = 1234
    np.savez("interrupted/checkpoint.npz", **arrays)

    results = invoke_json(build_config_command(expected["command"], "interrupted") if recorded else expected["command"])
    assert results["accuracy_matrix"] == expected["accuracy_matrix"]
    assert_predicts_as("interrupted", expected)
    assert 1234 in qcl.load_run("interrupted").history["loss"].tolist()


@pytest.mark.parametrize("recorded", [False, True], ids=["command", "record"])
def test_interrupted_ibm_training_submits_only_the_missing_job(jobs, recorded):
    expected = EXPECTED["ibm"]["training"]
    line = build_config_command(expected["command"], "interrupted-on-ibm") if recorded else expected["command"]
    first = invoke_json(line)
    for results in (first, invoke_json(line)):
        assert len(jobs) == 7
        assert (results["job_ids"], results["qpu_seconds"]) == (expected["job_ids"], expected["qpu_seconds"])
        # The missing job is the test evaluation, whose shots are sampled again.
        assert results["test_accuracy"] == first["test_accuracy"]
    np.testing.assert_allclose(qcl.load_run("interrupted-on-ibm").parameters, expected["parameters"], atol=1e-9)


def assert_evaluates_as(expected):
    results = invoke_json(expected["command"])
    assert (results["job_ids"], results["qpu_seconds"]) == (expected["job_ids"], expected["qpu_seconds"])
    assert results["test_accuracy"] == expected["test_accuracy"]
    assert results["signal_retained"] == pytest.approx(expected["signal_retained"])


def get_job_states(line):
    return {job["job_id"]: job["state"] for job in invoke_json(line)["jobs"]}


def test_finished_evaluation_sends_no_request(server):
    assert_evaluates_as(EXPECTED["ibm"]["finished"])
    assert not server.requests


def test_queued_evaluation_is_awaited_and_not_resubmitted(jobs):
    jobs[1].status = "Queued"
    assert invoke_json(EXPECTED["ibm"]["queued"]["command"])["pending"] == ["job1"]
    jobs[1].status = "Completed"
    assert_evaluates_as(EXPECTED["ibm"]["queued"])
    assert len(jobs) == 6


def test_jobs_collect_fetches_the_queued_job(server, jobs):
    assert get_job_states("jobs device") == {"job0": "done", "job1": "queued"}
    assert get_job_states("jobs collect device") == {"job0": "done", "job1": "done"}
    server.requests.clear()
    assert_evaluates_as(EXPECTED["ibm"]["queued"])
    assert not server.requests and len(jobs) == 6


def test_saved_classifier_predicts_its_original_labels():
    expected, classifier = EXPECTED["classifier"], qcl.QuantumClassifier.load("classifier")
    for task, dtype in ((1, bool), (2, np.int64)):
        labels = classifier.predict(expected["inputs"], task=task)
        assert (labels.dtype, labels.tolist()) == (dtype, expected["labels"][task - 1])
        probabilities = classifier.predict_proba(expected["inputs"], task=task)
        np.testing.assert_allclose(probabilities, expected["probabilities"][task - 1], atol=1e-7)
    x, y = load_iris(return_X_y=True)
    scores = [classifier.score(x[y < 2], y[y < 2] == 1, task=1), classifier.score(x[y > 0], 2 * y[y > 0] - 3, task=2)]
    assert scores == expected["scores"]


def test_saved_classifier_learns_another_task():
    x, y = load_iris(return_X_y=True)
    names = np.array(["setosa", "versicolor", "virginica"])[y]
    qcl.QuantumClassifier.load("classifier").learn_task(x[y != 1], names[y != 1]).save("more")
    classifier = qcl.QuantumClassifier.load("more")
    assert classifier.score(x[y != 1], names[y != 1]) > 0.95
    assert [classifier.predict(x[:1], task=task).dtype for task in (1, 2)] == [bool, np.int64]


def test_device_run_keeps_averaged_readout_until_device_is_given_again():
    def predict_images(options):
        return invoke_json(f"predict device images.npy --shots none {options}")["predictions"]

    assert (
        predict_images("")
        == predict_images("--device fake_manila --averaged-readout")
        != predict_images("--device fake_manila")
    )


@pytest.mark.parametrize("extra_options", ["--seed 0", "--out elsewhere", "--loader shallow --no-twirling"])
@pytest.mark.parametrize("evaluation_name", ["finished", "queued"])
def test_evaluation_with_equivalent_options_is_matched_by_its_requests(jobs, evaluation_name, extra_options):
    expected = EXPECTED["ibm"][evaluation_name]
    assert_evaluates_as(expected | {"command": f"{expected['command']} {extra_options}"})
    assert len(jobs) == 6
