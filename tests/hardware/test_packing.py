"""Replica layouts, and the agreement of the submitted circuit with its simulation."""

from itertools import combinations

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.primitives import BitArray, DataBin, SamplerPubResult
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel

import qiskit_qcl as qcl
from qiskit_qcl.encoding.loaders import make_loader
from qiskit_qcl.hardware.copies import replicate_experiment
from qiskit_qcl.hardware.devices import load_device
from qiskit_qcl.hardware.experiment import build_experiments
from qiskit_qcl.hardware.mitigation import apply_readout_error
from qiskit_qcl.hardware.packing import count_chain_replicas, find_replica_layouts
from qiskit_qcl.hardware.transpilation import transpile_experiment
from qiskit_qcl.providers.ibm.jobs import _pack_outcomes
from qiskit_qcl.providers.ibm.limits import require_instructions
from qiskit_qcl.providers.ibm.samplers import count_frequencies
from qiskit_qcl.providers.ibm.template import Program


def transpile_ansatz(ansatz, name="fake_fez", loader="shallow"):
    (logical,) = build_experiments(ansatz, make_loader(loader, ansatz.num_qubits), prune=True)
    return logical, transpile_experiment(logical, load_device(name))


def build_line_ansatz(qubits, layers, classes=2):
    return qcl.hardware_efficient(qubits, layers, classes, topology="line")


@pytest.mark.parametrize(("name", "qubits", "min_count"), [("fake_fez", 8, 14), ("fake_sherbrooke", 3, 10)])
def test_replica_layouts_large_device_share_no_qubit_or_coupler(name, qubits, min_count):
    device, (_, transpiled) = load_device(name), transpile_ansatz(build_line_ansatz(qubits, 7), name)
    layouts = find_replica_layouts(transpiled, device)
    assert len(layouts) >= min_count
    coupled = set(device.target.build_coupling_map())
    for one, other in combinations(layouts, 2):
        assert not any(a == b or (a, b) in coupled or (b, a) in coupled for a in one for b in other)
    program = Program(
        replicate_experiment(transpiled, device, layouts).experiments, device, unscheduled=False, has_layouts=True
    )
    require_instructions(program.circuit, device.target, name)
    assert len(find_replica_layouts(transpiled, device, 3)) == 3


def test_count_copies_five_qubit_line_returns_chain_counts():
    assert [count_chain_replicas(load_device("fake_manila"), qubits) for qubits in (1, 2, 3, 6)] == [3, 2, 1, 0]


def test_packed_circuit_on_aer_matches_simulated_probabilities():
    ansatz, device = build_line_ansatz(3, 2, classes=3), load_device("fake_fez")
    logical, transpiled = transpile_ansatz(ansatz)
    layouts = find_replica_layouts(transpiled, device, 3)
    chip = qcl.make_engine(ansatz, device="fake_fez").backend.chip(logical, 1, layouts)
    rng = np.random.default_rng(0)
    state = rng.normal(size=(1, 8))
    inputs = chip.prepare(state / np.linalg.norm(state))
    angles = chip.angles(rng.normal(size=(3, ansatz.num_parameters)))[None]
    simulated = chip.distributions(inputs, angles, None)[0, 0]

    program = Program(
        replicate_experiment(transpiled, device, layouts).experiments, device, unscheduled=False, has_layouts=True
    )
    submitted = program.circuit.assign_parameters(program.values(inputs, angles)[0, 0])
    circuit, measured_qubits = QuantumCircuit(submitted.qubits), {}
    for gate in submitted.data:
        if gate.name == "measure":
            measured_qubits[submitted.find_bit(gate.clbits[0]).index] = gate.qubits[0]
        elif gate.qubits[0] not in measured_qubits.values():
            circuit.append(gate)
    circuit.save_probabilities([measured_qubits[bit] for bit in range(9)])
    noise = NoiseModel.from_backend(device.backend, readout_error=False)
    actual = AerSimulator(method="density_matrix", noise_model=noise).run(circuit).result().data()["probabilities"]
    expected = apply_readout_error(actual, np.concatenate([copy.confusion for copy in chip.copies]))
    np.testing.assert_allclose(np.einsum("i,j,k->ijk", *simulated[::-1]).ravel(), expected, atol=1e-10)


def test_packed_circuit_over_64_bits_separates_replica_outcomes():
    circuit = QuantumCircuit(3)
    circuit.cz(0, 1)
    circuit.cz(1, 2)
    for qubit, angle in enumerate(ParameterVector("theta", 3)):
        circuit.rx(angle, qubit)
    ansatz, device = qcl.Ansatz(circuit, ["IIZ", "IZI", "ZII"]), load_device("fake_fez")
    logical, transpiled = transpile_ansatz(ansatz, loader="exact")
    replicas = replicate_experiment(transpiled, device, find_replica_layouts(transpiled, device))
    count = len(replicas.experiments)
    assert 3 * count > 64
    expected = np.random.default_rng(0).integers(8, size=count)
    angles = replicas.angles(np.pi * (expected[:, None] >> np.arange(3) & 1))[None]
    program = Program(replicas.experiments, device, unscheduled=False, has_layouts=True)
    values = program.values(logical.loader.angles(np.eye(8)[:1]), angles)
    simulator = AerSimulator(method="matrix_product_state")
    counts = simulator.run(program.circuit.assign_parameters(values[0, 0]), shots=2).result().get_counts()
    result = [SamplerPubResult(DataBin(c=BitArray.from_counts(counts).reshape(1, 1), shape=(1, 1)))]
    np.testing.assert_array_equal(count_frequencies(_pack_outcomes(result)[0], count, 8)[0], np.eye(8)[expected])
