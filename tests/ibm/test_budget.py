"""A QPU budget determines the training settings, and training finishes within it."""

import numpy as np
import pytest

import qiskit_qcl as qcl
from qiskit_qcl.continual.budget_scheduler import BudgetScheduler
from qiskit_qcl.continual.fisher import estimate_fisher_information
from qiskit_qcl.engines.backends.base import Workload
from qiskit_qcl.providers.ibm.submission import Submitter
from qiskit_qcl.providers.ledger import find_ledgers
from tests.ibm.commands import ON_IBM, invoke_cli, invoke_json

TINY = {"device": "ibm_manila", "layers": 2, "loader": "exact", "scale": False, "batch_size": 4, "validation_size": 2}


def list_task_paths(data):
    return [data / "a.npz", data / "b.npz"]


def build_continual_arguments(data, out, *extra_arguments):
    options = ("--device", "ibm_manila", "--layers", 2, "--loader", "exact", "--no-scale", "--batch-size", 4)
    return ("continual", "--task", data / "a.npz", "--task", data / "b.npz", *options, "--out", out, *extra_arguments)


def test_simulation_plan_and_device_make_the_same_requests(server, data, tmp_path):
    options = ("--max-qpu-seconds", 60, "--validation-size", 4)
    simulated = invoke_json(*build_continual_arguments(data, tmp_path / "simulated", *options))
    ibm_arguments = build_continual_arguments(data, tmp_path / "real", *options, "--backend", "ibm")
    plan = invoke_json(*ibm_arguments, "--dry-run")
    assert (plan["jobs"], plan["executions"]) == (simulated["jobs"], simulated["executions"])
    assert 50 < plan["qpu_seconds"] == pytest.approx(simulated["qpu_seconds"])
    assert plan["expected"]["validation_accuracy"] == simulated["validation_accuracy"] > 0
    real = invoke_json(*ibm_arguments)
    assert real["qpu_seconds"] <= 60
    assert len(server.jobs) == real["jobs"] <= plan["jobs"]


def test_plan_without_budget_fits_the_free_quota(server, data, tmp_path):
    plan = invoke_json(
        *build_continual_arguments(data, tmp_path / "run", "--backend", "ibm", "--dry-run", "--validation-size", 0)
    )
    assert 300 < plan["qpu_seconds"] <= 600


def test_plan_without_budget_fits_the_remaining_quota_and_rerun_keeps_it(server, data, tmp_path):
    server.usage["usage_consumed_seconds"], server.next_job_statuses = 520, ["Completed", "Queued"]
    task_arguments = ("--task", data / "a.npz", "--task", data / "b.npz", "--no-scale", "--validation-size", 0)
    ibm_arguments = ("continual", *task_arguments, *ON_IBM, "--batch-size", 4, "--out", tmp_path / "run", "--no-wait")
    assert "budget of 80 QPU seconds" in invoke_cli(*ibm_arguments, answer="y").output
    server.complete_jobs()
    assert "budget of 80 QPU seconds" in invoke_cli(*ibm_arguments, answer="y").output
    assert server.usage["usage_consumed_seconds"] <= 600
    assert len(qcl.load_run(tmp_path / "run").state.task_ends) == 2


def test_approximate_noise_makes_the_same_requests_with_close_values(data):
    options = TINY | {"max_qpu_seconds": 40, "steps": 2}
    runs = [qcl.train(data / "a.npz", approximate_noise=choice, **options) for choice in (False, True)]
    assert len({(run.results()["jobs"], run.results()["executions"]) for run in runs}) == 1
    task, head = runs[0].tasks[0], runs[0].heads.head(0, 0)
    models = [run.model_under(run.settings.replace(shots=10**6, max_qpu_seconds=1e9), None, None) for run in runs]
    exact, approximate, noiseless = (
        model.outputs(model.cache(task.test.x, task.encoder), runs[0].parameters, head).expectations
        for model in [*models, models[0].to_noiseless()]
    )
    assert np.abs(approximate - exact).max() < 0.3 * np.abs(noiseless - exact).max()
    assert not runs[1].model().settings.approximate_noise


def test_plan_chance_accuracy_prints_a_warning(server):
    minimal_arguments = (
        "--steps",
        1,
        "--batch-size",
        1,
        "--shots",
        1,
        "--image-size",
        2,
        "--layers",
        1,
        "--test-size",
        2,
    )
    output = invoke_cli("train", "--backend", "ibm", "--device", "ibm_manila", "--dry-run", *minimal_arguments).output
    assert "NO BETTER THAN GUESSING" in output


def test_training_doubled_price_and_interruption_stays_within_budget(server, data, tmp_path, monkeypatch):
    server.price_factor, run, calls = 2, Submitter.run, []

    def interrupt_third_call(self, orders):
        run(self, orders)
        calls.append(orders)
        if len(calls) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Submitter, "run", interrupt_third_call)
    ibm_arguments = build_continual_arguments(
        data, tmp_path / "run", "--max-qpu-seconds", 120, "--backend", "ibm", "--validation-size", 0
    )
    invoke_cli(*ibm_arguments, status=1)
    results, finished_run = invoke_json(*ibm_arguments), qcl.load_run(tmp_path / "run")
    first, second = np.diff([0, *finished_run.state.task_ends])
    assert 2 <= min(first, second) <= max(first, second) < finished_run.settings.steps
    assert 100 < results["qpu_seconds"] <= 120
    (ledger,) = find_ledgers(tmp_path / "run")
    assert len({entry.key for entry in ledger.entries}) == len(server.jobs)


def test_rerun_without_budget_prompts_with_the_planned_budget(server, data, tmp_path):
    ibm_arguments = build_continual_arguments(
        data, tmp_path / "run", "--backend", "ibm", "--validation-size", 0, "--no-wait"
    )
    server.next_job_statuses = ["Queued"]
    invoke_cli(*ibm_arguments, "--max-qpu-seconds", 70)
    assert "budget of 70 QPU seconds" in invoke_cli(*ibm_arguments, answer="n", status=2).output


def test_budget_keeps_explicit_settings_and_rejects_too_many_steps(data):
    run = qcl.train(data / "a.npz", max_qpu_seconds=40, steps=3, **TINY)
    assert (run.settings.model, run.settings.steps, run.settings.batch_size) == ("real", 3, 4)
    assert run.results()["jobs"] == 4
    with pytest.raises(qcl.OverBudget, match="needs about"):
        qcl.train(data / "a.npz", max_qpu_seconds=40, steps=30, **TINY)


def test_train_other_simulated_budget_is_a_different_run(data, tmp_path):
    qcl.train(data / "a.npz", max_qpu_seconds=20, out=tmp_path / "run", **TINY)
    with pytest.raises(qcl.QclError, match="different run"):
        qcl.train(data / "a.npz", max_qpu_seconds=30, out=tmp_path / "run", **TINY)


@pytest.mark.parametrize("strategy", ["ewc", "si", "lwf", "replay", "gem", "none"])
def test_train_continual_each_strategy_stays_within_budget(data, strategy):
    run = qcl.train_continual(list_task_paths(data), strategy=strategy, max_qpu_seconds=100, **TINY)
    assert 85 < run.results()["qpu_seconds"] <= 100


def test_pacing_higher_step_cost_is_divided_among_remaining_tasks():
    pacing = BudgetScheduler(budget=1000, closing=[10, 10])
    assert pacing.steps(0, 1, 5.0, 5.0, 5.0) == 97
    assert pacing.steps(0, 1, 5.0, 5.0, 10.0) == 47
    assert pacing.steps(1, 3, 5.0, 500.0, 1000.0) == 3


@pytest.mark.parametrize("gradient", ["parameter-shift", "spsa"])
def test_gradients_and_fisher_estimates_are_unbiased_at_two_shots(data, gradient):
    options = TINY | {"gradient": gradient, "gradient_shots": 2, "steps": 0, "max_qpu_seconds": 1e6}
    run = qcl.train(data / "a.npz", **options)
    noisy = run.model_under(run.settings, None, None)
    exact = run.model(shots="none", copies=2).with_engine_settings(gradient="parameter-shift")
    task, head, theta = run.tasks[0], run.heads.head(0, 0), run.parameters
    x = task.train.x[:2]

    def estimate_gradient(model, repeats):
        estimator = model.engine.estimator(Workload(1, 1, 1))
        inputs = estimator.prepare(task.encoder(np.tile(x, (repeats, 1))))
        return estimator.evaluate(inputs, theta).gradient(np.ones((2 * repeats, 1))) / repeats

    def estimate_fisher(model, repeats):
        cache = model.cache(np.tile(x, (repeats, 1)), task.encoder, per_sample=True)
        return estimate_fisher_information(model, cache, theta, head, full=True, of_logits=True)[0]

    for estimate, repeats, count in ((estimate_gradient, 5, 1000), (estimate_fisher, 20, 40)):
        estimates, expected = np.array([estimate(noisy, repeats) for _ in range(count)]), estimate(exact, 1)
        error = estimates.std(axis=0) / np.sqrt(count)
        assert np.all(np.abs(estimates.mean(axis=0) - expected) < 4 * error + 0.01 * np.abs(expected).max())
        assert error.max() < 0.1 * np.abs(expected).max()
