import sqlite3
from contextlib import closing

import numpy as np
import pytest

import qiskit_qcl as qcl
from qiskit_qcl.encoding import fit_cache
from qiskit_qcl.encoding.shallow import ShallowLoader
from tests.small import make_blobs

SMALL = {"image_size": 4, "layers": 1, "steps": 2, "loader": "shallow", "train_size": 20, "test_size": 10}


@pytest.fixture(autouse=True)
def database_path(tmp_path, monkeypatch):
    monkeypatch.setenv("QCL_CACHE_DIR", str(tmp_path))
    fit_cache._in_memory.clear()
    return tmp_path / "loader-angles.sqlite"


def count_entries(database_path):
    with closing(sqlite3.connect(database_path)) as connection:
        return connection.execute("SELECT count(*) FROM fits").fetchone()[0]


def test_fit_cache_named_dataset_is_fitted_once_across_commands(monkeypatch):
    first = qcl.train("mnist-5k:2,8", **SMALL)
    fit_cache._in_memory.clear()
    monkeypatch.delattr(ShallowLoader, "_fit_angles")
    np.testing.assert_array_equal(qcl.train("mnist-5k:2,8", **SMALL).parameters, first.parameters)


def test_fit_cache_user_images_are_not_written_to_disk(database_path):
    run = qcl.train("mnist-5k:2,8", **SMALL)
    x, y = make_blobs()
    initial_count = count_entries(database_path)
    qcl.predict(run, x)
    qcl.evaluate(run, data=(x + 1, np.array([2, 8])[y]))
    qcl.train((x + 2, y), **SMALL)
    assert count_entries(database_path) == initial_count > 30


def test_fit_cache_corrupt_database_gives_same_parameters(database_path):
    first = qcl.train("mnist-5k:2,8", **SMALL)
    fit_cache._in_memory.clear()
    database_path.write_text("no database" * 100)
    np.testing.assert_array_equal(qcl.train("mnist-5k:2,8", **SMALL).parameters, first.parameters)


@pytest.mark.parametrize(
    "replacement",
    [
        "zeroblob(length(angles))",
        "substr(angles, 1, length(angles) - 3)",
        "(SELECT angles FROM fits LIMIT 1)",
        "'text'",
        "NULL",
    ],
    ids=["zeroed", "truncated", "another-state", "text", "null"],
)
def test_fit_cache_corrupt_entries_are_refitted_and_replaced(database_path, monkeypatch, replacement):
    expected = qcl.train("mnist-5k:2,8", **SMALL).parameters
    with closing(sqlite3.connect(database_path)) as connection, connection:
        connection.execute(f"UPDATE fits SET angles = {replacement}")
    fit_cache._in_memory.clear()
    np.testing.assert_array_equal(qcl.train("mnist-5k:2,8", **SMALL).parameters, expected)

    fit_cache._in_memory.clear()
    monkeypatch.delattr(ShallowLoader, "_fit_angles")
    np.testing.assert_array_equal(qcl.train("mnist-5k:2,8", **SMALL).parameters, expected)
