import json

import numpy as np
import pytest
from click.testing import CliRunner
from qiskit_qcl_cli.main import qcl as command
from scipy.stats import binomtest

import qiskit_qcl as qcl

SMALL = {"image_size": 4, "layers": 2, "steps": 40, "train_size": 60, "test_size": 30}
TASKS = ["mnist-5k:0,1", "mnist-5k:3,7"]


@pytest.fixture(scope="module")
def single_task_run(tmp_path_factory):
    return qcl.train(TASKS[0], out=tmp_path_factory.mktemp("plain"), **SMALL)


@pytest.fixture(scope="module")
def equivariant_run():
    return qcl.train_continual(TASKS, model="reqnn-xx", strategy="none", **SMALL)


def compute_study_rows(run, vary, **options):
    study = qcl.noise_study(run, vary=vary, workers=1, **options)
    assert not study.failures
    return study.rows


def test_noise_study_readout_error_scales_signal_by_known_factor(single_task_run):
    clean, noisy = compute_study_rows(single_task_run, {"readout": [0.1, 0]})
    assert (clean["signal_retained"], noisy["signal_retained"]) == pytest.approx((1, 0.8))
    assert "forgetting" not in clean and "asymmetry" not in clean
    interval = binomtest(round(30 * clean["accuracy"]), 30).proportion_ci(method="wilson")
    assert (clean["accuracy_low"], clean["accuracy_high"]) == pytest.approx(interval, abs=1e-6)


@pytest.mark.parametrize(
    ("vary", "engine"),
    [
        ({"damping": [0.05]}, {"noise": "damping=0.05"}),
        ({"scale": [2]}, {"noise": "scale=2", "device": "fake_manila", "loader": "exact"}),
    ],
)
def test_noise_study_single_level_matches_evaluate(single_task_run, vary, engine):
    (row,) = compute_study_rows(single_task_run, vary, device=engine.get("device"), loader="exact")
    direct = qcl.evaluate(single_task_run, **engine)
    assert (row["accuracy"], row["signal_retained"]) == pytest.approx(
        (direct["test_accuracy"], direct["signal_retained"])
    )
    assert row["signal_retained_low"] < row["signal_retained"] < row["signal_retained_high"] < 1


def test_noise_study_channel_on_device_excludes_device_noise(single_task_run):
    (row,) = compute_study_rows(
        single_task_run, {"readout": [0.25]}, device="fake_manila", mitigate_readout=True, shots="none"
    )
    assert row["signal_retained"] == pytest.approx(0.5)
    assert row["accuracy"] == qcl.evaluate(single_task_run, loader="shallow")["test_accuracy"]


def test_noise_study_continual_equivariant_run_reports_forgetting_and_asymmetry(equivariant_run):
    clean, damped, misread = compute_study_rows(equivariant_run, {"damping": [0, 0.05], "readout": [0.1]})
    assert clean["forgetting"] == pytest.approx(-equivariant_run.results()["backward_transfer"])
    assert clean["forgetting_low"] < clean["forgetting"] < clean["forgetting_high"]
    assert max(clean["asymmetry"], misread["asymmetry"]) < 1e-9

    def compute_asymmetry(number, x):
        a, b = (qcl.predict(equivariant_run, y, task=number, noise="damping=0.05") for y in (x, x[:, :, ::-1]))
        return np.abs(a.probabilities - b.probabilities)[:, 0].mean()

    direct = np.mean([compute_asymmetry(number, task.test.x) for number, task in enumerate(equivariant_run.tasks, 1)])
    assert damped["asymmetry"] == pytest.approx(direct) and direct > 1e-3


def test_noise_study_more_loader_cnots_reduce_infidelity(single_task_run):
    small, large = compute_study_rows(single_task_run, {"loader-cnots": [1, 6]})
    assert small["loader"] == "shallow" and small["loader_infidelity"] > 2 * large["loader_infidelity"]


def test_noise_command_retrained_run_recomputes_and_writes_files(tmp_path):
    def run_study_command(steps):
        qcl.train(TASKS[0], out=tmp_path / "run", overwrite=True, **SMALL | {"steps": steps})
        options = ["--vary", "shots=8,64", "--workers", "1", "--out", str(tmp_path), "--json"]
        result = CliRunner().invoke(command, ["noise", str(tmp_path / "run"), *options])
        assert [row["shots"] for row in json.loads(result.stdout)["rows"]] == [8, 64]
        return len(list(tmp_path.glob("cells/*.json")))

    assert [run_study_command(1), run_study_command(2)] == [2, 4]
    assert {path.name for path in tmp_path.glob("noise.*")} == {"noise.csv", "noise.png", "noise.pdf"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": ["dephasing"]}, "cannot vary"),
        ({"vary": {"readout": [0, 0.9]}}, "between 0 and 0.5"),
        ({"vary": {"shots": [1.5]}}, "whole numbers"),
        ({"vary": {"shots": []}}, "no levels"),
        ({"backend": "ibm"}, "simulates"),
    ],
)
def test_noise_study_invalid_options_raise_before_writing(single_task_run, options, message, tmp_path):
    with pytest.raises(qcl.UsageError, match=message):
        qcl.noise_study(single_task_run, out=tmp_path, **options)
    assert not list(tmp_path.iterdir())
