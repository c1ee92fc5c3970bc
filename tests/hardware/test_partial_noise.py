"""A noise model is rejected if a whole category of its errors would not apply."""

from functools import cache

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit_aer.noise import NoiseModel, depolarizing_error

import qiskit_qcl as qcl
from qiskit_qcl.hardware.devices import load_device

HEA, REQNN = qcl.hardware_efficient(3, 1), qcl.reqnn(3, 1)


def build_noise_model(single_qubit_gates, two_qubit_gates, pair=None):
    result = NoiseModel()
    result.add_all_qubit_quantum_error(depolarizing_error(0.001, 1), single_qubit_gates.split())
    if pair:
        result.add_quantum_error(depolarizing_error(0.2, 2), two_qubit_gates, pair)
    else:
        result.add_all_qubit_quantum_error(depolarizing_error(0.2, 2), two_qubit_gates.split())
    return result


@cache
def get_manila_model():
    return NoiseModel.from_backend(load_device("fake_manila").backend)


def compute_expectations(ansatz, noise_model, **options):
    engine = qcl.make_engine(ansatz, noise_model=noise_model, **options)
    return engine.expectations(np.eye(1, 2**ansatz.num_qubits), np.ones(ansatz.num_parameters))


def build_ansatz(*gates):
    circuit = QuantumCircuit(3)
    for name, *arguments in gates:
        getattr(circuit, name)(*arguments)
    return qcl.Ansatz(circuit, "ZZZ")


@pytest.mark.parametrize("backend", ["exact", "aer"])
@pytest.mark.parametrize(
    ("ansatz", "noise", "device", "message"),
    [
        (
            REQNN,
            build_noise_model("rx", "cx"),
            None,
            "no gate on two or more qubits: its errors are for cx, .* has ryy",
        ),
        (
            HEA,
            build_noise_model("sx x", "cx"),
            "fake_fez",
            "no gate on two or more qubits: its errors are for cx, .* has cz",
        ),
        (HEA, build_noise_model("rx", "cx", [1, 0]), None, "errors are for cx on other qubits"),
        (HEA, build_noise_model("sx x", "cx"), None, "no single-qubit gate: its errors are for sx, x, .* has rx, rz"),
        (HEA, build_noise_model("rx", "cx"), "fake_manila", "no single-qubit gate: its errors are for rx"),
    ],
)
def test_noise_model_unmatched_gate_category_raises(ansatz, noise, device, message, backend):
    with pytest.raises(qcl.UsageError, match=message):
        compute_expectations(ansatz, noise, backend=backend, device=device)


def test_noise_model_readout_on_unused_qubits_raises():
    noise = build_noise_model("sx", "cz")
    noise.add_readout_error([[0.9, 0.1], [0.1, 0.9]], [0])
    with pytest.raises(qcl.UsageError, match="readout error matches no"):
        compute_expectations(HEA, noise, device="fake_fez")


def test_device_noise_model_missing_coupler_raises():
    with pytest.raises(qcl.UsageError, match=r"has no 'cx' on qubits \[0, 2\]"):
        compute_expectations(build_ansatz(("sx", 0), ("cx", 0, 1), ("cx", 0, 2)), get_manila_model())


def test_device_noise_model_unused_gates_are_accepted():
    expected = compute_expectations(HEA, None, device="fake_manila", averaged_readout=True)
    np.testing.assert_allclose(
        compute_expectations(HEA, get_manila_model(), device="fake_manila"), expected, atol=1e-12
    )
    assert 0.5 < compute_expectations(build_ansatz(("rz", 1, 0), ("cx", 0, 1)), get_manila_model()).item() < 1


def test_noise_model_gate_category_absent_from_circuit_is_accepted():
    assert compute_expectations(build_ansatz(("x", 0)), build_noise_model("x", "cx")).item() == pytest.approx(-0.999)
    assert compute_expectations(
        build_ansatz(("h", 0), ("h", 0), ("cx", 0, 1)), build_noise_model("id reset", "cx cz")
    ).item() == pytest.approx(0.8)
