"""A sample that a model has been paid to measure is not sent again, however it is batched."""

import numpy as np
import pytest

import qiskit_qcl as qcl
from qiskit_qcl.encoding.shallow import ShallowLoader
from tests.ibm.commands import BUDGET, ON_IBM, invoke_cli, invoke_json
from tests.ibm.small import STATES, THETA, make_ibm_engine

PYTHON_OPTIONS = {"backend": "ibm", "device": "ibm_manila", "max_qpu_seconds": 500}
SHOTS = 1024


@pytest.fixture(autouse=True)
def sample_files(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, row in enumerate(np.load(data / "inputs.npy")):
        np.save(f"{index}.npy", row[None])


def predict_files(run, *arguments):
    records = invoke_json("predict", run, *arguments, *ON_IBM, *BUDGET)["predictions"]
    return [record["expectations"] for record in records]


def count_sent_samples(server):
    return sum(job.executions for job in server.jobs) // SHOTS


def test_predict_other_order_or_subset_sends_nothing(server, run):
    first, second = predict_files(run, "0.npy", "1.npy")
    assert invoke_json("predict", run, "1.npy", "0.npy", *ON_IBM, "--dry-run")["jobs"] == 0
    assert predict_files(run, "1.npy", "0.npy") == [second, first]
    assert predict_files(run, "1.npy") == [second]
    assert len(server.jobs) == 1


def test_predict_superset_sends_only_the_new_samples(server, run):
    (first,) = predict_files(run, "0.npy")
    arguments = ("2.npy", "0.npy", "1.npy")
    assert invoke_json("predict", run, *arguments, *ON_IBM, "--dry-run")["executions"] == 2 * SHOTS
    values = predict_files(run, *arguments)
    assert values[1] == first
    assert predict_files(run, *arguments) == values
    assert count_sent_samples(server) == 3
    expected = qcl.predict(run, list(arguments), shots="none").outputs.expectations
    np.testing.assert_allclose(values, expected, atol=4 / np.sqrt(SHOTS))


def test_python_other_ledger_reuses_the_commands_jobs(server, run):
    values = predict_files(run, "0.npy", "1.npy")
    predictions = qcl.predict(run, ["1.npy", "0.npy"], ledger="first", **PYTHON_OPTIONS)
    assert predictions.outputs.expectations.tolist() == values[::-1]
    results = qcl.evaluate(run, ledger="second", **PYTHON_OPTIONS)
    assert qcl.evaluate(run, ledger="third", **PYTHON_OPTIONS)["auc"] == results["auc"]
    assert invoke_json("evaluate", run, *ON_IBM, *BUDGET, "--test-size", 4)["jobs"] == 0
    assert len(server.jobs) == 2


def test_predict_samples_are_queued_elsewhere_is_refused_until_collected(server, run):
    server.next_job_statuses = ["Queued"]
    invoke_cli("predict", run, "0.npy", "1.npy", *ON_IBM, *BUDGET, "--no-wait")
    result = invoke_cli("predict", run, "1.npy", "0.npy", *ON_IBM, *BUDGET, status=2)
    assert "2 of these samples already have jobs" in result.stderr
    server.complete_jobs()
    assert predict_files(run, "0.npy", "1.npy")[::-1] == predict_files(run, "1.npy", "0.npy")
    assert len(server.jobs) == 1


def test_predict_earlier_call_sent_nothing_is_not_blocked(server, run):
    with pytest.raises(qcl.OverBudget):
        qcl.predict(run, ["0.npy", "1.npy"], ledger="shared", **PYTHON_OPTIONS | {"max_qpu_seconds": 1})
    qcl.predict(run, ["2.npy"], ledger="shared", **PYTHON_OPTIONS)
    qcl.predict(run, ["0.npy"], ledger="shared", **PYTHON_OPTIONS)
    assert count_sent_samples(server) == 2


def test_predict_other_seed_measures_anew(server, run):
    predict_files(run, "0.npy")
    predict_files(run, "0.npy", "--seed", 1)
    assert len(server.jobs) == 2


def test_make_plan_ledger_holds_other_samples_counts_the_job(server, tmp_path):
    make_ibm_engine(tmp_path / "ledger").expectations(STATES, THETA)

    def count_jobs(states):
        return qcl.make_plan(
            lambda: make_ibm_engine(None).expectations(states, THETA), "ibm_manila", ledger="ledger"
        ).jobs

    assert (count_jobs(STATES), count_jobs(STATES[::-1])) == (0, 1)


def test_evaluate_another_processor_fits_other_angles_sends_nothing(server, run, monkeypatch):
    arguments = ("evaluate", run, *ON_IBM, *BUDGET, "--loader", "shallow")
    first = invoke_json(*arguments)
    fit_angles = ShallowLoader.angles
    monkeypatch.setattr(ShallowLoader, "angles", lambda loader, states: fit_angles(loader, states) + 1e-4)
    assert invoke_json(*arguments, "--dry-run")["jobs"] == 0
    assert invoke_json(*arguments)["auc"] == first["auc"]
    assert len(server.jobs) == 1
