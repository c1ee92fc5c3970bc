"""Class weights, early stopping, curves on validation data, and baselines."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from qiskit_qcl_cli.main import qcl as command

import qiskit_qcl as qcl
from qiskit_qcl.data.sources import load
from qiskit_qcl.runs import training
from tests.small import QUICK, make_blob_dataset, make_blobs, write_blob_archive

pytestmark = pytest.mark.usefixtures("blank_plots")


def load_imbalanced_dataset():
    data = load("mnist-5k:4,9")
    dropped_indices = np.flatnonzero(data.train.y)[35:]
    return data.with_splits([data.train.take(np.delete(np.arange(700), dropped_indices)), data.validation, data.test])


def get_command_output(*arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_class_weight_raises_minority_class_recall():
    unweighted, balanced, by_label = (
        qcl.train(load_imbalanced_dataset(), class_weight=weight, image_size=8, steps=150).results()
        for weight in ("none", "balanced", {4: 1, 9: 10})
    )
    assert balanced["recall"][1] > unweighted["recall"][1] + 0.1
    assert by_label["confusion_matrix"] == balanced["confusion_matrix"]
    with pytest.raises(qcl.UsageError, match="names none of the classes"):
        qcl.train(load_imbalanced_dataset(), class_weight={"cat": 2})


def test_train_and_evaluate_chance_accuracy_print_a_warning(tmp_path):
    x, y = (part[:500] for part in make_blobs(per_class=450, spread=50))
    np.savez(tmp_path / "noise.npz", x=x + 200, y=y)
    trained = get_command_output(
        "train", "--data", tmp_path / "noise.npz", "--image-size", 4, "--layers", 1, "--out", tmp_path / "run"
    )
    for text in (trained, get_command_output("evaluate", tmp_path / "run")):
        assert "commonest class: 0.9000; the model's accuracy is NO BETTER" in text and "never answers '1'" in text


def test_continual_several_seeds_names_the_seed_of_its_matrix(tmp_path):
    arguments = [
        "continual",
        "--task",
        write_blob_archive(tmp_path),
        "--task",
        write_blob_archive(tmp_path, 1),
        "--steps",
        1,
        "--out",
        tmp_path / "o",
    ]
    arguments += ["--seed", 3, "--seeds", 2, "--image-size", 2]
    assert "seed 3: test accuracy" in get_command_output(*arguments)
    assert json.loads(get_command_output(*arguments, "--json"))["strategies"][0]["accuracy_matrix_seed"] == 3


def train_with_early_stopping(**settings):
    sizes = {"train_size": 12, "validation_size": 40}
    return qcl.train(make_blobs(spread=3), **QUICK | sizes | {"steps": 300, "early_stopping": True} | settings)


def test_early_stopping_keeps_the_lowest_validation_loss_parameters():
    parameter_history = []

    class RecordingStrategy(qcl.Strategy):
        def after_step(self, lesson, step, memory):
            parameter_history.extend([step.after] if parameter_history else [step.before, step.after])

    settings = QUICK | {"train_size": 12, "validation_size": 40, "steps": 300, "early_stopping": True, "patience": 5}
    run = qcl.train_continual([make_blobs(spread=3)], strategy=RecordingStrategy(), **settings)
    validation, engine = run.tasks[0].validation, qcl.make_engine(run.ansatz)
    margins = [
        engine.expectations(run.tasks[0].encoder(validation.x), parameters)[:, 0] * (1 - 2 * validation.y)
        for parameters in parameter_history
    ]
    losses = [np.logaddexp(0, -10 * step_margins).mean() for step_margins in margins]
    assert len(run.state.losses) == np.argmin(losses[1:]) + 6 < 300
    np.testing.assert_array_equal(run.parameters, parameter_history[np.argmin(losses)])
    assert run.history["accuracy_1"].iloc[-1] == run.results()["validation_accuracy"]


def test_early_stopping_interrupted_run_resumes_to_the_same_result(tmp_path, monkeypatch):
    uninterrupted = train_with_early_stopping(patience=20)
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)

    def interrupt_near_the_end(stage, done, total):
        if stage == "training" and done == len(uninterrupted.state.losses) - 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_with_early_stopping(patience=20, out=tmp_path, progress=interrupt_near_the_end)
    resumed = train_with_early_stopping(patience=20, out=tmp_path)
    assert (resumed.parameters.tolist(), resumed.state.losses) == (
        uninterrupted.parameters.tolist(),
        uninterrupted.state.losses,
    )


@pytest.mark.parametrize("split", ["validation", "test"])
def test_learning_curve_uses_validation_split_by_default(split):
    split_options = {"curve_split": split} if split == "test" else {}
    run = qcl.train(make_blobs(spread=3), validation_size=21, **QUICK, **split_options)
    assert run.results()["test_accuracy"] != run.results()["validation_accuracy"]
    assert run.history["accuracy_1"].iloc[-1] == run.results()[f"{split}_accuracy"]


@pytest.mark.parametrize(
    ("blob_options", "settings"),
    [
        ({}, QUICK), ({"classes": 3}, QUICK | {"circuits": 3, "class_weight": "balanced"}),
        ({"shape": (3,)}, {"encoding": "angle"}), ({"shape": (8,), "complex_states": True}, {"steps": 50}),
    ],
)  # fmt: skip
def test_baselines_are_listed_and_learn_the_data(blob_options, settings):
    run = qcl.train(make_blob_dataset(**blob_options), baselines=True, **settings)
    table = run.to_frame()
    assert list(table.index) == ["hea", "logistic regression", "mlp", "untrained circuit", "commonest class"]
    assert (table["test_accuracy"][:4] > 0.85).all()
    assert table.loc["mlp", "parameters"] == pytest.approx(len(run.parameters), rel=0.25)


def test_baselines_are_added_to_a_finished_run_without_retraining(tmp_path):
    arguments = [
        "train",
        "--data",
        write_blob_archive(tmp_path),
        "--image-size",
        4,
        "--steps",
        5,
        "--out",
        tmp_path / "run",
    ]
    assert "logistic regression" not in get_command_output(*arguments)
    checkpoint_mtime = (tmp_path / "run/checkpoint.npz").stat().st_mtime_ns
    assert "logistic regression" in get_command_output(*arguments, "--baselines")
    assert len(qcl.load_run(tmp_path / "run").results()["baselines"]) == 3
    assert (tmp_path / "run/checkpoint.npz").stat().st_mtime_ns == checkpoint_mtime


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"early_stopping": True, "validation_size": 0}, "needs validation samples"),
        ({"patience": 3}, "applies only to --early-stopping"),
        ({"baselines": True, "validation_size": 0}, "need validation samples"),
        ({"baselines": True, "model": "mlp"}, "baselines would do nothing"),
        ({"class_weight": "yes"}, "class_weight must be balanced"),
        ({"curve_split": "test", "curve_points": 0}, "curve_split would do nothing"),
    ],
)
def test_training_controls_invalid_settings_are_rejected(settings, message):
    with pytest.raises(qcl.UsageError, match=message):
        qcl.train(make_blobs(), **settings)
