"""Compatibility with the run directories, ledgers, job keys and JSON output of commit 7dc117b.

See format-2/README.md. These tests use only the `qcl` command, documented names and the loopback server, so that a
change to the package's internals requires no change here.
"""

import gzip
import json
import pickle
import re
import shlex
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from qiskit_qcl_cli.main import qcl as qcl_command
from sklearn.datasets import load_iris
from sklearn.exceptions import InconsistentVersionWarning

import qiskit_qcl as qcl
from tests.ibm.server import Job
from tests.released import format_2_calls
from tests.released.custom_strategy import Anchor

PINNED_DIRECTORY = Path(__file__).with_name("format-2")
EXPECTED = json.loads((PINNED_DIRECTORY / "expected.json").read_text())
JOB_KEY_CASES = json.loads((PINNED_DIRECTORY / "job-keys.json").read_text())
JSON_KEY_CASES = json.loads((PINNED_DIRECTORY / "json-keys.json").read_text())

FINISHED_RUNS = EXPECTED["finished"]
SINGLE_TASK_RUNS = [name for name, case in FINISHED_RUNS.items() if len(case["accuracy_matrix"]) == 1]
CUSTOM_STRATEGY_RUNS = ["custom-strategy", "custom-strategy-python-3.14"]
TABLE_RUNS = ["table", "angles"]
IMAGE_RUNS = [name for name in FINISHED_RUNS if name not in TABLE_RUNS]
PICKLED_CLASSIFIERS = ["classifier-one-task.pickle", "classifier-two-tasks.pickle"]

# Options whose resolved values determine the result of a training.
TRAINING_OPTIONS = [
    "model", "layers", "image_size", "loader", "copies", "steps", "batch_size", "optimizer", "learning_rate",
    "logit_scale", "shots", "gradient", "gradient_shots", "tested_samples", "seed",
]  # fmt: skip
TOLERANCE = 1e-7
LOSS_SENTINEL = 1234
TRAINED_SAMPLE_COUNT, UNSEEN_SAMPLE_COUNT = 20, 10


def copy_pinned_files(destination):
    """Copy the pinned files, and restore in each ledger the calibration that is stored only once."""
    shutil.copytree(PINNED_DIRECTORY, destination)
    for ledger_path in list(destination.rglob("ledger.json")):
        shutil.copytree(PINNED_DIRECTORY / "calibration", ledger_path.with_name("ibm_manila"), dirs_exist_ok=True)


@pytest.fixture(autouse=True)
def working_copy(tmp_path, monkeypatch, server, blank_plots):
    """Run each test in a copy of the pinned files. `server` also provides empty home and cache directories."""
    copy_pinned_files(tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")


def invoke_command(command_line):
    arguments = shlex.split(command_line.removeprefix("qcl "))
    return CliRunner().invoke(qcl_command, [*arguments, "--json"], catch_exceptions=False)


def run_command(command_line):
    """Run a command that must succeed, and return its JSON output."""
    result = invoke_command(command_line)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def repeat_training(case, run_directory):
    """Repeat the command or Python call that wrote `run_directory`, and return its results."""
    if "command" in case:
        return run_command(case["command"])
    train = getattr(format_2_calls, case["function"])
    return train(run_directory).results()


def repeat_measurement(case):
    """Repeat the evaluation or prediction that wrote a ledger, and return its results."""
    if "command" in case:
        return run_command(case["command"])
    evaluate = getattr(format_2_calls, case["function"])
    return evaluate(case["directory"])


def restore_server_jobs(server, run_directory):
    """Give `server` the jobs that the ledgers under `run_directory` submitted, all of them completed."""
    compressed_jobs = Path("server-jobs", f"{run_directory}.json.gz").read_bytes()
    for job in json.loads(gzip.decompress(compressed_jobs)):
        server.jobs.append(Job(job["id"], job["request"], job["instance"], "Completed", reply=job["reply"]))


def read_job_keys(directory):
    """Return the job keys of the only ledger under `directory`, in order of submission."""
    (ledger_path,) = Path(directory).rglob("ledger.json")
    return [job["key"] for job in json.loads(ledger_path.read_text())["jobs"]]


def read_training_options(run_directory):
    settings = json.loads(Path(run_directory, "run.json").read_text())["settings"]
    return {name: settings[name] for name in TRAINING_OPTIONS}


def get_training_options(run):
    return {name: getattr(run.settings, name) for name in TRAINING_OPTIONS}


def get_checkpoint_mtimes():
    """Return each checkpoint's modification time. Any training modifies a checkpoint or adds one."""
    return {path: path.stat().st_mtime_ns for path in Path().rglob("checkpoint.npz")}


def get_job_states(command_line):
    return {job["job_id"]: job["state"] for job in run_command(command_line)["jobs"]}


def get_shots_option(case):
    """Return the option that selects exact expectation values for a run with a device."""
    return "--shots none" if case["has_device"] else ""


def collect_key_paths(value, prefix=""):
    """Return the path of every key in a JSON value, such as `/predictions[]/label`."""
    paths = set()
    if isinstance(value, dict):
        for key, item in value.items():
            paths.add(f"{prefix}/{key}")
            paths |= collect_key_paths(item, f"{prefix}/{key}")
    elif isinstance(value, list):
        for item in value:
            paths |= collect_key_paths(item, f"{prefix}[]")
    return paths


def write_overlapping_data(source_path):
    """Write a data set whose test split has training samples of `source_path` and then unseen samples."""
    with np.load(source_path) as source:
        trained_x, trained_y = source["x_train"][:TRAINED_SAMPLE_COUNT], source["y_train"][:TRAINED_SAMPLE_COUNT]
        # Transposed images occur in no split of any pinned run.
        unseen_x, unseen_y = source["x_test"].transpose(0, 2, 1), source["y_test"]
    output_path = f"overlapping-{source_path}"
    np.savez(
        output_path,
        x_train=unseen_x[UNSEEN_SAMPLE_COUNT:],
        y_train=unseen_y[UNSEEN_SAMPLE_COUNT:],
        x_test=np.concatenate([trained_x, unseen_x[:UNSEEN_SAMPLE_COUNT]]),
        y_test=np.concatenate([trained_y, unseen_y[:UNSEEN_SAMPLE_COUNT]]),
    )
    return output_path


def assert_predictions_match(run_directory, case):
    for task_number, expected_rows in enumerate(case["probabilities"], 1):
        output = run_command(f"predict {run_directory} {case['inputs']} --task {task_number} {get_shots_option(case)}")
        for prediction, expected in zip(output["predictions"], expected_rows, strict=True):
            assert prediction["probabilities"] == pytest.approx(expected, abs=TOLERANCE)


def assert_measurement_matches(results, case):
    assert results["job_ids"] == case["job_ids"]
    assert results["qpu_seconds"] == case["qpu_seconds"]
    if "predictions" not in case:
        assert results["test_accuracy"] == case["test_accuracy"]
        assert results["signal_retained"] == pytest.approx(case["signal_retained"], abs=TOLERANCE)
        return
    for prediction, expected in zip(results["predictions"], case["predictions"], strict=True):
        assert prediction["input"] == expected["input"]
        assert prediction["label"] == expected["label"]
        assert prediction["probabilities"] == pytest.approx(expected["probabilities"], abs=TOLERANCE)


def assert_overlap_rejected(command_line):
    result = invoke_command(f"{command_line} --steps 1 --out rejected")
    assert result.exit_code != 0
    assert re.search("trained on|training (samples|set|split|data)", result.output), result.output
    assert not Path("rejected/checkpoint.npz").exists()


# Finished runs


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_finished_run_opened_has_pinned_model_and_results(name):
    case = FINISHED_RUNS[name]
    run_directory = case["directory"]
    stored_options = read_training_options(run_directory)
    stored_history = pd.read_csv(Path(run_directory, "history.csv"))

    run = qcl.load_run(run_directory)

    assert run.parameters.tolist() == case["parameters"]
    assert run.accuracy_matrix.tolist() == case["accuracy_matrix"]
    assert get_training_options(run) == stored_options
    np.testing.assert_allclose(run.history["loss"].astype(float), stored_history["loss"], atol=TOLERANCE)
    assert_predictions_match(run_directory, case)
    evaluation = run_command(f"evaluate {run_directory} {get_shots_option(case)}")
    assert evaluation["task_accuracies"] == case["task_accuracies"]


def test_predict_without_data_files_returns_pinned_probabilities():
    for path in [*Path().glob("digits-*.npz"), Path("wine.csv"), Path("circuit.qpy")]:
        path.unlink()
    for name in ["plain", "table", "custom-circuit", "sketch"]:
        assert_predictions_match(name, FINISHED_RUNS[name])


def test_evaluate_without_data_file_uses_kept_samples():
    Path("digits-28.npz").unlink()
    evaluation = run_command("evaluate keep-samples")
    assert evaluation["task_accuracies"] == FINISHED_RUNS["keep-samples"]["task_accuracies"]


@pytest.mark.parametrize("name", [name for name in FINISHED_RUNS if name != "comparison-none"])
def test_training_repeated_returns_stored_run(server, name):
    case = FINISHED_RUNS[name]
    checkpoint_mtimes = get_checkpoint_mtimes()

    results = repeat_training(case, case["directory"])

    assert results["accuracy_matrix"] == case["accuracy_matrix"]
    assert get_checkpoint_mtimes() == checkpoint_mtimes
    assert server.jobs == []


def test_paid_training_repeated_reports_stored_usage(server):
    case = FINISHED_RUNS["paid"]
    results = run_command(case["command"])
    assert results["job_ids"] == case["job_ids"]
    assert results["qpu_seconds"] == case["qpu_seconds"]
    assert results["copies"] == 2
    assert server.jobs == []


# Warm starts


@pytest.mark.parametrize("name", SINGLE_TASK_RUNS)
def test_train_from_pinned_run_starts_at_stored_parameters(server, name):
    case = FINISHED_RUNS[name]
    learning_rate = 0.001

    run_command(f"train --from {case['directory']} --steps 1 --learning-rate {learning_rate} --out tuned")

    # The first Adam step changes a parameter by about the learning rate.
    parameter_change = np.abs(qcl.load_run("tuned").parameters - case["parameters"])
    assert 0.5 * learning_rate < parameter_change.max() < 5 * learning_rate
    assert server.jobs == []


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_continual_from_pinned_run_appends_task(server, name):
    case = FINISHED_RUNS[name]
    task = "wine-more.csv" if name in TABLE_RUNS else "digits-09.npz"

    if name in CUSTOM_STRATEGY_RUNS:
        strategy = Anchor(format_2_calls.ANCHOR_STRENGTH)
        qcl.train_continual([task], start=case["directory"], strategy=strategy, steps=2, out="extended")
    else:
        run_command(f"continual --from {case['directory']} --task {task} --steps 2 --out extended")

    run = qcl.load_run("extended")
    assert run.accuracy_matrix[:-1, :-1].tolist() == case["accuracy_matrix"]
    if case["has_device"]:
        # How new training on a device treats shot noise is not part of the stored format.
        parameter_change = np.abs(run.parameters[: len(case["parameters"])] - case["parameters"])
        assert 0 < parameter_change.max() < 0.5
    else:
        # Adam amplifies CPU-dependent rounding errors in the few parameters whose loss gradient is zero.
        is_equal = np.isclose(run.parameters, case["parameters_after_next_task"], rtol=0, atol=TOLERANCE)
        assert is_equal.mean() >= 0.7
    assert server.jobs == []


# Samples that a run was trained on


@pytest.mark.parametrize("name", [name for name in SINGLE_TASK_RUNS if name in IMAGE_RUNS])
def test_train_from_with_trained_images_as_test_split_is_rejected(name):
    data_path = write_overlapping_data("digits-28.npz")
    assert_overlap_rejected(f"train --from {FINISHED_RUNS[name]['directory']} --data {data_path}")


@pytest.mark.parametrize("name", TABLE_RUNS)
def test_train_from_with_trained_rows_as_test_split_is_rejected(name):
    # Another seed draws another test split from the same table.
    assert_overlap_rejected(f"train --from {name} --data wine.csv --seed 1")


def test_train_from_descendant_with_ancestor_samples_as_test_split_is_rejected():
    run_command("train --from plain --data digits-28-more.npz --steps 1 --out descendant")
    data_path = write_overlapping_data("digits-28.npz")
    assert_overlap_rejected(f"train --from descendant --data {data_path}")


@pytest.mark.parametrize(
    ("name", "source_path"), [("keep-samples", "digits-28.npz"), ("ewc", "digits-28.npz"), ("si", "digits-14.npz")]
)
def test_continual_from_with_trained_samples_in_test_split_excludes_them(name, source_path):
    data_path = write_overlapping_data(source_path)
    run_command(f"continual --from {name} --task {data_path} --steps 1 --out extended")
    new_task = qcl.load_run("extended").tasks[-1]
    assert list(new_task.left_out) == EXPECTED["excluded_test_indices"][name]


@pytest.mark.parametrize("name", ["plain", "fine-tuned", "table"])
def test_evaluate_on_overlapping_data_excludes_trained_samples(name):
    if name == "table":
        data_path = "all-wine.csv"
        pd.concat([pd.read_csv("wine.csv"), pd.read_csv("wine-more.csv")]).to_csv(data_path, index=False)
    else:
        data_path = write_overlapping_data("digits-28.npz")
    evaluation = run_command(f"evaluate {name} --data {data_path}")
    assert evaluation["test_size"] == EXPECTED["untrained_sample_counts"][name]


# Interrupted runs


@pytest.mark.parametrize("name", EXPECTED["interrupted"])
def test_interrupted_training_repeated_resumes_to_pinned_parameters(name):
    case = EXPECTED["interrupted"][name]
    initial_options = read_training_options(name)
    # A restart would reach the same parameters, but would lose the sentinel in the last stored step.
    checkpoint_path = Path(name, "checkpoint.npz")
    with np.load(checkpoint_path) as checkpoint:
        arrays = dict(checkpoint)
    arrays["losses"][-1] = LOSS_SENTINEL
    np.savez(checkpoint_path, **arrays)

    repeat_training(case, name)

    run = qcl.load_run(name)
    np.testing.assert_allclose(run.parameters, case["parameters"], atol=TOLERANCE)
    assert run.accuracy_matrix.tolist() == case["accuracy_matrix"]
    assert get_training_options(run) == initial_options
    assert LOSS_SENTINEL in run.history["loss"].tolist()


@pytest.mark.parametrize("name", EXPECTED["interrupted_on_ibm"])
def test_interrupted_paid_training_repeated_submits_only_missing_jobs(server, name):
    case = EXPECTED["interrupted_on_ibm"][name]
    initial_options = read_training_options(name)
    restore_server_jobs(server, name)

    # The second call finds the finished run.
    for _ in range(2):
        results = repeat_training(case, name)
        assert [job.id for job in server.jobs] == case["job_ids"]
        assert results["job_ids"] == case["job_ids"]
        assert results["qpu_seconds"] == case["qpu_seconds"]

    run = qcl.load_run(name)
    assert read_job_keys(name) == case["job_keys"]
    np.testing.assert_allclose(run.parameters, case["parameters"], atol=TOLERANCE)
    assert run.accuracy_matrix.tolist() == case["accuracy_matrix"]
    assert get_training_options(run) == initial_options


def test_interrupted_paid_training_with_job_still_queued_submits_nothing(server):
    restore_server_jobs(server, "paid-interrupted")
    server.jobs[-1].status = "Queued"
    output = run_command(EXPECTED["interrupted_on_ibm"]["paid-interrupted"]["command"])
    assert output["pending"] == ["job2"]
    assert len(server.jobs) == 3


# Ledgers


@pytest.mark.parametrize("name", ["evaluate", "predict", "python"])
def test_finished_measurement_repeated_makes_no_request(server, name):
    case = EXPECTED["ledgers"][name]
    assert_measurement_matches(repeat_measurement(case), case)
    assert server.requests == []


def test_queued_evaluation_repeated_collects_job_without_resubmitting(server):
    case = EXPECTED["ledgers"]["evaluate-queued"]
    restore_server_jobs(server, "device")

    server.jobs[-1].status = "Queued"
    assert run_command(case["command"])["pending"] == case["job_ids"]

    server.jobs[-1].status = "Completed"
    assert_measurement_matches(run_command(case["command"]), case)
    assert "POST /jobs" not in server.requests


@pytest.mark.parametrize("name", ["evaluate", "evaluate-queued", "predict"])
def test_measurement_with_equivalent_options_reuses_stored_jobs(server, name):
    case = EXPECTED["ledgers"][name]
    restore_server_jobs(server, "device")
    results = run_command(f"{case['command']} --seed 0 --loader exact --no-twirling")
    assert_measurement_matches(results, case)
    assert "POST /jobs" not in server.requests


@pytest.mark.parametrize("run_directory", ["device", *EXPECTED["interrupted_on_ibm"]])
def test_jobs_collect_with_queued_job_marks_it_done(server, run_directory):
    restore_server_jobs(server, run_directory)
    all_done = {job.id: "done" for job in server.jobs}
    assert get_job_states(f"jobs {run_directory}") == all_done | {server.jobs[-1].id: "queued"}
    assert get_job_states(f"jobs collect {run_directory}") == all_done
    assert "POST /jobs" not in server.requests


# Classifiers


def load_classifier(name):
    if name not in PICKLED_CLASSIFIERS:
        return qcl.QuantumClassifier.load(name)
    # scikit-learn warns about every pickle that another version of it wrote.
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return pickle.loads(Path(name).read_bytes())


@pytest.mark.parametrize("name", EXPECTED["classifiers"])
def test_classifier_loaded_predicts_pinned_labels_and_probabilities(name):
    case = EXPECTED["classifiers"][name]
    rows = load_iris(as_frame=True).data.iloc[[0, 60, 120]]
    label_dtypes = [bool, np.int64]

    classifier = load_classifier(name)

    for task_index, expected_labels in enumerate(case["labels"]):
        labels = classifier.predict(rows, task=task_index + 1)
        assert labels.tolist() == expected_labels
        assert labels.dtype == label_dtypes[task_index]
        probabilities = classifier.predict_proba(rows, task=task_index + 1)
        np.testing.assert_allclose(probabilities, case["probabilities"][task_index], atol=TOLERANCE)


@pytest.mark.parametrize("name", EXPECTED["classifiers"])
def test_classifier_learn_task_after_loading_reaches_pinned_parameters(name):
    iris = load_iris(as_frame=True)
    selected = iris.target != 1
    classifier = load_classifier(name)

    classifier.learn_task(iris.data[selected], iris.target_names[iris.target[selected]])
    classifier.save("extended")

    expected_parameters = EXPECTED["classifiers"][name]["parameters_after_learn_task"]
    np.testing.assert_allclose(qcl.load_run("extended").parameters, expected_parameters, atol=1e-6)
    assert classifier.classes_.tolist() == ["setosa", "virginica"]


@pytest.mark.parametrize("name", PICKLED_CLASSIFIERS)
def test_classifier_partial_fit_after_unpickling_reaches_pinned_parameters(name):
    x, y = load_iris(return_X_y=True, as_frame=True)
    classifier = load_classifier(name)

    if name == "classifier-one-task.pickle":
        classifier.partial_fit(x[y < 2], y[y < 2] == 1)
    else:
        classifier.partial_fit(x[y > 0], 2 * y[y > 0] - 3)

    expected_parameters = EXPECTED["classifiers"][name]["parameters_after_partial_fit"]
    np.testing.assert_allclose(classifier.run_.parameters, expected_parameters, atol=1e-6)


# Job keys and JSON keys


@pytest.mark.parametrize("name", JOB_KEY_CASES)
def test_job_keys_for_new_work_equal_pinned_keys(server, name):
    case = JOB_KEY_CASES[name]
    results = run_command(case["command"])
    assert read_job_keys(results["ledger"]) == case["job_keys"]
    assert len(server.jobs) == len(case["job_keys"])


@pytest.mark.parametrize("name", JSON_KEY_CASES)
def test_json_output_of_command_contains_pinned_keys(server, name):
    case = JSON_KEY_CASES[name]
    # Listing the server's 156-qubit device would take seconds.
    server.instances = {"mine": ("free", ["ibm_manila"])}
    if "--no-wait" in case["command"]:
        server.next_job_statuses = ["Queued"]

    output = run_command(case["command"])

    missing_keys = set(case["keys"]) - collect_key_paths(output)
    assert missing_keys == set()


@pytest.mark.parametrize("name", ["custom-strategy-python-3.14", "paid-custom-strategy-python-3.14"])
def test_custom_strategy_changed_since_the_release_is_another_run(server, monkeypatch, name):
    case = (FINISHED_RUNS | EXPECTED["interrupted_on_ibm"])[name]
    monkeypatch.setattr(format_2_calls.Anchor, "remember", lambda self, lesson, now, memory: memory.update(anchor=-now))
    with pytest.raises(qcl.QclError, match="different run"):
        repeat_training(case, name)
    assert not server.jobs
