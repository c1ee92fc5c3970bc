import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import qiskit_qcl as qcl
from qiskit_qcl.runs import training
from qiskit_qcl.runs.ownership import lock_directory
from tests.small import QUICK, make_blob_dataset, select_applicable_settings, write_blob_archive

pytestmark = pytest.mark.usefixtures("blank_plots")

SHORT_TRAINING = QUICK | {"steps": 6}


def interrupt_at(step):
    def raise_at_step(stage, done, total):
        if stage == "training" and done == step:
            raise KeyboardInterrupt

    return raise_at_step


def read_directory_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.name != ".lock"}


@pytest.mark.draws_plots
def test_run_directory_contains_record_history_and_plot(tmp_path):
    paths = [write_blob_archive(tmp_path, 0, labels=["=é", "$a_{$"]), write_blob_archive(tmp_path, 1)]
    paths[0] += ":=é,$a_{$"
    run, directory = qcl.train_continual(paths, out=tmp_path / "run", seed=3, **SHORT_TRAINING), tmp_path / "run"
    assert sorted(read_directory_files(directory)) == [
        "checkpoint.npz", "history.csv", "learning-curve.png", "run.json", "trained-on.npz",
    ]  # fmt: skip
    record = json.loads((directory / "run.json").read_bytes())
    assert (record["format"], record["seed"], record["versions"]["numpy"]) == (2, 3, np.__version__)
    assert record["results"] == run.results() == qcl.load_run(directory).results()
    assert record["tasks"][0]["labels"] == ["=é", "$a_{$"]
    history = pd.read_csv(directory / "history.csv")
    pd.testing.assert_frame_equal(history, run.history)
    assert history.task.tolist() == [1] * 7 + [2] * 6
    assert history.dropna(subset="accuracy_2").step.tolist() == [0, 3, 6, 9, 12]
    assert history.iloc[-1][["accuracy_1", "accuracy_2"]].tolist() == run.accuracy_matrix[-1].tolist()
    assert np.asarray(Image.open(directory / "learning-curve.png")).std() > 10


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "nesterov", "learning_rate": 0.01},
        {"shots": 20},
        {"gradient": "spsa"},
        {"shift_parameters": 3},
        {"noise": "depolarizing=0.01", "loader_cnots": 4},
        {"model": "mlp"},
    ],
    ids=str,
)
def test_train_interrupted_resumes_to_an_identical_result(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        qcl.train(
            make_blob_dataset(),
            out=tmp_path,
            progress=interrupt_at(4),
            **select_applicable_settings(SHORT_TRAINING | settings),
        )
    with pytest.raises(qcl.DataError, match="has not finished"):
        qcl.load_run(tmp_path)
    resumed = qcl.train(
        make_blob_dataset(),
        out=tmp_path,
        progress=interrupt_at(1),
        **select_applicable_settings(SHORT_TRAINING | settings),
    )
    expected = qcl.train(make_blob_dataset(), **select_applicable_settings(SHORT_TRAINING | settings))
    np.testing.assert_array_equal(resumed.parameters, expected.parameters)
    assert (resumed.results(), resumed.history_rows()) == (expected.results(), expected.history_rows())


SELF_KILLING_SCRIPT = """
import json, os, signal, sys
import qiskit_qcl as qcl
from qiskit_qcl.runs import training

def progress(stage, done, total):
    if (stage, done) == ("task 2 of 2", 3):
        os.kill(os.getpid(), signal.SIGKILL)

training.CHECKPOINT_SECONDS = 0
qcl.train_continual(progress=progress, **json.loads(sys.argv[1]))
"""


def test_train_continual_killed_process_resumes(tmp_path):
    settings = SHORT_TRAINING | {"tasks": [write_blob_archive(tmp_path, seed) for seed in range(2)]}
    stored = settings | {"out": str(tmp_path / "run")}
    assert subprocess.run([sys.executable, "-c", SELF_KILLING_SCRIPT, json.dumps(stored)], check=False).returncode == -9
    reports = []
    resumed = qcl.train_continual(progress=lambda *report: reports.append(report), **stored)
    assert [done for stage, done, _ in reports if stage.startswith("task")] == [4, 5, 6]
    np.testing.assert_array_equal(resumed.parameters, qcl.train_continual(**settings).parameters)


def test_finished_run_is_reused_and_replaced_only_with_overwrite(tmp_path):
    first = qcl.train(make_blob_dataset(), out=tmp_path, **SHORT_TRAINING)
    (tmp_path / "notes.txt").write_text("mine")
    before = read_directory_files(tmp_path)
    reused = qcl.train(make_blob_dataset(), out=tmp_path, progress=interrupt_at(1), **SHORT_TRAINING)
    np.testing.assert_array_equal(reused.parameters, first.parameters)
    for attempt in (
        lambda: qcl.train(make_blob_dataset(), out=tmp_path, seed=1, **SHORT_TRAINING),
        lambda: qcl.train(make_blob_dataset(spread=0.2), out=tmp_path, **SHORT_TRAINING),
        lambda: qcl.compare([make_blob_dataset()], out=tmp_path, **SHORT_TRAINING),
        lambda: qcl.save_run(first, tmp_path),
    ):
        with pytest.raises(qcl.QclError, match="already holds a different run"):
            attempt()
    with pytest.raises(qcl.UsageError, match="holds the run to go on from"):
        qcl.train(make_blob_dataset(), start=tmp_path, out=tmp_path, overwrite=True)
    assert read_directory_files(tmp_path) == before
    qcl.train(make_blob_dataset(), out=tmp_path, seed=1, overwrite=True, **SHORT_TRAINING)
    assert (qcl.load_run(tmp_path).settings.seed, (tmp_path / "notes.txt").read_text()) == (1, "mine")


def test_unfinished_run_is_replaced_only_without_a_checkpoint(tmp_path, monkeypatch):
    for seed, seconds in enumerate([1e9, 0]):
        monkeypatch.setattr(training, "CHECKPOINT_SECONDS", seconds)
        with pytest.raises(KeyboardInterrupt):
            qcl.train(make_blob_dataset(), out=tmp_path, progress=interrupt_at(2), seed=seed, **SHORT_TRAINING)
    with pytest.raises(qcl.QclError, match="already holds"):
        qcl.train(make_blob_dataset(), out=tmp_path, seed=2, **SHORT_TRAINING)


def test_custom_strategy_with_other_attributes_is_a_different_run(tmp_path):
    class CustomStrategy(qcl.Strategy):
        def __init__(self, strength):
            self.strength = strength

    for _ in range(2):
        qcl.train_continual([make_blob_dataset()], strategy=CustomStrategy(1), out=tmp_path, **SHORT_TRAINING)
    with pytest.raises(qcl.QclError, match="already holds"):
        qcl.train_continual([make_blob_dataset()], strategy=CustomStrategy(2), out=tmp_path, **SHORT_TRAINING)


def test_train_locked_directory_is_rejected(tmp_path):
    with lock_directory(tmp_path), pytest.raises(qcl.QclError, match="another process"):
        qcl.train(make_blob_dataset(), out=tmp_path, **SHORT_TRAINING)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("run.json", lambda data: data[:50], "is damaged"),
        ("run.json", lambda data: b"[]", "is damaged"),
        ("run.json", lambda data: data.replace(b'"format": 2', b'"format": 99'), "format 99.* upgrade"),
        ("checkpoint.npz", lambda data: data[:200], "is damaged"),
        ("test-1.npz", lambda data: b"", "is damaged"),
    ],
)
def test_load_run_damaged_file_raises_data_error(name, damage, message, tmp_path):
    qcl.train(make_blob_dataset(), out=tmp_path, keep_samples=True, **SHORT_TRAINING)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(qcl.DataError, match=message):
        qcl.load_run(tmp_path)
