"""No test sample was trained on, and a run directory does not reveal which samples were."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import qiskit_qcl as qcl
from qiskit_qcl.runs.overlap import hash_samples, match_training_samples
from qiskit_qcl.storage import read_arrays, write_arrays

pytestmark = pytest.mark.usefixtures("blank_plots")

TRAIN = "train --layers 1 --steps 1"
ALL_BINARY_ROWS = np.array(list(itertools.product([0.0, 1.0], repeat=12)))


def write_table(path, row_count, seed=0):
    """Write the first `row_count` rows of one long table of four features."""
    values = np.random.default_rng(seed).random((300, 5))[:row_count]
    frame = pd.DataFrame(values[:, :4], columns=list("abcd")).assign(label=(values[:, 4] > 0.5).astype(int))
    frame.to_csv(path, index=False)


def count_shared_rows(first, second):
    return int((first[:, None] == second).all(axis=2).any(axis=1).sum())


def write_short_digests(run_directory, training_rows, bits):
    """Store the digests as release 0.2.0 did for short rows."""
    fingerprint = qcl.load_run(run_directory).tasks[0].fingerprint
    short_digests = np.unique(hash_samples(training_rows, False) >> (63 - bits))
    write_arrays(Path(run_directory, "trained-on.npz"), {f"{fingerprint}-{bits}": short_digests})


@pytest.fixture
def switch_user(tmp_path, monkeypatch):
    return lambda: monkeypatch.setenv("QCL_STATE_DIR", str(tmp_path / "other-user"))


@pytest.fixture
def training_rows(command):
    """Train `first` on 60 rows of table.csv, and then grow that file to 300 rows."""
    write_table("table.csv", 60)
    command(f"{TRAIN} --data table.csv --out first")
    rows = qcl.load_run("first").tasks[0].train.x
    write_table("table.csv", 300)
    return rows


def test_fine_tuning_grown_narrow_table_is_refused(command, training_rows):
    assert "ones that the stored run trained on" in command("train --from first --data table.csv", 2).stderr


@pytest.mark.parametrize("has_short_digests", [False, True])
def test_evaluate_and_continual_grown_narrow_table_exclude_training_rows(command, training_rows, has_short_digests):
    if has_short_digests:
        write_short_digests("first", training_rows, bits=10)
    unseen_count = 300 - len(training_rows)
    test_size = command("evaluate first --data table.csv --json")["test_size"]
    assert 0.9 * unseen_count < test_size <= unseen_count if has_short_digests else test_size == unseen_count
    task = qcl.train_continual(["table.csv"], start="first", strategy="none").tasks[1]
    assert task.left_out
    assert count_shared_rows(task.test.x, training_rows) == 0


def test_fine_tuning_short_digests_excludes_training_rows(training_rows):
    write_short_digests("first", training_rows, bits=10)
    task = qcl.train("table.csv", start="first").tasks[0]
    assert count_shared_rows(np.vstack([task.test.x, task.validation.x]), training_rows) == 0


@pytest.mark.parametrize("source", ["new run", "old run saved again", "old run fine-tuned"])
def test_run_directory_without_the_key_matches_no_enumerated_row(command, switch_user, source):
    rng = np.random.default_rng(0)
    data = ALL_BINARY_ROWS[rng.choice(np.arange(1, 4096), 200, replace=False)], np.arange(200) % 2
    run = qcl.train(data, steps=0, out="run")
    if source != "new run":
        write_short_digests("run", run.tasks[0].train.x, bits=14)
    if source == "old run saved again":
        qcl.save_run(qcl.load_run("run"), "run", overwrite=True)
    elif source == "old run fine-tuned":
        qcl.train(data, start="run", out="tuned")
    stored = read_arrays(Path("tuned" if source == "old run fine-tuned" else "run", "trained-on.npz"))
    guesses = hash_samples(ALL_BINARY_ROWS, False)
    assert match_training_samples(hash_samples(run.tasks[0].train.x, False), stored).possible.all()
    switch_user()
    assert not match_training_samples(guesses, stored).possible.any()
    for name, values in stored.items():
        bits = int(name.split("-")[1])
        assert not np.isin(guesses >> (63 - bits), values).any()


@pytest.mark.parametrize("line", ["train --from first --data", "continual --from first --strategy none --task"])
def test_other_users_run_data_is_missing_needs_assume_unseen(command, training_rows, switch_user, line):
    write_table("mine.csv", 100, seed=1)
    switch_user()
    for refused_line in (f"{line} mine.csv", "evaluate first --data mine.csv"):
        assert "--assume-unseen" in command(refused_line, 2).stderr
    command(f"{line} mine.csv --assume-unseen")
    assert command("evaluate first --data mine.csv --assume-unseen --json")["test_size"] == 100


def test_other_users_run_data_is_available_is_still_checked(command, switch_user):
    write_table("table.csv", 60)
    command(f"{TRAIN} --data table.csv --out first")
    shutil.copy("table.csv", "copy.csv")
    write_table("grown.csv", 300)
    switch_user()
    command("train --from first --data copy.csv")
    assert "ones that the stored run trained on" in command("train --from first --data grown.csv", 2).stderr


def test_assume_unseen_without_a_stored_run_is_refused(command):
    assert "would do nothing" in command(f"{TRAIN} --data blobs-0.npz --assume-unseen", 2).stderr


def test_state_directory_is_not_writable_training_still_works(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("QCL_STATE_DIR", str(tmp_path / "file" / "state"))
    run = qcl.train((ALL_BINARY_ROWS[1:41], np.arange(40) % 2), steps=0)
    assert match_training_samples(hash_samples(run.tasks[0].train.x, False), run.trained_on).certain.all()
