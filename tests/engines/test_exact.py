import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import RYGate, efficient_su2, real_amplitudes
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp, random_clifford
from qiskit_machine_learning.gradients import ParamShiftEstimatorGradient

import qiskit_qcl as qcl
from qiskit_qcl.engines.backends.base import Workload
from qiskit_qcl.simulators.closure.estimator import PauliClosure
from qiskit_qcl.simulators.closure.search import find_closure
from qiskit_qcl.simulators.statevector.cpu import StateVector
from tests.oracles import compute_qiskit_values, differentiate_numerically, sample_ansatz, sample_states

seeds = st.integers(0, 2**32)


def build_state_vector(ansatz):
    return StateVector(ansatz.lowered, ansatz.terms, len(ansatz.observables))


def assert_matches_qiskit(ansatz, states, rng):
    theta, direction = rng.normal(size=(2, ansatz.num_parameters))
    direction /= np.linalg.norm(direction)
    evaluation = build_state_vector(ansatz).evaluate(states, theta)
    assert_allclose(evaluation.values, compute_qiskit_values(ansatz, states, theta), atol=1e-9, rtol=0)
    jacobian = evaluation.jacobian()
    expected = differentiate_numerically(
        lambda parameters: compute_qiskit_values(ansatz, states[-1:], parameters), theta, direction
    )
    assert_allclose(jacobian[-1:] @ direction, expected, atol=1e-9, rtol=0)
    weights = rng.normal(size=evaluation.values.shape)
    assert_allclose(evaluation.gradient(weights), np.einsum("bo,bop->p", weights, jacobian), atol=1e-11)


@given(seeds, st.integers(1, 12), st.integers(1, 11), st.booleans())
def test_random_circuits_match_qiskit(seed, num_qubits, batch, complex_states):
    rng = np.random.default_rng(seed)
    ansatz = sample_ansatz(rng, num_qubits, 6 * num_qubits)
    assert_matches_qiskit(ansatz, sample_states(rng, batch, num_qubits, complex_states), rng)


def test_large_state_split_over_threads_matches_qiskit():
    rng = np.random.default_rng(0)
    assert_matches_qiskit(sample_ansatz(rng, 16, 40), sample_states(rng, 2, 16), rng)


@pytest.mark.parametrize("build", [efficient_su2, real_amplitudes])
def test_library_circuits_match_qiskit(build):
    rng = np.random.default_rng(1)
    assert_matches_qiskit(qcl.Ansatz(build(9, reps=2), ["ZIIIIIIIX"]), sample_states(rng, 3, 9), rng)


def test_composite_and_annotated_gates_match_qiskit():
    rng = np.random.default_rng(2)
    circuit = QuantumCircuit(6)
    circuit.append(efficient_su2(3, reps=1).to_gate(), [4, 0, 2])
    circuit.append(random_clifford(2, seed=0), [1, 4])
    circuit.mcx([0, 1, 2, 3, 4], 5)
    circuit.append(RYGate(0.4).control(2, annotated=True), [0, 5, 3])
    circuit.cry(Parameter("a"), 3, 1, ctrl_state=0)
    assert_matches_qiskit(qcl.Ansatz(circuit, ["ZIXIYI"]), sample_states(rng, 2, 6), rng)


@given(seeds, st.integers(1, 5))
def test_adjoint_equals_parameter_shift_on_exact_and_aer(seed, num_qubits):
    rng = np.random.default_rng(seed)
    ansatz = sample_ansatz(rng, num_qubits, 12)
    states, theta = sample_states(rng, 3, num_qubits), rng.normal(size=ansatz.num_parameters)
    expected = qcl.make_engine(ansatz).jacobian(states, theta)
    for options in ({"gradient": "parameter-shift"}, {"backend": "aer"}):
        assert_allclose(qcl.make_engine(ansatz, **options).jacobian(states, theta), expected, atol=1e-9, rtol=0)


@given(seeds, st.integers(2, 4))
def test_derivatives_match_qiskit_machine_learning(seed, num_qubits):
    rng = np.random.default_rng(seed)
    names = ("rx", "ry", "rz", "ryy", "rzx", "crx", "cp", "h", "cx", "cz")
    ansatz = sample_ansatz(rng, num_qubits, 6, names, nonlinear=False)
    states, theta = sample_states(rng, 1, num_qubits), rng.normal(size=ansatz.num_parameters)
    circuit = QuantumCircuit(num_qubits)
    circuit.unitary(np.linalg.qr(np.c_[states[0], np.eye(2**num_qubits)[:, 1:]])[0], circuit.qubits)
    circuit.compose(ansatz.circuit, inplace=True)
    job = ParamShiftEstimatorGradient(StatevectorEstimator()).run([circuit], ansatz.observables[1:], [theta])
    assert_allclose(qcl.make_engine(ansatz).jacobian(states, theta)[0, 1], job.result().gradients[0], atol=1e-9, rtol=0)


@given(seeds, st.integers(1, 5), st.booleans())
def test_closure_equals_state_vector(seed, num_qubits, complex_states):
    rng = np.random.default_rng(seed)
    names = ("rx", "ry", "p", "ryy", "rzx", "rzz", "u", "h", "s", "sx", "cx", "cy", "ecr", "iswap")
    ansatz = sample_ansatz(rng, num_qubits, 15, names)
    closure = PauliClosure(find_closure(ansatz.lowered, ansatz.terms, 2, 4**num_qubits), ansatz.lowered.angles)
    states, theta = sample_states(rng, 10, num_qubits, complex_states), rng.normal(size=ansatz.num_parameters)
    actual, expected = (
        closure.evaluate(closure.prepare(states), theta),
        build_state_vector(ansatz).evaluate(states, theta),
    )
    weights = rng.normal(size=(10, 2))
    assert_allclose(actual.values, expected.values, atol=1e-9, rtol=0)
    assert_allclose(actual.jacobian(), expected.jacobian(), atol=1e-9, rtol=0)
    assert_allclose(actual.gradient(weights), expected.gradient(weights), atol=1e-9, rtol=0)


def test_closure_is_derived_from_the_circuit_and_selected_when_cheaper():
    rng = np.random.default_rng(3)
    reqnn_ansatz = qcl.reqnn(10, 20, 10)
    engine = qcl.make_engine(qcl.Ansatz(reqnn_ansatz.circuit, reqnn_ansatz.observables))
    estimator = engine.estimator(Workload(1000, 32, 500))
    assert len(estimator.closure.strings) == 380
    assert engine.estimator(Workload(1)).name == "state vector"
    assert qcl.make_engine(qcl.reqnn_xx(10, 20, 10)).estimator(Workload(1000, 32, 500)).name == "state vector"
    states, theta = sample_states(rng, 2, 10, False), rng.normal(size=reqnn_ansatz.num_parameters)
    values = estimator.evaluate(estimator.prepare(states), theta).values
    assert_allclose(values, compute_qiskit_values(reqnn_ansatz, states, theta), atol=1e-9, rtol=0)
    assert_array_equal(estimator.compute_zero_state_features(), estimator.prepare(np.eye(1, 1024)))


@pytest.mark.parametrize("ansatz", [qcl.hardware_efficient(), qcl.generic(12, 4, 10), qcl.generic(17, 1, 3)])
def test_gradient_is_independent_of_thread_count(ansatz, monkeypatch):
    rng = np.random.default_rng(4)
    states = sample_states(rng, 3 if ansatz.num_qubits > 12 else 70, ansatz.num_qubits)
    theta, weights = (
        rng.normal(size=ansatz.num_parameters),
        rng.normal(size=(len(states), len(ansatz.observables))),
    )
    results = []
    for threads in "1", "2", "5":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        results.append(qcl.make_engine(ansatz).gradient(states, theta, weights))
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


@pytest.mark.parametrize("num_qubits", [2, 9, 16])
def test_single_precision_is_close_to_double(num_qubits):
    rng = np.random.default_rng(5)
    ansatz = sample_ansatz(rng, num_qubits, 40)
    states, theta = sample_states(rng, 3, num_qubits), rng.normal(size=ansatz.num_parameters)
    single, double = (qcl.make_engine(ansatz, precision=p).jacobian(states, theta) for p in ("single", "double"))
    assert 0 < np.abs(single - double).max() < 1e-5


def test_sampled_values_match_their_variances_and_are_seeded():
    rng = np.random.default_rng(6)
    ansatz = sample_ansatz(rng, 4)
    states, theta = sample_states(rng, 200, 4), rng.normal(size=ansatz.num_parameters)
    engine = qcl.make_engine(ansatz, shots=500, seed=1)
    sampled = next(engine.evaluations(states, theta))
    z_scores = (sampled.values - qcl.make_engine(ansatz).expectations(states, theta)) / np.sqrt(sampled.variances)
    assert abs(z_scores.mean()) < 0.2 and 0.85 < z_scores.std() < 1.15
    assert_array_equal(sampled.values, qcl.make_engine(ansatz, shots=500, seed=1).expectations(states, theta))
    assert (sampled.values != engine.expectations(states, theta)).any()


def test_spsa_and_parameter_subset_match_exact_and_count_circuits():
    rng = np.random.default_rng(7)
    ansatz = qcl.hardware_efficient(2, 1)
    arguments = sample_states(rng, 1, 2), rng.normal(size=ansatz.num_parameters), [[1.0]]
    exact = qcl.make_engine(ansatz).gradient(*arguments)
    spsa = qcl.make_engine(ansatz, gradient="spsa", seed=0)
    assert_allclose(np.mean([spsa.gradient(*arguments) for _ in range(1000)], axis=0), exact, atol=0.08)
    assert spsa.meter.circuits == 3000
    subset_engine = qcl.make_engine(ansatz, shift_parameters=2, seed=0)
    partial = subset_engine.gradient(*arguments)
    assert subset_engine.meter.circuits == 5 and np.count_nonzero(partial) == 2
    assert_allclose(partial[partial != 0], exact[partial != 0], atol=1e-12)


def test_parameters_outside_the_light_cone_are_not_shifted():
    circuit = QuantumCircuit(2)
    circuit.ry(Parameter("a"), 0)
    circuit.ry(Parameter("b"), 1)
    engine = qcl.make_engine(qcl.Ansatz(circuit, [SparsePauliOp("IZ")]), gradient="parameter-shift")
    assert_allclose(engine.jacobian([[1, 0, 0, 0]], [np.pi / 3, 1]), [[[-0.866025, 0]]], atol=1e-6)
    assert engine.meter.circuits == 3


@pytest.mark.parametrize("options", [{}, {"gradient": "parameter-shift"}, {"backend": "aer"}])
def test_circuit_without_gates_has_an_empty_jacobian(options):
    engine = qcl.make_engine(qcl.Ansatz(QuantumCircuit(1), ["Z"]), **options)
    assert_allclose(engine.expectations([[0, 1]], []), [[-1]])
    assert engine.jacobian([[0, 1]], []).shape == (1, 1, 0)


@pytest.mark.parametrize(
    ("states", "theta", "message"),
    [
        ([[1, 0], [0, 0]], [0, 0, 0], "state 1 has norm 0"),
        ([[np.nan, 0]], [0, 0, 0], "state 0 has norm nan"),
        ([[1, 0, 0]], [0, 0, 0], r"shape \(batch, 2\)"),
        ([[1, 0]], [0], "expected 3 parameters"),
        ([[1, 0]], [0, np.inf, 0], "parameter 1 is not finite"),
    ],
)
def test_expectations_invalid_input_is_named_in_the_error(states, theta, message):
    with pytest.raises(qcl.QclError, match=message):
        qcl.make_engine(qcl.generic(1, 1, 1)).expectations(states, theta)


def test_state_exceeding_memory_is_rejected_with_its_size():
    with pytest.raises(qcl.UsageError, match=r"40 qubits needs .* GiB"):
        qcl.make_engine(qcl.generic(40, 1, 2))


@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-12), ("single", 1e-4)])
def test_rotations_by_pi_neither_overflow_nor_lose_accuracy(precision, tolerance):
    rng = np.random.default_rng(8)
    ansatz, states = qcl.generic(5, 30, 2), sample_states(rng, 2, 5)
    theta = np.pi * rng.choice([0, 1, 1, 1 - 1e-9, 1 - 1e-4, 0.5], ansatz.num_parameters)
    engine = qcl.make_engine(ansatz, precision=precision)
    assert_allclose(engine.expectations(states, theta), compute_qiskit_values(ansatz, states, theta), atol=tolerance)
    shifted = qcl.make_engine(ansatz, gradient="parameter-shift")
    assert_allclose(engine.jacobian(states, theta), shifted.jacobian(states, theta), atol=tolerance)


@pytest.mark.parametrize("topology", ["ring", "line"])
@pytest.mark.parametrize("family", ["hardware_efficient", "generic", "reqnn", "reqnn_xx", "qcnn"])
def test_builtin_models_match_qiskit(family, topology):
    rng = np.random.default_rng(9)
    assert_matches_qiskit(getattr(qcl, family)(9, 2, 3, topology=topology), sample_states(rng, 5, 9), rng)
