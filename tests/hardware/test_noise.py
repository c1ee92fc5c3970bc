import subprocess
import sys

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import average_gate_fidelity
from qiskit_aer.noise import NoiseModel

from qiskit_qcl.errors import UsageError
from qiskit_qcl.hardware.devices import load_device
from qiskit_qcl.hardware.mitigation import ZERO_NOISE_WEIGHTS, apply_readout_error, mitigate_outcome_values
from qiskit_qcl.hardware.noise import Noise, parse_noise
from qiskit_qcl.hardware.noise_models import build_device_noise_model, build_uniform_noise_model


def test_parse_noise_valid_text_returns_levels():
    assert parse_noise("depolarizing=3e-3, readout = 0.01") == Noise(depolarizing=0.003, readout=0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("static=0.1", "unknown noise 'static'"),
        ("readout", "needs a number"),
        ("readout=0.6", "between 0 and 0.5"),
        ("damping=nan", "between 0 and 1"),
        ("scale=-1", "between 0 and"),
        ("thermal=0.1,thermal=0.2", "given twice"),
    ],
)
def test_parse_noise_invalid_text_raises(text, message):
    with pytest.raises(UsageError, match=message):
        parse_noise(text)


def test_noise_module_on_import_does_not_load_qiskit():
    script = "import sys, qiskit_qcl.hardware.noise; print('qiskit' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("text", "pulse", "entangler"),
    [
        ("depolarizing=0.2", 1 - 0.02 * 3 / 4, 1 - 0.2 * 15 / 16),
        ("damping=0.2", (1 + 0.98**0.5) ** 2 / 4, (1 + 0.8**0.5) ** 4 / 16),
        ("thermal=0.2", (1 + 3 * np.exp(-0.02)) / 4, (1 + 3 * np.exp(-0.2)) ** 2 / 16),
        ("coherent=0.2", np.cos(0.01) ** 2, np.cos(0.1) ** 2),
    ],
)
def test_uniform_noise_model_each_kind_has_expected_process_fidelity(text, pulse, entangler):
    errors = build_uniform_noise_model(parse_noise(text))._default_quantum_errors
    fidelities = {
        name: np.trace(error.to_quantumchannel().data) / 4**error.num_qubits for name, error in errors.items()
    }
    assert fidelities == pytest.approx({"sx": pulse, "x": pulse, "cx": entangler, "cz": entangler, "ecr": entangler})


def build_circuit(qubits, pairs=()):
    circuit = QuantumCircuit(max(qubits) + 1, len(qubits))
    circuit.id(qubits)
    circuit.sx(qubits)
    for pair in pairs:
        circuit.cx(*pair)
    circuit.measure(qubits, circuit.clbits)
    return circuit


def test_device_noise_model_used_gates_match_aer():
    device, qubits, pairs = load_device("fake_lagos"), [1, 3, 5], [(1, 3), (5, 3)]
    full_model = NoiseModel.from_backend(device.backend)
    partial_model = build_device_noise_model(device, build_circuit(qubits, pairs), averaged_readout=True)
    singles = [(qubit,) for qubit in qubits]
    assert partial_model._local_quantum_errors == {
        name: {gate_qubits: full_model._local_quantum_errors[name][gate_qubits] for gate_qubits in qubit_tuples}
        for name, qubit_tuples in {"id": singles, "sx": singles, "cx": pairs}.items()
    }
    assert partial_model._local_readout_errors == {(q,): full_model._local_readout_errors[q,] for q in qubits}


@pytest.mark.parametrize("scale", [1, 3])
def test_device_noise_model_asymmetric_readout_has_two_rates(scale):
    confusion = (
        build_device_noise_model(load_device("fake_fez"), build_circuit([136]), scale)
        ._local_readout_errors[136,]
        .probabilities
    )
    assert (confusion[0, 1], confusion[1, 0]) == (0, pytest.approx(scale * 0.0093, rel=0.01))


def test_device_noise_model_scale_multiplies_errors():
    once, twice = (
        build_device_noise_model(load_device("fake_lagos"), build_circuit([1, 3], [(1, 3)]), scale) for scale in (1, 2)
    )
    for name, gate_qubits in [("cx", (1, 3)), ("sx", (3,)), ("id", (1,))]:
        errors = [1 - average_gate_fidelity(model._local_quantum_errors[name][gate_qubits]) for model in (once, twice)]
        assert errors[1] == pytest.approx(2 * errors[0], rel=1e-3)
    error_rates = [model._local_readout_errors[3,].probabilities[0, 1] for model in (once, twice)]
    assert error_rates[1] == pytest.approx(2 * error_rates[0])


def test_mitigation_per_bit_confusion_recovers_expectations():
    confusion = np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.05, 0.95]]])
    actual, values = np.array([0.1, 0.2, 0.3, 0.4]), np.array([[1.0, -1, 2, 5], [0, 1, 0, 0]])
    measured = apply_readout_error(actual, confusion)
    np.testing.assert_allclose(measured, actual @ np.kron(confusion[1], confusion[0]))
    np.testing.assert_allclose(mitigate_outcome_values(values, confusion) @ measured, values @ actual)


def test_zero_noise_weights_linear_decay_extrapolate_exactly():
    assert sum(weight * (0.8 - 0.1 * fold) for fold, weight in ZERO_NOISE_WEIGHTS.items()) == pytest.approx(0.8)
