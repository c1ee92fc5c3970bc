"""Angle encoding and custom feature maps, in every command and function that takes a run."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from qiskit import qasm3, qpy
from qiskit.circuit.library import real_amplitudes, z_feature_map
from qiskit_qcl_cli.main import qcl as command
from sklearn.datasets import load_wine, make_moons
from sklearn.model_selection import cross_val_score

import qiskit_qcl as qcl
from qiskit_qcl.circuits.feature_maps import find_named_parameters
from qiskit_qcl.registry import STRATEGIES
from tests.oracles import compute_qiskit_row_values
from tests.small import make_blob_dataset, make_blobs, write_blob_archive

SMALL = {"encoding": "angle", "layers": 2, "steps": 40, "curve_points": 0}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, blank_plots):
    monkeypatch.chdir(tmp_path)
    x, y = make_blobs(shape=(3,))
    pd.DataFrame(1000 * x + 5000, columns=list("abc")).assign(label=y).to_csv("table.csv", index=False)
    (tmp_path / "own.qasm").write_text(qasm3.dumps(build_custom_ansatz().circuit))
    with (tmp_path / "own.qpy").open("wb") as file:
        qpy.dump(build_custom_ansatz().circuit, file)


def build_custom_ansatz(qubits=3):
    feature_map = z_feature_map(qubits, reps=1)
    circuit = feature_map.compose(real_amplitudes(qubits, reps=2))
    return qcl.Ansatz(circuit, "I" * (qubits - 1) + "Z", feature_map.parameters)


def invoke_json(line):
    result = CliRunner().invoke(command, [*line.split(), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    "model", ["--encoding angle --layers 2", "--model own.qasm --inputs x", "--model own.qpy --inputs x"]
)
def test_angle_model_works_in_every_command(model):
    train_line = f"train --data table.csv {model} --out run"
    assert invoke_json(train_line)["test_accuracy"] == invoke_json(train_line)["test_accuracy"] == 1
    assert invoke_json("train --config run/run.json --out again")["test_accuracy"] == 1
    assert invoke_json("evaluate run --device fake_manila --backend aer")["test_accuracy"] == 1

    run, table = qcl.load_run("run"), pd.read_csv("table.csv")
    rows = run.tasks[0].encoder(table[list("abc")].to_numpy()[:2])
    expected = compute_qiskit_row_values(run.ansatz, rows, run.parameters)
    np.testing.assert_allclose(qcl.predict(run, table[list("cab")][:2]).outputs.expectations, expected, atol=1e-10)
    assert len(invoke_json("predict run table.csv")["predictions"]) == len(table)

    report = invoke_json("transpile run --device fake_manila")
    assert (report["checks"]["expectations"]["status"], len(report["inputs"])) == ("passed", 3)
    assert not qasm3.load(f"transpile_reports/{report['files']['qasm']}").parameters
    study = qcl.noise_study(run, quick=True, workers=1).to_frame()
    assert "loader-cnots" not in set(study["kind"])
    assert study.query("kind == 'readout'")["signal_retained"].tolist() == pytest.approx([1, 0.8])
    assert invoke_json("continual --from run --task table.csv --out more")["average_accuracy"] > 0.9


@pytest.mark.parametrize("strategy", [name for name in STRATEGIES if name != "sketch"])
def test_angle_encoding_learns_with_each_strategy_except_sketch(strategy):
    tasks = [make_blob_dataset(seed, shape=(3,)) for seed in (0, 1)]
    run = qcl.train_continual(tasks, strategy=strategy, heads="per-task", **SMALL)
    assert np.diag(run.accuracy_matrix).min() > 0.85


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "real"}, {"model": "qcnn"}, {"model": "generic"}, {"circuits": 2}, {"noise": "depolarizing=0.01"},
        {"device": "fake_manila"}, {"device": "fake_jakarta", "circuits": 2}, {"shots": 200, "gradient": "spsa"},
        {"model": qcl.hardware_efficient(2, 2), "layers": None},
        {"device": "fake_jakarta", "max_qpu_seconds": 100, "steps": None},
        {"model": build_custom_ansatz(), "layers": None, "steps": None, "device": "fake_jakarta", "circuits": 2},
    ],
)  # fmt: skip
def test_angle_encoding_learns_with_other_models_and_engines(settings):
    run = qcl.train(make_blob_dataset(shape=(3,)), **SMALL | {"curve_points": None} | settings)
    assert run.results()["test_accuracy"] > 0.85


def test_angle_scaling_is_fitted_on_the_training_split():
    centred, min_max_scaled, unscaled = (
        qcl.train("table.csv", steps=0, **settings).tasks[0]
        for settings in (
            {"encoding": "angle"},
            {"model": build_custom_ansatz()},
            {"model": build_custom_ansatz(), "scale": False},
        )
    )
    rows = centred.encoder(centred.train.x)
    np.testing.assert_allclose([rows.mean(axis=0), rows.std(axis=0)], [[0] * 3, [3**-0.5] * 3], atol=1e-9)
    rows = min_max_scaled.encoder(min_max_scaled.train.x)
    np.testing.assert_allclose([rows.min(axis=0), rows.max(axis=0)], [[0] * 3, [1] * 3], atol=1e-9)
    np.testing.assert_array_equal(unscaled.encoder(unscaled.train.x), unscaled.train.x)


def test_angle_encoding_resizes_images_to_the_input_count(tmp_path):
    path = write_blob_archive(tmp_path, shape=(12, 12))
    builtin_run, custom_run = qcl.train(path, **SMALL), qcl.train(path, model=build_custom_ansatz(4))
    assert (builtin_run.inputs.width, builtin_run.num_qubits, custom_run.inputs.width) == (64, 6, 4)
    assert builtin_run.results()["test_accuracy"] == 1


def test_classifier_with_angle_encoding_learns_saves_and_continues(tmp_path):
    for x, y in (load_wine(return_X_y=True), make_moons(200, noise=0.1, random_state=0)):
        assert cross_val_score(qcl.QuantumClassifier(encoding="angle"), x, y, cv=3).mean() > 0.93
    x, y = make_blobs(shape=(3,))
    classifier = qcl.QuantumClassifier(build_custom_ansatz()).fit(x, y)
    classifier.save("saved")
    loaded = qcl.QuantumClassifier.load("saved")
    np.testing.assert_array_equal(loaded.predict_proba(x), classifier.predict_proba(x))
    assert loaded.learn_task(x, y).score(x, y) > 0.9


def test_input_parameters_are_sorted_by_numeric_index():
    circuit = qasm3.loads(qasm3.dumps(z_feature_map(12)))
    assert [parameter.name for parameter in find_named_parameters(circuit, "x")] == [
        f"_x_{index}_" for index in range(12)
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "own.qpy"}, "Name them with --inputs"),
        ({"model": "own.qpy", "inputs": "y"}, "no parameters named 'y'"),
        ({"model": "own.qpy", "inputs": "x,θ"}, "no parameters to train"),
        ({"model": "own.qpy", "inputs": "x[0],x[1]"}, r"data parameters \(x\[2\]\)"),
        ({"inputs": "x"}, "inputs go with a circuit file"),
        ({"model": build_custom_ansatz(4)}, "4 inputs, but the data has 3 features"),
        ({"model": build_custom_ansatz(), "encoding": "amplitude"}, "its encoding cannot be amplitude"),
        ({"encoding": "angle", "model": "reqnn"}, "needs amplitude encoding"),
        ({"encoding": "angle", "model": "mlp"}, "encoding would do nothing"),
        ({"encoding": "angle", "symmetry": "left-right"}, "amplitude encoding"),
        ({"encoding": "angle", "loader_cnots": 3}, "only to amplitude encoding"),
        ({"encoding": "angle", "strategy": "sketch"}, "needs amplitude encoding"),
    ],
)
def test_angle_encoding_invalid_settings_are_rejected(settings, message):
    with pytest.raises(qcl.QclError, match=message):
        qcl.train_continual(["table.csv"], **settings)
