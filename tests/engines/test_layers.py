"""Compares both CPU programs with Qiskit, regardless of which one the cost model would select."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import efficient_su2, real_amplitudes
from qiskit.quantum_info import random_unitary

import qiskit_qcl as qcl
from qiskit_qcl.engines.backends.base import Workload
from qiskit_qcl.simulators.statevector.programs import GateProgram, LayerProgram
from tests.oracles import (
    compute_qiskit_row_values,
    compute_qiskit_values,
    differentiate_numerically,
    sample_ansatz,
    sample_ansatz_with_inputs,
    sample_states,
)

REAL = ("ry", "h", "x", "cx", "cz", "swap")
COMPLEX = (*REAL, "rx", "rz", "p", "rzz", "crz", "cp", "s", "t", "sx", "y", "cy", "iswap", "u", "r")
SIZES = [(1, 1), (3, 20), (5, 3), (7, 9), (9, 2), (11, 17), (13, 1), (16, 2)]


@pytest.fixture(params=[GateProgram, LayerProgram], autouse=True)
def program(request, monkeypatch):
    original_init = request.param.__init__

    def init_with_zero_cost(self, *arguments):
        original_init(self, *arguments)
        self.cost = 0

    monkeypatch.setattr(request.param, "__init__", init_with_zero_cost)
    return request.param


def assert_matches_oracle(ansatz, oracle, rows, rng, precision="double"):
    engine, tolerance = qcl.make_engine(ansatz, precision=precision), 1e-9 if precision == "double" else 1e-4
    (theta, direction), weights = rng.normal(size=(2, ansatz.num_parameters)), rng.normal(size=(len(rows), 2))
    last_rows = slice(-2, None)
    np.testing.assert_allclose(
        engine.expectations(rows, theta)[last_rows], oracle(ansatz, rows[last_rows], theta), atol=tolerance
    )
    jacobian = engine.jacobian(rows, theta)
    expected = differentiate_numerically(lambda parameters: oracle(ansatz, rows[-1:], parameters), theta, direction)
    np.testing.assert_allclose(jacobian[-1:] @ direction, expected, atol=10 * tolerance)
    summed = np.einsum("bo,bop->p", weights, jacobian)
    np.testing.assert_allclose(engine.gradient(rows, theta, weights), summed, atol=10 * tolerance)
    return engine


@pytest.mark.parametrize(("qubits", "batch"), SIZES)
@pytest.mark.parametrize(("names", "complex_states"), [(REAL, False), (REAL, True), (COMPLEX, False)])
def test_program_on_input_states_matches_qiskit(qubits, batch, names, complex_states, program):
    rng = np.random.default_rng(qubits)
    random_model = sample_ansatz(rng, qubits, 10 + 3 * qubits, names)
    # Its first gate is an Rx.
    circuit = real_amplitudes(qubits, reps=1).compose(
        QuantumCircuit.from_instructions(random_model.circuit.data[1:], qubits=random_model.circuit.qubits)
    )
    if names is COMPLEX:
        circuit.unitary(random_unitary(2, seed=rng), 0)
    states = sample_states(rng, batch, qubits, complex_states)
    engine = assert_matches_oracle(qcl.Ansatz(circuit, random_model.observables), compute_qiskit_values, states, rng)
    selected_program = engine.backend._vector.get_schedule(batch, complex_states).program
    assert type(selected_program) is program
    assert selected_program.complex_states == (program is GateProgram or complex_states or names is COMPLEX)


@pytest.mark.parametrize(("qubits", "batch"), SIZES[1:-1])
@pytest.mark.parametrize("precision", ["double", "single"])
def test_program_with_per_sample_angles_matches_qiskit(qubits, batch, precision):
    rng = np.random.default_rng(qubits)
    ansatz = sample_ansatz_with_inputs(rng, qubits, True, 10 + 4 * qubits, names=COMPLEX)
    assert_matches_oracle(
        ansatz, compute_qiskit_row_values, rng.normal(size=(batch, len(ansatz.inputs))), rng, precision
    )


@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize("angle", [0, np.pi, -np.pi, 2 * np.pi, 1001 * np.pi])
def test_program_with_zero_or_infinite_tangent_matches_aer(angle, precision):
    ansatz, states = qcl.Ansatz(efficient_su2(5, reps=2), "ZIXIY"), sample_states(np.random.default_rng(0), 2, 5)
    theta = np.full(ansatz.num_parameters, angle)
    engine, oracle = qcl.make_engine(ansatz, precision=precision), qcl.make_engine(ansatz, "aer")
    tolerance = 1e-10 if precision == "double" else 1e-5
    np.testing.assert_allclose(engine.jacobian(states, theta), oracle.jacobian(states, theta), atol=tolerance)
    assert engine.estimator(Workload(2)).name == "state vector"
