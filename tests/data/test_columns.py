"""Tests of row-number detection, and of matching columns and classes by name, in files and DataFrames."""

import json

import numpy as np
import pandas as pd
import pytest

from qiskit_qcl.data.dataset import reorder_dataset
from qiskit_qcl.data.inputs import match_columns, read_inputs
from qiskit_qcl.data.sources import as_dataset, load
from qiskit_qcl.errors import DataError, QclError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3)).round(2)
Y = np.repeat(["cat", "dog"], 20)
FRAME = pd.DataFrame(X, columns=list("abc"))
EXPECTED = as_dataset((X, Y))
ROW_NUMBERS = np.arange(1, 41)
RANDOM_IDS = RNG.choice(10**6, 40, replace=False)


def insert_column(name, values, position=1):
    frame = FRAME.copy()
    frame.insert(position, name, values)
    return frame


@pytest.fixture(params=["file", "frame", "pair"])
def load_frame(request, tmp_path):
    def load_from_file(frame):
        frame.assign(kind=Y).to_csv(tmp_path / "table.csv", index=False)
        return load(str(tmp_path / "table.csv"))

    loaders = {
        "file": load_from_file,
        "frame": lambda frame: as_dataset(frame.assign(kind=Y)),
        "pair": lambda frame: as_dataset((frame, Y)),
    }
    return loaders[request.param]


@pytest.mark.parametrize(
    ("name", "values", "position"),
    [
        ("sample_id", ROW_NUMBERS, 0),
        ("sample_id", ROW_NUMBERS.astype(float), 3),
        ("PassengerId", RANDOM_IDS, 1),
        ("S.No", ROW_NUMBERS, 0),
        ("#", ROW_NUMBERS, 0),
        ("No.", ROW_NUMBERS, 0),
        ("Row Number", ROW_NUMBERS + 100, 2),
        ("Unnamed: 0", ROW_NUMBERS - 1, 2),
        ("", RANDOM_IDS, 0),
        ("", ROW_NUMBERS, 2),
        ("uuid", [f"k{number}" for number in RANDOM_IDS], 3),
    ],
)
def test_load_row_number_column_is_dropped(load_frame, name, values, position):
    frame = insert_column(name, values, position)
    data = load_frame(frame)
    assert data.columns == ("a", "b", "c")
    np.testing.assert_array_equal(data.train.x, EXPECTED.train.x)
    np.testing.assert_array_equal(match_columns(frame, None, 3), X)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("flower", ROW_NUMBERS),
        ("lfd", RNG.permutation(ROW_NUMBERS)),
        ("year", ROW_NUMBERS + 1980),
        ("tick", ROW_NUMBERS * 10.0),
        ("kept", np.delete(np.arange(43), [3, 17, 30])),
        ("accession_number", RANDOM_IDS),
        ("number", RANDOM_IDS),
        ("id", ROW_NUMBERS % 20),
    ],
)
def test_load_possible_row_number_column_is_rejected(load_frame, name, values):
    with pytest.raises(DataError, match=f"'{name}' may be a row number.*remove it.*arrays"):
        load_frame(insert_column(name, values))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("income", np.sort(RANDOM_IDS)),
        ("lipid", RANDOM_IDS),
        ("index", ROW_NUMBERS / 7),
        ("site_id", ROW_NUMBERS % 3),
        ("hour", ROW_NUMBERS % 24),
    ],
)
def test_load_feature_resembling_row_number_is_retained(load_frame, name, values):
    assert load_frame(insert_column(name, values)).columns == ("a", name, "b", "c")


@pytest.mark.parametrize("position", [0, 2])
def test_load_row_number_without_header_is_dropped(tmp_path, position):
    path = tmp_path / "headerless.csv"
    frame = insert_column("n", ROW_NUMBERS, position)
    frame.assign(kind=Y).to_csv(path, index=False, header=False)
    np.testing.assert_array_equal(load(str(path)).train.x, EXPECTED.train.x)
    np.testing.assert_array_equal(read_inputs([path], (3,))[1], X)
    unnamed = pd.DataFrame(frame.to_numpy())
    assert as_dataset((unnamed, Y)).columns is None
    np.testing.assert_array_equal(as_dataset((unnamed, Y)).train.x, EXPECTED.train.x)
    np.testing.assert_array_equal(match_columns(unnamed, list("abc"), 3), X)


@pytest.mark.parametrize(("header", "columns"), [(True, ["a", "sample_id", "b", "c"]), (False, None)])
def test_read_inputs_model_trained_on_row_number_retains_column(tmp_path, header, columns):
    frame = insert_column("sample_id", ROW_NUMBERS)
    frame.assign(kind=Y).to_csv(tmp_path / "new.csv", index=False, header=header)
    np.testing.assert_array_equal(read_inputs([tmp_path / "new.csv"], (4,), columns=columns)[1], frame)


def test_match_columns_reordered_frame_is_matched_by_name():
    rearranged = FRAME[list("cba")].rename(columns=str.upper).assign(label=Y)
    np.testing.assert_array_equal(match_columns(rearranged, list("abc"), 3), X)
    np.testing.assert_array_equal(match_columns(pd.DataFrame(X), list("210"), 3), X[:, ::-1])
    with pytest.raises(DataError, match=r"lacks columns.*'b'"):
        match_columns(FRAME[list("ac")], list("abc"), 3)
    with pytest.raises(DataError, match=r"lacks columns.*'a', 'A'"):
        match_columns(FRAME, list("aAc"), 3)


def test_match_columns_duplicate_name_still_matches_by_name(load_frame):
    frame = FRAME.set_axis(list("aac"), axis=1)
    np.testing.assert_array_equal(match_columns(frame.iloc[:, [2, 0, 1]], load_frame(frame).columns, 3), X)


def test_reorder_dataset_new_order_preserves_samples():
    data = as_dataset((FRAME, Y))
    rearranged = reorder_dataset(data, labels=["dog", "bird", "cat"], columns=["C", "a"])
    assert (rearranged.labels, rearranged.columns) == (("dog", "bird", "cat"), ("C", "a"))
    for expected, actual in zip(data.splits, rearranged.splits, strict=True):
        np.testing.assert_array_equal(actual.x, expected.x[:, [2, 0]])
        assert [rearranged.labels[y] for y in actual.y] == [data.labels[y] for y in expected.y]
    with pytest.raises(DataError, match=r"lacks columns.*'d'"):
        reorder_dataset(data, columns=["a", "d"])
    with pytest.raises(DataError, match="has classes 'cat'"):
        reorder_dataset(data, labels=["dog", "bird"])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (X, {}, r"tuple \(x, y\).*not ndarray"),
        ((X, Y, Y), {}, "not a tuple of 3"),
        ((X, Y[:5]), {}, "40 train samples, but 5 labels"),
        ((X, None), {}, "one label per sample"),
        (([[1, 2], [3]], [0, 1]), {}, "differ in shape"),
        ((X, Y), {"label_column": "a"}, "would do nothing"),
        ((X, pd.Series([*Y[1:], None], dtype="string")), {}, "sample 39 has no label"),
        ((FRAME, pd.Series(Y)[::-1]), {}, "index in different orders"),
        ((FRAME.replace(X[7, 1], np.nan).astype("Float64"), Y), {}, "row 7 holds a missing"),
        ((FRAME.assign(day=pd.Timestamp("2024-01-01")), Y), {}, "'day' holds text"),
        ((X, [*Y[1:], np.nan]), {}, "sample 39 has no label"),
        ((FRAME, FRAME["b"]), {}, "holds the labels too"),
        (FRAME, {}, "cannot tell which column"),
        (FRAME[:0], {}, "with rows and columns"),
    ],
)
def test_as_dataset_invalid_data_is_rejected(data, options, message):
    with pytest.raises(QclError, match=message):
        as_dataset(data, **options)


def test_load_origin_in_other_directory_reproduces_splits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.assign(kind=ROW_NUMBERS % 3).to_csv("12:30.csv")
    data = load("12:30.csv:2,0", label_column="kind", seed=np.int64(3), train_size=9, test_size=5, validation_size=2)
    monkeypatch.chdir(tmp_path.parent)
    reloaded = load(**json.loads(json.dumps(data.origin)))
    assert (reloaded.labels, reloaded.origin) == (("2", "0"), data.origin)
    for expected, actual in zip(data.splits, reloaded.splits, strict=True):
        np.testing.assert_array_equal(actual.x, expected.x)
