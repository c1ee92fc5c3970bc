"""The drop-in networks, compared with qiskit-machine-learning's as the reference."""

import pickle

import numpy as np
import pytest
from qiskit import ClassicalRegister, transpile
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit.quantum_info import Statevector
from qiskit_machine_learning import neural_networks as reference_networks
from qiskit_machine_learning.algorithms import NeuralNetworkClassifier, NeuralNetworkRegressor
from qiskit_machine_learning.gradients import ParamShiftEstimatorGradient
from qiskit_machine_learning.optimizers import L_BFGS_B

import qiskit_qcl as qcl
from tests.oracles import sample_ansatz_with_inputs

FEATURE_MAP, BODY = zz_feature_map(2, reps=1), real_amplitudes(2, reps=1)
CIRCUIT_ARGUMENTS = {
    "circuit": FEATURE_MAP.compose(BODY),
    "input_params": FEATURE_MAP.parameters,
    "weight_params": BODY.parameters,
}


def compute_parity(outcome):
    return outcome.bit_count() % 2


def compute_two_indices(outcome):
    return outcome % 2, outcome % 3


INTERPRET_OPTIONS = [
    {},
    {"interpret": compute_parity, "output_shape": 2},
    {"interpret": compute_two_indices, "output_shape": (2, 3)},
]


def build_network_pair(name, **arguments):
    return getattr(qcl, name)(**arguments), getattr(reference_networks, name)(**arguments)


def assert_same(actual, expected, tolerance=1e-9):
    if isinstance(expected, tuple):
        for subject, reference in zip(actual, expected, strict=True):
            assert_same(subject, reference)
    elif expected is None:
        assert actual is None
    else:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("reuploading", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [("EstimatorQNN", None), ("EstimatorQNN", {}), *(("SamplerQNN", each) for each in INTERPRET_OPTIONS)],
)
def test_network_random_circuit_matches_reference(name, options, reuploading):
    rng = np.random.default_rng(len(str(options)))
    ansatz = sample_ansatz_with_inputs(rng, 3, reuploading, 12, names=("rx", "ry", "p", "rzz", "h", "cx", "cry"))
    arguments = {"input_params": ansatz.inputs, "weight_params": ansatz.weights[::-1], "input_gradients": True}
    arguments |= {"observables": ansatz.observables} if options is None else options
    subject, reference = build_network_pair(name, circuit=ansatz.circuit, **arguments)
    rows, weights = rng.normal(size=(2, subject.num_inputs)), rng.normal(size=subject.num_weights)
    assert_same(subject.forward(rows, weights), reference.forward(rows, weights))
    assert_same(subject.backward(rows, weights), reference.backward(rows, weights))


@pytest.mark.parametrize("name", ["EstimatorQNN", "SamplerQNN"])
@pytest.mark.parametrize(
    ("arguments", "rows", "weights"),
    [
        (CIRCUIT_ARGUMENTS, [0.1, 0.2], [1, 2, 3, 4]),
        (CIRCUIT_ARGUMENTS, np.linspace(0, 1, 4).reshape(2, 1, 2), [1, 2, 3, 4]),
        ({"circuit": BODY, "weight_params": BODY.parameters, "input_gradients": True}, None, [1, 2, 3, 4]),
        ({"circuit": FEATURE_MAP, "input_params": FEATURE_MAP.parameters}, [[1, 2]], None),
        ({"circuit": FEATURE_MAP, "input_params": FEATURE_MAP.parameters, "input_gradients": True}, [[1, 2]], None),
    ],
)
def test_network_input_shapes_match_reference(name, arguments, rows, weights):
    subject, reference = build_network_pair(name, **arguments)
    assert_same(subject.forward(rows, weights), reference.forward(rows, weights))
    assert_same(subject.backward(rows, weights), reference.backward(rows, weights))


def test_sampler_qnn_partial_measurement_matches_statevector():
    circuit = real_amplitudes(3, reps=1)
    expected = Statevector(circuit.assign_parameters(np.arange(6))).probabilities([2, 0])
    circuit.add_register(ClassicalRegister(2))
    circuit.measure([2, 0], [0, 1])
    actual = qcl.SamplerQNN(circuit=circuit, weight_params=circuit.parameters).forward(None, np.arange(6))
    assert_same(actual, np.pad(expected, (0, 4))[None])


@pytest.mark.parametrize(
    ("learner", "name", "options", "y"),
    [
        (NeuralNetworkClassifier, "EstimatorQNN", {}, [-1, 1, 1]),
        (NeuralNetworkClassifier, "SamplerQNN", INTERPRET_OPTIONS[1], [0, 1, 1]),
        (NeuralNetworkRegressor, "EstimatorQNN", {}, [0.3, -0.2, 0.5]),
    ],
)
def test_network_library_learners_match_reference(learner, name, options, y):
    x, start = np.random.default_rng(0).random((3, 2)), np.linspace(0, 1, 4)
    subject, reference = (
        learner(network, optimizer=L_BFGS_B(maxiter=2), initial_point=start).fit(x, np.array(y))
        for network in build_network_pair(name, **CIRCUIT_ARGUMENTS, **options)
    )
    assert_same(subject.weights, reference.weights, 1e-7)
    assert_same(subject.predict(x), reference.predict(x), 1e-7)


@pytest.mark.parametrize("name", ["EstimatorQNN", "SamplerQNN"])
def test_network_effective_dimension_matches_reference(name):
    rng = np.random.default_rng(0)
    samples = {"weight_samples": rng.random((2, 4)), "input_samples": rng.random((2, 2))}
    subject, reference = (
        reference_networks.EffectiveDimension(n, **samples).get_effective_dimension(5000)
        for n in build_network_pair(name, **CIRCUIT_ARGUMENTS)
    )
    assert subject == pytest.approx(reference, abs=1e-9)


@pytest.mark.parametrize(("name", "options"), [("EstimatorQNN", {}), ("SamplerQNN", INTERPRET_OPTIONS[1])])
def test_network_torch_connector_gradients_match_reference(name, options):
    torch = pytest.importorskip("torch")
    from qiskit_machine_learning.connectors import TorchConnector

    def compute_gradients(network):
        layer, x = TorchConnector(network, np.arange(4.0)), torch.linspace(0, 1, 4).reshape(2, 2).requires_grad_()
        return torch.autograd.grad(layer(x).square().sum(), [x, layer.weight])

    torch.testing.assert_close(
        *map(compute_gradients, build_network_pair(name, **CIRCUIT_ARGUMENTS, **options, input_gradients=True))
    )


def test_sampler_qnn_noisy_supports_pickle_and_set_interpret():
    network, forward_arguments = (
        qcl.SamplerQNN(**CIRCUIT_ARGUMENTS, noise="readout=0.5", shots=1000, seed=0),
        ([[1, 2]], np.ones(4)),
    )
    counts = 1000 * pickle.loads(pickle.dumps(network)).forward(*forward_arguments)
    assert np.allclose(counts, counts.round()) and np.abs(counts - 250).max() < 60
    network.set_interpret(compute_parity, 2)
    assert network.forward(*forward_arguments).shape == (1, 2)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("EstimatorQNN", {"estimator": StatevectorEstimator()}, "estimator would do nothing"),
        ("EstimatorQNN", {"gradient": ParamShiftEstimatorGradient(StatevectorEstimator())}, "gradient would"),
        ("EstimatorQNN", {"default_precision": 0.1}, "give shots"),
        ("EstimatorQNN", {"pass_manager": object()}, "give a device"),
        ("EstimatorQNN", {"shot": 5}, "did you mean shots"),
        ("EstimatorQNN", {"circuit": transpile(CIRCUIT_ARGUMENTS["circuit"], initial_layout=[1, 0])}, "has a layout"),
        ("SamplerQNN", {"sampler": StatevectorSampler()}, "sampler would do nothing"),
        ("SamplerQNN", {"sparse": True}, "sparse would do nothing"),
        ("SamplerQNN", {"output_shape": 2}, "only together with interpret"),
        ("SamplerQNN", {"interpret": int, "output_shape": 2}, "interpret maps outcome 2 to"),
    ],
)
def test_network_unsupported_argument_is_rejected(name, arguments, message):
    with pytest.raises(qcl.UsageError, match=message):
        getattr(qcl, name)(**CIRCUIT_ARGUMENTS | arguments)
