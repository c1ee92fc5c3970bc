"""Values and gradients from replicated circuits, and noise beyond the density-matrix qubit limit."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import Statevector
from qiskit_aer.noise import NoiseModel, depolarizing_error

import qiskit_qcl as qcl

ANSATZ = qcl.hardware_efficient(3, 2, 3, topology="line")
RNG = np.random.default_rng(0)
THETA, STATES = RNG.normal(size=ANSATZ.num_parameters), RNG.normal(size=(4, 8))
STATES /= np.linalg.norm(STATES, axis=1, keepdims=True)


def make_fez_engine(**options):
    return qcl.make_engine(ANSATZ, device="fake_fez", seed=0, **options)


@pytest.mark.parametrize("options", [{}, {"mitigate_readout": True}, {"zne": True}])
def test_values_and_derivatives_are_independent_of_copy_count(options):
    single_copy, replicated = make_fez_engine(**options), make_fez_engine(copies=5, **options)
    np.testing.assert_allclose(
        replicated.expectations(STATES, THETA), single_copy.expectations(STATES, THETA), atol=0.01
    )
    np.testing.assert_allclose(replicated.jacobian(STATES, THETA), single_copy.jacobian(STATES, THETA), atol=0.015)


def test_packed_values_match_between_aer_and_exact():
    exact_values, aer_values = (
        make_fez_engine(copies=2, backend=name).expectations(STATES, THETA) for name in ("exact", "aer")
    )
    np.testing.assert_allclose(exact_values, aer_values, atol=1e-10)


def test_packed_variances_match_the_sample_variance():
    (evaluation,) = make_fez_engine(copies=8, shots=32).evaluations(np.tile(STATES[0], (1000, 1)), THETA)
    np.testing.assert_allclose(evaluation.values.var(axis=0), evaluation.variances.mean(axis=0), rtol=0.15)
    assert evaluation.variances.mean() == pytest.approx(1 / 32, rel=0.3)


def test_parameter_subset_shifts_are_distributed_over_copies():
    weights = np.ones((4, 3))
    single_copy, replicated = make_fez_engine(shift_parameters=2), make_fez_engine(shift_parameters=2, copies=5)
    expected = single_copy.gradient(STATES, THETA, weights)
    assert np.count_nonzero(expected) >= 2
    np.testing.assert_allclose(replicated.gradient(STATES, THETA, weights), expected, atol=0.03)


def build_wide_problem():
    ansatz, state = qcl.hardware_efficient(13, 1, 3, topology="line"), np.eye(1, 2**13)
    theta = 0.3 * np.random.default_rng(1).normal(size=ansatz.num_parameters)
    final = Statevector(ansatz.circuit.assign_parameters(theta))
    return ansatz, state, theta, np.array([[final.expectation_value(o).real for o in ansatz.observables]])


def test_readout_error_only_needs_no_density_matrix():
    ansatz, state, theta, ideal = build_wide_problem()
    engine = qcl.make_engine(ansatz, noise="readout=0.1")
    np.testing.assert_allclose(engine.expectations(state, theta), 0.8 * ideal, atol=1e-12)
    ideal_jacobian = qcl.make_engine(ansatz).jacobian(state, theta)
    np.testing.assert_allclose(engine.jacobian(state, theta), 0.8 * ideal_jacobian, atol=1e-12)


def test_aer_above_twelve_qubits_uses_trajectories_and_logs_it(caplog):
    ansatz, state, theta, ideal = build_wide_problem()
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.4, 1), "measure")
    values = qcl.make_engine(ansatz, "aer", noise_model=noise, shots=300, seed=0).expectations(state, theta)
    np.testing.assert_allclose(values, 0.6 * ideal, atol=0.15)
    assert "simulating 300 noisy shots" in caplog.text
    with pytest.raises(qcl.UsageError, match="aer back end with shots"):
        qcl.make_engine(ansatz, "aer", noise_model=noise)


@pytest.mark.parametrize(
    "options",
    [
        {"copies": 2},
        {"copies": 2, "shift_parameters": 1},
        {"shift_parameters": 1},
        {"max_qpu_seconds": 100},
        {"max_qpu_seconds": 100, "approximate_noise": True},
    ],
    ids=str,
)
@pytest.mark.parametrize(("angle", "observables"), [(Parameter("w"), ["XZ", "ZI"]), (0.7, ["XZ"])], ids=["one", "all"])
def test_engine_basis_without_trained_angles_matches_exact(angle, observables, options):
    circuit = QuantumCircuit(2)
    circuit.ry(angle, 0)
    circuit.h(1)
    ansatz = qcl.Ansatz(circuit, observables)
    arguments = np.eye(4)[:2], np.full(ansatz.num_parameters, 0.7)
    weights = np.eye(2, len(observables))
    engine, exact = qcl.make_engine(ansatz, device="fake_fez", seed=0, **options), qcl.make_engine(ansatz)
    np.testing.assert_allclose(engine.expectations(*arguments), exact.expectations(*arguments), atol=0.12)
    np.testing.assert_allclose(engine.jacobian(*arguments), exact.jacobian(*arguments), atol=0.12)
    np.testing.assert_allclose(engine.gradient(*arguments, weights), exact.gradient(*arguments, weights), atol=0.12)
