import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

import qiskit_qcl as qcl
from tests.small import QUICK, make_blob_dataset

AXES = {"left-right": [2], "up-down": [1], "both": [1, 2]}


def measure_mirror_difference(shape, axes, **settings):
    """Return the largest change in probability under mirroring, the range of probabilities over images, and the run."""
    run = qcl.train(make_blob_dataset(shape=shape, per_class=4), **QUICK | {"image_size": None, "steps": 2} | settings)
    images = np.random.default_rng(0).random((5, *shape))
    probabilities = qcl.predict(run, images).probabilities
    mirror_difference = max(
        np.abs(qcl.predict(run, np.flip(images, axis)).probabilities - probabilities).max() for axis in axes
    )
    return mirror_difference, np.ptp(probabilities[:, 0]), run


@pytest.mark.parametrize("readout", ["fixed", "linear"])
@pytest.mark.parametrize("model", ["reqnn", "reqnn-xx"])
@pytest.mark.parametrize("symmetry", AXES)
@pytest.mark.parametrize(("shape", "qubits"), [((4, 4), 4), ((5, 7), 6), ((32, 32, 3), 12)])
def test_equivariant_model_mirrored_image_gives_same_probabilities(shape, qubits, symmetry, model, readout):
    mirror_difference, probability_range, run = measure_mirror_difference(
        shape, AXES[symmetry], model=model, symmetry=symmetry, readout=readout
    )
    assert run.num_qubits == qubits
    assert mirror_difference < 1e-10 < 1e-4 < probability_range


@pytest.mark.parametrize(
    "settings", [{"image_size": 4}, {"topology": "line", "pixel_order": "line", "loader_cnots": 6}]
)
def test_equivariant_model_with_resizing_or_shallow_loader_stays_invariant(settings):
    mirror_difference, probability_range, _ = measure_mirror_difference((5, 7), [2], model="reqnn-xx", **settings)
    assert mirror_difference < 1e-10 < 1e-4 < probability_range


@pytest.mark.parametrize(("model", "axis"), [("generic", 2), ("hybrid", 2), ("reqnn", 1)])
def test_control_model_mirrored_image_changes_probabilities(model, axis):
    assert measure_mirror_difference((4, 4), [axis], model=model)[0] > 1e-3


def build_symmetric_circuit():
    circuit = QuantumCircuit(3)
    circuit.rx(Parameter("a"), 0)
    circuit.rzz(Parameter("b"), 0, 1)
    circuit.swap(1, 2)
    circuit.y(1)
    return circuit


def test_check_symmetry_violation_names_gate_or_observable():
    circuit = build_symmetric_circuit()
    qcl.check_symmetry(qcl.Ansatz(circuit, ["IZZ", "XII"]), [0b111])
    with pytest.raises(qcl.UsageError, match=r"gate 1, 'rzz' on qubits \[0, 1\]"):
        qcl.check_symmetry(qcl.Ansatz(circuit, ["IZZ"]), [0b111, 0b001])
    with pytest.raises(qcl.UsageError, match=r"observable 1 \(IIZ\)"):
        qcl.check_symmetry(qcl.Ansatz(circuit, ["IZZ", "IIZ"]), [0b111])
    circuit.ry(Parameter("c"), 2)
    with pytest.raises(qcl.UsageError, match=r"gate 4, 'ry' on qubits \[2\]"):
        qcl.check_symmetry(qcl.Ansatz(circuit, ["IZZ"]), [0b111])


def test_check_symmetry_large_composite_gate_names_inner_gate():
    circuit = QuantumCircuit(6)
    circuit.append(qcl.generic(6, 1).circuit.to_gate(label="block"), range(6))
    with pytest.raises(qcl.UsageError, match=r"gate 0 inside '.*', 'rz'"):
        qcl.check_symmetry(qcl.Ansatz(circuit, ["IIIIZZ"]), [63])


def test_train_custom_circuit_with_symmetry_is_checked_and_invariant():
    custom_settings = {
        "model": qcl.Ansatz(build_symmetric_circuit(), ["IZZ"]),
        "layers": None,
        "symmetry": "left-right",
    }
    mirror_difference, probability_range, _ = measure_mirror_difference((2, 4), [2], **custom_settings)
    assert mirror_difference < 1e-10 < 1e-4 < probability_range
    with pytest.raises(qcl.UsageError, match="breaks the symmetry"):
        measure_mirror_difference((4, 4), [2], model="hea", symmetry="left-right")
