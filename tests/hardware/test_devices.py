import warnings

import pytest
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_ibm_runtime import fake_provider
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_ibm_runtime.utils import validate_isa_circuits

import qiskit_qcl as qcl
from qiskit_qcl.encoding.loaders import make_loader
from qiskit_qcl.errors import UsageError
from qiskit_qcl.hardware.cost import estimate_execution_seconds, estimate_signal
from qiskit_qcl.hardware.devices import Device, load_device
from qiskit_qcl.hardware.experiment import build_experiments
from qiskit_qcl.hardware.noise_steps import find_active_qubits
from qiskit_qcl.hardware.transpilation import transpile_experiment


def test_load_device_ibm_name_returns_snapshot():
    device = load_device("ibm_fez")
    assert (device.name, device.backend.name, device.target.num_qubits) == ("ibm_fez", "fake_fez", 156)
    assert device.rep_delay == pytest.approx(250e-6)
    assert device.snapshot == "Snapshot fake_fez, calibrated on 2025-02-26."
    assert load_device("ibm_fez") is device


def test_load_device_snapshot_warns_reports_the_warning(monkeypatch):
    """FakeNighthawk warns like this in qiskit-ibm-runtime 0.52, and no longer in 0.53."""

    class FakeSynthetic(FakeManilaV2):
        backend_name = "fake_synthetic"

        def __init__(self):
            super().__init__()
            warnings.warn("These errors are not intended to represent a device.", stacklevel=1)

    monkeypatch.setattr(fake_provider, "FakeSynthetic", FakeSynthetic, raising=False)
    assert "not intended to represent" in load_device("fake_synthetic").snapshot


@pytest.mark.parametrize(
    ("name", "hint"), [("ibm_fes", "ibm_fez"), ("Torino", "fake_torino"), ("", "fake_fez"), ("ibm_", "ibm_fez")]
)
def test_load_device_unknown_name_suggests_valid_name(name, hint):
    with pytest.raises(UsageError, match=hint):
        load_device(name)


@pytest.mark.parametrize("name", ["ibm_torin", "ibm_sherbroke", "ibm_brisban", "fake_nowhere", ""])
def test_load_device_misspelled_name_suggests_no_retired_device(name):
    with pytest.raises(UsageError) as error_info:
        load_device(name)
    hints = str(error_info.value).split("; try ")[1].split(", ")
    assert "cz" in load_device(hints[0]).target
    assert not any(retired in hint for hint in hints for retired in ("torino", "sherbrooke", "brisbane"))


@pytest.mark.parametrize("name", ["ibm_marakesh", "ibm_nowhere", "fake_nowhere"])
def test_load_device_unknown_name_defers_to_the_live_list(name):
    with pytest.raises(UsageError, match="qcl devices lists the devices in service") as error_info:
        load_device(name)
    assert "marrakesh" not in str(error_info.value)


def test_load_device_backend_object_names_from_backend():
    with pytest.raises(UsageError, match=r"not FakeManilaV2; Device\.from_backend"):
        load_device(FakeManilaV2())


def test_device_couplers_out_of_service_are_omitted():
    device = load_device("fake_sherbrooke")
    errors = {pair: properties.error for pair, properties in device.target["ecr"].items()}
    assert max(errors.values()) == 1
    assert device.couplers == {pair: "ecr" for pair, error in errors.items() if error < 1}


def test_from_backend_generic_backend_requires_ibm_basis():
    device = Device.from_backend(GenericBackendV2(3, seed=0))
    assert device.snapshot is None
    assert set(device.couplers.values()) == {"cx"}
    with pytest.raises(UsageError, match="has no rz, sx, x"):
        Device.from_backend(GenericBackendV2(3, basis_gates=["u", "cx"], seed=0))


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("faulty", range(5))
def test_transpile_experiment_faulty_qubit_is_avoided(faulty, width):
    backend = FakeManilaV2()
    backend._set_props_dict_from_json()
    backend._props_dict["qubits"][faulty].append({"date": "2027-01-01", "name": "operational", "unit": "", "value": 0})
    backend._props_dict["gates"] = [gate for gate in backend._props_dict["gates"] if gate["gate"] != "reset"]
    device = Device.from_backend(backend)
    assert (device.error("sx", (faulty,)), device.get_duration("measure", (faulty,))) == (1, 0)
    assert device.couplers and not any(faulty in pair for pair in device.couplers)
    (experiment,) = build_experiments(qcl.generic(width, 1, classes=1), make_loader("exact", width))
    transpiled = transpile_experiment(experiment, device)
    validate_isa_circuits([transpiled.circuit], device.target)
    assert faulty not in find_active_qubits(transpiled)
    assert estimate_signal(transpiled, device).signal > 0.8 and estimate_execution_seconds(transpiled, device) > 250e-6
