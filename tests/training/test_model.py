import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

import qiskit_qcl as qcl
from qiskit_qcl.training import batch_cache
from qiskit_qcl.training.loop import Loss
from qiskit_qcl.training.objectives import CrossEntropy
from qiskit_qcl.training.readout import Head, Readout
from tests.oracles import compute_qiskit_values, differentiate_numerically
from tests.small import QUICK, make_blob_dataset, select_applicable_settings

MODELS = {
    "logistic": (2, {}),
    "born": (2, {"link": "born"}),
    "softmax": (3, {"model": "generic"}),
    "shared angles": (2, {"model": "qcnn", "layers": 1}),
    "linear, two classes": (2, {"readout": "linear"}),
    "linear": (5, {"model": "reqnn-xx", "readout": "linear"}),
    "parameter shift": (3, {"gradient": "parameter-shift", "readout": "linear", "layers": 1}),
    "mlp, two classes": (2, {"model": "mlp", "logit_scale": 1}),
    "mlp": (4, {"model": "mlp", "logit_scale": 1}),
}


def build_untrained_model(classes, settings):
    data = make_blob_dataset(classes=classes, per_class=6)
    run = qcl.train(data, **select_applicable_settings(QUICK | {"steps": 0, "batch_size": 100} | settings))
    model = run.model()
    return run, model, model.cache(data.train.x, run.tasks[0].encoder), data.train.y


@pytest.mark.parametrize("case", MODELS)
def test_loss_gradient_every_model_matches_finite_differences(case):
    run, model, cache, y = build_untrained_model(*MODELS[case])
    head, rows, rng = run.heads.head(0, 0), np.arange(len(y)), np.random.default_rng(0)
    direction = rng.normal(size=len(run.parameters)) / 10

    def compute_losses(parameters):
        return -log_softmax(model.forward(cache, rows, parameters, head).values, axis=1)[rows, y]

    expected = differentiate_numerically(compute_losses, run.parameters, direction)
    value, gradient = Loss(model, cache, y, head, [0])(run.parameters, 0)
    assert value == pytest.approx(compute_losses(run.parameters).mean())
    assert gradient @ direction == pytest.approx(expected.mean(), abs=1e-8)
    logits = model.forward(cache, rows, run.parameters, head)
    sample_gradients = logits.sample_gradients(CrossEntropy().total(logits.values, y)[1])
    np.testing.assert_allclose(sample_gradients @ direction, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("case", "link"),
    [
        ("logistic", lambda z: expit(10 * z * [1, -1])),
        ("born", lambda z: (1 + z * [1, -1]) / 2),
        ("softmax", lambda z: softmax(10 * z, axis=1)),
    ],
)
def test_probabilities_each_link_match_qiskit_expectations(case, link):
    run, *_ = build_untrained_model(*MODELS[case])
    task = run.tasks[0]
    expected = link(compute_qiskit_values(run.ansatz, task.encoder(task.test.x), run.parameters))
    np.testing.assert_allclose(qcl.predict(run, task.test.x).probabilities, expected, atol=1e-12)


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("head", [Head(1, 2), Head(1, 4)])
def test_readout_head_uses_only_its_output_range(trained, head):
    rng, readout = np.random.default_rng(0), Readout(5, 5, 3.0, trained=trained)
    values, parameters = rng.normal(size=(2, 5)), rng.normal(size=readout.num_parameters)
    weights, direction = rng.normal(size=readout.logits(values, parameters, head).shape), rng.normal(size=(2, 5))
    value_gradient = readout.pull_back(values, parameters, head, weights)
    parameter_gradients = readout.compute_parameter_gradients(values, head, weights, summed=False)
    expected = differentiate_numerically(
        lambda point: np.sum(weights * readout.logits(point, parameters, head)), values, direction
    )
    assert np.sum(value_gradient * direction) == pytest.approx(expected)
    used = parameter_gradients.reshape(2, 5, 6).any(axis=(0, 2)) if trained else value_gradient.any(axis=0)
    assert np.flatnonzero(used).tolist() == list(range(head.start, head.stop))


def test_cross_entropy_extreme_values_stay_finite():
    assert CrossEntropy().total(np.array([[2000.0, -2000.0]]), np.array([1]))[0] == 4000
    logits = Readout(1, 1, 1.0, born=True).logits(np.array([[1.0], [-1.2]]), np.empty(0), Head(0, 1))
    assert 20 < CrossEntropy().total(logits, np.array([1, 0]))[0] < 40


def test_results_classical_parameters_are_counted_separately():
    counts = [build_untrained_model(*MODELS[case])[0].results() for case in ("logistic", "linear", "mlp")]
    assert [(c["parameters"], c["classical_parameters"]) for c in counts] == [(40, 0), (36, 5 * 7), (0, 20 * 17)]


@pytest.mark.parametrize("cap", [0, 20 * 16 * 8])
def test_train_any_cache_size_gives_same_parameters(cap, monkeypatch):
    expected = qcl.train(make_blob_dataset(), **QUICK).parameters
    monkeypatch.setattr(batch_cache, "STATE_CACHE_BYTES", cap)
    np.testing.assert_array_equal(qcl.train(make_blob_dataset(), **QUICK).parameters, expected)
