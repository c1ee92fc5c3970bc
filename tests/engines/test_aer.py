import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.quantum_info import Statevector, random_unitary

from qiskit_qcl import hardware_efficient
from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.engines.engine import make_engine
from qiskit_qcl.simulators.aer import ideal, program


def build_example_ansatz():
    t = ParameterVector("t", 5)
    circuit = QuantumCircuit(4)
    circuit.ry(t[0], range(3))
    circuit.cx(2, 0)
    circuit.rzx(2 * t[1], 2, 1)
    circuit.rx(0.3, 1)
    circuit.u(t[1], 0.2, t[2], 1)
    circuit.cz(0, 1)
    circuit.cry(t[2] * t[3], 1, 2)
    circuit.unitary(random_unitary(4, seed=0), [2, 0])
    circuit.rx(t[4], 3)
    return Ansatz(circuit, ["IZIZ", "IIXY", "IYII"])


def compute_qiskit_expectations(ansatz, states, theta):
    final_states = [Statevector(state).evolve(ansatz.circuit.assign_parameters(theta)) for state in states]
    return np.array(
        [[final.expectation_value(observable).real for observable in ansatz.observables] for final in final_states]
    )


@pytest.mark.parametrize(("shared_qubits", "job_bytes"), [(13, 2**28), (5, 10**5), (3, 2**28)])
def test_aer_values_and_gradients_match_qiskit(shared_qubits, job_bytes, monkeypatch):
    monkeypatch.setattr(ideal, "_SHARED_STATE_QUBITS", shared_qubits)
    monkeypatch.setattr(program, "_JOB_BYTES", job_bytes)
    rng, ansatz = np.random.default_rng(0), build_example_ansatz()
    states = rng.normal(size=(3, 16)) + 1j * rng.normal(size=(3, 16))
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    theta, engine = rng.normal(size=5), make_engine(ansatz, "aer")
    np.testing.assert_allclose(
        engine.expectations(states, theta), compute_qiskit_expectations(ansatz, states, theta), atol=1e-12
    )
    differences = [
        compute_qiskit_expectations(ansatz, states, theta + step)
        - compute_qiskit_expectations(ansatz, states, theta - step)
        for step in 1e-5 * np.eye(5)
    ]
    np.testing.assert_allclose(engine.jacobian(states, theta), np.stack(differences, 2) / 2e-5, atol=1e-9)


@pytest.mark.parametrize(("shots", "tolerance"), [(None, 1e-6), (10**6, 3e-3)])
def test_aer_single_precision_states_have_gradients(shots, tolerance):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("a"), 0)
    engine = make_engine(Ansatz(circuit, ["Z"]), "aer", shots=shots, seed=0)
    jacobian = engine.jacobian(np.array([[1, 0]], np.float32), [np.pi / 3])
    assert jacobian.item() == pytest.approx(-0.866025, abs=tolerance)


def test_aer_circuit_without_parameters_is_evaluated():
    circuit = QuantumCircuit(2)
    circuit.x(1)
    engine = make_engine(Ansatz(circuit, ["ZI", "IZ"]), "aer")
    np.testing.assert_allclose(engine.expectations(np.eye(4)[:2], []), [[-1, 1], [-1, -1]], atol=1e-12)


def test_aer_with_gate_fusion_matches_the_exact_engine():
    ansatz, rng = hardware_efficient(15, 1), np.random.default_rng(0)
    states, theta = rng.normal(size=(1, 2**15)), rng.normal(size=ansatz.num_parameters)
    states /= np.linalg.norm(states)
    on_aer, exact = (make_engine(ansatz, backend).jacobian(states, theta) for backend in ("aer", "exact"))
    np.testing.assert_allclose(on_aer, exact, atol=1e-12)
