"""Both noisy simulators against Aer itself, given the original circuit and the original noise model."""

from functools import reduce

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import CXGate
from qiskit.quantum_info import DensityMatrix, Kraus, SparsePauliOp, random_quantum_channel, random_unitary
from qiskit_aer import AerSimulator, noise
from qiskit_aer.noise import NoiseModel, ReadoutError

from qiskit_qcl import hardware_efficient, reqnn
from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.engines.backends import simulator as simulator_backend
from qiskit_qcl.engines.engine import make_engine
from qiskit_qcl.errors import UsageError
from qiskit_qcl.hardware.devices import load_device
from qiskit_qcl.hardware.experiment import build_experiments
from qiskit_qcl.hardware.noise import parse_noise
from qiskit_qcl.hardware.noise_models import build_uniform_noise_model
from qiskit_qcl.hardware.transpilation import transpile_experiment
from qiskit_qcl.simulators.density import propagation

BACKENDS = ["exact", "aer"]


def sample_inputs(ansatz, count, complex_states=False):
    rng = np.random.default_rng(count)
    states = rng.normal(size=(count, 2**ansatz.num_qubits))
    if complex_states:
        states = states + 1j * rng.normal(size=states.shape)
    return states / np.linalg.norm(states, axis=1, keepdims=True), rng.normal(size=ansatz.num_parameters)


def build_noise_model(error, gates):
    model = NoiseModel()
    model.add_all_qubit_quantum_error(error, gates)
    return model


def run_on_aer(circuits, model):
    result = AerSimulator(method="density_matrix", noise_model=model).run(circuits, shots=1).result()
    return [result.data(k) for k in range(len(circuits))]


def simulate_untranspiled(ansatz, model, states, theta):
    circuits = []
    for state in states:
        circuit = QuantumCircuit(ansatz.num_qubits)
        circuit.set_density_matrix(DensityMatrix(state))
        circuit.compose(ansatz.circuit.assign_parameters(theta), inplace=True)
        circuit.save_density_matrix()
        circuits.append(circuit)
    final_states = [data["density_matrix"] for data in run_on_aer(circuits, model)]
    return np.array(
        [[final.expectation_value(observable).real for observable in ansatz.observables] for final in final_states]
    )


def simulate_transpiled(engine, device, model, states, theta, get_error_rate):
    """Return Aer's expectation values. Aer saves probabilities before readout, so the readout errors are added here."""
    loader = engine.loader(np.iscomplexobj(states))
    (logical,) = build_experiments(engine.ansatz, loader, prune=True)
    experiment = transpile_experiment(logical, device)
    circuits = []
    for angles in loader.angles(states):
        values = dict(zip([*loader.circuit.parameters, *experiment.theta], [*angles, *theta], strict=True))
        circuit = experiment.circuit.assign_parameters(values, strict=False)
        circuit.data = [gate for gate in circuit.data if gate.name != "measure"]
        circuit.save_probabilities(experiment.measured_qubits)
        circuits.append(circuit)
    error_rates = [get_error_rate(qubit) for qubit in reversed(experiment.measured_qubits)]
    confusion = reduce(np.kron, [np.array([[1 - p, p], [p, 1 - p]]) for p in error_rates])
    probabilities = np.array([data["probabilities"] for data in run_on_aer(circuits, model)])
    return probabilities @ confusion @ experiment.outcome_values.T


def build_mixed_ansatz(observables=("IIZZ", "XIYI", "IZIX")):
    """Return an ansatz with shared parameters, expressions, a controlled rotation, a label, a delay and a Toffoli."""
    t = ParameterVector("t", 5)
    circuit = QuantumCircuit(4)
    circuit.ry(t[0], range(4))
    circuit.cx(2, 0)
    circuit.rzx(2 * t[1], 3, 1)
    circuit.ccx(0, 3, 1)
    circuit.rx(t[2] * t[3], 1)
    circuit.delay(500, 2, unit="ns")
    circuit.append(CXGate(label="special"), [1, 2])
    circuit.cp(t[3], 2, 3)
    circuit.unitary(random_unitary(4, seed=1), [3, 0])
    circuit.rzx(0.4, 0, 2)
    circuit.cx(0, 2)
    circuit.cx(0, 1, ctrl_state=0)
    circuit.rx(t[4] - 0.3, range(4))
    return Ansatz(circuit, [SparsePauliOp([label, "IIII"], [0.7, 0.1]) for label in observables])


def build_general_noise_model():
    one, two = (noise.kraus_error(_build_kraus_operators(size)) for size in (2, 4))
    model = build_noise_model(two, ["cx", "cp", "unitary"])
    model.add_all_qubit_quantum_error(one, ["rx", "h", "sx", "x", "delay"])
    model.add_all_qubit_quantum_error(noise.pauli_error([("XI", 0.2), ("II", 0.8)]), "special")
    model.add_quantum_error(noise.depolarizing_error(0.2, 2), "cx", [0, 2], warnings=False)
    model.add_quantum_error(noise.reset_error(0.1, 0.05), "ry", [3])
    return model


def _build_kraus_operators(size):
    operators = Kraus(random_quantum_channel(size, rank=2, seed=size)).data
    return [np.sqrt(0.9) * np.eye(size), *(np.sqrt(0.1) * operator for operator in operators)]


ONE_QUBIT_ERRORS = {
    "depolarizing": noise.depolarizing_error(0.05, 1),
    "damping": noise.amplitude_damping_error(0.1, 0.2),
    "thermal": noise.thermal_relaxation_error(10, 15, 1),
    "coherent": noise.coherent_unitary_error(random_unitary(2, seed=2).data),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", [*ONE_QUBIT_ERRORS, "general"])
def test_untranspiled_circuit_matches_aer(backend, kind):
    ansatz = build_mixed_ansatz()
    if kind == "general":
        model = build_general_noise_model()
    else:
        model = build_noise_model(ONE_QUBIT_ERRORS[kind], ["rx", "ry"])
        model.add_all_qubit_quantum_error(ONE_QUBIT_ERRORS[kind].tensor(ONE_QUBIT_ERRORS["damping"]), "cx")
    # With more states than outcomes, the aer back end runs the circuit backwards.
    states, theta = sample_inputs(ansatz, 17, complex_states=True)
    expected = simulate_untranspiled(ansatz, model, states, theta)
    engine = make_engine(ansatz, backend, noise_model=model)
    np.testing.assert_allclose(engine.expectations(states, theta), expected, atol=1e-10)
    np.testing.assert_allclose(engine.expectations(states[:1], theta), expected[:1], atol=1e-10)


@pytest.mark.parametrize("options", [{}, {"gradient": "parameter-shift"}, {"backend": "aer"}])
def test_gradients_match_finite_differences_of_aer(options):
    ansatz, model = build_mixed_ansatz(), build_general_noise_model()
    states, theta = sample_inputs(ansatz, 2, complex_states=True)
    steps = 1e-5 * np.eye(len(theta))
    shifted_values = np.array(
        [[simulate_untranspiled(ansatz, model, states, theta + s * step) for step in steps] for s in (1, -1)]
    )
    jacobian = make_engine(ansatz, noise_model=model, **options).jacobian(states, theta)
    np.testing.assert_allclose(jacobian, np.moveaxis(shifted_values[0] - shifted_values[1], 0, 2) / 2e-5, atol=1e-8)


@pytest.mark.parametrize("checkpoints", [propagation.CHECKPOINT_ENTRIES, 3000, 1])
@pytest.mark.parametrize("rank", [0, 1, 3])
def test_gradient_for_each_rank_and_checkpoint_limit_matches_parameter_shift(rank, checkpoints, monkeypatch):
    monkeypatch.setattr(propagation, "CHECKPOINT_ENTRIES", checkpoints)
    ansatz, model = reqnn(5, 2, 3), build_noise_model(noise.depolarizing_error(0.05, 2), "ryy")
    states, theta = sample_inputs(ansatz, 5)
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(5, rank)) @ rng.normal(size=(rank, 3))
    shifted = make_engine(ansatz, noise_model=model, gradient="parameter-shift").jacobian(states, theta)
    expected = np.einsum("bo,bop->bp", weights, shifted)
    (evaluation,) = make_engine(ansatz, noise_model=model).evaluations(states, theta)
    np.testing.assert_allclose(evaluation.sample_gradients(weights), expected, atol=1e-12)
    np.testing.assert_allclose(evaluation.gradient(weights), expected.sum(axis=0), atol=1e-12)


@pytest.mark.parametrize("seed", range(30))
def test_random_circuits_agree_with_aer(seed):
    """Vary the order in which qubits are coupled, traced out and measured, on which the kernels' indexing depends."""
    rng = np.random.default_rng(seed)
    width = int(rng.integers(2, 8))
    circuit = QuantumCircuit(width)
    for parameter in ParameterVector("t", int(rng.integers(1, 12))):
        first, second, third = rng.permutation(np.arange(3 * width) % width)[:3].tolist()
        getattr(circuit, rng.choice(["rx", "ry"]))(parameter, third)
        if first != second:
            circuit.cx(first, second)
    labels = ["".join(rng.choice(list("IIIXYZ"), width)) for _ in range(2)]
    ansatz, model = Ansatz(circuit, labels), build_noise_model(ONE_QUBIT_ERRORS["damping"], ["rx", "ry"])
    model.add_all_qubit_quantum_error(noise.kraus_error(_build_kraus_operators(4)), "cx")
    states, theta = sample_inputs(ansatz, 1 + seed % 3, complex_states=seed % 2)
    engine, shifted = (make_engine(ansatz, noise_model=model, gradient=g) for g in (None, "parameter-shift"))
    expected = simulate_untranspiled(ansatz, model, states, theta)
    np.testing.assert_allclose(engine.expectations(states, theta), expected, atol=1e-10)
    np.testing.assert_allclose(engine.jacobian(states, theta), shifted.jacobian(states, theta), atol=1e-12)


@pytest.mark.parametrize("backend", BACKENDS)
def test_qubits_outside_the_light_cone_are_traced_out(backend):
    ansatz = hardware_efficient(7, 1, topology="line")
    model = build_noise_model(noise.depolarizing_error(0.05, 2), "cx")
    states, theta = sample_inputs(ansatz, 3, complex_states=True)
    values = make_engine(ansatz, backend, noise_model=model).expectations(states, theta)
    np.testing.assert_allclose(values, simulate_untranspiled(ansatz, model, states, theta), atol=1e-10)


@pytest.mark.parametrize("text", ["depolarizing=0.02", "damping=0.03", "thermal=0.02", "readout=0.04", "coherent=0.1"])
def test_uniform_noise_on_loader_and_ansatz_matches_aer(text):
    ansatz = reqnn(3, 1, 2)
    states, theta = sample_inputs(ansatz, 3, complex_states=True)
    engines = [make_engine(ansatz, backend, noise=text) for backend in BACKENDS]
    parsed = parse_noise(text)
    expected = simulate_transpiled(
        engines[0], None, build_uniform_noise_model(parsed), states, theta, lambda _: parsed.readout
    )
    for engine in engines:
        np.testing.assert_allclose(engine.expectations(states, theta), expected, atol=1e-10)
    assert np.abs(expected - simulate_untranspiled(ansatz, None, states, theta)).max() > 1e-3


@pytest.mark.parametrize(
    ("name", "topology", "loader"), [("fake_lagos", "ring", "exact"), ("fake_fez", "line", "shallow")]
)
def test_transpiled_device_circuit_agrees_with_aer(name, topology, loader):
    ansatz, device = reqnn(4, 1, 2, topology=topology), load_device(name)
    states, theta = sample_inputs(ansatz, 2)
    exact, aer = (make_engine(ansatz, backend, name, loader=loader, averaged_readout=True) for backend in BACKENDS)
    model = NoiseModel.from_backend(device.backend)
    expected = simulate_transpiled(exact, device, model, states, theta, lambda q: device.error("measure", (q,)))
    np.testing.assert_allclose(exact.expectations(states, theta), expected, atol=1e-10)
    np.testing.assert_allclose(aer.expectations(states, theta), expected, atol=1e-10)
    np.testing.assert_allclose(exact.jacobian(states, theta), aer.jacobian(states, theta), atol=1e-10)
    large_batch, _ = sample_inputs(ansatz, 17)
    np.testing.assert_allclose(aer.expectations(large_batch, theta), exact.expectations(large_batch, theta), atol=1e-10)


def test_device_without_noise_gives_ideal_values():
    ansatz = build_mixed_ansatz()
    states, theta = sample_inputs(ansatz, 2)
    ideal = simulate_untranspiled(ansatz, None, states, theta)
    for options in ({"noise": "scale=0"}, {"noise_model": NoiseModel()}):
        engine = make_engine(ansatz, device="fake_lagos", loader="exact", **options)
        np.testing.assert_allclose(engine.expectations(states, theta), ideal, atol=1e-9)


def test_added_noise_composes_with_device_noise():
    ansatz = hardware_efficient(2, 1)
    states, theta = sample_inputs(ansatz, 2)
    device_only = make_engine(ansatz, device="fake_lagos").expectations(states, theta)
    added = make_engine(ansatz, device="fake_lagos", noise="readout=0.1").expectations(states, theta)
    np.testing.assert_allclose(added, 0.8 * device_only, atol=1e-12)


@pytest.mark.parametrize("samples", [1, 6])
def test_shots_scatter_around_the_exact_values(samples):
    ansatz = reqnn(3, 1, 1)
    states, theta = sample_inputs(ansatz, samples)
    options = {"noise": "damping=0.05,readout=0.1", "seed": 1}
    exact = make_engine(ansatz, **options).expectations(states, theta)
    sampled = make_engine(ansatz, shots=10**6, **options).expectations(states, theta)
    assert 0 < np.abs(sampled - exact).max() < 4e-3


def test_noisy_results_are_independent_of_thread_count(monkeypatch):
    ansatz = reqnn(7, 2, 3, topology="line")
    states, theta = sample_inputs(ansatz, 7)
    engine, weights = make_engine(ansatz, noise="depolarizing=0.01"), states[:, :3]
    results = []
    for threads in ("1", "3"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        (evaluation,) = engine.evaluations(states, theta)
        results.append([evaluation.values, evaluation.gradient(weights), evaluation.jacobian()])
    for one, several in zip(*results, strict=True):
        np.testing.assert_array_equal(one, several)


def test_qubit_limit_counts_qubits_added_by_routing(monkeypatch):
    monkeypatch.setattr(simulator_backend, "find_active_qubits", lambda experiment: range(13))
    with pytest.raises(UsageError, match=r"is routed over 13.* 1\.0 GiB"):
        make_engine(build_bell_ansatz(), device="fake_lagos").expectations([[1, 0, 0, 0]], [])


def build_rotation_ansatz():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("a"), 0)
    return Ansatz(circuit, ["Z"])


def build_bell_ansatz(cnots=1):
    circuit = QuantumCircuit(2)
    circuit.h(0)
    for _ in range(cnots):
        circuit.cx(0, 1)
    return Ansatz(circuit, ["ZZ"])


def build_readout_model(zero_as_one, one_as_zero):
    model = NoiseModel()
    model.add_all_qubit_readout_error([[1 - zero_as_one, zero_as_one], [one_as_zero, 1 - one_as_zero]])
    return model


@pytest.mark.parametrize("backend", BACKENDS)
class TestKnownFaults:
    @pytest.mark.parametrize("options", [{"noise_model": NoiseModel()}, {"noise": "depolarizing=0"}])
    def test_amplitude_encoding_has_gradients(self, backend, options):
        jacobian = make_engine(build_rotation_ansatz(), backend, **options).jacobian([[1, 0]], [np.pi / 3])
        assert jacobian.item() == pytest.approx(-0.866025, abs=1e-6)

    @pytest.mark.parametrize("options", [{}, {"shots": 10**6}, {"device": "fake_lagos", "loader": "exact"}])
    def test_single_precision_input_is_accepted(self, backend, options):
        ansatz = hardware_efficient(3, 1)
        states, theta = sample_inputs(ansatz, 2)
        engine = make_engine(ansatz, backend, noise="depolarizing=0.01", seed=0, **options)
        single = engine.expectations(states.astype(np.float32), theta)
        np.testing.assert_allclose(
            single, engine.expectations(states, theta), atol=6e-3 if "shots" in options else 1e-6
        )

    @pytest.mark.parametrize(("cnots", "expected"), [(1, 0.9), (3, 0.729)])
    def test_noise_is_applied(self, backend, cnots, expected):
        engine = make_engine(
            build_bell_ansatz(cnots), backend, noise_model=build_noise_model(noise.depolarizing_error(0.1, 2), "cx")
        )
        assert engine.expectations([[1, 0, 0, 0]], []).item() == pytest.approx(expected)

    def test_noise_model_matching_no_gate_is_rejected(self, backend):
        model = build_noise_model(noise.depolarizing_error(0.1, 2), "cz")
        model.add_all_qubit_readout_error(ReadoutError([[0.9, 0.1], [0.1, 0.9]]))
        with pytest.raises(UsageError, match="matches no gate: its errors are for cz, and the circuit has cx, h"):
            make_engine(build_bell_ansatz(), backend, noise_model=model)

    @pytest.mark.parametrize("shots", [None, 10**6])
    @pytest.mark.parametrize(("mitigate", "expected"), [(False, [0.8, -0.6]), (True, [1, -1])])
    def test_readout_error_is_applied_and_mitigated(self, backend, shots, mitigate, expected):
        engine = make_engine(
            build_rotation_ansatz(), backend, None, build_readout_model(0.1, 0.2), shots, 0, mitigate_readout=mitigate
        )
        values = engine.expectations(np.eye(2), [0.0])[:, 0]
        np.testing.assert_allclose(values, expected, atol=5e-3 if shots else 1e-12)

    def test_sixteen_qubits_are_rejected_at_construction(self, backend):
        with pytest.raises(UsageError, match=r"at most 12 qubits.* has 16.* 64\.0 GiB"):
            make_engine(hardware_efficient(16, 1), backend, noise="depolarizing=0.01")


@pytest.mark.parametrize("backend", BACKENDS)
def test_zne_folds_untranspiled_gates(backend):
    model = build_noise_model(noise.depolarizing_error(0.1, 2), "cx")
    engine = make_engine(build_bell_ansatz(), backend, noise_model=model, zne=True)
    assert engine.expectations([[1, 0, 0, 0]], []).item() == pytest.approx(1.5 * 0.9 - 0.5 * 0.729)


def test_zne_reduces_error_of_transpiled_values_and_gradients():
    ansatz = reqnn(3, 2, 2)
    states, theta = sample_inputs(ansatz, 4)
    ideal, unmitigated, mitigated = (
        make_engine(ansatz, noise=f"depolarizing={rate}", zne=zne)
        for rate, zne in [(0, False), (0.005, False), (0.005, True)]
    )
    for quantity in ("expectations", "jacobian"):
        expected, before, after = (
            getattr(engine, quantity)(states, theta) for engine in (ideal, unmitigated, mitigated)
        )
        assert np.linalg.norm(after - expected) < 0.5 * np.linalg.norm(before - expected)


def test_measurement_error_acts_before_the_measurement():
    model = build_noise_model(noise.pauli_error([("X", 0.25), ("I", 0.75)]), "measure")
    circuit = QuantumCircuit(1)
    circuit.measure_all()
    counts = AerSimulator(noise_model=model).run(circuit, shots=20000, seed_simulator=0).result().get_counts()
    value = make_engine(build_rotation_ansatz(), noise_model=model).expectations([[1, 0]], [0.0]).item()
    assert value == pytest.approx(0.5)
    assert value == pytest.approx((counts["0"] - counts["1"]) / 20000, abs=0.03)


def test_noise_applies_inside_composite_gates():
    outer = QuantumCircuit(2)
    outer.append(build_bell_ansatz(3).circuit.to_gate(), [0, 1])
    engine = make_engine(Ansatz(outer, ["ZZ"]), noise_model=build_noise_model(noise.depolarizing_error(0.1, 2), "cx"))
    assert engine.expectations([[1, 0, 0, 0]], []).item() == pytest.approx(0.729)


def test_three_qubit_errors_are_rejected_by_exact_and_run_on_aer():
    ansatz, model = build_mixed_ansatz(), build_noise_model(noise.depolarizing_error(0.1, 3), "ccx")
    with pytest.raises(UsageError, match="errors on one or two qubits"):
        make_engine(ansatz, noise_model=model)
    states, theta = sample_inputs(ansatz, 1)
    values = make_engine(ansatz, "aer", noise_model=model).expectations(states, theta)
    np.testing.assert_allclose(values, simulate_untranspiled(ansatz, model, states, theta), atol=1e-10)


def build_joint_readout_model(qubits):
    model = NoiseModel()
    size = 2 ** len(qubits)
    model.add_readout_error(0.8 * np.eye(size) + 0.2 / size, qubits)
    return model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise_model": build_joint_readout_model([0, 1])}, "shared by qubits"),
        ({"noise_model": build_joint_readout_model([5])}, "matches no gate, delay or qubit"),
        ({"noise_model": "depolarizing=0.1"}, "must be a NoiseModel"),
        ({"noise_model": build_readout_model(0.5, 0.5), "mitigate_readout": True}, "cannot be mitigated"),
        ({"noise": "scale=2"}, "give a device"),
        ({"noise": "static=1"}, "unknown noise"),
        ({"device": "fake_nowhere"}, "no snapshot"),
    ],
)
def test_make_engine_invalid_noise_options_are_rejected(options, message):
    with pytest.raises(UsageError, match=message):
        make_engine(build_bell_ansatz(), **options)
