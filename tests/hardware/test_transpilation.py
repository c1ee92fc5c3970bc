from itertools import permutations

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.converters import circuit_to_dag
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_ibm_runtime.utils import validate_isa_circuits

from qiskit_qcl.circuits.angles import is_variable
from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.encoding.loaders import make_loader
from qiskit_qcl.errors import UsageError
from qiskit_qcl.hardware.devices import load_device
from qiskit_qcl.hardware.experiment import build_experiments
from qiskit_qcl.hardware.transpilation import count_two_qubit_gates, extract_active_circuit, transpile_experiment
from tests.oracles import sample_ansatz, sample_states
from tests.small import BUILDERS

# All-to-all, CZ, one-way ECR, CNOT, and a mixture of ECR and CNOT.
DEVICES = [None, "fake_fez", "fake_sherbrooke", "fake_manila", "fake_cairo"]


def transpile_ansatz(ansatz, loader, name, **options):
    device = name and load_device(name)
    return [transpile_experiment(part, device, **options) for part in build_experiments(ansatz, loader)]


def simulate_expectations(experiment, values):
    circuit, physical = extract_active_circuit(experiment)
    circuit.data = [gate for gate in circuit.data if gate.name not in ("measure", "delay")]
    final = Statevector(circuit.assign_parameters(values, strict=False))
    return experiment.outcome_values @ final.probabilities([*map(physical.index, experiment.measured_qubits)])


def assert_expectations_match(ansatz, experiments, rng):
    loader, theta = experiments[0].loader, rng.uniform(-3, 3, ansatz.num_parameters)
    states = sample_states(rng, 1, ansatz.num_qubits, loader.complex_states)
    values = dict(zip(ansatz.circuit.parameters, theta, strict=True))
    values |= dict(zip(loader.circuit.parameters, loader.angles(states)[0], strict=True))
    final = Statevector(loader.prepared(states)[0]).evolve(ansatz.circuit.assign_parameters(theta))
    expected = [final.expectation_value(observable).real for observable in ansatz.observables]
    assert sum(simulate_expectations(experiment, values) for experiment in experiments) == pytest.approx(
        expected, abs=1e-8
    )


def count_pulses(experiment):
    return sum(experiment.circuit.count_ops().get(name, 0) for name in ("sx", "x"))


@pytest.mark.parametrize("name", DEVICES)
@pytest.mark.parametrize("seed", range(4))
def test_transpile_random_circuit_preserves_expectations(name, seed):
    rng = np.random.default_rng(seed)
    ansatz = sample_ansatz(rng, 4)
    experiments = transpile_ansatz(ansatz, make_loader("exact", 4, complex_states=seed % 2 == 1), name)
    assert_expectations_match(ansatz, experiments, rng)
    circuits = [experiment.circuit for experiment in experiments]
    if name:
        validate_isa_circuits(circuits, load_device(name).target)
    else:
        assert all(set(circuit.count_ops()) <= {"rz", "sx", "x", "cx", "measure"} for circuit in circuits)


@pytest.mark.parametrize("name", DEVICES)
@pytest.mark.parametrize("needs_swaps", [False, True])
def test_transpile_with_routing_measures_final_layout(name, needs_swaps):
    circuit = QuantumCircuit(3)
    circuit.x(0)
    for pair in [(1, 0), (2, 1), (2, 0)] if needs_swaps else []:
        circuit.cx(*pair)
    ansatz = Ansatz(circuit, [SparsePauliOp(label) for label in ("IIZ", "IZI", "ZII")])
    [experiment] = transpile_ansatz(ansatz, None, name)
    assert simulate_expectations(experiment, {}) == pytest.approx([-1, 1, 1])
    layout = experiment.circuit.metadata
    assert experiment.measured_qubits == layout["final_layout"]
    assert (layout["initial_layout"] != layout["final_layout"]) == bool(name and needs_swaps)


@pytest.mark.parametrize("name", ["fake_sherbrooke", "fake_fez", "fake_nighthawk"])
@pytest.mark.parametrize("model", BUILDERS)
def test_transpile_line_topology_needs_no_swaps(name, model):
    ansatz, loader = BUILDERS[model](12, 2, topology="line"), make_loader("shallow", 12)
    [experiment], [all_to_all] = transpile_ansatz(ansatz, loader, name), transpile_ansatz(ansatz, loader, None)
    assert count_two_qubit_gates(experiment) == count_two_qubit_gates(all_to_all)
    assert len(extract_active_circuit(experiment)[1]) == 12
    assert set(experiment.circuit.parameters) == {*ansatz.circuit.parameters, *loader.circuit.parameters}


ROTATION_SEQUENCES = [
    *((names, max(2, len(names))) for k in (1, 2, 3) for names in permutations(["rxx", "ryy", "rzz"], k)),
    *((names, 2) for k in (1, 2) for names in permutations(["crx", "cry", "crz"], k)),
    (("rxx", "ryy", "rxx"), 2),
    (("crz", "crx", "crz"), 4),
]


@pytest.mark.parametrize(("names", "gates"), ROTATION_SEQUENCES)
def test_transpile_rotations_on_one_pair_share_gates(names, gates):
    circuit = QuantumCircuit(2)
    for name, angle in zip(names, ParameterVector("t", len(names)), strict=True):
        getattr(circuit, name)(angle, 1, 0)
    ansatz = Ansatz(circuit, [SparsePauliOp(label) for label in ("XY", "ZX", "YI", "IZ")])
    assert count_two_qubit_gates(transpile_ansatz(ansatz, None, "fake_fez")[0]) == gates
    loader = make_loader("exact", 2, complex_states=True)
    assert_expectations_match(ansatz, transpile_ansatz(ansatz, loader, "fake_fez"), np.random.default_rng(0))


def test_transpile_single_qubit_sequence_uses_two_pulses():
    t = ParameterVector("t", 4)
    circuit = QuantumCircuit(1)
    circuit.rz(t[0], 0)
    circuit.x(0)
    circuit.ry(t[1], 0)
    circuit.ry(0.4, 0)
    circuit.ry(t[2], 0)
    circuit.rz(t[3], 0)
    assert count_pulses(transpile_ansatz(Ansatz(circuit, SparsePauliOp("Z")), None, "fake_fez")[0]) == 2


def test_transpile_cancelling_constant_gates_are_removed():
    circuit = QuantumCircuit(2)
    circuit.cx(0, 1)
    circuit.cx(0, 1)
    [experiment] = transpile_ansatz(Ansatz(circuit, SparsePauliOp("ZZ")), None, "fake_fez")
    assert count_two_qubit_gates(experiment) == count_pulses(experiment) == 0


@pytest.mark.parametrize("name", DEVICES[:3])
def test_transpile_with_loader_keeps_angles_separate_and_linear(name):
    ansatz, loader = BUILDERS["generic"](5, 2), make_loader("exact", 5, complex_states=True)
    [experiment] = transpile_ansatz(ansatz, loader, name)
    assert "barrier" not in experiment.circuit.count_ops()
    inputs, dag = set(loader.circuit.parameters), circuit_to_dag(experiment.circuit)
    after_ansatz = set()
    for node in dag.topological_op_nodes():
        angle = node.params[0] if node.is_parameterized() else None
        used = angle.parameters if angle is not None else set()
        assert not any(is_variable(angle.gradient(parameter)) for parameter in used)
        if used - inputs or after_ansatz & set(node.qargs):
            assert not used & inputs
            after_ansatz |= set(node.qargs)


@pytest.mark.parametrize("name", DEVICES[:3])
def test_transpile_with_fold_multiplies_two_qubit_gates_on_same_layout(name):
    ansatz, loader = BUILDERS["hea"](4, 2), make_loader("exact", 4)
    [once], [folded] = transpile_ansatz(ansatz, loader, name), transpile_ansatz(ansatz, loader, name, fold=5)
    assert count_two_qubit_gates(folded) == 5 * count_two_qubit_gates(once)
    assert (count_pulses(folded), folded.circuit.metadata) == (count_pulses(once), once.circuit.metadata)
    assert_expectations_match(ansatz, [folded], np.random.default_rng(0))
    for fold in (-1, 0, 2):
        with pytest.raises(UsageError, match="odd"):
            transpile_ansatz(ansatz, loader, name, fold=fold)


def test_transpile_on_device_schedules_deterministically_without_gaps():
    ansatz, loader, device = BUILDERS["hea"](6, 2), make_loader("exact", 6), load_device("fake_sherbrooke")
    [experiment], [again] = (transpile_ansatz(ansatz, loader, device.name) for _ in range(2))
    assert experiment.circuit == again.circuit
    circuit, physical = extract_active_circuit(experiment)
    assert experiment.circuit.num_qubits == 127
    assert physical == sorted(experiment.circuit.metadata["initial_layout"])
    elapsed_seconds = np.zeros(len(physical))
    for gate in circuit.data:
        indices = [circuit.find_bit(qubit).index for qubit in gate.qubits]
        assert np.ptp(elapsed_seconds[indices]) < 1e-12
        is_delay = gate.name == "delay"
        physical_qubits = tuple(physical[qubit] for qubit in indices)
        elapsed_seconds[indices] += (
            gate.params[0] * device.target.dt if is_delay else device.get_duration(gate.name, physical_qubits)
        )
    assert np.ptp(elapsed_seconds) < 1e-12
