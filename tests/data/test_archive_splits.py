"""Tests that every split of an archive is either loaded or rejected."""

import numpy as np
import pytest

from qiskit_qcl.data.inputs import read_inputs
from qiskit_qcl.data.sources import load
from qiskit_qcl.errors import DataError

X, Y = np.random.default_rng(0).normal(size=(70, 5)), np.arange(70) % 2


def save_archive(directory, **arrays):
    np.savez(directory / "set.npz", x_train=X[:40], y_train=Y[:40], **arrays)
    return str(directory / "set.npz")


@pytest.mark.parametrize("keys", [("x_eval", "y_eval"), ("X_holdout", "Y_holdout"), ("held_out_x", "held_out_y")])
def test_load_held_out_arrays_are_test_split(tmp_path, keys):
    path = save_archive(tmp_path, **dict(zip(keys, (X[40:], Y[40:]), strict=True)))
    assert sorted(load(path).test.x.tolist()) == sorted(X[40:].tolist())
    assert len(read_inputs([path], (5,))[1]) == 70


def test_load_held_out_arrays_beside_test_are_validation_split(tmp_path):
    data = load(save_archive(tmp_path, x_eval=X[40:50], y_eval=Y[40:50], x_test=X[50:], y_test=Y[50:]))
    assert [len(split) for split in data.splits] == [40, 10, 20]


@pytest.mark.parametrize("keys", [("x_ood", "y_ood"), ("x_test2", "y_test2"), ("test_images", "test_labels")])
def test_load_arrays_of_unknown_split_are_rejected(tmp_path, keys):
    with pytest.raises(DataError, match=f"{keys[0]} and {keys[1]} belong to no split"):
        load(save_archive(tmp_path, **dict(zip(keys, (X[40:], Y[40:]), strict=True))))


def test_load_metadata_arrays_are_ignored(tmp_path):
    path = save_archive(tmp_path, x_mean=X.mean(axis=0), features=list("abcde"), train_ids=np.arange(40), version=2)
    assert sum(map(len, load(path).splits)) == 40
