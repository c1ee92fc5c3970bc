"""Images on a different scale than the training images give the same predictions, or are rejected."""

import numpy as np
import pytest
from PIL import Image

import qiskit_qcl as qcl

pytestmark = pytest.mark.usefixtures("blank_plots")

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(0, 256, (40, 4, 4), np.uint8)
Y = np.arange(40) % 2
IMAGES[0, 0, :2] = 0, 255
SETTINGS = {"layers": 1, "steps": 2}


@pytest.fixture
def png_path(tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / "image.png")
    return tmp_path / "image.png"


@pytest.mark.parametrize(
    ("x", "settings", "trained_range"),
    [
        (IMAGES / 255, {"encoding": "angle"}, "0 to 1"),
        (IMAGES / 255 * 16, {"encoding": "angle"}, "0 to 16"),
        (IMAGES.reshape(40, 16) / 255, {}, "0 to 1"),
        (IMAGES / 127.5 - 1, {"image_size": 4}, "-1 to 1"),
    ],
    ids=["unit angles", "digits angles", "standardised rows", "centred amplitudes"],
)
def test_predict_png_for_stored_model_of_other_range_names_both(x, settings, trained_range, png_path, tmp_path):
    qcl.train((x, Y), out=tmp_path / "run", **SETTINGS, **settings)
    with pytest.raises(qcl.DataError, match=f"from 0 to 255, but the model was trained on values from {trained_range}"):
        qcl.predict(tmp_path / "run", png_path)
    assert len(qcl.predict(tmp_path / "run", x).labels) == 40


def test_predict_png_for_unit_range_amplitudes_gives_same_answer(png_path):
    run = qcl.train((IMAGES / 255, Y), image_size=4, **SETTINGS)
    np.testing.assert_allclose(
        qcl.predict(run, png_path).probabilities, qcl.predict(run, IMAGES[0] / 255).probabilities
    )


def test_classifier_unit_range_for_model_of_bytes_is_refused():
    fitted = qcl.QuantumClassifier(encoding="angle", **SETTINGS).fit(IMAGES, Y)
    with pytest.raises(qcl.DataError, match="from 0 to 1, but the model was trained on values from 0 to 255"):
        fitted.predict(IMAGES[:1] / 255)
    with pytest.raises(qcl.DataError, match="trained on values from 0 to 255"):
        fitted.partial_fit(IMAGES / 255, Y)


def test_predict_dark_or_noisy_images_are_accepted():
    run = qcl.train((IMAGES, Y), encoding="angle", **SETTINGS)
    assert len(qcl.predict(run, IMAGES[:1] / 10).labels) == 1
    assert len(qcl.predict(run, IMAGES + RNG.normal(0, 100, IMAGES.shape)).labels) == 40
