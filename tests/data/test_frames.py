"""Tests that Polars and Arrow tables are handled like pandas DataFrames."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import qiskit_qcl as qcl
from tests.small import make_blobs

pytestmark = pytest.mark.usefixtures("blank_plots")

X, Y = make_blobs(shape=(4,))
COLUMNS = dict(zip("abcd", X.T, strict=True))
REVERSED = dict(reversed(COLUMNS.items()))
SETTINGS = {"layers": 1, "steps": 3}
TABLE_TYPES = pytest.mark.parametrize("make_table", [pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch])


@TABLE_TYPES
def test_predict_reordered_table_is_matched_by_name(make_table):
    run = qcl.train((make_table(COLUMNS), Y), **SETTINGS)
    expected = qcl.predict(qcl.train((pd.DataFrame(COLUMNS), Y), **SETTINGS), X).probabilities
    np.testing.assert_array_equal(qcl.predict(run, make_table(REVERSED)).probabilities, expected)


@TABLE_TYPES
def test_train_table_with_labels_uses_label_column_and_drops_row_number(make_table):
    run = qcl.train(make_table({"id": np.arange(80), **COLUMNS, "outcome": Y}), label_column="outcome", **SETTINGS)
    assert run.tasks[0].columns == tuple("abcd")
    reordered_table = make_table({"outcome": Y, **REVERSED})
    assert qcl.evaluate(run, data=reordered_table)["test_accuracy"] == qcl.evaluate(run)["test_accuracy"]


@TABLE_TYPES
def test_classifier_loaded_from_directory_matches_table_by_name(make_table, tmp_path):
    classifier = qcl.QuantumClassifier(**SETTINGS).fit(make_table(COLUMNS), Y)
    classifier.save(tmp_path)
    loaded_classifier = qcl.QuantumClassifier.load(tmp_path)
    np.testing.assert_array_equal(loaded_classifier.predict_proba(make_table(REVERSED)), classifier.predict_proba(X))


def test_classifier_frame_with_integer_names_is_matched_by_name():
    frame = pd.DataFrame(X, columns=[900, 902, 904, 906])
    classifier = qcl.QuantumClassifier(**SETTINGS).fit(frame, Y)
    np.testing.assert_array_equal(classifier.predict_proba(frame.iloc[:, ::-1]), classifier.predict_proba(X))


def test_train_polars_features_holding_the_labels_are_rejected():
    frame = pl.DataFrame({**COLUMNS, "outcome": Y})
    with pytest.raises(qcl.DataError, match="holds the labels too"):
        qcl.train((frame, frame["outcome"]), **SETTINGS)


def test_train_arrow_dictionary_with_null_label_is_rejected():
    labels = pa.array([None, *np.where(Y, "cat", "dog")[1:]]).dictionary_encode()
    with pytest.raises(qcl.DataError, match="row 0: this row has no label"):
        qcl.train(pa.table({**COLUMNS, "label": labels}), **SETTINGS)
