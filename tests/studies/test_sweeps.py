import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from qiskit import qpy
from qiskit_qcl_cli.main import qcl as command

import qiskit_qcl as qcl
from qiskit_qcl.circuits.families.hea import HardwareEfficient
from qiskit_qcl.registry import MODELS
from tests.small import select_applicable_settings, write_blob_archive

SMALL = {"image_size": 4, "layers": 2, "steps": 10, "train_size": 40, "test_size": 40}
TASKS = ["mnist-5k:0,1", "mnist-5k:3,7"]


def count_cached_jobs(directory):
    return len(list(directory.glob("cells/*.json")))


def test_sweep_any_worker_count_matches_single_runs():
    config = SMALL | {"tasks": TASKS, "lambda": 30, "grid": {"strategy": ["none", "ewc"], "seed": [0, 1]}}
    study = qcl.sweep(config, workers=1)
    assert qcl.sweep(config, workers=2).rows == study.rows
    assert [(row["strategy"], row["seed"]) for row in study.rows] == [("none", 0), ("none", 1), ("ewc", 0), ("ewc", 1)]
    for row in study.rows:
        direct = qcl.train_continual(
            TASKS,
            strategy=row["strategy"],
            seed=row["seed"],
            **select_applicable_settings(SMALL | {"lambda_": 30}, row["strategy"]),
        ).results()
        assert all(row[name] == direct[name] for name in ("test_accuracy", "backward_transfer", "bytes_stored"))
    assert [label.get_text() for label in study.plot().axes[0].get_yticklabels()] == ["none", "ewc"]


def test_sweep_noise_in_grid_is_applied():
    rows = qcl.sweep(SMALL | {"data": TASKS[0], "grid": {"noise": ["none", "readout=0.5"]}}, workers=1).rows
    assert rows[0]["test_accuracy"] == qcl.train(TASKS[0], **SMALL).results()["test_accuracy"]
    assert rows[1]["test_accuracy"] == qcl.train(TASKS[0], noise="readout=0.5", **SMALL).results()["test_accuracy"]
    assert rows[0]["test_accuracy"] != rows[1]["test_accuracy"]


def test_sweep_changed_data_or_circuit_creates_new_job(tmp_path):
    def run_sweep(data_seed, layers):
        np.savez(tmp_path / "own.npz", x=np.random.default_rng(data_seed).uniform(size=(30, 4)), y=np.arange(30) % 2)
        with (tmp_path / "own.qpy").open("wb") as file:
            qpy.dump(circuits[layers], file)
        config = {"data": str(tmp_path / "own.npz"), "steps": 2, "grid": {"model": [str(tmp_path / "own.qpy")]}}
        return qcl.sweep(config, out=tmp_path).rows[0]["parameters"], count_cached_jobs(tmp_path)

    circuits = {layers: qcl.generic(2, layers).circuit for layers in (1, 2)}
    assert [run_sweep(0, 1), run_sweep(0, 1), run_sweep(1, 1), run_sweep(1, 2)] == [(6, 1), (6, 1), (6, 2), (12, 3)]


def test_sweep_command_failed_job_is_reported_and_others_are_cached(tmp_path):
    file = tmp_path / "grid.toml"
    file.write_text('data = "mnist-5k:0,1,2"\nimage-size = 4\nlayers = 1\n[grid]\nlink = ["logistic", "born"]\n')
    arguments = ["sweep", str(file), "--quick", "--workers", "1", "--out", str(tmp_path), "--json"]
    result = CliRunner().invoke(command, arguments)
    good, bad = json.loads(result.stdout)["rows"]
    assert result.exit_code == 1 and "1 of the cells failed" in result.stderr
    assert good["error"] is None and good["qubits"] == 4 and "born link" in bad["error"]
    assert pd.read_csv(tmp_path / "sweep.csv")["link"].tolist() == ["logistic", "born"]
    assert count_cached_jobs(tmp_path) == 1 and (tmp_path / "sweep.png").exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, r"needs a \[grid\]"),
        ({"grid": {"model": "hea"}}, "must be a list"),
        ({"grid": {"seed": [1, 1]}}, "twice"),
        ({"grid": {"layer": [1]}}, "did you mean layers"),
        ({"seed": 1, "grid": {"seed": [0]}}, "both"),
        ({"grid": {"layers": [1, 0]}}, "at least 1"),
        ({"grid": {"noise": ["dephasing=0.1"]}}, "unknown noise"),
        ({"grid": {"strategy": ["ewc"]}}, "two tasks"),
        ({"grid": {"tasks": [TASKS]}}, "either data"),
        ({"device": "ibm_fez", "grid": {"backend": ["ibm"]}}, "does not run on ibm"),
        ({"grid": {"seed": range(200), "steps": range(200)}}, "40,000 cells"),
    ],
)
def test_sweep_invalid_config_raises_before_writing(config, message, tmp_path):
    with pytest.raises(qcl.UsageError, match=message):
        qcl.sweep({"data": TASKS[0]} | config, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_sweep_registered_class_is_changed_computes_its_cells_again(tmp_path, monkeypatch):
    config = {
        "data": write_blob_archive(tmp_path),
        "model": "custom-depth",
        "steps": 1,
        "image_size": 2,
        "grid": {"seed": [0]},
    }
    parameter_counts = []
    for layer_count in (1, 2):
        monkeypatch.setitem(MODELS, "custom-depth", type("CustomDepth", (HardwareEfficient,), {"layers": layer_count}))
        parameter_counts.append(qcl.sweep(config, out=tmp_path / "out", workers=1).rows[0]["parameters"])
    assert parameter_counts[0] < parameter_counts[1]
