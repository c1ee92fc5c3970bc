"""Tests of header detection, label column inference, and the rejection of continuous labels."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from qiskit_qcl.data.inputs import read_inputs
from qiskit_qcl.data.sources import as_dataset, load
from qiskit_qcl.errors import DataError, UsageError

RNG = np.random.default_rng(0)
X = RNG.random((40, 12)).round(4)
Y = np.arange(40) % 2
VARIETIES = np.where(Y, "robusta", "arabica")


@pytest.fixture
def save_csv(tmp_path):
    def save_frame(frame, **options):
        frame.to_csv(tmp_path / "table.csv", index=False, **options)
        return str(tmp_path / "table.csv")

    return save_frame


def build_passengers(name, outcomes):
    return pd.DataFrame({name: RNG.choice(outcomes, 40), "fare": X[:, 0], "sex": np.where(Y, "male", "female")})


@pytest.mark.parametrize(
    ("name", "outcomes"),
    [("survived", [0, 1]), ("y", [-1, 1]), ("sick", [False, True]), ("grade", [1.0, 2.0, 3.0]), ("class_id", [0, 1])],
)
def test_load_outcome_beside_text_column_requires_label_column(save_csv, name, outcomes):
    frame = build_passengers(name, outcomes)
    message = f"column 'sex', or the integers in '{name}'; choose with --label-column"
    with pytest.raises(UsageError, match=message):
        load(save_csv(frame))
    with pytest.raises(UsageError, match=message):
        as_dataset(frame)
    with pytest.raises(UsageError, match="choose with --label-column"):
        load(save_csv(frame, header=False))


def test_load_text_column_identified_by_option_or_classes_is_label(save_csv):
    path = save_csv(build_passengers("survived", [0, 1]))
    assert load(path, label_column="sex").labels == load(f"{path}:female,male").labels == ("female", "male")
    assert load(path, known_labels=["female", "male"]).columns == ("survived", "fare")


def test_load_binary_pixels_beside_text_column_needs_no_option(save_csv):
    frame = pd.DataFrame(RNG.integers(0, 2, (40, 64))).add_prefix("pixel").assign(variety=VARIETIES)
    assert load(save_csv(frame)).labels == ("arabica", "robusta")


@pytest.mark.parametrize(
    "axis", [range(900, 924, 2), np.geomspace(4000, 400, 12).round(2), range(2001, 2005)], ids=["nm", "1/cm", "years"]
)
@pytest.mark.parametrize("labels", [VARIETIES, Y], ids=["text", "integers"])
def test_load_numeric_header_is_not_a_sample(save_csv, axis, labels):
    frame = pd.DataFrame(X[:, : len(axis)], columns=axis).assign(variety=labels)
    data = load(save_csv(frame), label_column=None if labels is VARIETIES else "variety")
    assert (len(data.labels), sum(map(len, data.splits)), len(data.columns)) == (2, 40, len(axis))


def test_read_inputs_numeric_header_for_unnamed_model_is_not_a_sample(save_csv):
    frame = pd.DataFrame(X, columns=range(900, 924, 2))
    np.testing.assert_array_equal(read_inputs([save_csv(frame.assign(variety=VARIETIES))], (12,))[1], X)
    with pytest.raises(DataError, match=r"line 1: .* may be a header"):
        read_inputs([save_csv(frame)], (12,))


def test_load_unordered_numeric_header_requires_label_column(save_csv):
    path = save_csv(pd.DataFrame(X[:, :4], columns=[7157, 672, 1956, 348]).assign(variety=VARIETIES))
    with pytest.raises(DataError, match=r"only row of class 'variety'.*--label-column 'variety'"):
        load(path)
    assert load(path, label_column="variety").labels == ("arabica", "robusta")


def test_load_ordered_samples_without_header_keeps_first_row(save_csv):
    data = load(save_csv(pd.DataFrame(X.cumsum(axis=1)).assign(variety=VARIETIES), header=False))
    assert (sum(map(len, data.splits)), data.columns) == (40, None)


@pytest.mark.parametrize("directory", [".", "train"])
def test_load_table_of_existing_images_is_rejected(save_csv, tmp_path, directory):
    (tmp_path / directory).mkdir(exist_ok=True)
    Image.new("L", (4, 4), 9).save(tmp_path / directory / "0.png")
    frame = pd.DataFrame({"path": [f"{index}.png" for index in range(40)], "age": X[:, 0], "label": Y})
    with pytest.raises(DataError, match=r"'path' lists image files.*one subdirectory per class"):
        load(save_csv(frame))


@pytest.mark.parametrize("metadata", [{}, {"image_width": 640, "Height": 480}], ids=str)
def test_as_dataset_table_of_image_paths_and_metadata_is_rejected(metadata):
    frame = pd.DataFrame({"filename": [f"{index}.JPG" for index in range(40)], **metadata})
    for data in (frame.assign(label=Y), (frame, Y)):
        with pytest.raises(DataError, match="'filename' lists image files"):
            as_dataset(data)


def test_load_features_extracted_from_images_drops_file_names(save_csv):
    frame = pd.DataFrame({"filename": [f"{index}.png" for index in range(40)], "contrast": X[:, 0], "label": Y})
    assert load(save_csv(frame)).columns == ("contrast",)


@pytest.mark.parametrize(
    "targets",
    [RNG.random(60), RNG.random(8), RNG.normal(size=400).round(1), RNG.permutation(60) * 7],
    ids=["floats", "few floats", "rounded", "integers"],
)
def test_load_continuous_targets_are_rejected(save_csv, tmp_path, targets):
    x = RNG.random((len(targets), 3))
    np.savez(tmp_path / "set.npz", x=x, y=targets)
    with pytest.raises(DataError, match="too many for classes"):
        as_dataset((x, targets))
    for path in (str(tmp_path / "set.npz"), save_csv(pd.DataFrame(x, columns=list("abc")).assign(label=targets))):
        with pytest.raises(DataError, match="too many for classes"):
            load(path)


def test_as_dataset_repeated_fractions_or_known_labels_are_classes():
    assert as_dataset((X, Y + 0.5)).labels == ("0.5", "1.5")
    assert len(as_dataset((X, np.arange(40) % 30), known_labels=list(map(str, range(30)))).labels) == 30
