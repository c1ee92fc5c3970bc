"""Every key of class_weight takes effect or is refused."""

import numpy as np
import pandas as pd
import pytest

import qiskit_qcl as qcl
from tests.small import make_blobs

X, Y = make_blobs(shape=(3,), spread=2)
SETTINGS = {"layers": 1, "steps": 5}


def train_parameters(labels, class_weight):
    return qcl.train((X, labels), class_weight=class_weight, **SETTINGS).parameters


def fit_parameters(labels, class_weight):
    return qcl.QuantumClassifier(class_weight=class_weight, **SETTINGS).fit(X, labels).run_.parameters


@pytest.mark.parametrize("get_parameters", [train_parameters, fit_parameters])
@pytest.mark.parametrize("dtype", [int, float, bool])
@pytest.mark.parametrize("class_weight", [{0: 1, 1: 20}, {0.0: 1, 1.0: 20}, {False: 1, True: 20}, {"1": 20}], ids=str)
def test_class_weight_key_of_equal_value_weights_the_class(get_parameters, dtype, class_weight):
    parameters = get_parameters(Y.astype(dtype), class_weight)
    np.testing.assert_array_equal(parameters, get_parameters(Y, {0: 1, 1: 20}))
    assert not np.allclose(parameters, get_parameters(Y, None))


def test_class_weight_integer_key_weights_spreadsheet_booleans(tmp_path):
    table = pd.DataFrame(X, columns=list("abc")).assign(label=np.where(Y, "TRUE", "FALSE"))
    table.to_csv(tmp_path / "table.csv", index=False)
    run = qcl.train(tmp_path / "table.csv", class_weight={1: 20}, **SETTINGS)
    np.testing.assert_allclose(run.parameters, train_parameters(Y, {1: 20}), atol=1e-9)


@pytest.mark.parametrize("get_parameters", [train_parameters, fit_parameters])
def test_class_weight_misspelled_key_is_refused(get_parameters):
    with pytest.raises(qcl.UsageError, match="names 'Sick', but the classes are 'healthy', 'sick'"):
        get_parameters(np.where(Y, "sick", "healthy"), {"healthy": 1, "Sick": 20})


def test_class_weight_misspelled_key_for_added_task_is_refused():
    first = qcl.train_continual([(X, Y)], **SETTINGS)
    with pytest.raises(qcl.UsageError, match="names '4'"):
        qcl.train_continual([(X + 1, Y + 2)], start=first, class_weight={4: 20})


@pytest.mark.parametrize("class_weight", [{1: 2, "1": 3}, {1: 2, "1.0": 3}], ids=str)
def test_class_weight_two_keys_for_one_class_are_refused(class_weight):
    with pytest.raises(qcl.UsageError, match="more than once"):
        train_parameters(Y, class_weight)
