"""Each kind of extension takes one class and one line of registration, and then works everywhere."""

from dataclasses import dataclass

import numpy as np
import pytest
from qiskit.circuit.library import real_amplitudes
from qiskit.quantum_info import Operator

import qiskit_qcl as qcl
from qiskit_qcl import registry
from qiskit_qcl.circuits.angles import AngleMap
from qiskit_qcl.encoding.inputs import Angles
from qiskit_qcl.simulators.primitives import Sampler
from tests.small import QUICK, make_blob_dataset, write_blob_archive

pytestmark = pytest.mark.usefixtures("blank_plots")


class RealAmplitudes(qcl.Family):
    layers = 4

    def circuit(self, num_qubits, layers, topology, flips):
        return real_amplitudes(num_qubits, reps=layers)


def test_registered_model_family_trains_and_evaluates(monkeypatch, tmp_path):
    monkeypatch.setitem(registry.MODELS, "real", RealAmplitudes)
    results = qcl.train(write_blob_archive(tmp_path), model="real", image_size=4, out=tmp_path / "run").results()
    assert (results["parameters"], results["test_accuracy"]) == (20, 1)
    assert qcl.evaluate(tmp_path / "run", noise="readout=0.1")["signal_retained"] == pytest.approx(0.8)


@dataclass
class OneAnglePerQubit(qcl.Encoding):
    shape: tuple

    @classmethod
    def fit(cls, samples, settings, earlier, own):
        return cls(samples.x.shape[1:])

    @property
    def inputs(self):
        return Angles(num_qubits=self.shape[0], width=self.shape[0])

    def __call__(self, x):
        return x


def test_registered_encoding_trains_and_transpiles(monkeypatch, tmp_path):
    monkeypatch.setitem(registry.ENCODINGS, "own", OneAnglePerQubit)
    run = qcl.train(write_blob_archive(tmp_path, shape=(3,)), encoding="own", layers=2, steps=60, out=tmp_path / "run")
    assert (run.num_qubits, run.results()["test_accuracy"]) == (3, 1)
    x = run.tasks[0].test.x
    transpiled = qcl.predict(tmp_path / "run", x, device="fake_manila", noise="scale=0", shots="none")
    np.testing.assert_allclose(transpiled.probabilities, qcl.predict(run, x).probabilities, atol=1e-9)


class OperatorSampler(Sampler):
    name = "operator"

    def __init__(self, experiment):
        self.experiment, self.angles = experiment, AngleMap(experiment.theta, experiment.theta)

    def distributions(self, inputs, angles):
        circuit = self.experiment.circuit.remove_final_measurements(inplace=False)
        final = np.stack([inputs @ Operator(circuit.assign_parameters(row)).data.T for row in angles], axis=1)
        return (np.abs(final) ** 2).reshape(len(inputs), len(angles), -1, 2).sum(axis=2)


class OperatorBackend(qcl.Backend):
    def sampler(self, experiment, fold):
        return OperatorSampler(experiment)


def test_registered_backend_matches_exact_and_rejects_noise(monkeypatch):
    monkeypatch.setitem(registry.BACKENDS, "operator", OperatorBackend)
    settings = QUICK | {"image_size": 2, "layers": 1, "steps": 2, "optimizer": "nesterov"}
    actual, expected = (
        qcl.train(make_blob_dataset(), backend=name, **settings).parameters for name in ("operator", "exact")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-10)
    with pytest.raises(qcl.UsageError, match="noiseless simulation only"):
        qcl.train(make_blob_dataset(), backend="operator", noise="readout=0.1", **settings)


class SignDescent(qcl.Optimiser):
    def step(self, parameters, moments, gradient, rate, number):
        parameters -= rate * np.sign(gradient)


def test_registered_optimiser_updates_the_parameters(monkeypatch):
    monkeypatch.setitem(registry.OPTIMISERS, "sign", SignDescent)
    before, after = (
        qcl.train(make_blob_dataset(), optimizer="sign", **QUICK | {"steps": n}).parameters for n in (0, 1)
    )
    assert set(np.abs(after - before).round(12)) - {0} == {0.05}


class SquaredError(qcl.Objective):
    def losses(self, logits, targets):
        errors = logits - (2 * np.eye(logits.shape[1])[targets] - 1)
        return (errors**2).sum(axis=1), 2 * errors


def test_registered_objective_is_minimised(monkeypatch):
    monkeypatch.setitem(registry.OBJECTIVES, "squared", SquaredError)
    run = qcl.train_continual([make_blob_dataset()], objective="squared", **QUICK | {"steps": 100})
    logits = 5 * qcl.predict(run, run.tasks[0].test.x).outputs.expectations
    assert run.results()["test_accuracy"] == 1 and np.abs(np.abs(logits) - 1).mean() < 0.3
