import pickle

import numpy as np
import pytest
from qiskit_machine_learning.algorithms import NeuralNetworkClassifier
from qiskit_machine_learning.optimizers import L_BFGS_B
from scipy.special import expit, softmax

import qiskit_qcl as qcl
from tests.oracles import compute_qiskit_values, differentiate_numerically, sample_ansatz
from tests.small import make_blobs


def test_amplitude_qnn_unnormalised_rows_match_qiskit():
    rng = np.random.default_rng(0)
    ansatz, rows = sample_ansatz(rng, 3), 7 * rng.normal(size=(4, 8))
    theta = rng.normal(size=ansatz.num_parameters)
    expected = compute_qiskit_values(ansatz, rows / np.linalg.norm(rows, axis=1, keepdims=True), theta)
    np.testing.assert_allclose(qcl.AmplitudeQNN(ansatz).forward(rows, theta), expected, atol=1e-12)
    probabilities = qcl.AmplitudeQNN(ansatz, output="probability", logit_scale=3).forward(rows, theta)
    np.testing.assert_allclose(probabilities, softmax(3 * expected, axis=1), atol=1e-12)
    single_output_network = qcl.AmplitudeQNN(
        qcl.Ansatz(ansatz.circuit, ansatz.observables[0]), output="probability", logit_scale=3
    )
    np.testing.assert_allclose(
        single_output_network.forward(rows, theta), expit(3 * expected[:, :1] * [1, -1]), atol=1e-12
    )


@pytest.mark.parametrize("output", ["expectation", "probability"])
@pytest.mark.parametrize(
    ("ansatz", "encoder"),
    [
        (qcl.hardware_efficient(1, 1), None),
        (qcl.hardware_efficient(3, 2), qcl.Encoder((5,))),
        (qcl.generic(4, 2, 3), qcl.Encoder((2, 8), order="line")),
        (qcl.reqnn(4, 2, 3), qcl.Encoder((3, 3), "left-right")),
    ],
)
def test_amplitude_qnn_gradients_match_finite_differences(ansatz, encoder, output):
    rng = np.random.default_rng(1)
    network = qcl.AmplitudeQNN(ansatz, output=output, logit_scale=2, encoder=encoder, input_gradients=True)
    rows, theta = 3 * rng.normal(size=(5, network.num_inputs)), rng.normal(size=network.num_weights)
    input_jacobian, weight_jacobian = network.backward(rows, theta)
    input_direction, weight_direction = rng.normal(size=network.num_inputs), rng.normal(size=len(theta))
    np.testing.assert_allclose(
        input_jacobian @ input_direction,
        differentiate_numerically(lambda x: network.forward(x, theta), rows, input_direction),
        atol=1e-8,
    )
    np.testing.assert_allclose(
        weight_jacobian @ weight_direction,
        differentiate_numerically(lambda t: network.forward(rows, t), theta, weight_direction),
        atol=1e-8,
    )


def test_amplitude_qnn_several_chunks_give_per_row_gradients():
    rng = np.random.default_rng(2)
    network = qcl.AmplitudeQNN(qcl.generic(2, 1), input_gradients=True)
    rows, theta = rng.normal(size=(1030, 4)), rng.normal(size=6)
    for full_batch, last in zip(network.backward(rows, theta), network.backward(rows[-3:], theta), strict=True):
        np.testing.assert_allclose(full_batch[-3:], last, atol=1e-12)


@pytest.mark.parametrize(
    ("engine", "tolerance"),
    [({"backend": "aer"}, 1e-9), ({"shots": 20_000, "seed": 0}, 0.03), ({"noise": "depolarizing=0.001"}, 0.03)],
)
def test_amplitude_qnn_other_engines_give_weight_gradients_only(engine, tolerance):
    rng = np.random.default_rng(3)
    ansatz, rows = qcl.hardware_efficient(2, 1), rng.normal(size=(3, 4))
    theta, network = rng.normal(size=ansatz.num_parameters), qcl.AmplitudeQNN(ansatz, **engine)
    input_jacobian, weight_jacobian = network.backward(rows, theta)
    assert input_jacobian is None
    assert 0 < np.abs(weight_jacobian - qcl.AmplitudeQNN(ansatz).backward(rows, theta)[1]).max() < tolerance
    with pytest.raises(qcl.UsageError, match=f"input gradients .* {next(iter(engine))}"):
        qcl.AmplitudeQNN(ansatz, input_gradients=True, **engine)
    with pytest.raises(qcl.UsageError, match="input gradients"):
        network.input_gradients = True


@pytest.mark.parametrize(
    ("classes", "output", "options"),
    [(2, "expectation", {}), (3, "probability", {"one_hot": True, "loss": "cross_entropy"})],
)
def test_amplitude_qnn_in_library_classifier_learns(classes, output, options):
    x, y = make_blobs(classes=classes, shape=(8,))
    y = 2 * y - 1 if classes == 2 else y
    network = qcl.AmplitudeQNN(qcl.hardware_efficient(3, 3, classes), output=output)
    start = np.random.default_rng(0).normal(size=network.num_weights)
    classifier = NeuralNetworkClassifier(network, optimizer=L_BFGS_B(maxiter=20), initial_point=start, **options)
    assert classifier.fit(x[::2], y[::2]).score(x[1::2], y[1::2]) == 1


def test_amplitude_qnn_input_gradients_train_preceding_torch_layer():
    torch = pytest.importorskip("torch")
    from qiskit_machine_learning.connectors import TorchConnector

    torch.manual_seed(0)
    x, y = map(torch.tensor, make_blobs(classes=3, shape=(10,)))
    network = qcl.AmplitudeQNN(qcl.generic(3, 2, 3), input_gradients=True)
    model = torch.nn.Sequential(torch.nn.Linear(10, 8), TorchConnector(network))
    # Only the classical layer moves, so all progress comes from the input gradients.
    for _ in range(60):
        loss = torch.nn.functional.cross_entropy(5 * model(x.float()), y)
        (gradient,) = torch.autograd.grad(loss, model[0].weight)
        model[0].weight.data -= 0.2 * gradient
    assert loss < 0.1
    assert (model(x.float()).argmax(dim=1) == y).all()


def test_amplitude_qnn_pickle_gives_same_gradients():
    network, rows, theta = qcl.AmplitudeQNN(qcl.generic(2, 1), input_gradients=True), [[1, 2, 3, 4]], np.arange(6)
    expected = network.backward(rows, theta)
    np.testing.assert_equal(pickle.loads(pickle.dumps(network)).backward(rows, theta), expected)


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({"output": "logits"}, None, "expectation or probability"),
        ({"logit_scale": 0}, None, "above 0"),
        ({"encoder": qcl.Encoder((4, 4))}, None, "2 qubits, but the encoder 4"),
        ({"backend": "ibm", "device": "fake_manila"}, None, "max.qpu.seconds|ledger"),
        ({}, None, "rows of 4 inputs"),
        ({}, [[1, 0, 0, 0], [0, 0, 0, 0]], "sample 1 is blank"),
        ({}, [[1, 1j, 0, 0]], "real inputs"),
    ],
)
def test_amplitude_qnn_invalid_arguments_raise_specific_errors(options, rows, message):
    with pytest.raises(qcl.QclError, match=message):
        qcl.AmplitudeQNN(qcl.generic(2, 1), **options).forward(rows, np.zeros(6))
