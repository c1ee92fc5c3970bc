"""A column that varies only by rounding error is constant."""

import numpy as np
import pytest
from qiskit.circuit.library import real_amplitudes, z_feature_map

import qiskit_qcl as qcl
from tests.small import make_blobs

X, Y = make_blobs(shape=(2,))
FEATURE_MAP = z_feature_map(3)
MODELS = {
    "amplitude": {},
    "angle": {"encoding": "angle"},
    "feature map": {"model": qcl.Ansatz(FEATURE_MAP.compose(real_amplitudes(3)), ["IIZ"], FEATURE_MAP.parameters)},
}


def fit_encoder(first, second, settings):
    x = np.c_[X, np.where(np.arange(len(X)) % 2, first, second)]
    return qcl.train((x, Y), steps=0, **settings).tasks[0].encoder, x


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("rounded", [(0.3, 0.1 + 0.2), (np.float32(0.3), np.nextafter(np.float32(0.3), 1))], ids=str)
def test_encoder_column_of_rounding_errors_is_not_amplified(model, rounded):
    encoder, x = fit_encoder(*rounded, MODELS[model])
    constant_encoder, constant_x = fit_encoder(0.3, 0.3, MODELS[model])
    np.testing.assert_allclose(encoder(x.astype(np.float32)), constant_encoder(constant_x), atol=1e-5)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("values", [(1e-19, 2e-19), (1e9, 1e9 + 1)], ids=str)
def test_encoder_column_of_small_differences_is_scaled(model, values):
    encoder, x = fit_encoder(*values, MODELS[model])
    unit_encoder, unit_x = fit_encoder(0.0, 1.0, MODELS[model])
    np.testing.assert_allclose(encoder(x), unit_encoder(unit_x), atol=1e-5)
