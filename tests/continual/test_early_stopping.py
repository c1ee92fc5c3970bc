"""The parameters at the start of a task compete with those of its steps."""

import numpy as np
import pytest

import qiskit_qcl as qcl
from qiskit_qcl.runs import training
from qiskit_qcl.runs.folder import read_checkpoint, write_checkpoint
from tests.small import QUICK, make_blob_dataset

pytestmark = pytest.mark.usefixtures("blank_plots")

DESTRUCTIVE = {"learning_rate": 3.0, "steps": 6, "schedule": "constant", "early_stopping": True, "patience": 5}


@pytest.fixture(scope="module")
def trained():
    return qcl.train(make_blob_dataset(), **QUICK | {"steps": 80})


def interrupt_at_step_3(stage, done, total):
    if stage == "training" and done == 3:
        raise KeyboardInterrupt


def test_fine_tuning_every_step_worse_keeps_initial_parameters(trained):
    tuned = qcl.train(make_blob_dataset(), start=trained, **DESTRUCTIVE)
    np.testing.assert_array_equal(tuned.parameters, trained.parameters)
    assert (tuned.results()["best_steps"], tuned.results()["validation_accuracy"]) == ([0], 1)


def test_later_task_every_step_worse_keeps_previous_task_parameters(trained):
    extended = qcl.train_continual([make_blob_dataset(spread=0.1)], start=trained, strategy="none", **DESTRUCTIVE)
    np.testing.assert_array_equal(extended.state.snapshots[1], trained.parameters)
    assert extended.results()["best_steps"] == [0]


def test_resumed_fine_tuning_every_step_worse_keeps_initial_parameters(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        qcl.train(make_blob_dataset(), start=trained, out=tmp_path, progress=interrupt_at_step_3, **DESTRUCTIVE)
    resumed = qcl.train(make_blob_dataset(), start=trained, out=tmp_path, **DESTRUCTIVE)
    np.testing.assert_array_equal(resumed.parameters, trained.parameters)


def test_resumed_checkpoint_without_initial_parameters_keeps_best_step(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        qcl.train(make_blob_dataset(), start=trained, out=tmp_path, progress=interrupt_at_step_3, **DESTRUCTIVE)
    checkpoint = read_checkpoint(tmp_path)
    checkpoint.initial_parameters = None
    write_checkpoint(checkpoint, tmp_path)
    resumed = qcl.train(make_blob_dataset(), start=trained, out=tmp_path, **DESTRUCTIVE)
    assert resumed.results()["best_steps"][0] > 0
