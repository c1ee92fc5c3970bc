import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.encoding.loaders import make_loader
from qiskit_qcl.engines.engine import make_engine
from qiskit_qcl.hardware.cost import (
    Assessment,
    estimate_duration,
    estimate_execution_seconds,
    estimate_qpu_seconds,
    estimate_signal,
    estimate_success_probability,
)
from qiskit_qcl.hardware.devices import load_device
from qiskit_qcl.hardware.experiment import Experiment, build_experiments
from qiskit_qcl.hardware.transpilation import transpile_experiment
from qiskit_qcl.runs.evaluation import compute_signal_retained
from tests.oracles import sample_states
from tests.small import BUILDERS


@pytest.fixture
def small_experiment():
    """Qubit 0 gets an X, a delay, a CZ with qubit 1 and a measurement. Qubit 2 is outside the light cone."""
    circuit = QuantumCircuit(3, 1)
    circuit.delay(5000, 1)
    circuit.x(0)
    circuit.delay(1000, 0)
    circuit.cz(0, 1)
    circuit.sx(2)
    circuit.delay(100, 2)
    circuit.measure(0, 0)
    return Experiment(circuit, [], None, np.array([[3.0, -1.0]]))


def test_cost_estimates_small_circuit_match_formulas(small_experiment):
    device = load_device("fake_fez")
    target, qubit = device.target, device.target.qubit_properties[0]
    x, cz, sx, measure = target["x"][(0,)], target["cz"][0, 1], target["sx"][(2,)], target["measure"][(0,)]
    relaxed, dephased = np.exp(-4e-6 / qubit.t1), np.exp(-4e-6 / qubit.t2)
    assert estimate_duration(small_experiment, device) == pytest.approx(20e-6 + cz.duration + measure.duration)
    assert estimate_success_probability(small_experiment, device) == pytest.approx(
        np.prod([1 - gate.error for gate in (x, cz, sx, measure)]) * (3 + relaxed + 2 * dephased) / 6
    )
    assert estimate_signal(small_experiment, device).signal == pytest.approx(
        (1 - 2 * x.error) * relaxed * (1 - 4 / 3 * cz.error) * (1 - 2 * measure.error)
    )


def test_qpu_seconds_known_workload_matches_ibm_formula():
    assert estimate_qpu_seconds(350e-6, 507_904) == pytest.approx(179.77, abs=0.01)
    assert estimate_qpu_seconds(350e-6, 0, jobs=3) == 6


def test_execution_seconds_small_circuit_sums_reset_circuit_and_delay(small_experiment):
    device = load_device("fake_fez")
    active_seconds = 1.584e-6 + estimate_duration(small_experiment, device)
    assert estimate_execution_seconds(small_experiment, device) == pytest.approx(active_seconds + 250e-6)
    assert estimate_execution_seconds(small_experiment, device, rep_delay=0) == pytest.approx(active_seconds)
    assert load_device("fake_miami").reset_seconds == pytest.approx(2.4e-6)


@pytest.mark.parametrize(
    ("signal", "shots", "is_usable", "verdict_prefix"),
    [
        (0.5, 4096, True, "Worth running: about 50% "),
        (0.25, 16_384, True, "Marginal: about 25% "),
        (1 / 32, 2**20, False, "Not worth running: about 3.1% "),
        (0.0, 1_024_000_000, False, "Not worth running: less than 0.1% "),
    ],
)
def test_assessment_each_signal_gives_shots_and_verdict(signal, shots, is_usable, verdict_prefix):
    assessment = Assessment(signal)
    assert (assessment.shots, assessment.is_usable) == (shots, is_usable)
    assert assessment.verdict.startswith(verdict_prefix)


def test_signal_estimate_constant_observable_is_one():
    device = load_device("fake_fez")
    [logical] = build_experiments(Ansatz(QuantumCircuit(1), SparsePauliOp("I")))
    assert estimate_signal(transpile_experiment(logical, device), device).signal == 1


@pytest.mark.parametrize("name", ["fake_fez", "fake_sherbrooke", "fake_manila"])
def test_signal_estimate_random_parameters_is_near_simulation(name):
    rng, device = np.random.default_rng(0), load_device(name)
    ansatz, states = BUILDERS["generic"](4, 8, 4), sample_states(rng, 32, 4, complex_states=False)
    theta = rng.uniform(-np.pi, np.pi, ansatz.num_parameters)
    ideal = make_engine(ansatz).expectations(states, theta)
    noisy = make_engine(ansatz, device=name, loader="exact").expectations(states, theta)
    [logical] = build_experiments(ansatz, make_loader("exact", 4), prune=True)
    estimate = estimate_signal(transpile_experiment(logical, device), device).signal
    assert estimate == pytest.approx(compute_signal_retained(noisy, ideal), abs=0.05)
