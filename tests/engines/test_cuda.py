import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qiskit import QuantumCircuit
from qiskit.quantum_info import random_unitary

import qiskit_qcl as qcl
from qiskit_qcl.simulators.statevector.cpu import StateVector
from qiskit_qcl.simulators.statevector.cuda import CudaStateVector, require_gpu
from tests.oracles import compute_qiskit_values, sample_ansatz, sample_states
from tests.small import make_blob_dataset


def get_skip_reason():
    try:
        require_gpu()
    except qcl.QclError as error:
        return str(error)
    return ""


needs_gpu = pytest.mark.skipif(bool(get_skip_reason()), reason=get_skip_reason())


def build_estimators(ansatz, precision="double"):
    circuit = (ansatz.lowered, ansatz.terms, len(ansatz.observables))
    return CudaStateVector(*circuit, precision), StateVector(*circuit)


def assert_matches_cpu(ansatz, states, rng, precision="double", tolerance=1e-9):
    estimators = build_estimators(ansatz, precision)
    # The first round launches kernels one by one. The second replays them in the same buffers.
    for inputs in (states, states[:, ::-1]):
        angles = rng.normal(size=estimators[0].angles.num_angles)
        gpu_result, cpu_result = (estimator.evaluate_angles(inputs, angles) for estimator in estimators)
        weights = rng.normal(size=cpu_result.values.shape)
        assert_allclose(gpu_result.values, cpu_result.values, atol=tolerance, rtol=0)
        assert_allclose(gpu_result.gradient(weights), cpu_result.gradient(weights), atol=tolerance, rtol=0)
        assert_allclose(
            gpu_result.sample_gradients(weights), cpu_result.sample_gradients(weights), atol=tolerance, rtol=0
        )
        assert_allclose(gpu_result.final_states, cpu_result.final_states, atol=tolerance, rtol=0)
        del gpu_result


def test_cuda_backend_without_package_or_gpu_raises_one_line_error():
    script = """
import qiskit_qcl as qcl
try:
    qcl.make_engine(qcl.generic(2, 1), backend="cuda")
except qcl.QclError as error:
    print(error)
"""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    (line,) = result.stdout.splitlines()
    assert ".[cuda]" in line or "no NVIDIA GPU" in line


@needs_gpu
@pytest.mark.parametrize("complex_states", [False, True])
@pytest.mark.parametrize("num_qubits", [1, 2, 3, 5, 7, 9, 10, 11, 13, 16, 21])
def test_cuda_random_circuits_match_cpu(num_qubits, complex_states):
    rng = np.random.default_rng([num_qubits, complex_states])
    states = sample_states(rng, 2 if num_qubits > 16 else 7, num_qubits, complex_states)
    assert_matches_cpu(sample_ansatz(rng, num_qubits, 10 * num_qubits), states, rng)


@needs_gpu
@pytest.mark.parametrize("family", ["hardware_efficient", "generic", "reqnn_xx", "qcnn"])
@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-9), ("single", 1e-5)])
def test_cuda_model_families_match_cpu(family, precision, tolerance):
    rng = np.random.default_rng(0)
    ansatz = getattr(qcl, family)(12, 8, 10)
    assert_matches_cpu(ansatz, sample_states(rng, 33, 12, False), rng, precision, tolerance)


@needs_gpu
def test_cuda_dense_and_empty_circuits_match_qiskit():
    rng = np.random.default_rng(1)
    dense = QuantumCircuit(11)
    dense.unitary(random_unitary(32, seed=0), [9, 0, 4, 10, 2])
    for circuit in (dense.compose(qcl.generic(11, 1).circuit).compose(dense), QuantumCircuit(11)):
        ansatz, states = qcl.Ansatz(circuit, ["YIZIIIXIIIY"]), sample_states(rng, 3, 11, True)
        theta = rng.normal(size=ansatz.num_parameters)
        values = qcl.make_engine(ansatz, backend="cuda").expectations(states, theta)
        assert_allclose(values, compute_qiskit_values(ansatz, states, theta), atol=1e-9, rtol=0)
        assert_matches_cpu(ansatz, states, rng)


@needs_gpu
def test_cuda_evaluation_after_later_evaluations_is_unchanged():
    rng = np.random.default_rng(2)
    ansatz, states = qcl.generic(13, 6, 4), sample_states(rng, 40, 13)
    theta, weights = rng.normal(size=ansatz.num_parameters), rng.normal(size=(40, 4))
    estimator, _ = build_estimators(ansatz)
    early = estimator.evaluate(states, theta)
    for batch in (40, 40, 3, 40):
        estimator.evaluate(states[:batch], -theta).gradient(weights[:batch])
    late = estimator.evaluate(states, theta)
    assert_array_equal(early.values, late.values)
    assert_array_equal(early.gradient(weights), late.gradient(weights))


@needs_gpu
@pytest.mark.parametrize("options", [{}, {"gradient": "parameter-shift"}, {"shots": 100}])
def test_cuda_engine_options_match_exact_backend(options):
    rng = np.random.default_rng(3)
    ansatz, states = qcl.hardware_efficient(4, 2, 3), sample_states(rng, 5, 4)
    theta = rng.normal(size=ansatz.num_parameters)
    gpu_result, cpu_result = (qcl.make_engine(ansatz, backend, seed=0, **options) for backend in ("cuda", "exact"))
    assert_allclose(gpu_result.jacobian(states, theta), cpu_result.jacobian(states, theta), atol=1e-9, rtol=0)


@needs_gpu
def test_cuda_gradient_over_several_chunks_matches_exact_backend():
    rng = np.random.default_rng(4)
    ansatz, states = qcl.generic(6, 2, 3), sample_states(rng, 2500, 6)
    arguments = (states, rng.normal(size=ansatz.num_parameters), rng.normal(size=(2500, 3)))
    gpu_result, cpu_result = (qcl.make_engine(ansatz, backend).gradient(*arguments) for backend in ("cuda", "exact"))
    assert_allclose(gpu_result, cpu_result, atol=1e-9, rtol=0)


@needs_gpu
def test_cuda_too_many_qubits_raises_with_required_memory():
    with pytest.raises(qcl.UsageError, match=r"40 qubits need .* GiB; this GPU has"):
        qcl.make_engine(qcl.generic(40, 1), backend="cuda")


@needs_gpu
def test_cuda_training_matches_cpu():
    settings = {"model": "reqnn-xx", "readout": "linear", "image_size": 4, "layers": 3, "steps": 20}
    gpu_result, cpu_result = (
        qcl.train(make_blob_dataset(), backend=backend, **settings) for backend in ("cuda", "exact")
    )
    assert_allclose(gpu_result.parameters, cpu_result.parameters, atol=1e-6, rtol=0)
    assert gpu_result.results()["test_accuracy"] == cpu_result.results()["test_accuracy"]
