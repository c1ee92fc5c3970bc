"""The search for lambda, on a score whose peak is known, and then on real tasks."""

from types import SimpleNamespace

import numpy as np
import pytest

import qiskit_qcl as qcl
from qiskit_qcl.continual import auto_lambda
from qiskit_qcl.runs.comparison import format_strategy_label
from qiskit_qcl.training.loop import DivergenceError
from tests.small import QUICK, make_blob_dataset


@pytest.fixture
def search(monkeypatch):
    """Mock the trials: each returns its lambdas, scored by their distance from `best`. The search starts at 1."""

    def run_search(best, diverges_above=np.inf):
        def mock_optimizer(loss, lambdas, parameters, moments, settings):
            if max(lambdas) > diverges_above:
                raise DivergenceError
            parameters[:] = lambdas
            return []

        class SearchingStrategy(qcl.Strategy):
            def protect(self, lesson, parameters, memory):
                probes = dict.fromkeys(["probe/0/0"])
                result.lambdas = auto_lambda.choose_lambdas(
                    lesson, np.zeros(len(best)), probes, [0.1] * len(best), list
                )
                return super().protect(lesson, parameters, memory)

        result = SimpleNamespace()
        monkeypatch.setattr(auto_lambda, "run_optimizer", mock_optimizer)
        monkeypatch.setattr(
            auto_lambda, "_create_scorer", lambda *_: lambda lambdas: 1 / (1 + np.sum(np.log2(lambdas / best) ** 2))
        )
        qcl.train_continual(
            [make_blob_dataset(0), make_blob_dataset(1)], strategy=SearchingStrategy(), **QUICK | {"steps": 0}
        )
        return result.lambdas.tolist()

    return run_search


@pytest.mark.parametrize("best", [[1], [32], [1 / 8], [8, 16], [2, 4, 8]])
def test_choose_lambdas_known_peak_is_found(best, search):
    assert search(best) == pytest.approx(best)


def test_choose_lambdas_diverging_trials_select_smaller_lambda(search):
    assert search([64], diverges_above=0.3) == pytest.approx([0.25])


def test_automatic_lambda_real_tasks_match_best_grid_value():
    def compute_average_accuracy(strength):
        pairs = [
            [make_blob_dataset(2 * seed, spread=0.6), make_blob_dataset(2 * seed + 1, spread=0.6)] for seed in range(4)
        ]
        runs = [qcl.train_continual(tasks, lambda_=strength, **QUICK) for tasks in pairs]
        return np.mean([run.results()["average_accuracy"] for run in runs])

    grid = [compute_average_accuracy(strength) for strength in (0.01, 0.1, 1, 10, 100, 1000)]
    assert min(compute_average_accuracy("auto"), compute_average_accuracy("scaled")) > max(grid) - 0.03 > min(grid)


@pytest.mark.parametrize("strategy", ["ewc", "ewc-full", "ewc-online"])
def test_default_lambda_stores_no_data_and_runs_no_extra_circuits(strategy):
    tasks = [make_blob_dataset(seed) for seed in range(3)]
    default, fixed, searched = (
        qcl.train_continual(tasks, strategy=strategy, lambda_=choice, **QUICK) for choice in (None, 10, "auto")
    )
    arrays = {name.split("/")[0] for name, array in default.state.memory.items() if array.size > len(tasks)}
    assert arrays == {"fisher", "anchor"}
    assert default.state.circuits == fixed.state.circuits < searched.state.circuits
    assert [format_strategy_label(run.results()) for run in (default, searched)] == [
        strategy,
        f"{strategy} with sketches",
    ]
