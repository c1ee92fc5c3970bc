import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import Operator, SparsePauliOp

import qiskit_qcl as qcl
from qiskit_qcl.circuits.families.base import build_z_and_zz_observables
from tests.small import BUILDERS


def list_gates(circuit):
    return [(gate.name, *(circuit.find_bit(qubit).index for qubit in gate.qubits)) for gate in circuit.data]


def list_labels(observables):
    return [observable.paulis.to_labels()[0] for observable in observables]


@pytest.mark.parametrize(
    ("family", "arguments", "counts"),
    [
        (qcl.hardware_efficient, (8, 10), {"rx": 88, "rz": 160, "cx": 80}),
        (qcl.generic, (12, 50, 10), {"rz": 1200, "ry": 600, "cz": 550}),
        (qcl.reqnn, (12, 50, 10), {"rx": 600, "ryy": 600}),
        (qcl.reqnn_xx, (12, 25, 10), {"rx": 300, "ryy": 300, "rxx": 300}),
    ],
)
def test_builder_paper_sizes_have_expected_gate_and_parameter_counts(family, arguments, counts):
    ansatz = family(*arguments)
    assert dict(ansatz.circuit.count_ops()) == counts
    assert ansatz.num_parameters == sum(count for name, count in counts.items() if name.startswith("r"))


def test_hardware_efficient_random_angles_equals_paper_circuit():
    angles = np.random.default_rng(0).normal(size=21)
    angle_iterator, expected = iter(angles), QuantumCircuit(3)
    for block, rotations in enumerate(["rx rz", "rz rx rz", "rz rx"]):
        if block:
            expected.cx([0, 1, 2], [1, 2, 0])
        for qubit in range(3):
            for name in rotations.split():
                getattr(expected, name)(next(angle_iterator), qubit)
    assert Operator(qcl.hardware_efficient(3, 2).circuit.assign_parameters(angles)) == Operator(expected)


def test_reqnn_ring_topology_alternates_rx_and_ryy():
    assert list_gates(qcl.reqnn(3, 1).circuit) == [
        ("rx", 0), ("ryy", 0, 1), ("rx", 1), ("ryy", 1, 2), ("rx", 2), ("ryy", 2, 0),
    ]  # fmt: skip


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.parametrize("num_qubits", [2, 3, 5, 8, 10])
def test_builder_line_topology_couples_only_neighbours(name, num_qubits):
    circuit = BUILDERS[name](num_qubits, 2, classes=1, topology="line").circuit
    assert {abs(gate[1] - gate[2]) for gate in list_gates(circuit) if len(gate) == 3} == {1}


@pytest.mark.parametrize("topology", ["ring", "line"])
def test_qcnn_any_topology_shares_parameters_and_uses_every_qubit(topology):
    ansatz = qcl.qcnn(8, 1, topology=topology)
    assert ansatz.num_parameters == 2 * (2 * 9 + 2) + (9 + 2) + 2
    assert {qubit for step in ansatz.lowered.steps for qubit in step.qubits} == set(range(8))


def test_builder_fixed_readout_has_expected_observables():
    assert list_labels(qcl.hardware_efficient(3, 1).observables) == ["IIZ"]
    assert list_labels(qcl.hardware_efficient(3, 1, topology="line").observables) == ["IZI"]
    assert list_labels(qcl.generic(3, 1, 2).observables) == ["IIZ", "IZI"]
    assert list_labels(qcl.reqnn(3, 1, 3).observables) == ["IZZ", "ZZI", "ZIZ"]
    assert list_labels(build_z_and_zz_observables(2)) == ["IZ", "ZI", "ZZ"]
    assert list_labels(build_z_and_zz_observables(4, [0b0011, 0b1100])) == ["IIZZ", "ZZII"]


@pytest.mark.parametrize(
    ("build_model", "message"),
    [
        (lambda: qcl.generic(3, 1, 4), "3 readouts, not enough for 4"),
        (lambda: qcl.reqnn(3, 0), "at least one qubit and one layer"),
        (lambda: qcl.reqnn(3, 1, topology="star"), "ring or line"),
        (lambda: qcl.Ansatz(QuantumCircuit(1), []), "at least one observable"),
        (lambda: qcl.Ansatz(QuantumCircuit(1), ["ZZ"]), "acts on 2 qubits"),
        (lambda: qcl.Ansatz(QuantumCircuit(1), SparsePauliOp("Z", 1j)), "not Hermitian"),
    ],
)
def test_builder_invalid_arguments_raise_usage_error(build_model, message):
    with pytest.raises(qcl.UsageError, match=message):
        build_model()


def test_ansatz_reset_gate_is_rejected_and_earlier_copy_is_unaffected():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("a"), 0)
    ansatz = qcl.Ansatz(circuit, ["Z"])
    circuit.reset(0)
    assert list_gates(ansatz.circuit) == [("ry", 0)]
    with pytest.raises(qcl.UsageError, match="unitary, but it has 'reset'"):
        qcl.Ansatz(circuit, ["Z"])


def test_builder_oversized_circuit_is_rejected_before_construction():
    with pytest.raises(qcl.UsageError, match="limit of 100,000"):
        qcl.generic(24, 10**8)
