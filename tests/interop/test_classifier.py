import pickle

import numpy as np
import pandas as pd
import pytest
from qiskit.circuit.library import real_amplitudes
from qiskit_aer.noise import NoiseModel, depolarizing_error
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import qiskit_qcl as qcl
from qiskit_qcl.settings.values import RULES
from tests.small import QUICK, make_blobs, write_blob_archive

pytestmark = pytest.mark.usefixtures("blank_plots")


def build_classifier(**changes):
    return qcl.QuantumClassifier(**{name: value for name, value in QUICK.items() if name != "curve_points"} | changes)


@parametrize_with_checks([qcl.QuantumClassifier(layers=3, steps=100)])
def test_classifier_scikit_learn_estimator_checks_pass(estimator, check):
    check(estimator)


def test_classifier_parameters_match_setting_names():
    assert set(qcl.QuantumClassifier().get_params()) - set(RULES) == {"random_state", "noise_model", "out"}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ({"shape": (4, 4)}, {}),
        ({"shape": (2, 2, 3)}, {"image_size": 2}),
        ({"shape": (11,)}, {"image_size": None}),
        ({"shape": (8,), "complex_states": True}, {"image_size": None}),
        ({"shape": (4, 4), "classes": 3}, {"model": "reqnn-xx", "steps": 60}),
        ({"shape": (4, 4), "classes": 3}, {"model": "mlp", "layers": None}),
    ],
)
def test_fit_images_features_and_states_reach_high_accuracy(kind, settings):
    x, y = make_blobs(**kind)
    assert build_classifier(**settings).fit(x[::2], y[::2]).score(x[1::2], y[1::2]) >= 0.95


def test_fit_complex_states_uses_imaginary_parts():
    x, y = np.repeat([[1, 1j], [1, -1j]], 8, axis=0), np.repeat([0, 1], 8)
    assert build_classifier(image_size=None).fit(x, y).score(x, y) == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, np.float32, bool])
def test_fit_any_numeric_dtype_gives_same_model(dtype):
    x, y = make_blobs()
    fitted = [
        build_classifier(steps=3).fit(pixels, y).predict_proba(pixels)
        for pixels in ((x > 0).astype(dtype), 1.0 * (x > 0))
    ]
    np.testing.assert_array_equal(*fitted)


def test_predict_flat_or_resized_images_give_same_probabilities():
    x, y = make_blobs(shape=(2, 8))
    fitted = build_classifier(model="generic", image_size=None, steps=3).fit(x, y)
    expected = fitted.predict_proba(x)
    np.testing.assert_array_equal(fitted.predict_proba(x.reshape(-1, 16)), expected)
    np.testing.assert_allclose(fitted.predict_proba(x.repeat(2, axis=1).repeat(2, axis=2)), expected, atol=1e-12)


def test_classifier_in_pipeline_supports_grid_search():
    x, y = make_blobs(shape=(20,), classes=3)
    pipeline = make_pipeline(PCA(8), build_classifier(image_size=None))
    search = GridSearchCV(pipeline, {"quantumclassifier__steps": [0, 60]}, cv=2, scoring="neg_log_loss").fit(x, y)
    assert search.best_params_ == {"quantumclassifier__steps": 60}
    assert np.mean(search.predict(x) == y) > 0.9


def test_classifier_pickle_predicts_same_without_training_samples():
    x, y = make_blobs(per_class=1000)
    fitted = build_classifier(steps=3).fit(x, y)
    assert len(pickle.dumps(fitted)) < x.nbytes / 4
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(x), fitted.predict_proba(x))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([10, -2], np.int8),
        np.array([3.0, 1.0]),
        np.array([True, False]),
        np.array(["1.0", "1"]),
        np.array([" é", "=b"], object),
        np.array(["2021-03-01", "2020-01-01"], "datetime64[D]"),
    ],
    ids=str,
)
def test_predict_labels_keep_their_type_after_load(labels, tmp_path):
    x, y = make_blobs()
    fitted = build_classifier().fit(x, labels[y])
    fitted.save(tmp_path)
    loaded = qcl.QuantumClassifier.load(tmp_path)
    assert fitted.predict(x).dtype == labels.dtype
    for predicted in (fitted.predict(x).tolist(), loaded.predict(x).tolist()):
        assert predicted == labels[y].tolist()
        assert type(predicted[0]) is type(labels.tolist()[0])
    np.testing.assert_array_equal(loaded.predict_proba(x), fitted.predict_proba(x))


def test_predict_reordered_data_frame_matches_columns_by_name(tmp_path):
    x, y = make_blobs(shape=(4,), spread=0.05)
    frame, labels = pd.DataFrame(x, columns=list("abcd")), pd.Series(np.array(["cat", "dog"])[y], dtype="category")
    fitted = build_classifier(image_size=None).fit(frame, labels)
    assert fitted.score(frame, labels) == 1
    fitted.save(tmp_path)
    for candidate in (fitted, qcl.QuantumClassifier.load(tmp_path)):
        np.testing.assert_array_equal(candidate.predict_proba(frame[list("badc")]), fitted.predict_proba(frame))


def test_fit_more_classes_than_observables_selects_linear_readout():
    x, y = make_blobs(classes=6)
    fitted = build_classifier(steps=100).fit(x, y)
    assert (fitted.run_.settings.readout, fitted.readout) == ("linear", None)
    assert fitted.score(x, y) > 0.9
    assert build_classifier(steps=1).fit(*make_blobs(classes=4)).run_.settings.readout == "fixed"
    with pytest.raises(qcl.UsageError, match="need 6 observables"):
        build_classifier(readout="fixed").fit(x, y)


def test_learn_task_after_load_matches_unsaved_classifier(tmp_path):
    (x1, y1), (x2, y2) = make_blobs(1), make_blobs(2)
    names = np.array(["p", "q"])
    first = build_classifier(strategy="sketch", steps=60).learn_task(x1, y1)
    first.save(tmp_path)
    loaded = qcl.QuantumClassifier.load(tmp_path).learn_task(x2, names[y2])
    first.learn_task(x2, names[y2])
    np.testing.assert_array_equal(loaded.run_.parameters, first.run_.parameters)
    assert (loaded.score(x1, y1, task=1), loaded.score(x2, names[y2])) == (1, 1)
    assert loaded.classes_.tolist() == ["p", "q"]
    assert len(loaded.fit(x1, y1).run_.tasks) == 1


def test_learn_task_class_incremental_predicts_all_labels():
    tasks = [(x, y + 2 * (3 - seed)) for seed in (1, 2, 3) for x, y in [make_blobs(seed)]]
    fitted = build_classifier(strategy="replay", heads="class-incremental", steps=80)
    for x, y in tasks:
        fitted.learn_task(x, y)
    x, y = map(np.concatenate, zip(*tasks, strict=True))
    assert fitted.classes_.tolist() == [0, 1, 2, 3, 4, 5]
    assert np.mean(fitted.predict_proba(x).argmax(axis=1) == y) > 0.9


def test_classifier_custom_ansatz_supports_clone_save_and_learn_task(tmp_path):
    x, y = make_blobs()
    ansatz = qcl.Ansatz(real_amplitudes(4, reps=4), ["IIIZ"])
    fitted = clone(build_classifier(model=ansatz, layers=None, lambda_=10, steps=80)).fit(x, y)
    fitted.save(tmp_path)
    loaded = qcl.QuantumClassifier.load(tmp_path)
    assert fitted.score(x, y) == 1
    np.testing.assert_array_equal(loaded.predict_proba(x), fitted.predict_proba(x))
    np.testing.assert_array_equal(clone(loaded).fit(x, y).run_.parameters, fitted.run_.parameters)
    assert loaded.learn_task(*make_blobs(2)).run_.results()["lambdas"] == [[10]]


def test_load_any_run_directory_works_and_save_requires_overwrite(tmp_path):
    x, y = make_blobs()
    run_directory = tmp_path / "run"
    build_classifier(steps=1).fit(x, np.array(["a", "b"])[y]).save(run_directory)
    with pytest.raises(qcl.QclError, match="already holds"):
        build_classifier(steps=1).fit(x, y).save(run_directory)
    qcl.train(write_blob_archive(tmp_path, labels=[2, 8]) + ":8,2", out=run_directory, overwrite=True, **QUICK)
    loaded = qcl.QuantumClassifier.load(run_directory)
    assert loaded.classes_.tolist() == [2, 8]
    assert loaded.predict_proba(x).argmax(axis=1).tolist() == y.tolist()


def test_predict_changed_engine_parameters_take_effect():
    x, y = make_blobs()
    fitted = build_classifier().fit(x, y)
    ideal, model = fitted.predict_proba(x[:4]), NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(0.2, 2), "cx")
    np.testing.assert_allclose(fitted.set_params(backend="aer").predict_proba(x[:4]), ideal, atol=1e-9)
    assert (fitted.set_params(noise_model=model).predict_proba(x[:4])[:, 0] < ideal[:, 0]).all()


def test_fit_random_state_sets_seed():
    x, y = make_blobs()
    one, same, other, drawn = (build_classifier(steps=1, random_state=s).fit(x, y).run_ for s in (1, 1, 2, None))
    assert one.parameters.tolist() == same.parameters.tolist() != other.parameters.tolist()
    assert one.settings.seed == 1 != drawn.settings.seed


def test_fit_test_size_and_out_store_held_out_samples(tmp_path):
    build_classifier(test_size=10, keep_samples=True, out=tmp_path).fit(*make_blobs())
    assert qcl.evaluate(tmp_path / "task-1")["test_size"] == 10


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backend": "ibm", "device": "fake_manila"}, "max.qpu.seconds|ledger"),
        ({"backend": "ibm", "device": "fake_manila", "max_qpu_seconds": 500}, "ledger"),
        ({"layers": 0}, "layers must be at least 1"),
    ],
)
def test_fit_invalid_settings_are_rejected(settings, message):
    with pytest.raises(qcl.UsageError, match=message):
        build_classifier(**settings).fit(*make_blobs())


def test_fit_blank_sample_error_names_its_index():
    x, y = make_blobs()
    x[7] = 0
    with pytest.raises(qcl.DataError, match=r"X\[7\] is blank"):
        build_classifier().fit(x, y)


def test_partial_fit_repeated_calls_continue_same_task():
    x, y = make_blobs(shape=(5,), spread=0.3)
    labels, learner = np.array(["b", "a"])[y], qcl.QuantumClassifier(layers=3, steps=4, learning_rate=0.02)
    learner.partial_fit(x[::2], labels[::2], classes=["a", "b"])
    first, encoder = learner.score(x, labels), learner.run_.tasks[0].encoder
    learner.set_params(steps=1).partial_fit(x[:1], labels[:1]).set_params(steps=10)
    for _ in range(10):
        learner.partial_fit(x, labels)
    assert learner.score(x, labels) > max(0.9, first + 0.1)
    assert (len(learner.run_.tasks), len(learner.run_.history), learner.run_.tasks[0].encoder) == (1, 106, encoder)
    with pytest.raises(qcl.DataError, match="y has the class 'c'"):
        learner.partial_fit(x[:2], ["a", "c"])


def test_partial_fit_second_task_still_protects_first(tmp_path):
    first, second = make_blobs(), make_blobs(1)
    learner = build_classifier(strategy="ewc-online").fit(*first).learn_task(*second)
    learner.partial_fit(*second).partial_fit(*second)
    assert len(learner.run_.tasks) == 2 and min(learner.score(*first, task=1), learner.score(*second)) > 0.9
    learner.save(tmp_path)
    with pytest.raises(qcl.UsageError, match="only by learn_task"):
        qcl.QuantumClassifier.load(tmp_path).partial_fit(*second)


def test_fit_sample_weights_stay_aligned_after_split():
    x, y = make_blobs()
    wrong = np.arange(80) % 3 > 0
    learner = build_classifier(early_stopping=True).fit(x, y ^ wrong, sample_weight=np.where(wrong, 1e-3, 1))
    assert learner.score(x, y) == 1
