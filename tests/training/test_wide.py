"""Wide models, training for shot noise, and adaptive shots."""

import numpy as np
import pytest
from qiskit.quantum_info import Statevector

import qiskit_qcl as qcl
from qiskit_qcl.training.adaptive import Measured, measure_adaptively

DIGITS = "mnist-5k:0,1,7"
SMALL = {"image_size": 4, "layers": 2, "train_size": 90, "validation_size": 0, "test_size": 60, "curve_points": 0}


def test_wide_model_fixed_readout_reads_class_j_from_circuit_j():
    run = qcl.train(DIGITS, circuits=3, steps=2, **SMALL)
    assert run.results()["classical_parameters"] == 0
    x = run.tasks[0].test.x[:1]
    state = Statevector(run.tasks[0].encoder(x)[0])
    (observable,) = run.ansatz.observables
    values = [
        state.evolve(run.ansatz.circuit.assign_parameters(theta)).expectation_value(observable).real
        for theta in run.parameters.reshape(3, -1)
    ]
    exponentials = np.exp(run.settings.logit_scale * np.array(values))
    np.testing.assert_allclose(qcl.predict(run, x).probabilities[0], exponentials / exponentials.sum())
    with pytest.raises(qcl.UsageError, match="circuits must be 3"):
        qcl.train(DIGITS, circuits=4, readout="fixed", **SMALL)


@pytest.mark.parametrize("engine", [{"backend": "aer"}, {"device": "fake_guadalupe", "noise": "scale=0"}])
def test_wide_model_every_backend_gives_same_step(engine):
    options = SMALL | {"circuits": 4, "steps": 1, "batch_size": 2, "layers": 1, "test_size": 3, "topology": "line"}
    options |= {"loader": "exact", "pixel_order": "rows", "optimizer": "nesterov", "learning_rate": 0.1}
    options |= {"logit_scale": 2, "start_spread": 1}
    reference = qcl.train(DIGITS, **options)
    other = qcl.train(DIGITS, gradient="parameter-shift", shots="none", **options, **engine)
    np.testing.assert_allclose(other.parameters, reference.parameters, atol=1e-9)


def test_wide_model_equivariant_ansatz_is_reflection_invariant():
    run = qcl.train(DIGITS, model="reqnn-xx", circuits=4, steps=3, **SMALL)
    x = run.tasks[0].test.x[:5]
    np.testing.assert_allclose(qcl.predict(run, x).probabilities, qcl.predict(run, x[:, :, ::-1]).probabilities)


@pytest.mark.parametrize("strategy", ["ewc", "ewc-full", "replay", "gem", "sketch"])
def test_wide_model_every_strategy_trains_both_tasks(strategy):
    options = SMALL | {"circuits": 4, "heads": "class-incremental", "steps": 3, "layers": 1}
    run = qcl.train_continual(["mnist-5k:0,1", "mnist-5k:2,3"], strategy=strategy, **options)
    assert (run.settings.circuits, run.accuracy_matrix.shape) == (4, (2, 2))


def test_wide_model_three_classes_on_device_use_three_circuits(tmp_path):
    run = qcl.train(DIGITS, device="fake_guadalupe", steps=150, out=tmp_path / "run", **SMALL)
    assert (run.settings.circuits, run.settings.readout, run.settings.gradient) == (3, "linear", "adjoint")
    assert run.results()["test_accuracy"] > 0.85
    assert qcl.evaluate(tmp_path / "run")["test_accuracy"] == run.results()["test_accuracy"]
    assert qcl.evaluate(tmp_path / "run", copies=1)["test_accuracy"] > 0.85


def test_adaptive_shots_same_mean_beat_uniform_shots():
    run = qcl.train(DIGITS, steps=100, **SMALL | {"test_size": 250, "readout": "fixed"})
    uniform, adaptive = (
        [qcl.evaluate(run, shots=shots, seed=seed) for seed in range(1, 9)] for shots in (60, "adaptive:60")
    )
    assert all(24 < result["mean_shots"] <= 60 for result in adaptive)
    assert sum(result["test_accuracy"] for result in adaptive) > sum(result["test_accuracy"] for result in uniform)


def test_measure_adaptively_several_rounds_are_pooled_by_shots():
    calls = []

    def measure_rows(rows, shots):
        calls.append((rows.tolist(), shots))
        return Measured(np.full((len(rows), 1), len(calls) - 1.0), np.full((len(rows), 1), 1 / shots), rows * 0 + shots)

    result = measure_adaptively(2, 100, measure_rows, lambda result: np.array([0, 9]))
    assert calls == [([0, 1], 40), ([0], 60), ([0], 60)]
    np.testing.assert_allclose([result.values[:, 0], result.variances[:, 0]], [[180 / 160, 0], [1 / 160, 1 / 40]])


@pytest.mark.parametrize("shots", ["adaptive", "adaptive:", "adaptive:3", "adaptive:many"])
def test_adaptive_shots_invalid_mean_is_rejected(shots):
    with pytest.raises(qcl.UsageError, match="adaptive"):
        qcl.train(DIGITS, shots=shots)
