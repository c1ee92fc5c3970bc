"""The tests that every strategy must pass, including a custom one."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import qiskit_qcl as qcl
from qiskit_qcl.registry import STRATEGIES
from qiskit_qcl.runs import training
from tests.small import QUICK, make_blob_dataset, select_applicable_settings, write_blob_archive

pytestmark = pytest.mark.usefixtures("blank_plots")


class Anchor(qcl.Strategy):
    def remember(self, lesson, parameters, memory):
        memory["anchor"] = parameters

    def protect(self, lesson, parameters, memory):
        return lambda point, gradient, step: gradient + 2 * (point - memory["anchor"])


ALL_STRATEGIES = [*STRATEGIES, pytest.param(Anchor(), id="custom")]
SHORT_RUN = QUICK | {"steps": 6, "fisher_samples": 16}


@cache
def measure_forgetting(strategy, complex_states=False, **settings):
    """Return the first task's drop in accuracy, and the second's accuracy, as means over task pairs."""
    kind = {"spread": 0.3, "complex_states": complex_states, "shape": (16,) if complex_states else (4, 4)}
    settings = (
        QUICK | {"steps": 50, "layers": 4, "curve_points": 0, "image_size": None if complex_states else 4} | settings
    )
    matrix = np.mean(
        [
            qcl.train_continual(
                [make_blob_dataset(2 * seed, **kind), make_blob_dataset(2 * seed + 1, **kind)],
                strategy=strategy,
                **settings,
            ).accuracy_matrix
            for seed in range(3)
        ],
        axis=0,
    )
    return matrix[0, 0] - matrix[1, 0], matrix[1, 1]


@pytest.mark.parametrize("complex_states", [False, True])
@pytest.mark.parametrize("strategy", ALL_STRATEGIES[1:])
def test_strategy_two_tasks_forgets_less_than_none_and_learns(strategy, complex_states):
    # With one readout, LwF pulls towards the previous outputs on the same samples whose new labels are to be learnt.
    options = {"strength": 0.5} if strategy == "lwf" else {}
    accuracy_drop, new_task_accuracy = measure_forgetting(strategy, complex_states, **options)
    assert accuracy_drop < measure_forgetting("none", complex_states)[0] - 0.1
    assert new_task_accuracy > (0.6 if isinstance(strategy, Anchor) else 0.8)


def test_ewc_equivariant_model_forgets_less_than_none():
    assert measure_forgetting("ewc", model="reqnn-xx")[0] < measure_forgetting("none", model="reqnn-xx")[0] - 0.1


def assert_same(run, expected, unknown=()):
    np.testing.assert_array_equal(run.parameters, expected.parameters)
    np.testing.assert_equal(run.state.memory, expected.state.memory)
    assert run.state.losses == expected.state.losses
    ignored = dict.fromkeys(["identity", "parts", *unknown])
    assert run.results() | ignored == expected.results() | ignored


@pytest.mark.parametrize("strategy", ALL_STRATEGIES)
def test_strategy_interrupted_run_resumes_to_identical_result(strategy, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    tasks, reported_steps = [make_blob_dataset(seed) for seed in range(3)], []
    stops = [("task 1 of 3", 2), ("task 2 of 3", 6), ("task 3 of 3", 3)]

    def interrupt_at_stops(stage, done, total):
        if stage.startswith("task"):
            reported_steps.append((stage, done))
        if (stage, done) in stops:
            raise KeyboardInterrupt

    for _ in stops:
        with pytest.raises(KeyboardInterrupt):
            qcl.train_continual(
                tasks,
                strategy=strategy,
                out=tmp_path,
                progress=interrupt_at_stops,
                **select_applicable_settings(SHORT_RUN, strategy),
            )
    resumed = qcl.train_continual(
        tasks,
        strategy=strategy,
        out=tmp_path,
        progress=interrupt_at_stops,
        **select_applicable_settings(SHORT_RUN, strategy),
    )
    expected = qcl.train_continual(tasks, strategy=strategy, **select_applicable_settings(SHORT_RUN, strategy))
    assert len(reported_steps) == 18
    assert_same(resumed, expected)
    assert resumed.history_rows() == expected.history_rows()


@pytest.mark.parametrize("strategy", ALL_STRATEGIES)
def test_strategy_stored_run_continues_without_previous_data(strategy, tmp_path):
    paths = [write_blob_archive(tmp_path, seed) for seed in range(3)]
    expected = qcl.train_continual(paths, strategy=strategy, **select_applicable_settings(SHORT_RUN, strategy))
    qcl.train_continual(
        paths[:2],
        strategy=strategy,
        out=tmp_path / "run",
        keep_samples=True,
        **select_applicable_settings(SHORT_RUN, strategy),
    )
    for path in paths[:2]:
        Path(path).unlink()
    options = {"strategy": strategy} if isinstance(strategy, Anchor) else {}
    assert_same(qcl.train_continual(paths[2:], start=tmp_path / "run", **options), expected, ["validation_accuracy"])


@pytest.mark.parametrize(
    ("heads", "outputs", "class_count"), [("shared", 3, 2), ("per-task", 1 + 3 + 1, 2), ("class-incremental", 7, 7)]
)
@pytest.mark.parametrize("strategy", ALL_STRATEGIES)
def test_strategy_different_class_counts_train_with_each_head_kind(strategy, heads, outputs, class_count):
    tasks = [make_blob_dataset(0), make_blob_dataset(1, 3, first_label=2), make_blob_dataset(2, first_label=5)]
    settings = SHORT_RUN | {"steps": 25, "heads": heads, "readout": "linear", "lambda_": 1}
    run = qcl.train_continual(tasks, strategy=strategy, **select_applicable_settings(settings, strategy))
    assert run.results()["classical_parameters"] == outputs * 11
    assert run.accuracy_matrix[0, 0] == 1
    assert qcl.evaluate(run)["task_accuracies"] == run.accuracy_matrix[-1].tolist()
    predictions = qcl.predict(run, tasks[2].test.x, task=3)
    assert len(predictions.classes) == class_count
    is_correct = np.array(predictions.labels) == np.array(tasks[2].labels)[tasks[2].test.y]
    assert is_correct.mean() == run.accuracy_matrix[2, 2]


@pytest.mark.parametrize("model", [{"readout": "linear"}, {"model": "mlp"}, {"model": "generic"}])
@pytest.mark.parametrize("heads", ["per-task", "class-incremental"])
@pytest.mark.parametrize("strategy", ["ewc", "ewc-full", "ewc-online", "sketch"])
def test_stored_run_new_task_adds_outputs(strategy, heads, model):
    tasks, settings = (
        [make_blob_dataset(0), make_blob_dataset(1, first_label=2)],
        SHORT_RUN | model | {"heads": heads, "lambda_": 1},
    )
    # Adam would amplify rounding errors into full steps wherever the true gradient is zero.
    settings |= {"optimizer": "nesterov", "learning_rate": 0.001}
    extended = qcl.train_continual(
        tasks[1:],
        start=qcl.train_continual(tasks[:1], strategy=strategy, **select_applicable_settings(settings, strategy)),
    )
    reference = qcl.train_continual(tasks, strategy=strategy, **select_applicable_settings(settings, strategy))
    np.testing.assert_allclose(extended.parameters, reference.parameters, atol=1e-10)
    assert extended.state.accuracies == reference.state.accuracies


def test_start_run_without_strategy_reloads_data_only_if_unchanged(tmp_path):
    paths = [write_blob_archive(tmp_path, seed) for seed in range(2)]
    qcl.train(paths[0], out=tmp_path / "run", **select_applicable_settings(SHORT_RUN))
    added = qcl.train_continual(paths[1:], start=tmp_path / "run", fisher_samples=16)
    np.testing.assert_array_equal(added.parameters, qcl.train_continual(paths, **SHORT_RUN).parameters)
    write_blob_archive(tmp_path, 0, spread=0.2)
    with pytest.raises(qcl.DataError, match=r"again, but .* has changed"):
        qcl.train_continual(paths[1:], start=tmp_path / "run")


def test_bytes_stored_each_strategy_matches_expected_size():
    tasks = [make_blob_dataset(seed) for seed in range(3)]
    options = SHORT_RUN | {"lambda_": "3,7", "memory_size": 10, "sketch_rank": 2}
    runs = {
        name: qcl.train_continual(tasks, strategy=name, **select_applicable_settings(options, name))
        for name in STRATEGIES
        if name != "ewc-online"
    }
    runs["ewc-online"] = qcl.train_continual(
        tasks, strategy="ewc-online", **select_applicable_settings(options | {"lambda_": 3}, "ewc-online")
    )
    assert runs["ewc"].results()["lambdas"] == [[3], [3, 7]]
    assert {name: run.results()["bytes_stored"] // 8 for name, run in runs.items()} == {
        "none": 0,
        "ewc": 3 * (40 + 40 + 1) + 3,
        "ewc-full": 3 * (40 * 40 + 40 + 1) + 3,
        "ewc-online": 40 + 40 + 1 + 2,
        "si": 40,
        "lwf": 0,
        "sketch": 3 * 2 * 3 * 16 // 2,
        "replay": 3 * 10 * 17,
        "gem": 3 * 10 * 17,
        "joint": 3 * 56 * 17,
    }
    assert runs["none"].results()["circuit_evaluations"] == 3 * 6 * 16


def test_strategy_wrong_gradient_shape_raises_error():
    class Broken(qcl.Strategy):
        def protect(self, lesson, parameters, memory):
            return lambda point, gradient, step: 0.0

    with pytest.raises(qcl.QclError, match=r"strategy returned a gradient of shape \(\)"):
        qcl.train_continual(
            [make_blob_dataset(0), make_blob_dataset(1)], strategy=Broken(), **select_applicable_settings(SHORT_RUN)
        )
