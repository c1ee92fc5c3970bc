"""Tests that prediction accepts every array layout that training accepts, and gives one result per sample."""

import numpy as np
import pytest

import qiskit_qcl as qcl

RNG = np.random.default_rng(0)
Y = np.arange(20) % 2
SETTINGS = {"layers": 1, "steps": 2}


def predict_from_memory_and_file(run, x, directory):
    np.save(directory / "x.npy", x)
    from_memory = qcl.predict(run, x).probabilities
    np.testing.assert_allclose(qcl.predict(run, directory / "x.npy").probabilities, from_memory, atol=1e-12)
    return from_memory


@pytest.mark.parametrize("settings", [{}, {"encoding": "angle"}], ids=str)
@pytest.mark.parametrize("shape", [(3, 6, 6), (6, 6, 3), (1, 6, 6), (6, 6, 1), (6, 3)], ids=str)
def test_predict_training_layout_gives_one_prediction_per_sample(shape, settings, tmp_path):
    x = RNG.random((20, *shape))
    run = qcl.train((x, Y), image_size=2, **SETTINGS, **settings)
    batch = predict_from_memory_and_file(run, x, tmp_path)
    assert len(batch) == 20
    np.testing.assert_allclose(predict_from_memory_and_file(run, x[0], tmp_path), batch[:1], atol=1e-12)


def test_predict_features_with_trailing_axis_gives_one_prediction_per_sample(tmp_path):
    x = RNG.random((20, 5, 1))
    assert len(predict_from_memory_and_file(qcl.train((x, Y), **SETTINGS), x, tmp_path)) == 20


@pytest.mark.parametrize("shape", [(3, 9, 9), (9, 9, 3), (9, 9)], ids=str)
@pytest.mark.parametrize("grey", [False, True])
def test_predict_one_image_of_another_size_gives_one_prediction(shape, grey, tmp_path):
    run = qcl.train((RNG.random((20, 3, 6, 6)), Y), image_size=2, grey=grey, **SETTINGS)
    assert len(predict_from_memory_and_file(run, RNG.random(shape), tmp_path)) == 1


def test_predict_three_images_for_grey_model_gives_three_predictions(tmp_path):
    x = RNG.random((20, 6, 6))
    assert len(predict_from_memory_and_file(qcl.train((x, Y), image_size=2, **SETTINGS), x[:3], tmp_path)) == 3


def test_classifier_one_channel_first_image_gives_one_prediction():
    x = RNG.random((20, 3, 6, 6))
    classifier = qcl.QuantumClassifier(image_size=2, **SETTINGS).fit(x, Y)
    np.testing.assert_allclose(classifier.predict_proba(x[0]), classifier.predict_proba(x)[:1], atol=1e-12)
