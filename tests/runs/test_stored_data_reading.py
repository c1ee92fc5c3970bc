"""How a run reads its data: named columns, the pixel range, and runs whose files are now read differently."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import qiskit_qcl as qcl
from qiskit_qcl.continual.sequence import TaskSequence
from qiskit_qcl.data import rows
from qiskit_qcl.data.tables import Table
from qiskit_qcl.runs.training import Training, build_request, execute_training

pytestmark = pytest.mark.usefixtures("blank_plots")

RNG = np.random.default_rng(0)
X, Y = RNG.random((60, 192)), np.arange(60) % 2
SETTINGS = {"layers": 1, "steps": 4}
FEATURE_NAMES = [f"gene_{index}" for index in range(192)]


def build_frame(names):
    return pd.DataFrame(X[:, : len(names)], columns=names)


def interrupt_at_step_2(stage, done, total):
    if stage == "training" and done == 2:
        raise KeyboardInterrupt


@pytest.mark.parametrize("encoding", ["amplitude", "angle"])
@pytest.mark.parametrize(
    "names", [FEATURE_NAMES[:64], FEATURE_NAMES[:100], FEATURE_NAMES, range(900, 964)], ids=["64", "100", "192", "nm"]
)
def test_train_named_columns_of_image_width_are_features(names, encoding, tmp_path):
    frame = build_frame(names)
    frame.iloc[3] = 0
    frame.assign(label=Y).to_csv(tmp_path / "table.csv", index=False)
    classifier = qcl.QuantumClassifier(encoding=encoding, **SETTINGS).fit(frame, Y)
    for run in (qcl.train(tmp_path / "table.csv", encoding=encoding, **SETTINGS), classifier.run_):
        assert run.tasks[0].encoder.shape == (len(names),)
    assert len(classifier.predict(frame.to_numpy())) == 60


@pytest.mark.parametrize("pattern", ["pixel{}", "Pixel_{}_0", "px{}", "1x{}", "{}", "column_{}"])
def test_train_pixel_or_default_names_are_images(pattern):
    run = qcl.train((build_frame([pattern.format(index) for index in range(64)]), Y), **SETTINGS)
    assert run.tasks[0].encoder.shape == (16, 16)


def test_train_named_columns_follow_image_size_and_scale():
    data = build_frame(FEATURE_NAMES[:64]), Y
    assert qcl.train(data, image_size=4, **SETTINGS).tasks[0].encoder.shape == (4, 4)
    unscaled = qcl.train(data, scale=False, **SETTINGS).tasks[0].encoder
    assert (unscaled.shape, unscaled.mean) == ((64,), None)


def test_predict_features_and_images_are_not_interchanged(tmp_path):
    Image.new("L", (8, 8), 9).save(tmp_path / "image.png")
    with pytest.raises(qcl.DataError, match="holds images, but the model takes the features"):
        qcl.predict(qcl.train((build_frame(FEATURE_NAMES[:64]), Y), **SETTINGS), tmp_path / "image.png")
    with pytest.raises(qcl.DataError, match="but the model takes images"):
        qcl.predict(qcl.train((X.reshape(60, 12, 16), Y), **SETTINGS), build_frame(["xmin", "ymin", "xmax", "ymax"]))


def test_evaluate_and_fine_tune_other_pixel_range_are_refused():
    images = X[:, :16].reshape(60, 4, 4)
    run = qcl.train((images, Y), encoding="angle", **SETTINGS)
    with pytest.raises(qcl.DataError, match="the model was trained on values"):
        qcl.evaluate(run, data=(255 * images[::-1], Y))
    with pytest.raises(qcl.DataError, match="the model was trained on values"):
        qcl.train((255 * images[::-1], Y), start=run)


def test_stored_run_of_table_as_image_resumes_and_continues(tmp_path, monkeypatch):
    first, second = ((build_frame(FEATURE_NAMES[start : start + 64]) + start, Y) for start in (0, 64))
    with monkeypatch.context() as patch:
        patch.setattr(rows, "has_feature_names", lambda columns: False)
        expected = qcl.train(first, **SETTINGS)
        with pytest.raises(KeyboardInterrupt):
            qcl.train(first, out=tmp_path, progress=interrupt_at_step_2, **SETTINGS)
    np.testing.assert_array_equal(qcl.train(first, out=tmp_path, **SETTINGS).parameters, expected.parameters)
    assert qcl.train(first, start=tmp_path).tasks[0].encoder.shape == (16, 16)
    assert qcl.train_continual([second], start=tmp_path, strategy="none").tasks[1].encoder.shape == (16, 16)


def test_stored_run_of_ignored_archive_split_evaluates_and_reruns(tmp_path):
    path = tmp_path / "set.npz"
    np.savez(path, x_train=X[:40, :3], y_train=Y[:40], x_eval=X[40:, :3], y_eval=Y[40:])
    request = replace(build_request([path], SETTINGS, continual=False, start=None), legacy_reader=True)
    stored = execute_training(Training(request), tmp_path / "run")
    assert qcl.evaluate(tmp_path / "run")["test_size"] == 8
    np.testing.assert_array_equal(qcl.train(path, out=tmp_path / "run", **SETTINGS).parameters, stored.parameters)


def test_stored_run_of_inferred_text_label_evaluates_and_continues(tmp_path, monkeypatch):
    frame = build_frame(["a", "b"]).assign(is_adult=RNG.integers(0, 2, 60), species=np.where(Y, "cat", "dog"))
    # pandas 3.0 misrounds 17-digit decimals, so that the file and the frame would be different data sets.
    frame = frame.round(6)
    frame.to_csv(tmp_path / "table.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr(Table, "validate_inferred_label", lambda *arguments: None)
        qcl.train(tmp_path / "table.csv", out=tmp_path / "run", **SETTINGS)
    assert qcl.evaluate(tmp_path / "run") == qcl.evaluate(tmp_path / "run", data=frame)
    assert qcl.train(start=tmp_path / "run").tasks[0].labels == ("cat", "dog")


def test_stored_run_of_unknown_class_weight_key_resumes_and_continues(tmp_path, monkeypatch):
    data, settings = (X[:, :3], Y), SETTINGS | {"class_weight": {1: 2, 7: 3}, "out": tmp_path}
    with monkeypatch.context() as patch:
        patch.setattr(TaskSequence, "_validate_class_weight", lambda *arguments: None)
        with pytest.raises(KeyboardInterrupt):
            qcl.train(data, progress=interrupt_at_step_2, **settings)
    assert qcl.train(data, **settings).finished
    assert qcl.train(data, start=tmp_path).settings.class_weight == {"1": 2, "7": 3}
