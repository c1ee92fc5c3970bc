"""A gate acts according to its definition, regardless of its name."""

import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm3, qpy
from qiskit.circuit import Gate, Parameter
from qiskit.circuit.library import MCMTGate, RXGate, UnitaryGate, efficient_su2
from qiskit.quantum_info import Statevector, random_unitary
from qiskit_aer.noise import NoiseModel, depolarizing_error

import qiskit_qcl as qcl
from qiskit_qcl.circuits.files import format_observables, read_ansatz, read_stored_ansatz
from tests.oracles import sample_states

A, B = Parameter("a"), Parameter("b")
OBSERVABLES = ["ZXI", "IZZ", "YIZ"]
STATES = sample_states(np.random.default_rng(0), 2, 3)
THETA = [0.7, 1.9]
ENGINES = [
    {},
    {"backend": "aer"},
    {"noise_model": NoiseModel()},
    {"noise": "depolarizing=0", "loader": "exact"},
]
WRAPPERS = {
    "gate": lambda inner: inner.to_gate(),
    "instruction": lambda inner: inner.to_instruction(),
    "nested": lambda inner: wrap_in_circuit(inner.to_gate()).to_gate(),
    "inverse": lambda inner: wrap_in_circuit(inner.to_gate()).to_gate().inverse(),
    "controlled": lambda inner: inner.to_gate().control(1, ctrl_state=0, annotated=False),
    "nested and controlled": lambda inner: wrap_in_circuit(inner.to_gate()).to_gate().control(1, annotated=False),
    "annotated": lambda inner: inner.to_gate().control(1, annotated=True),
}


def wrap_in_circuit(gate, width=None):
    circuit = QuantumCircuit(width or gate.num_qubits)
    circuit.append(gate, range(gate.num_qubits))
    return circuit


def build_circuit(name, wrapper="gate"):
    inner = QuantumCircuit(2, name=name, global_phase=0.4)
    inner.ry(2 * A, 0)
    inner.cx(0, 1)
    circuit = QuantumCircuit(3)
    circuit.rx(B, range(3))
    return circuit.compose(wrap_in_circuit(WRAPPERS[wrapper](inner), 3))


def assert_same_expectations(ansatz, circuit, engines=ENGINES):
    final_states = [Statevector(state).evolve(circuit.assign_parameters(THETA)) for state in STATES]
    expected = [
        [final_state.expectation_value(observable).real for observable in ansatz.observables]
        for final_state in final_states
    ]
    for options in engines:
        actual = qcl.make_engine(ansatz, **options).expectations(STATES, THETA)
        np.testing.assert_allclose(actual, expected, atol=1e-9, err_msg=str(options))


def round_trip_qpy(circuit, directory):
    with (directory / "own.qpy").open("wb") as file:
        qpy.dump(circuit, file)
    return read_ansatz(directory / "own.qpy", OBSERVABLES)


def read_qasm_ansatz(text, directory):
    (directory / "own.qasm").write_text(f"OPENQASM 3.0; input float a; input float b; qubit[3] q; {text}")
    return read_ansatz(directory / "own.qasm", OBSERVABLES)


BUILT_IN_NAMES = (
    "ryy rx cx cz swap u id delay barrier measure reset global_phase unitary qft PauliEvolution annotated if_else"
)


@pytest.mark.parametrize("name", [*BUILT_IN_NAMES.split(), "quantum_channel"])
def test_ansatz_subcircuit_with_built_in_name_keeps_its_unitary(name, tmp_path):
    assert_same_expectations(qcl.Ansatz(build_circuit(name), OBSERVABLES), build_circuit("own"))
    assert_same_expectations(round_trip_qpy(build_circuit(name), tmp_path), build_circuit("own"), [{}])


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_ansatz_wrapped_misnamed_gate_keeps_unitary_after_storing(wrapper, tmp_path):
    reference = build_circuit("own", wrapper)
    ansatz = qcl.Ansatz(build_circuit("ryy", wrapper), OBSERVABLES)
    assert_same_expectations(ansatz, reference)
    assert_same_expectations(round_trip_qpy(ansatz.circuit, tmp_path), reference, [{}])
    assert_same_expectations(read_stored_ansatz(tmp_path / "own.qpy", format_observables(ansatz)), reference, [{}])


@pytest.mark.parametrize("modifier", ["", "inv @", "ctrl @", "negctrl @"])
@pytest.mark.parametrize("nested", [False, True])
def test_read_ansatz_openqasm_redefining_rzz_uses_its_definition(modifier, nested, tmp_path):
    control = "c, " if "ctrl" in modifier else ""
    gate_call = f"gate outer(w) c, l, r {{ {modifier} rzz(w) {control}l, r; }} outer(a) q[2], q[0], q[1];"
    if not nested:
        gate_call = f"{modifier} rzz(a) {control.replace('c', 'q[2]')}q[0], q[1];"
    text = f'include "stdgates.inc"; gate rzz(w) l, r {{ cx l, r; rz(2 * w) r; cx l, r; }} ry(b) q; {gate_call}'
    if nested and control:
        with pytest.raises(qcl.UsageError, match="give your gate another name"):
            read_qasm_ansatz(text, tmp_path)
        return
    reference = read_qasm_ansatz(text.replace("rzz", "own"), tmp_path).circuit
    assert_same_expectations(read_qasm_ansatz(text, tmp_path), reference)


def test_ansatz_multi_target_controlled_misnamed_gate_keeps_its_unitary(tmp_path):
    inner = QuantumCircuit(1, name="x")
    reference = build_circuit("own")
    inner.h(0)
    reference.ch(0, [1, 2])
    ansatz = qcl.Ansatz(build_circuit("own").compose(wrap_in_circuit(MCMTGate(inner.to_gate(), 1, 2))), OBSERVABLES)
    assert_same_expectations(ansatz, reference)
    assert_same_expectations(round_trip_qpy(ansatz.circuit, tmp_path), reference, [{}])


def test_ansatz_misnamed_gate_on_device_keeps_its_unitary():
    engine = {"device": "fake_manila", "noise": "scale=0", "loader": "exact"}
    assert_same_expectations(qcl.Ansatz(build_circuit("cx"), OBSERVABLES), build_circuit("own"), [engine])


class RZZGate(Gate):
    def __init__(self, angle):
        super().__init__("own", 2, [angle])

    def _define(self):
        self.definition = QuantumCircuit(2)
        self.definition.rzz(2 * self.params[0], 0, 1)


def rename_gate(gate, name):
    gate.name = name
    return gate


@pytest.mark.parametrize(
    "gate", [RZZGate(A), rename_gate(RXGate(A), "ry"), rename_gate(UnitaryGate(random_unitary(4, seed=0)), "cx")]
)
def test_ansatz_misnamed_class_or_renamed_gate_keeps_its_unitary(gate, tmp_path):
    circuit = build_circuit("own").compose(wrap_in_circuit(gate, 3))
    ansatz = qcl.Ansatz(circuit, OBSERVABLES)
    assert_same_expectations(ansatz, circuit)
    assert_same_expectations(round_trip_qpy(ansatz.circuit, tmp_path), circuit, [{}])


def test_symmetry_check_and_noise_model_misnamed_gate_use_its_definition():
    inner = QuantumCircuit(2, name="ryy")
    inner.rz(A, 0)
    with pytest.raises(qcl.UsageError, match=r"'custom_ryy' on qubits .* breaks the symmetry"):
        qcl.check_symmetry(qcl.Ansatz(wrap_in_circuit(inner.to_gate()), "ZZ"), [0b11])
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.2, 2), ["cx", "swap"])
    actual, expected = (
        qcl.make_engine(qcl.Ansatz(build_circuit(name), OBSERVABLES), noise_model=noise).expectations(STATES, THETA)
        for name in ("swap", "own")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_ansatz_correctly_named_gates_are_unchanged(tmp_path):
    circuit = efficient_su2(3, reps=0).assign_parameters(np.ones(6))
    circuit.ryy(A, 0, 1)
    circuit.rzx(2 * B, 1, 2)
    circuit.ecr(0, 2)
    circuit.sxdg(1)
    (tmp_path / "own.qasm").write_text(qasm3.dumps(circuit))
    ansatz = read_ansatz(tmp_path / "own.qasm", format_observables(qcl.Ansatz(circuit, OBSERVABLES)))
    assert ansatz.circuit.count_ops() == circuit.count_ops()
    assert qcl.Ansatz(circuit, "ZZZ").circuit == circuit
    assert_same_expectations(ansatz, circuit)


def test_ansatz_misnamed_gate_does_not_modify_input_circuit():
    circuit = build_circuit("ryy")
    assert "custom_ryy" in qcl.Ansatz(circuit, "ZZZ").circuit.count_ops()
    assert "ryy" in circuit.count_ops()


def test_train_misnamed_gate_is_distinct_from_built_in_gate(tmp_path, blank_plots):
    x = np.random.default_rng(0).normal(size=(40, 8))
    np.savez(tmp_path / "data.npz", x=x, y=x[:, 0] > 0)
    data = str(tmp_path / "data.npz")
    settings = {"steps": 3, "seed": 0}
    misnamed = qcl.train(data, model=qcl.Ansatz(build_circuit("ryy"), "IIZ"), out=tmp_path / "run", **settings)
    reference = qcl.train(data, model=qcl.Ansatz(build_circuit("own"), "IIZ"), **settings)
    np.testing.assert_allclose(misnamed.parameters, reference.parameters, atol=1e-12)
    assert_same_expectations(qcl.load_run(tmp_path / "run").ansatz, build_circuit("own"), [{}])
    built_in = QuantumCircuit(3)
    built_in.rx(B, range(3))
    built_in.ryy(A, 0, 1)
    with pytest.raises(qcl.QclError, match="different run"):
        qcl.train(data, model=qcl.Ansatz(built_in, "IIZ"), out=tmp_path / "run", **settings)
