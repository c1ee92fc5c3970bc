import numpy as np
import pytest

import qiskit_qcl as qcl
from tests.small import make_blobs

ON_IBM = {"backend": "ibm", "device": "ibm_manila", "max_qpu_seconds": 500}


def test_classifier_uses_the_device_until_saved_and_loaded(server, tmp_path, blank_plots):
    x, y = make_blobs(shape=(4,), per_class=3)
    classifier = qcl.QuantumClassifier(layers=1, steps=1, strategy="none", gradient="spsa", logit_scale=1, **ON_IBM)
    probabilities = classifier.set_params(out=tmp_path).fit(x, y).predict_proba(x)
    job_count = len(server.jobs)
    assert job_count >= 2
    np.testing.assert_allclose(
        qcl.QuantumClassifier.load(tmp_path / "task-1").predict_proba(x), probabilities, atol=0.04
    )
    assert len(server.jobs) == job_count


def test_amplitude_qnn_gradient_on_device_matches_simulation(server, tmp_path):
    ansatz, rows, theta = qcl.generic(2, 1, 1), [[1, 2, 3, 4]], np.arange(6)
    _, gradient = qcl.AmplitudeQNN(ansatz, ledger=tmp_path, **ON_IBM).backward(rows, theta)
    assert server.jobs
    assert gradient == pytest.approx(qcl.AmplitudeQNN(ansatz, device="fake_manila").backward(rows, theta)[1], abs=0.1)
