"""Tests of gate fusion, Pauli transfer matrices and the pickling of simulators."""

import pickle
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qiskit import QuantumCircuit
from qiskit.circuit.library import RZXGate
from qiskit.quantum_info import PTM, SuperOp, random_quantum_channel

import qiskit_qcl as qcl
from qiskit_qcl.circuits.lowering import Rotation, lower_circuit
from qiskit_qcl.encoding.loaders import make_loader
from qiskit_qcl.hardware.experiment import build_experiments
from qiskit_qcl.hardware.noise import parse_noise
from qiskit_qcl.hardware.noise_models import build_uniform_noise_model
from qiskit_qcl.hardware.noise_steps import attach_noise
from qiskit_qcl.hardware.transpilation import transpile_experiment
from qiskit_qcl.simulators.aer.ideal import IdealAerSampler
from qiskit_qcl.simulators.aer.noisy import NoisyAerSampler
from qiskit_qcl.simulators.closure.estimator import PauliClosure
from qiskit_qcl.simulators.closure.search import find_closure
from qiskit_qcl.simulators.density.primitives import DensitySampler
from qiskit_qcl.simulators.fusion import NO_ANGLE, collect_runs
from qiskit_qcl.simulators.pauli_transfer import (
    compute_rotation_generator,
    compute_transfer_matrix,
    compute_unitary_transfer_matrix,
)
from qiskit_qcl.simulators.statevector.cpu import StateVector
from tests.oracles import sample_states

ANSATZ = qcl.reqnn(3, 1, 2)
STATES = sample_states(np.random.default_rng(0), 2, 3, complex_states=False)
THETA = np.linspace(0.1, 2, ANSATZ.num_parameters)


def test_collect_runs_intervening_step_on_same_qubit_ends_run():
    circuit = QuantumCircuit(3)
    circuit.rx(0.1, 0)
    circuit.rxx(0.1, 1, 2)
    circuit.ry(0.1, 0)
    circuit.ryy(0.1, 1, 2)
    circuit.h(2)
    circuit.h(2)
    circuit.rxx(0.1, 1, 2)
    circuit.rxx(0.1, 2, 1)
    circuit.rz(0.1, 0)
    runs = collect_runs(lower_circuit(circuit).steps, lambda step: "rotation" if isinstance(step, Rotation) else None)
    assert [[angle for _, angle in run] for run in runs] == [[0, 2, 6], [1, 3], [NO_ANGLE], [NO_ANGLE], [4], [5]]


@pytest.mark.parametrize("num_qubits", [1, 2])
def test_transfer_matrix_of_random_channel_matches_reordered_qiskit_ptm(num_qubits):
    channel = random_quantum_channel(2**num_qubits, seed=0)
    reorder = reduce(np.kron, [np.eye(4)[[0, 3, 1, 2]]] * num_qubits)
    assert_allclose(compute_transfer_matrix(SuperOp(channel).data), reorder @ PTM(channel).data @ reorder.T, atol=1e-12)


def test_rotation_generator_exponentiated_matches_transfer_matrix():
    generator = compute_rotation_generator("ZX")
    rotation = np.eye(16) + generator * np.sin(0.7) + generator @ generator * (1 - np.cos(0.7))
    assert_allclose(rotation, compute_unitary_transfer_matrix(RZXGate(0.7).to_matrix()), atol=1e-12)


def build_noisy_circuit(loader=None):
    (logical,) = build_experiments(ANSATZ, loader and make_loader(loader, 3))
    experiment = transpile_experiment(logical, None) if loader else logical
    return attach_noise(experiment, build_uniform_noise_model(parse_noise("damping=0.01,readout=0.02")))


@pytest.mark.parametrize(
    "build",
    [
        lambda: StateVector(ANSATZ.lowered, ANSATZ.terms, 2),
        lambda: PauliClosure(find_closure(ANSATZ.lowered, ANSATZ.terms, 2, 64), ANSATZ.lowered.angles),
        lambda: DensitySampler(build_noisy_circuit("exact")).exact_estimator(
            build_experiments(ANSATZ)[0].outcome_values
        ),
    ],
    ids=["state vector", "closure", "density"],
)
def test_estimator_pickled_after_use_gives_same_jacobian(build):
    estimator = build()
    expected = estimator.evaluate(estimator.prepare(STATES), THETA).jacobian()
    restored = pickle.loads(pickle.dumps(estimator))
    assert_array_equal(restored.evaluate(restored.prepare(STATES), THETA).jacobian(), expected)


@pytest.mark.parametrize(
    "build",
    [
        lambda: IdealAerSampler(build_experiments(ANSATZ)[0]),
        lambda: NoisyAerSampler(build_noisy_circuit("exact")),
        lambda: DensitySampler(build_noisy_circuit("shallow")),
    ],
    ids=["aer", "noisy aer", "density"],
)
def test_sampler_pickled_after_use_gives_same_distributions(build):
    sampler = build()
    angles = sampler.angles(THETA[None])
    expected = sampler.distributions(sampler.prepare(STATES), angles)
    restored = pickle.loads(pickle.dumps(sampler))
    assert_array_equal(restored.distributions(restored.prepare(STATES), angles), expected)
