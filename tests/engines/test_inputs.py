"""Circuits that take their samples as angles, against Qiskit's `Statevector` and Aer's density matrix."""

import pickle

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, amplitude_damping_error, depolarizing_error

import qiskit_qcl as qcl
from qiskit_qcl.engines.backends.base import Workload
from qiskit_qcl.engines.backends.exact import CudaBackend
from tests.oracles import (
    bind_row_and_weights,
    compute_qiskit_row_values,
    differentiate_numerically,
    sample_ansatz_with_inputs,
)

parametrize_reuploading = pytest.mark.parametrize("reuploading", [False, True], ids=["feature map", "re-uploading"])
NOISY_GATES = ("rx", "ry", "rz", "h", "rzz", "cx", "cz")


def build_problem(seed, qubits, reuploading, batch=3, **circuit_options):
    rng = np.random.default_rng(seed)
    ansatz = sample_ansatz_with_inputs(rng, qubits, reuploading, **circuit_options)
    assert ansatz.per_sample == reuploading
    return ansatz, rng.normal(size=(batch, len(ansatz.inputs))), rng.normal(size=ansatz.num_parameters)


def assert_agrees(engine, oracle, rows, theta, tolerance=1e-9):
    rng = np.random.default_rng(0)
    weights, weight_direction, input_direction = (
        rng.normal(size=(len(rows), 2)),
        rng.normal(size=theta.shape),
        rng.normal(size=rows.shape),
    )
    weight_derivative = differentiate_numerically(lambda point: oracle(rows, point), theta, weight_direction)
    input_derivative = differentiate_numerically(lambda point: oracle(point, theta), rows, input_direction)
    pairs = [
        (engine.expectations(rows, theta), oracle(rows, theta)),
        (engine.jacobian(rows, theta) @ weight_direction, weight_derivative),
        (engine.gradient(rows, theta, weights) @ weight_direction, np.sum(weights * weight_derivative)),
        (np.vecdot(engine.input_jacobian(rows, theta), input_direction[:, None]), input_derivative),
        (np.vecdot(engine.input_gradient(rows, theta, weights), input_direction), np.vecdot(weights, input_derivative)),
    ]
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@parametrize_reuploading
@pytest.mark.parametrize(("qubits", "batch"), [(1, 1), (2, 9), (3, 3), (5, 17), (9, 2), (10, 5), (12, 2), (15, 2)])
def test_state_vector_with_inputs_matches_qiskit(qubits, batch, reuploading):
    ansatz, rows, theta = build_problem(qubits, qubits, reuploading, batch, length=20 + 2 * qubits)
    assert_agrees(qcl.make_engine(ansatz), lambda *point: compute_qiskit_row_values(ansatz, *point), rows, theta)


@parametrize_reuploading
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"backend": "aer"}, 1e-9),
        ({"gradient": "parameter-shift"}, 1e-9),
        ({"precision": "single"}, 1e-4),
        ({"device": "fake_manila", "noise": "scale=0"}, 1e-9),
        ({"device": "fake_manila", "noise": "scale=0", "backend": "aer"}, 1e-9),
        ({"device": "fake_lagos", "noise": "scale=0", "copies": 2}, 1e-9),
        ({"noise": "readout=0.1", "mitigate_readout": True}, 1e-9),
        ({"shots": 10**9, "seed": 0}, 3e-3),
    ],
    ids=str,
)
def test_noiseless_engines_with_inputs_match_qiskit(options, tolerance, reuploading):
    ansatz, rows, theta = build_problem(1, 2, reuploading, length=12)
    engine = qcl.make_engine(ansatz, **options)
    assert_agrees(engine, lambda *point: compute_qiskit_row_values(ansatz, *point), rows, theta, tolerance)
    assert engine.copies == options.get("copies", 1)


@parametrize_reuploading
@pytest.mark.parametrize("backend", ["exact", "aer"])
@pytest.mark.parametrize("seed", range(2))
def test_noise_model_also_acts_on_the_feature_map(seed, backend, reuploading):
    ansatz, rows, theta = build_problem(seed, 3, reuploading, 2, names=NOISY_GATES)
    model = NoiseModel()
    model.add_all_qubit_quantum_error(amplitude_damping_error(0.03), ["rx", "ry", "rz", "h"])
    model.add_all_qubit_quantum_error(depolarizing_error(0.05, 2), ["rzz", "cx", "cz"])
    simulator = AerSimulator(method="density_matrix", noise_model=model)

    def compute_aer_expectations(rows, theta):
        circuits = [bind_row_and_weights(ansatz, row, theta) for row in rows]
        for circuit in circuits:
            circuit.save_density_matrix()
        result = simulator.run(circuits).result()
        final_states = [result.data(index)["density_matrix"] for index in range(len(rows))]
        return np.array([[final.expectation_value(o).real for o in ansatz.observables] for final in final_states])

    assert np.abs(compute_aer_expectations(rows, theta) - compute_qiskit_row_values(ansatz, rows, theta)).max() > 0.01
    assert_agrees(qcl.make_engine(ansatz, backend, noise_model=model), compute_aer_expectations, rows, theta, 1e-8)


@parametrize_reuploading
@pytest.mark.parametrize("noise", [{"device": "fake_manila"}, {"noise": "depolarizing=0.02,damping=0.02"}], ids=str)
def test_transpiled_noise_matches_aer(noise, reuploading):
    ansatz, rows, theta = build_problem(2, 3, reuploading, 2, length=10)
    oracle = qcl.make_engine(ansatz, "aer", **noise).expectations
    assert_agrees(qcl.make_engine(ansatz, **noise), oracle, rows, theta, 1e-8)


def test_feature_map_is_simulated_once_in_prepare():
    feature_map = zz_feature_map(3)
    ansatz = qcl.Ansatz(feature_map.compose(real_amplitudes(3)), "ZZZ", feature_map.parameters)
    rows, theta = np.random.default_rng(0).random((4, 3)), np.ones(12)
    states = qcl.make_engine(ansatz).estimator(Workload(4)).prepare(rows)
    actual = qcl.make_engine(qcl.Ansatz(real_amplitudes(3), "ZZZ")).expectations(states, theta)
    np.testing.assert_allclose(actual, compute_qiskit_row_values(ansatz, rows, theta), atol=1e-12)


def test_parameter_shift_skips_rotations_without_weights():
    circuit, x, w = QuantumCircuit(1), Parameter("x"), Parameter("w")
    circuit.ry(w, 0)
    circuit.rx(x, 0)
    circuit.ry(w * x, 0)
    engine = qcl.make_engine(qcl.Ansatz(circuit, "Z", [x]), gradient="parameter-shift")
    engine.gradient([[0.1], [0.2], [0.3]], [1], np.ones((3, 1)))
    assert engine.meter.circuits == 3 * (1 + 2 * 2)


@pytest.mark.parametrize("options", [{"gradient": "spsa"}, {"shift_parameters": 2}], ids=str)
def test_spsa_and_parameter_subset_align_with_the_exact_gradient(options):
    ansatz, rows, theta = build_problem(3, 2, True)
    engine, weights = qcl.make_engine(ansatz, seed=0, **options), np.ones((3, 2))
    mean = np.mean([engine.gradient(rows, theta, weights) for _ in range(100)], axis=0)
    exact = qcl.make_engine(ansatz).gradient(rows, theta, weights)
    assert mean @ exact > 0.9 * np.linalg.norm(mean) * np.linalg.norm(exact)


@pytest.mark.parametrize("options", [{}, {"shots": 100}, {"device": "fake_manila", "shots": 100}, {"backend": "aer"}])
def test_pickled_engine_continues_its_random_stream(options):
    ansatz, rows, theta = build_problem(0, 2, True)
    engine = qcl.make_engine(ansatz, **options)
    engine.expectations(rows, theta)
    restored = pickle.loads(pickle.dumps(engine))
    np.testing.assert_array_equal(restored.expectations(rows, theta), engine.expectations(rows, theta))


def test_invalid_inputs_and_options_are_rejected():
    ansatz, rows, theta = build_problem(0, 2, True)
    engine, x = qcl.make_engine(ansatz), ansatz.inputs
    cases = {
        "not among the circuit's": lambda: qcl.Ansatz(ansatz.circuit, "ZZ", ParameterVector("a", 2)),
        "listed twice": lambda: qcl.Ansatz(ansatz.circuit, "ZZ", [x[0], x[0]]),
        "must be parameters": lambda: qcl.Ansatz(ansatz.circuit, "ZZ", "a"),
        "only to amplitude encoding": lambda: qcl.make_engine(ansatz, loader="shallow"),
        "flips would do nothing": lambda: qcl.make_engine(ansatz, flips=[1]),
        "expected inputs of shape": lambda: engine.expectations(np.ones((2, 7)), theta),
        "row 1 has an input that is not finite": lambda: engine.expectations(rows * [[1], [np.nan], [1]], theta),
        "cannot be complex": lambda: engine.expectations(1j * rows, theta),
        "cuda back end takes inputs only": lambda: CudaBackend(ansatz, engine.settings).check(),
    }
    for message, case in cases.items():
        with pytest.raises(qcl.QclError, match=message):
            case()
