"""`format-1` was written by version 0.1.0. Never regenerate it: users' folders will not be regenerated either."""

from pathlib import Path

import numpy as np

import qiskit_qcl as qcl
from tests.small import make_blob_dataset

RUN_DIRECTORY = Path(__file__).with_name("format-1")


def test_stored_run_opened_predicts_the_same():
    first, second = (qcl.predict(RUN_DIRECTORY, np.arange(15.0).reshape(3, 5) - 4, task=task) for task in (1, 2))
    assert first.classes == ("cat", "chèvre")
    np.testing.assert_allclose(first.probabilities, [[0.9560369382388, 0.0439630617612]], atol=1e-12)
    np.testing.assert_allclose(second.probabilities, [[0.3610740106291, 0.4566002650978, 0.1823257242730]], atol=1e-12)
    assert qcl.evaluate(RUN_DIRECTORY)["task_accuracies"] == [1, 1]


def test_stored_run_given_another_task_learns_it():
    run = qcl.train_continual([make_blob_dataset(2, shape=(3, 5))], start=RUN_DIRECTORY)
    assert run.results()["lambdas"] == [[5], [5, 5]]
    np.testing.assert_allclose(run.accuracy_matrix[:2, :2], [[1, 1 / 3], [1, 1]])
