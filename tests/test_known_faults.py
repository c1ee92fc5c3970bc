"""Faults that users of similar tools report. The expected values are derived analytically.

Those of noise are in engines/test_noisy.py, those of layout in hardware/test_transpilation.py, and those of IBM's
jobs in ibm/.
"""

import gc
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

import qiskit_qcl as qcl
from qiskit_qcl.continual.ewc import Penalty
from qiskit_qcl.data.dataset import Dataset, Samples
from tests.small import QUICK, make_blob_dataset, make_blobs

pytestmark = pytest.mark.usefixtures("blank_plots")

SMALL = {"image_size": 4, "layers": 2, "steps": 5}


def build_rotation_ansatz(offset=0.0):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("a") + offset, 0)
    return qcl.Ansatz(circuit, ["Z"])


@pytest.mark.parametrize("backend", ["exact", "aer"])
def test_amplitude_encoding_has_nonzero_gradient(backend):
    _, gradient = qcl.AmplitudeQNN(build_rotation_ansatz(), backend=backend).backward([[1, 0]], [np.pi / 3])
    assert gradient.item() == pytest.approx(-0.866025, abs=1e-6)


@pytest.mark.parametrize("engine", [{}, {"shots": 100}, {"device": "fake_manila", "loader": "exact"}], ids=str)
def test_predict_single_precision_input_equals_double(engine):
    run, images = qcl.train(make_blob_dataset(), **SMALL), make_blobs()[0][:4].astype(np.float32)
    single, double = (qcl.predict(run, x, **engine).probabilities for x in (images, images.astype(float)))
    np.testing.assert_array_equal(single, double)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_fisher_uses_per_sample_gradients_at_any_batch_size(batch_size):
    samples = Samples(np.array([[1.0, 0], [1.0, 0]]), np.array([0, 1]))
    data = Dataset("twins", ("0", "1"), samples, samples, samples)
    run = qcl.train_continual(
        [data], model=build_rotation_ansatz(np.pi / 2), link="born", start_spread=0, steps=0, batch_size=batch_size
    )
    assert run.state.memory["fisher/0"] == pytest.approx([1.0])


def test_ewc_anchor_is_a_copy_of_the_weights():
    weights = np.zeros(2)
    penalty = Penalty([10], [np.array([1.0, 2.0])], [weights])
    weights[:] = [0.1, 0.2]
    assert penalty(weights, np.zeros(2), 0) == pytest.approx([2, 8])

    tasks = [make_blob_dataset(0), make_blob_dataset(1)]
    unregularised, unweighted = (
        runs[0] for runs in qcl.compare(tasks, ["none", "ewc"], lambda_=0, **SMALL).runs.values()
    )
    np.testing.assert_array_equal(unweighted.parameters, unregularised.parameters)
    np.testing.assert_array_equal(unweighted.state.memory["anchor/0"], unregularised.state.snapshots[0])


def test_invalid_strategy_option_is_rejected_before_the_first_task():
    with pytest.raises(qcl.UsageError, match="decay must be at least 0"):
        qcl.train_continual(
            [make_blob_dataset(0), make_blob_dataset(1)],
            strategy="ewc-online",
            decay=-1,
            progress=lambda *_: pytest.fail("it started"),
        )


def test_class_count_is_independent_of_the_batch():
    samples = Samples(*make_blobs(classes=3))
    data = Dataset("sorted", ("0", "1", "2"), samples, samples, samples)
    assert qcl.train(data, **QUICK | {"batch_size": 2, "steps": 150}).results()["test_accuracy"] > 0.95


CHILD_SCRIPT = """
import pickle, sys
import qiskit_qcl as qcl

x, second = pickle.load(sys.stdin.buffer)
loaded = qcl.QuantumClassifier.load(sys.argv[1])
pickle.dump((loaded.predict_proba(x), loaded.predict(x), loaded.learn_task(*second).run_.parameters), sys.stdout.buffer)
"""


def test_saved_classifier_is_identical_in_another_process(tmp_path):
    (x, y), second = make_blobs(0, shape=(6, 10, 3)), make_blobs(1)
    fitted = qcl.QuantumClassifier("reqnn-xx", grey=True, **SMALL).fit(x, np.array(["é", "b"])[y])
    fitted.save(tmp_path)
    child = subprocess.run(
        [sys.executable, "-c", CHILD_SCRIPT, tmp_path], input=pickle.dumps((x, second)), capture_output=True, check=True
    )
    probabilities, labels, parameters = pickle.loads(child.stdout)
    np.testing.assert_allclose(probabilities, fitted.predict_proba(x), rtol=0, atol=1e-12)
    np.testing.assert_array_equal(labels, fitted.predict(x))
    np.testing.assert_array_equal(parameters, fitted.learn_task(*second).run_.parameters)


def test_oversized_simulation_raises_usage_error_with_its_size():
    with pytest.raises(qcl.UsageError, match=r"64\.0 GiB"):
        qcl.train(make_blob_dataset(per_class=3), model="hea", image_size=256, layers=1, noise="depolarizing=0.01")


def test_repeated_fit_does_not_leak_memory():
    x, y = make_blobs(shape=(16, 16), per_class=100)
    classifier, traced_bytes = qcl.QuantumClassifier(layers=1, steps=8), []
    classifier.fit(x, y)
    tracemalloc.start()
    try:
        for seed in range(20):
            classifier.set_params(random_state=seed).fit(x, y)
            if seed in (4, 19):
                gc.collect()
                traced_bytes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert traced_bytes[1] - traced_bytes[0] < x.nbytes / 4


def test_blank_image_raises_data_error(tmp_path):
    x, y = make_blobs()
    x[7] = 0
    np.savez(tmp_path / "images.npz", x=x, y=y)
    with pytest.raises(qcl.DataError, match=r"x\[7\] is blank"):
        qcl.train(tmp_path / "images.npz", **SMALL)
    with pytest.raises(qcl.DataError, match="sample 7 is blank"):
        qcl.predict(qcl.train(make_blob_dataset(), **SMALL), x)
