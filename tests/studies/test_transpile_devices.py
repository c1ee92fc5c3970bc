import pytest
from qiskit.providers.fake_provider import GenericBackendV2

import qiskit_qcl as qcl
from qiskit_qcl.hardware.devices import Device, load_device
from tests.small import make_blob_dataset

MODEL = {"image_size": 2, "layers": 1}


@pytest.mark.parametrize("trained", [False, True])
def test_transpile_run_device_in_any_form_gives_the_same_costs(trained, tmp_path):
    device = load_device("fake_manila")
    source = {"run": qcl.train(make_blob_dataset(), steps=1, **MODEL)} if trained else MODEL
    costs = []
    for devices in (["fake_manila"], "fake_manila", [device], device, device.backend):
        (report,) = qcl.transpile_run(devices=devices, out=tmp_path, exports=False, **source)
        costs.append((report["device"], report["parameters"], report["circuits"]))
    assert costs == [costs[0]] * 5


def test_transpile_run_device_without_snapshot_is_reported(tmp_path):
    device = Device.from_backend(GenericBackendV2(3, seed=0))
    (report,) = qcl.transpile_run(devices=[device], out=tmp_path, exports=False, **MODEL)
    assert report["device"] == device.name
    with pytest.raises(qcl.UsageError, match="give the first device by name"):
        qcl.transpile_run(devices=[device], out=tmp_path, max_qpu_seconds=60, **MODEL)


def test_transpile_run_other_type_of_device_is_refused(tmp_path):
    with pytest.raises(qcl.UsageError, match="back ends, not Target"):
        qcl.transpile_run(devices=[load_device("fake_manila").target], out=tmp_path, **MODEL)
