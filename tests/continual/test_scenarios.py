"""The standard continual-learning scenarios and benchmarks, and custom strategies."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import qiskit_qcl as qcl
from qiskit_qcl.continual.regularisers import LearningWithoutForgetting, SynapticIntelligence
from qiskit_qcl.data.sources import load
from qiskit_qcl.training.mlp import Mlp
from tests.small import QUICK, make_blob_dataset

pytestmark = pytest.mark.usefixtures("blank_plots")
PAIRS = [f"mnist-5k:{digit},{digit + 1}" for digit in range(0, 10, 2)]
SHORT_RUN = {"steps": 5, "layers": 1, "train_size": 40, "test_size": 20, "curve_points": 0}


class Pull(qcl.Strategy):
    def __init__(self, strength, name=""):
        self.strength, self.name = strength, name

    def protect(self, lesson, parameters, memory):
        return lambda current_parameters, gradient, step: gradient + self.strength * (current_parameters - parameters)


def estimate_gradient(function, point):
    return np.array([(function(point + step) - function(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(point))])


@pytest.mark.parametrize("scenario", ["task-incremental", "domain-incremental", "class-incremental"])
@pytest.mark.parametrize("model", [None, "hea"])
def test_scenario_standard_name_trains_five_tasks(scenario, model):
    run = qcl.train_continual(PAIRS, heads=scenario, model=model, image_size=4, **SHORT_RUN)
    assert run.results()["scenario"] == scenario
    assert run.accuracy_matrix.shape == (5, 5)


@pytest.mark.parametrize("heads", ["shared", "class-incremental"])
def test_forward_transfer_baseline_is_untrained_model(heads):
    trained, untrained = (
        qcl.train_continual(PAIRS[:3], heads=heads, **SHORT_RUN | {"steps": steps}) for steps in (5, 0)
    )
    gains = (trained.accuracy_matrix - untrained.accuracy_matrix).diagonal(1)
    assert trained.results()["forward_transfer"] == pytest.approx(gains.mean())
    assert untrained.results()["forward_transfer"] == 0


def test_permuted_dataset_number_selects_permutation():
    default, zero, three = (load(f"permuted-mnist-5k{number}:0,9").test.x for number in ("", "@0", "@3"))
    np.testing.assert_array_equal(default, zero)
    assert not np.array_equal(default, three)
    np.testing.assert_array_equal(*(np.sort(x.reshape(len(x), -1)) for x in (default, three)))
    for spec in ("permuted-mnist-5k@", "permuted-mnist-5k@-1", "permuted-mnist-5k@x:0,9", "mnist-5k@1"):
        with pytest.raises(qcl.UsageError):
            load(spec)
    with pytest.raises(qcl.UsageError, match="permuted-mnist-5k@1"):
        qcl.train_continual(["permuted-mnist-5k:0,9"] * 2)


def test_custom_strategies_compare_and_sweep_use_distinct_names(tmp_path):
    custom_strategies, names = (
        [Pull(0), Pull(50), Pull(1, "../gentle pull"), Pull(2, "EWC")],
        ["Pull", "Pull-2", "gentle-pull", "EWC-2"],
    )
    comparison = qcl.compare(PAIRS[:2], [*custom_strategies, "none"], out=tmp_path / "all", **SHORT_RUN)
    assert list(comparison.runs) == [*names, "none"]
    assert qcl.load_run(tmp_path / "all" / "Pull-2").results()["strategy"] == "Pull-2"
    swept = qcl.sweep(
        {"tasks": PAIRS[:2], "grid": {"strategy": [*custom_strategies, "none"]}, **SHORT_RUN}, workers=1
    ).to_frame()
    assert swept["strategy"].tolist() == [*names, "none"]
    assert swept["backward_transfer"].tolist() == comparison.to_frame()["backward_transfer"].tolist()
    np.testing.assert_array_equal(comparison.runs["Pull"][0].parameters, comparison.runs["none"][0].parameters)


def test_synaptic_intelligence_importance_matches_formula():
    steps = []

    class RecordingStrategy(SynapticIntelligence):
        def after_step(self, lesson, step, memory):
            steps.append(step)
            super().after_step(lesson, step, memory)

    run = qcl.train_continual([make_blob_dataset(0)], strategy=RecordingStrategy(), **QUICK | {"steps": 8})
    path = np.array([step.before for step in steps] + [run.parameters])
    gains = -np.sum(np.diff(path, axis=0) * [step.gradient for step in steps], axis=0)
    assert list(run.state.memory) == ["importance"]
    expected = np.maximum(gains, 0) / ((path[-1] - path[0]) ** 2 + 0.1)
    np.testing.assert_allclose(run.state.memory["importance"], expected, atol=1e-12)


def test_synaptic_intelligence_after_other_strategy_is_rejected():
    first = qcl.train_continual([make_blob_dataset(0)], **QUICK)
    with pytest.raises(qcl.UsageError, match="needs the steps of every task"):
        qcl.train_continual([make_blob_dataset(1)], start=first, strategy="si")


@pytest.mark.parametrize(("heads", "previous_class_count"), [("shared", 2), ("per-task", 2), ("class-incremental", 4)])
def test_lwf_gradient_each_head_kind_matches_distillation_loss(heads, previous_class_count):
    errors = []

    class CheckingStrategy(LearningWithoutForgetting):
        def protect(self, lesson, parameters, memory):
            def compute_loss(current_parameters):
                def compute_logits(point, task):
                    return lesson.logits(point, lesson.batch(0), task).values / 2

                terms = [
                    softmax(compute_logits(parameters, task)[:, :previous_class_count], axis=1)
                    * log_softmax(compute_logits(current_parameters, task), axis=1)[:, :previous_class_count]
                    for task in (0, 1)
                ]
                return -4 * np.sum(terms) / len(lesson.batch(0))

            transform_gradient, moved = super().protect(lesson, parameters, memory), parameters + 0.05
            if lesson.index == 2:
                errors.append(np.abs(transform_gradient(moved, 0, 0) - estimate_gradient(compute_loss, moved)).max())
            return transform_gradient

    qcl.train_continual(PAIRS[:3], strategy=CheckingStrategy(), heads=heads, image_size=4, **SHORT_RUN)
    assert errors[0] < 1e-5


def test_mlp_gradients_deep_network_match_finite_differences():
    rng, network = np.random.default_rng(0), Mlp([4, 5, 3, 2])
    inputs, weights = network.prepare(rng.normal(size=(6, 4))), rng.normal(size=(6, 2))
    theta = rng.normal(size=network.num_parameters)
    evaluation = network.evaluate(inputs, theta)
    expected = estimate_gradient(
        lambda point: np.sum(network.evaluate(inputs, point).values * weights, axis=1), theta
    ).T
    np.testing.assert_allclose(evaluation.sample_gradients(weights), expected, atol=1e-6)
    np.testing.assert_allclose(evaluation.gradient(weights), expected.sum(axis=0), atol=1e-6)
    np.testing.assert_allclose(evaluation.squared_gradients(weights), np.sum(expected**2, axis=0), rtol=1e-5, atol=1e-6)


def test_mlp_hidden_sizes_any_format_are_parsed_and_stored(tmp_path):
    for hidden in ("5, 3", [5, 3], np.array([5, 3])):
        qcl.train(make_blob_dataset(0), model="mlp", hidden=hidden, image_size=4, steps=1, out=tmp_path / "run")
        assert qcl.load_run(tmp_path / "run").results()["classical_parameters"] == 17 * 5 + 6 * 3 + 4
    assert 0 <= qcl.evaluate(tmp_path / "run", data=make_blob_dataset(0))["test_accuracy"] <= 1
    for hidden in ("", "0", "4x4", 2.5, True, [], 10**9):
        with pytest.raises(qcl.UsageError):
            qcl.train(make_blob_dataset(0), model="mlp", hidden=hidden)
