"""A custom circuit has the same encoding with and without a device."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

import qiskit_qcl as qcl
from tests.small import make_blobs

DEVICE = {"device": "fake_manila", "steps": 1}
IDEAL = {"device": "none", "shots": "none", "loader": "exact"}


def build_symmetric_ansatz():
    """Return an ansatz that commutes with X on the two column qubits, which mirrors a 4x4 image in row order."""
    theta = ParameterVector("theta", 6)
    circuit = QuantumCircuit(4)
    circuit.rx(theta[0], 0)
    circuit.rx(theta[1], 1)
    circuit.rzz(theta[2], 0, 1)
    circuit.rxx(theta[3], 1, 2)
    circuit.ry(theta[4], 2)
    circuit.ry(theta[5], 3)
    return qcl.Ansatz(circuit, ["IZII", "IIZZ"])


def test_train_symmetric_circuit_on_device_is_mirror_invariant():
    x, y = make_blobs(per_class=10)
    run = qcl.train((x, y), model=build_symmetric_ansatz(), **DEVICE)
    upright = qcl.predict(run, x, **IDEAL).probabilities
    mirrored = qcl.predict(run, x[:, :, ::-1], **IDEAL).probabilities
    np.testing.assert_allclose(mirrored, upright, atol=1e-9)


@pytest.mark.parametrize("settings", [{"max_qpu_seconds": 30}, {"circuits": 2, "device": "fake_guadalupe"}], ids=str)
def test_train_custom_circuit_with_budget_or_width_keeps_encoding(settings):
    x, y = make_blobs(per_class=10, shape=(8, 8))
    data = np.pad(np.abs(x), [(0, 0), (2, 2), (2, 2)]), y
    without_device = qcl.train(data, model=build_symmetric_ansatz(), steps=1)
    with_device = qcl.train(data, model=build_symmetric_ansatz(), **DEVICE | settings)
    assert with_device.tasks[0].encoder == without_device.tasks[0].encoder


def test_train_custom_circuit_explicit_pixel_order_is_used():
    run = qcl.train(make_blobs(per_class=10), model=build_symmetric_ansatz(), pixel_order="line", **DEVICE)
    assert run.tasks[0].encoder.order == "line"
