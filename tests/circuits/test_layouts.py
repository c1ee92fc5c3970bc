"""A circuit with a nontrivial layout is never treated as the logical circuit."""

import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm3, qpy, transpile
from qiskit.circuit.library import real_amplitudes
from qiskit.transpiler import CouplingMap

import qiskit_qcl as qcl
from qiskit_qcl.circuits.files import read_ansatz, read_stored_ansatz
from tests.oracles import compute_qiskit_values, sample_states

STATES = sample_states(np.random.default_rng(0), 2, 4)
THETA = np.linspace(0.2, 2, 8)


def build_transpiled_circuit(layout=(0, 1, 2, 3), width=4, entanglement="linear"):
    circuit = real_amplitudes(4, entanglement, reps=1)
    return transpile(circuit, coupling_map=CouplingMap.from_line(width), initial_layout=[*layout], seed_transpiler=0)


def build_circuit_with_elided_swap():
    circuit = real_amplitudes(4, reps=1)
    circuit.swap(0, 3)
    return transpile(circuit, basis_gates=["ry", "cx"], optimization_level=3)


def write_circuit(circuit, path):
    if path.suffix == ".qasm":
        path.write_text(qasm3.dumps(circuit))
    else:
        with path.open("wb") as file:
            qpy.dump(circuit, file)
    return path


PERMUTED_CIRCUIT_BUILDERS = {
    "reversed": lambda: build_transpiled_circuit([3, 2, 1, 0]),
    "ancilla": lambda: build_transpiled_circuit(width=5),
    "routed": lambda: build_transpiled_circuit(entanglement="full"),
    "elided swap": build_circuit_with_elided_swap,
}


@pytest.mark.parametrize("kind", PERMUTED_CIRCUIT_BUILDERS)
def test_ansatz_permuted_layout_raises_usage_error(kind, tmp_path):
    circuit = PERMUTED_CIRCUIT_BUILDERS[kind]()
    with pytest.raises(qcl.UsageError, match=r"has a layout.*before transpiling"):
        qcl.Ansatz(circuit, "Z" * circuit.num_qubits)
    with pytest.raises(qcl.UsageError, match="has a layout"):
        read_ansatz(write_circuit(circuit, tmp_path / "own.qpy"))
    with pytest.raises(qcl.UsageError, match="physical qubits"):
        read_ansatz(write_circuit(circuit, tmp_path / "own.qasm"))
    with pytest.raises(qcl.UsageError, match="physical qubits"):
        read_ansatz(write_circuit(qasm3.load(tmp_path / "own.qasm"), tmp_path / "own.qpy"))


def test_ansatz_identity_layout_gives_logical_expectations():
    logical = qcl.Ansatz(real_amplitudes(4, "linear", reps=1), ["IIIZ", "XZII"])
    actual = qcl.make_engine(qcl.Ansatz(build_transpiled_circuit(), logical.observables)).expectations(STATES, THETA)
    np.testing.assert_allclose(actual, compute_qiskit_values(logical, STATES, THETA), atol=1e-12)


@pytest.mark.parametrize("name", ["own.qpy", "own.qasm"])
def test_read_ansatz_permuted_measurements_raise_data_error(name, tmp_path):
    circuit = QuantumCircuit(4, 4).compose(real_amplitudes(4, reps=1))
    circuit.measure([0, 1, 2, 3], [0, 1, 3, 2])
    with pytest.raises(qcl.DataError, match="measures qubit 2 into bit 3"):
        read_ansatz(write_circuit(circuit, tmp_path / name))


def test_read_stored_ansatz_with_layout_keeps_physical_circuit(tmp_path):
    circuit = build_transpiled_circuit([3, 2, 1, 0])
    stored = read_stored_ansatz(write_circuit(circuit, tmp_path / "circuit.qpy"), "+1*IIIZ")
    physical = qcl.Ansatz(QuantumCircuit(4).compose(circuit), "IIIZ")
    actual = qcl.make_engine(stored).expectations(STATES, THETA)
    np.testing.assert_allclose(actual, compute_qiskit_values(physical, STATES, THETA), atol=1e-12)
