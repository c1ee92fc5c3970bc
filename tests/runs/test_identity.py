"""When a directory's stored run matches a request, and which settings a continued run inherits."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from qiskit_aer.noise import NoiseModel, depolarizing_error
from sklearn.model_selection import cross_val_score

import qiskit_qcl as qcl
from qiskit_qcl.circuits.families.hea import HardwareEfficient
from qiskit_qcl.runs import training
from qiskit_qcl.settings.rules import Rule
from qiskit_qcl.settings.values import RULES
from tests.small import QUICK, make_blob_dataset, make_blobs, write_blob_archive

pytestmark = pytest.mark.usefixtures("blank_plots")

SHORT_TRAINING = QUICK | {"steps": 6}
TRAIN = "train --data blobs-0.npz --image-size 4 --steps 6"


def assert_not_training(stage, done, total):
    assert stage != "training"


def build_noise_model(strength):
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(strength, 2), "cx")
    return model


def test_train_other_validation_labels_is_a_different_run(tmp_path):
    def train_with_labels(y_val):
        x, y = make_blobs()
        np.savez(tmp_path / "a.npz", x=x[::2], y=y[::2], x_val=x[1::4], y_val=y_val, x_test=x[3::4], y_test=y[3::4])
        return qcl.train(tmp_path / "a.npz", out=tmp_path / "run", **SHORT_TRAINING)

    train_with_labels(make_blobs()[1][1::4])
    with pytest.raises(qcl.QclError, match="different run"):
        train_with_labels(1 - make_blobs()[1][1::4])


def build_custom_strategies(change):
    weights = np.zeros(5000)
    weights[2500] = change

    class WithAttribute(qcl.Strategy):
        def __init__(self, held):
            self.held = held

    class WithConstant(qcl.Strategy):
        strength = change

    class WithClosure(qcl.Strategy):
        def remember(self, lesson, parameters, memory):
            memory["weights"] = weights

    namespace = {"__name__": "notebook", "Strategy": qcl.Strategy}
    exec(f"class Edited(Strategy):\n def check(self, lesson):\n  return {change}", namespace)
    return [
        WithAttribute(weights),
        WithAttribute({"deep": [weights]}),
        WithConstant(),
        WithClosure(),
        namespace["Edited"](),
    ]


@pytest.mark.parametrize("case", range(5))
def test_custom_strategy_any_change_is_a_different_run(case, tmp_path):
    qcl.train_continual(
        [make_blob_dataset()], strategy=build_custom_strategies(0)[case], out=tmp_path, **SHORT_TRAINING
    )
    qcl.train_continual(
        [make_blob_dataset()],
        strategy=build_custom_strategies(0)[case],
        out=tmp_path,
        progress=assert_not_training,
        **SHORT_TRAINING,
    )
    with pytest.raises(qcl.QclError, match="different run"):
        qcl.train_continual(
            [make_blob_dataset()], strategy=build_custom_strategies(1)[case], out=tmp_path, **SHORT_TRAINING
        )


@pytest.mark.parametrize("out", ["", "--out run"])
def test_stored_run_matches_after_a_new_setting_or_default(out, command, monkeypatch):
    first = command(f"{TRAIN} {out} --json")
    monkeypatch.setitem(RULES, "novelty", Rule(7))
    monkeypatch.setattr(HardwareEfficient, "layers", 2)
    assert command(f"{TRAIN} {out} --json") == first
    assert command(f"{TRAIN} --layers 10 --seed 0 --data ./blobs-0.npz {out} --json") == first
    assert command(f"{TRAIN} --out other --json")["layers"] == 2


def test_stored_run_explicit_setting_differs_from_the_default(command):
    command(f"{TRAIN} --layers 2 --out run")
    assert "different run" in command(f"{TRAIN} --out run", 1).stderr


def test_interrupted_run_resumes_with_its_original_settings(tmp_path, monkeypatch):
    def interrupt_at_step_3(stage, done, total):
        if (stage, done) == ("training", 3):
            raise KeyboardInterrupt

    settings = {"image_size": 4, "steps": 6}
    expected = qcl.train(make_blob_dataset(), **settings)
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        qcl.train(make_blob_dataset(), out=tmp_path, progress=interrupt_at_step_3, **settings)
    monkeypatch.setattr(HardwareEfficient, "layers", 2)
    monkeypatch.setitem(RULES, "batch_size", Rule(5))
    assert (
        qcl.train(make_blob_dataset(), out=tmp_path, progress=interrupt_at_step_3, **settings).results()
        == expected.results()
    )


def test_continual_each_task_keeps_its_split(command):
    command("continual --task blobs-0.npz --image-size 4 --steps 3 --train-size 20 --out one")
    command("continual --from one --task blobs-1.npz --train-size 30 --seed 4 --test-size 10 --out two")
    command("continual --from two --task blobs-2.npz --strategy joint --out three")
    run = qcl.load_run("three")
    assert [len(run.state.memory[f"labels/{task}"]) for task in range(3)] == [20, 30, 30]
    assert [len(task.test) for task in run.tasks] == [16, 10, 10]


def test_continual_from_a_run_inherits_its_strategy(command):
    command("continual --task blobs-0.npz --image-size 4 --steps 3 --strategy none --out none")
    command(f"{TRAIN} --out plain")
    strategy_names = [
        command(f"continual --from {run} --task blobs-1.npz --json")["strategy"] for run in ("none", "plain")
    ]
    assert strategy_names == ["none", "ewc"]


@pytest.mark.parametrize("gradient_options", [{"gradient": "spsa"}, {"shift_parameters": 3}], ids=str)
@pytest.mark.parametrize("change", [{"shots": 30}, {"shots": "none"}, {"backend": "aer"}], ids=str)
def test_fine_tuning_inherits_the_gradient_method(gradient_options, change):
    first = qcl.train(make_blob_dataset(), shots=20, **SHORT_TRAINING | gradient_options)
    second = qcl.train(make_blob_dataset(), start=first, **change)
    assert second.results()["circuit_evaluations"] == first.results()["circuit_evaluations"]


def test_shots_none_disables_sampling():
    run = qcl.train(make_blob_dataset(), shots=20, **SHORT_TRAINING)
    assert (qcl.evaluate(run)["shots"], qcl.evaluate(run, shots="none")["shots"]) == (20, None)
    assert qcl.train(make_blob_dataset(), start=run, shots="none").settings.gradient == "adjoint"


def test_device_accuracy_is_reported_with_its_shot_count(command):
    line = f"{TRAIN} --layers 1 --device fake_manila --out run"
    trained = command(f"{line} --json")
    assert trained["shots"] == 1024 and "at 1,024 shots" in command(line).stdout
    for shots in ("", "--shots 1024"):
        assert command(f"evaluate run {shots} --json")["test_accuracy"] == trained["test_accuracy"]
    assert "infinite shots" in command("evaluate run --shots none").stdout
    command(f"{TRAIN} --out ideal")
    assert command("evaluate ideal --device fake_manila --json")["shots"] == 1024


def test_stored_run_keeps_its_noise_model(tmp_path):
    path, run_directory = write_blob_archive(tmp_path), tmp_path / "run"
    qcl.train(path, noise_model=build_noise_model(0.1), out=run_directory, **SHORT_TRAINING)
    signal = qcl.evaluate(run_directory)["signal_retained"]
    assert (
        signal == pytest.approx(qcl.evaluate(run_directory, noise_model=build_noise_model(0.1))["signal_retained"])
        and signal < 0.9
    )
    assert "signal_retained" not in qcl.evaluate(run_directory, noise="none")
    assert qcl.train(start=run_directory).noise_model is not None
    qcl.train(
        path, noise_model=build_noise_model(0.1), out=run_directory, progress=assert_not_training, **SHORT_TRAINING
    )
    with pytest.raises(qcl.QclError, match="different run"):
        qcl.train(path, noise_model=build_noise_model(0.2), out=run_directory, **SHORT_TRAINING)


def test_noise_study_accepts_a_custom_noise_model():
    run, model = qcl.train(make_blob_dataset(), **SHORT_TRAINING), build_noise_model(0.1)
    study = qcl.noise_study(run, noise_model=model, quick=True, workers=1)
    assert not study.failures
    baseline_row = next(row for row in study.rows if (row["kind"], row["level"]) == ("readout", 0))
    assert baseline_row["signal_retained"] == pytest.approx(qcl.evaluate(run, noise_model=model)["signal_retained"])


def test_cross_validation_stores_one_run_per_fit(tmp_path):
    x, y = make_blobs()
    settings = {"image_size": 4, "layers": 2, "steps": 5}
    for _ in range(2):
        scores = cross_val_score(qcl.QuantumClassifier(out=tmp_path, **settings), x, y, cv=3, error_score="raise")
        assert scores.tolist() == cross_val_score(qcl.QuantumClassifier(**settings), x, y, cv=3).tolist()
        assert len(list(tmp_path.iterdir())) == 3


def test_training_result_is_independent_of_blas_kernels(tmp_path):
    script = (
        "import qiskit_qcl as qcl, json; tasks = ['mnist-5k:2,8', 'mnist-5k:1,4'];"
        "runs = qcl.compare(tasks, ['sketch', 'ewc'], lambda_='auto', steps=10, layers=2, optimizer='nesterov').runs;"
        "print(json.dumps([run[0].parameters.tolist() for run in runs.values()]))"
    )
    # Not Haswell's kernels: when forced on a Zen 4 or 5, those of OpenBLAS 0.3.34 can overrun the stack.
    parameters = [
        json.loads(subprocess.check_output([sys.executable, "-c", script], env=os.environ | kernels))
        for kernels in ({}, {"OPENBLAS_CORETYPE": "Nehalem"})
    ]
    np.testing.assert_allclose(*parameters, atol=1e-7)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{TRAIN} --shots {10**23}", "at most 1,000,000,000"),
        (f"{TRAIN} --shots many", "whole number"),
        (f"{TRAIN} --steps {10**23}", "at most"),
        (f"{TRAIN} --seed {10**23}", "at most"),
        ("continual --task blobs-0.npz --seeds 1000000", "from 1 to 1000"),
    ],
)
def test_huge_option_value_is_rejected(line, message, command):
    assert message in command(line, 2).stderr


def test_huge_option_value_that_means_all_is_accepted(command):
    huge = 10**23
    options = f"--batch-size {huge} --fisher-samples {huge} --curve-points {huge} --shift-parameters {huge}"
    command(f"continual --task blobs-0.npz --image-size 2 --layers 1 --steps 2 {options}")


def test_sweep_accepts_a_list_of_observables(command):
    from qiskit import qasm3
    from qiskit.circuit.library import real_amplitudes

    Path("own.qasm").write_text(qasm3.dumps(real_amplitudes(4)))
    Path("a.toml").write_text('data="blobs-0.npz"\nmodel="own.qasm"\nobservables=["Z1","X0"]\n[grid]\nsteps=[3]')
    direct = command("train --data blobs-0.npz --model own.qasm --observables Z1,X0 --steps 3 --json")
    assert command("sweep a.toml --workers 1 --json")["rows"][0]["test_accuracy"] == direct["test_accuracy"]


def test_train_on_arrays_equals_training_on_their_file(tmp_path):
    np.testing.assert_array_equal(
        qcl.train(make_blobs(), **SHORT_TRAINING).parameters,
        qcl.train(write_blob_archive(tmp_path), **SHORT_TRAINING).parameters,
    )
    assert len(qcl.train_continual([make_blobs(0), make_blobs(1)], **SHORT_TRAINING).tasks) == 2
    for invalid_data in (make_blobs()[0], list(make_blobs()), 3):
        with pytest.raises(qcl.UsageError, match=r"tuple \(x, y\)"):
            qcl.train(invalid_data)
    with pytest.raises(qcl.UsageError, match="list of tasks"):
        qcl.train_continual(make_blobs())


def test_memory_check_respects_the_container_limit(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text(f"{2**20}\n")
    monkeypatch.setattr("qiskit_qcl.errors._CONTAINER_LIMITS", [tmp_path / "memory.max"])
    with pytest.raises(qcl.UsageError, match=r"this machine has 1\.0 MiB"):
        qcl.make_engine(qcl.generic(16, 1))
