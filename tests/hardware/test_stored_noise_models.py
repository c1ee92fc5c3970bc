import subprocess
import sys

import numpy as np
import pytest
from qiskit.circuit.library import CXGate
from qiskit_aer.noise import LocalNoisePass, NoiseModel, PauliLindbladError, amplitude_damping_error, depolarizing_error

import qiskit_qcl as qcl
from qiskit_qcl.hardware.aer_internals import deserialize_noise_model, get_noise_passes, serialize_noise_model
from qiskit_qcl.hardware.devices import load_device
from qiskit_qcl.storage import read_arrays, write_arrays


def build_custom_model(order=1):
    model = NoiseModel()
    for add, *arguments in [
        (model.add_all_qubit_quantum_error, depolarizing_error(0.1, 2), "cx"),
        (model.add_quantum_error, PauliLindbladError(["XZ"], [0.2]), "cx", np.arange(2)),
        (model.add_all_qubit_quantum_error, amplitude_damping_error(0.05), ["rx", "measure"]),
        (model.add_all_qubit_readout_error, [[0.9, 0.1], [0.2, 0.8]]),
        (model.add_readout_error, [[0.7, 0.3], [0.0, 1.0]], [0]),
    ][::order]:
        add(*arguments, warnings=False)
    return model


def serialize_reversed_model():
    return serialize_noise_model(build_custom_model(order=-1))


def build_device_model():
    return NoiseModel.from_backend(load_device("fake_manila").backend, temperature=40)


@pytest.mark.parametrize(("build_model", "device"), [(build_custom_model, None), (build_device_model, "fake_manila")])
def test_noise_model_round_trip_preserves_values_and_arrays(build_model, device, tmp_path):
    model, ansatz = build_model(), qcl.hardware_efficient(3, 2, classes=3)
    write_arrays(tmp_path / "noise.npz", serialize_noise_model(model))
    restored = deserialize_noise_model(read_arrays(tmp_path / "noise.npz"))
    assert restored == model
    np.testing.assert_equal(serialize_noise_model(restored), serialize_noise_model(model))
    engines = [qcl.make_engine(ansatz, device=device, noise_model=noise_model) for noise_model in (model, restored)]
    np.testing.assert_array_equal(*(e.expectations(np.eye(8)[:2], np.ones(ansatz.num_parameters)) for e in engines))


def test_serialization_other_process_and_error_order_gives_same_arrays(tmp_path):
    script = (
        "import sys, runpy, numpy; test = runpy.run_path(sys.argv[1]);"
        "numpy.savez(sys.argv[2], **test['serialize_reversed_model']())"
    )
    subprocess.run([sys.executable, "-c", script, __file__, tmp_path / "other.npz"], check=True)
    np.testing.assert_equal(read_arrays(tmp_path / "other.npz"), serialize_noise_model(build_custom_model()))


def test_serialization_custom_pass_raises():
    model = NoiseModel()
    get_noise_passes(model).append(LocalNoisePass(lambda gate, qubits: depolarizing_error(0.1, 2), CXGate))
    with pytest.raises(qcl.UsageError, match="LocalNoisePass cannot be stored"):
        serialize_noise_model(model)
