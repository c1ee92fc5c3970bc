"""A model stores no samples, is never tested on its training samples, and matches columns and classes by name."""

import io
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.model_selection import StratifiedKFold, cross_val_score

import qiskit_qcl as qcl
from tests.small import QUICK, make_blob_dataset, make_blobs, write_blob_archive

pytestmark = pytest.mark.usefixtures("blank_plots")

SMALL = "--image-size 4 --layers 3 --steps 30"
SHORT_TRAINING = QUICK | {"steps": 3}


def collect_pickled_arrays(root_object):
    arrays = []

    class Collector(pickle.Pickler):
        def reducer_override(self, value):
            arrays.extend([value] if isinstance(value, np.ndarray) else [])
            return NotImplemented

    Collector(io.BytesIO()).dump(root_object)
    return arrays


def compute_max_overlap(arrays, x):
    """Return the largest absolute cosine similarity between a sample of `x` and a window of any of `arrays`."""
    samples = x.reshape(len(x), -1) / np.linalg.norm(x.reshape(len(x), -1), axis=1, keepdims=True)
    max_overlap = 0
    for array in arrays:
        if array.dtype.kind in "fiu" and array.size >= samples.shape[1]:
            windows = np.lib.stride_tricks.sliding_window_view(array.ravel().astype(float), samples.shape[1])
            max_overlap = max(
                max_overlap, np.abs(windows @ samples.T / (1e-300 + np.linalg.norm(windows, axis=1))[:, None]).max()
            )
    return max_overlap


@pytest.mark.parametrize("keep", [False, True])
def test_stored_model_contains_samples_only_with_keep_samples(keep, tmp_path):
    x, y = make_blobs(shape=(8, 8), spread=2)
    settings = {"image_size": 8, "layers": 1, "steps": 3, "keep_samples": keep}
    np.savez(tmp_path / "a.npz", x=x, y=y)
    qcl.train(tmp_path / "a.npz", out=tmp_path / "train", **settings)
    qcl.train_continual([tmp_path / "a.npz", make_blobs(1, shape=(8, 8))], out=tmp_path / "continual", **settings)
    classifier = qcl.QuantumClassifier(test_size=10, validation_size=10, **settings).fit(x, y)
    classifier.save(tmp_path / "saved")
    array_groups = [
        [a for path in (tmp_path / name).glob("*.npz") for a in np.load(path).values()]
        for name in ("train", "continual", "saved")
    ]
    array_groups += [
        collect_pickled_arrays(classifier),
        collect_pickled_arrays(qcl.QuantumClassifier.load(tmp_path / "train")),
    ]
    for arrays in array_groups:
        assert compute_max_overlap(arrays, x) > 0.999 if keep else compute_max_overlap(arrays, x) < 0.8


def test_evaluate_moved_data_reproduces_the_split(command, monkeypatch):
    trained = command(f"train --data blobs-0.npz {SMALL} --seed 3 --out runs/a --json")["test_accuracy"]
    expected = command("evaluate runs/a --json")
    assert expected["test_accuracy"] == trained and expected["test_size"] == 16
    Path("project").mkdir()
    for name in ("runs", "blobs-0.npz"):
        shutil.move(name, "project")
    assert command("evaluate project/runs/a --json") == expected
    shutil.move("project/blobs-0.npz", "renamed.npz")
    for line in ("evaluate", "transpile"):
        assert "--data" in command(f"{line} project/runs/a", 1).stderr
    assert command("evaluate project/runs/a --data renamed.npz --json") == expected
    write_blob_archive(Path("project"), 0, spread=0.3, labels=["cat", "=dog"])
    assert "--data" in command("evaluate project/runs/a", 1).stderr
    assert command("evaluate project/runs/a --data project/blobs-0.npz --json")["test_size"] == 80


def test_evaluate_other_data_excludes_training_samples(tmp_path):
    x, y = make_blobs()
    run = qcl.train(write_blob_archive(tmp_path), **SHORT_TRAINING)
    np.savez(tmp_path / "shuffled.npz", x=3 * x[::-1].astype("f4"), y=y[::-1])
    assert qcl.evaluate(run, data=tmp_path / "shuffled.npz")["test_size"] == 80 - len(run.tasks[0].train)


def test_keep_samples_can_be_added_to_a_stored_run(command):
    for option in ("", "--keep-samples"):
        command(f"train --data blobs-0.npz {SMALL} --out run {option}")
    Path("blobs-0.npz").unlink()
    assert command("evaluate run --json")["test_size"] == 16


def test_continual_missing_earlier_data_reports_unknown_accuracy(command):
    command(f"continual --task blobs-0.npz {SMALL} --out one")
    expected = command("continual --from one --task blobs-1.npz --out with --json")
    Path("blobs-0.npz").unlink()
    results = command("continual --from one --task blobs-1.npz --out without --json")
    assert results["accuracy_matrix"] == [expected["accuracy_matrix"][0], [None, expected["accuracy_matrix"][1][1]]]
    assert results["average_accuracy"] is None
    assert "unknown" in command("continual --from one --task blobs-1.npz --out without").stderr
    np.testing.assert_array_equal(qcl.load_run("with").parameters, qcl.load_run("without").parameters)


@pytest.mark.parametrize("shape", [(4, 4), (3,)])
@pytest.mark.parametrize("scenario", ["same file", "copy", "shuffled", "grown", "grandparent"])
def test_fine_tuning_test_split_with_training_samples_is_rejected(scenario, shape, command):
    rng = np.random.default_rng(0)
    x, y = rng.random((200, *shape)), rng.integers(2, size=200)
    np.savez("n.npz", x=x, y=y)
    command("train --data n.npz --layers 1 --steps 1 --out a")
    line = "train --from a --seed 1 --data ./n.npz"
    if scenario == "copy":
        Path("n.npz").rename("m.npz")
        line = "train --from a --seed 1 --data m.npz"
    elif scenario in ("shuffled", "grown"):
        extra = 100 if scenario == "grown" else 0
        np.savez("n.npz", x=np.concatenate([rng.random((extra, *shape)), x[::-1]]), y=np.append(y[:extra], y[::-1]))
        line = "train --from a --data n.npz"
    elif scenario == "grandparent":
        np.savez("other.npz", x=rng.random((200, *shape)), y=y)
        command("train --from a --data other.npz --out b")
        line = "train --from b --seed 1 --data n.npz"
    assert "ones that the stored run trained on" in command(line, 2).stderr


def count_shared_samples(a, b):
    return (a.x[:, None] == b.x).all(axis=(2, 3)).any(axis=1).sum()


def test_tasks_sharing_samples_exclude_each_others_training_samples(tmp_path):
    path = write_blob_archive(tmp_path, classes=3)
    first, second = qcl.train_continual([f"{path}:0,1", f"{path}:2,0"], **SHORT_TRAINING).tasks
    assert count_shared_samples(first.test, second.train) == count_shared_samples(second.test, first.train) == 0
    start = qcl.train_continual([f"{path}:0,1"], **SHORT_TRAINING)
    qcl.train_continual([f"{path}:2,0"], start=start, out=tmp_path / "run")
    added = qcl.load_run(tmp_path / "run").tasks[1]
    assert added.left_out and count_shared_samples(added.test, start.tasks[0].train) == 0


def test_train_overlapping_input_splits_prints_a_warning(command):
    x, y = make_blobs()
    np.savez("twice.npz", x=x, y=y, x_test=x[::8], y_test=y[::8])
    assert (
        "repeats 10 of its test samples"
        in command(f"train --data twice.npz {SMALL} --validation-size 0 --out a").stderr
    )
    command("train --from a --out b")


def load_wine_frames():
    frame = load_wine(as_frame=True).frame
    return frame, frame[frame.columns[::-1]]


def test_columns_are_matched_by_name_in_every_command(command):
    frame, reversed_frame = load_wine_frames()
    frame.to_csv("wine.csv", index=False)
    reversed_frame.to_csv("backwards.csv", index=False)
    accuracy = command("train --data wine.csv --out run --json")["test_accuracy"]
    assert accuracy >= 0.94
    expected = qcl.predict("run", frame.drop(columns="target").to_numpy()).probabilities
    for inputs in (reversed_frame, "backwards.csv"):
        np.testing.assert_allclose(qcl.predict("run", inputs).probabilities, expected, atol=1e-12)
    np.testing.assert_allclose(qcl.predict("run", reversed_frame.iloc[5]).probabilities, expected[5:6], atol=1e-12)
    assert command("train --from run --data backwards.csv --steps 0 --json")["test_accuracy"] == accuracy
    assert command("continual --from run --task backwards.csv --steps 0 --json")["accuracy_matrix"][1] == [accuracy] * 2
    assert command("evaluate run --data backwards.csv --json")["test_accuracy"] == accuracy
    frame.drop(columns="ash").to_csv("short.csv", index=False)
    assert "'ash'" in command("train --from run --data short.csv", 1).stderr


@pytest.mark.parametrize("line", ["train --data", "continual --task"])
def test_classes_are_matched_by_name(line, command):
    assert command(f"train --data blobs-1.npz:3,7 {SMALL} --out run --json")["test_accuracy"] == 1
    assert command(f"{line} blobs-1.npz:7,3 --from run --steps 0 --json")["test_accuracy"] == 1


def test_fine_tuning_known_class_keeps_its_index(tmp_path):
    first = qcl.train(write_blob_archive(tmp_path, 0, labels=["b", "c"]), **SHORT_TRAINING)
    assert qcl.train(write_blob_archive(tmp_path, 1, labels=["a", "b"]), start=first).tasks[0].labels == ("b", "a")


@pytest.mark.parametrize(("load", "min_accuracy"), [(load_wine, 0.95), (load_breast_cancer, 0.96), (load_iris, 0.94)])
def test_classifier_default_settings_learn_standard_tables(load, min_accuracy):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    assert cross_val_score(qcl.QuantumClassifier(), *load(return_X_y=True), cv=folds).mean() >= min_accuracy


@pytest.mark.parametrize("model", ["hea", "mlp"])
def test_feature_scaling_preserves_magnitude_and_sign(model):
    x = np.random.default_rng(0).normal(size=(600, 1)) * 1e4 + 1e6
    for y in (x[:, 0] > 1e6, x[:, 0] > 1.01e6):
        assert qcl.train((x, y), model=model).results()["test_accuracy"] > 0.93


def test_scaling_is_fitted_on_the_training_split_and_stored(tmp_path):
    data = make_blob_dataset(shape=(5,))
    qcl.train(data, steps=1, out=tmp_path)
    encoder = qcl.load_run(tmp_path).tasks[0].encoder
    np.testing.assert_allclose([encoder.mean, encoder.deviation], [data.train.x.mean(0), data.train.x.std(0)])
    assert qcl.train(make_blob_dataset(1, shape=(5,)), start=tmp_path).tasks[0].encoder == encoder


def test_custom_circuit_of_minimum_width_accepts_a_table():
    from qiskit.circuit.library import real_amplitudes

    x, y = load_iris(return_X_y=True)
    run = qcl.train((x[y < 2], y[y < 2]), model=qcl.Ansatz(real_amplitudes(2), ["IZ"]))
    assert (run.num_qubits, run.results()["test_accuracy"]) == (2, 1)


def test_feature_scaling_preserves_exact_symmetry():
    x, y = make_blobs(shape=(7,))
    run = qcl.train((x * np.arange(1, 8), y), model="reqnn-xx", layers=2, steps=3)
    np.testing.assert_allclose(
        qcl.predict(run, x[:, ::-1]).probabilities, qcl.predict(run, x).probabilities, atol=1e-12
    )


def test_row_number_column_is_ignored(command):
    frame = load_iris(as_frame=True).frame
    frame.to_csv("plain.csv", index=False)
    frame.insert(2, "sample_id", np.arange(1.0, 151))
    frame.to_csv("numbered.csv", index=False)
    unnumbered, numbered = (qcl.train(name, steps=5).parameters for name in ("plain.csv", "numbered.csv"))
    np.testing.assert_array_equal(unnumbered, numbered)
    fitted = qcl.QuantumClassifier(steps=5).fit(frame.drop(columns="target"), frame.target)
    assert fitted.run_.tasks[0].columns == tuple(pd.read_csv("plain.csv").columns[:4])


def test_train_prints_classes_counts_and_features(command):
    load_iris(as_frame=True).frame.to_csv("iris.csv", index=False)
    stderr = command("train --data iris.csv --steps 1").stderr
    assert "classes '0', '1', '2' with 35, 35, 35 training samples" in stderr and "'petal width (cm)'" in stderr


def test_flat_colour_rows_require_channel_order(command):
    x, y = make_blobs(shape=(8, 8, 3))
    x = np.abs(x)
    np.savez("planes.npz", x=x.transpose(0, 3, 1, 2).reshape(80, -1), y=y)
    assert "--channel-order" in command("train --data planes.npz", 2).stderr
    command(f"train --data planes.npz --channel-order planes {SMALL} --out rows")
    images = qcl.train((x, y), image_size=4, layers=3, steps=30)
    np.testing.assert_array_equal(qcl.load_run("rows").parameters, images.parameters)
    expected = qcl.predict(images, x).probabilities
    np.testing.assert_array_equal(qcl.predict("rows", "planes.npz").probabilities, expected)
    np.testing.assert_array_equal(
        qcl.predict(images, x.reshape(80, -1), channel_order="interleaved").probabilities, expected
    )
    for rows in ("planes.npz", x.reshape(80, -1)):
        with pytest.raises(qcl.QclError, match=r"channel.order"):
            qcl.predict(images, rows)
