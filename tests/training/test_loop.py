import numpy as np
import pytest

import qiskit_qcl as qcl
from qiskit_qcl.registry import MODELS
from qiskit_qcl.training.optimisers import Adam, Nesterov, compute_learning_rate
from tests.small import QUICK, make_blob_dataset, select_applicable_settings

CURVATURE = np.array([0.1, 1.0, 3.0])


def minimize_quadratic(optimiser, steps):
    parameters, moments = np.ones(3), np.zeros((2, 3))
    for step in range(steps):
        optimiser().step(parameters, moments, CURVATURE * parameters, 0.05, step)
    return parameters


def test_adam_first_step_equals_learning_rate():
    np.testing.assert_allclose(minimize_quadratic(Adam, 1), 0.95, atol=1e-7)


def test_adam_30_steps_match_pytorch():
    torch = pytest.importorskip("torch")
    parameters = torch.ones(3, dtype=torch.float64)
    optimiser = torch.optim.Adam([parameters], 0.05)
    for _ in range(30):
        parameters.grad = torch.tensor(CURVATURE) * parameters
        optimiser.step()
    np.testing.assert_allclose(minimize_quadratic(Adam, 30), parameters, atol=1e-12)


def test_nesterov_parameters_equal_textbook_look_ahead_point():
    position, velocity = np.ones(3), np.zeros(3)
    for _ in range(30):
        velocity = 0.9 * velocity - 0.05 * CURVATURE * (position + 0.9 * velocity)
        position = position + velocity
    np.testing.assert_allclose(minimize_quadratic(Nesterov, 30), position + 0.9 * velocity, atol=1e-12)


def test_learning_rate_cosine_and_constant_schedules_match_formulas():
    assert [compute_learning_rate(2, "cosine", step, 3) for step in range(3)] == pytest.approx([2, 1.5, 0.5])
    assert compute_learning_rate(2, "constant", 2, 3) == 2


@pytest.mark.parametrize("optimizer", ["adam", "nesterov"])
@pytest.mark.parametrize("model", MODELS)
def test_train_default_rate_and_scale_learn_with_every_model(model, optimizer):
    run = qcl.train(
        make_blob_dataset(),
        optimizer=optimizer,
        image_size=4,
        steps=150,
        **select_applicable_settings({"model": model, "layers": 4}),
    )
    assert run.results()["test_accuracy"] >= 0.9


@pytest.mark.parametrize("settings", [{"gradient": "spsa"}, {"shift_parameters": 8}, {"shots": 200}])
def test_train_approximate_gradients_reach_high_accuracy(settings):
    run = qcl.train(make_blob_dataset(), **QUICK | {"steps": 40 if "shots" in settings else 150} | settings)
    assert run.results()["test_accuracy"] >= 0.9


def test_train_huge_learning_rate_raises_divergence_error():
    with pytest.raises(qcl.QclError, match="diverged at step"):
        qcl.train(
            make_blob_dataset(),
            **select_applicable_settings(QUICK | {"model": "mlp", "optimizer": "nesterov", "learning_rate": 1e9}),
        )


@pytest.mark.parametrize(
    ("shape", "settings", "encoded", "qubits"),
    [
        ((28, 28), {"model": "hea"}, (16, 16), 8),
        ((28, 28), {"model": "reqnn"}, (28, 28), 10),
        ((64, 32, 3), {"model": "generic"}, (32, 16, 3), 11),
        ((8, 8, 3), {"model": "generic", "grey": True}, (8, 8), 6),
        ((64,), {"model": "hea", "image_size": 4}, (4, 4), 4),
        ((5,), {"model": "hea"}, (5,), 3),
    ],
)
def test_train_image_size_determines_qubit_count(shape, settings, encoded, qubits):
    run = qcl.train(make_blob_dataset(shape=shape, per_class=3), layers=1, steps=0, **settings)
    assert (run.tasks[0].encoder.shape, run.num_qubits) == (encoded, qubits)
