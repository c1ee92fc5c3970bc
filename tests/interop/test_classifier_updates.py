"""`QuantumClassifier` after its first fit: changed parameters, and the scaling of `partial_fit`."""

import pickle

import numpy as np
import pytest
from qiskit_aer.noise import NoiseModel, depolarizing_error
from sklearn.datasets import load_iris

import qiskit_qcl as qcl
from tests.small import make_blobs

X, Y = make_blobs(shape=(3,), per_class=10)
IRIS_X, IRIS_Y = load_iris(return_X_y=True)
NOISE = "depolarizing=0.1"


def build_classifier(**parameters):
    return qcl.QuantumClassifier(**{"layers": 1, "steps": 3, "strategy": "none"} | parameters)


def build_noise_model():
    noise_model = NoiseModel()
    noise_model.add_all_qubit_quantum_error(depolarizing_error(0.2, 2), "cx")
    return noise_model


@pytest.mark.parametrize(
    "engine",
    [{"noise": NOISE}, {"shots": 10}, {"device": "fake_manila"}, {"noise_model": build_noise_model()}],
    ids=lambda engine: next(iter(engine)),
)
def test_predict_cleared_engine_parameter_gives_exact_values(engine):
    fitted = build_classifier(**engine).fit(X, Y)
    exact_run = qcl.train(
        (X, Y), layers=1, steps=0, topology=fitted.run_.settings.topology, test_size=0, validation_size=0
    )
    exact_run.settings.logit_scale, exact_run.state.parameters = (
        fitted.run_.settings.logit_scale,
        fitted.run_.parameters,
    )
    expected = qcl.predict(exact_run, X).probabilities
    assert not np.allclose(fitted.predict_proba(X), expected)
    np.testing.assert_allclose(fitted.set_params(**dict.fromkeys(engine)).predict_proba(X), expected, atol=1e-12)


def test_predict_changed_seed_or_logit_scale_takes_effect():
    fitted = build_classifier(shots=10, logit_scale=2).fit(X, Y)
    logits = fitted.decision_function(X)
    np.testing.assert_allclose(fitted.set_params(logit_scale=4).decision_function(X), 2 * logits)
    assert not np.allclose(fitted.set_params(logit_scale=2, random_state=1).decision_function(X), logits)


@pytest.mark.parametrize("method", ["partial_fit", "learn_task"])
@pytest.mark.parametrize(
    ("name", "before", "after", "expected"),
    [
        ("noise", None, NOISE, NOISE),
        ("noise", NOISE, None, None),
        ("shots", 10, None, None),
        ("class_weight", {1: 9}, None, None),
        ("batch_size", 4, None, 32),
        ("logit_scale", None, 3, 3),
        ("strategy", "replay", "none", "none"),
    ],
)
def test_further_training_changed_parameter_takes_effect(method, name, before, after, expected):
    fitted = build_classifier(**{name: before}).fit(X, Y)
    unchanged = getattr(pickle.loads(pickle.dumps(fitted)), method)(X, Y)
    getattr(fitted.set_params(**{name: after}), method)(X, Y)
    assert getattr(fitted.run_.settings, name) == expected != getattr(unchanged.run_.settings, name)
    if name != "strategy":
        assert not np.allclose(fitted.run_.parameters, unchanged.run_.parameters)


@pytest.mark.parametrize("method", ["score", "partial_fit", "learn_task"])
@pytest.mark.parametrize("change", [{"layers": 2}, {"layers": None}, {"encoding": "angle"}, {"scale": False}], ids=str)
def test_fitted_classifier_changed_model_parameter_is_refused(method, change):
    fitted = build_classifier().fit(X, Y).set_params(**change)
    with pytest.raises(qcl.UsageError, match=f"fitted with {next(iter(change))}=.*call fit again"):
        getattr(fitted, method)(X, Y)


@pytest.mark.parametrize("change", [{"start_spread": 0.1}, {"device": "fake_manila", "max_qpu_seconds": 60}], ids=str)
def test_partial_fit_inapplicable_change_is_refused(change):
    with pytest.raises(qcl.UsageError, match="partial_fit"):
        build_classifier().fit(X, Y).set_params(**change).partial_fit(X, Y)


@pytest.mark.parametrize("encoding", ["amplitude", "angle"])
@pytest.mark.parametrize("row_count", [1, 3])
def test_partial_fit_small_first_batch_is_refused(encoding, row_count, tmp_path):
    classifier = build_classifier(encoding=encoding, out=tmp_path)
    with pytest.raises(qcl.DataError, match=f"at least 10 samples, not {row_count}.*scale=False"):
        classifier.partial_fit(X[:row_count], Y[:row_count], classes=[0, 1])
    assert not list(tmp_path.iterdir())
    unscaled = classifier.set_params(scale=False, out=None).partial_fit(X[:row_count], Y[:row_count], classes=[0, 1])
    assert len(unscaled.predict(X)) == len(X)


@pytest.mark.parametrize("encoding", ["amplitude", "angle"])
def test_partial_fit_batches_sorted_by_class_get_scaling_of_all(encoding):
    classifier = build_classifier(encoding=encoding)
    for label in range(3):
        classifier.partial_fit(IRIS_X[label == IRIS_Y], IRIS_Y[label == IRIS_Y], classes=[0, 1, 2])
    expected = build_classifier(encoding=encoding).fit(IRIS_X, IRIS_Y).run_.tasks[0].encoder(IRIS_X)
    np.testing.assert_allclose(classifier.run_.tasks[0].encoder(IRIS_X), expected, atol=1e-9)


def test_partial_fit_column_constant_in_first_batch_is_scaled_later():
    first, second = np.c_[X, np.zeros(20)], np.c_[X, 1000.0 * np.arange(20)]
    classifier = build_classifier().partial_fit(first, Y).partial_fit(second, Y)
    np.testing.assert_allclose(classifier.run_.tasks[0].encoder.deviation, np.vstack([first, second]).std(axis=0))


def test_fit_integer_measurements_are_refused_unless_declared_as_classes():
    targets = np.arange(20)
    with pytest.warns(UserWarning, match="unique classes"), pytest.raises(qcl.DataError, match="too many for classes"):
        build_classifier().fit(np.tile(X, (2, 1)), np.arange(40))
    assert len(build_classifier().partial_fit(X, targets, classes=targets).classes_) == 20
