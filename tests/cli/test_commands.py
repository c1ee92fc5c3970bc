import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from qiskit import qasm3
from qiskit.circuit.library import real_amplitudes
from qiskit_qcl_cli.main import qcl as group

import qiskit_qcl as qcl
from tests.small import make_blobs

SMALL = "--image-size 4 --layers 3 --steps 30 --learning-rate 0.05"
TRAIN = f"train --data blobs-0.npz {SMALL}"
CONTINUAL = f"continual --task blobs-0.npz --task blobs-1.npz {SMALL}"


def test_train_evaluate_transpile_json_has_the_documented_keys(command):
    trained = command(f"{TRAIN} --model hea --batch-size 8 --train-size 40 --test-size 10 --out run --json")
    assert trained["test_accuracy"] == command("evaluate run --json")["test_accuracy"] == 1
    assert "test accuracy: 1.0000" in command("evaluate run --backend aer --test-size 4").stdout
    noisy = command("evaluate run --noise readout=0.25 --json")
    assert noisy["signal_retained"] == pytest.approx(0.5)
    assert 0.3 < command("evaluate run --device fake_manila --shots 1000 --json")["signal_retained"] < 0.95
    report = command("transpile run --device fake_manila --loader exact --out reports --json")
    assert report["two_qubit_gates"] >= 11 + 9
    assert report["loader_infidelity"] < 1e-9


def test_continual_several_strategies_reports_and_continues_the_first(command):
    line = f"{CONTINUAL} --logit-scale 10 --strategy joint --strategy none --out run"
    results = command(f"{line} --json")
    matrix = np.array(results["accuracy_matrix"])
    assert results["average_accuracy"] == matrix[1].mean() > results["strategies"][1]["average_accuracy"]
    assert results["backward_transfer"] == matrix[1, 0] - matrix[0, 0]
    table = command(line).stdout.splitlines()
    assert [row.split()[:2] for row in table if row.startswith(("joint ", "none "))] == [
        [row["strategy"], f"{row['average_accuracy']:.3f}"] for row in results["strategies"]
    ]
    Path("blobs-0.npz").unlink()
    longer = command("continual --from run/joint --task blobs-2.npz --json")
    assert longer["strategy"] == "joint"
    np.testing.assert_array_equal(np.array(longer["accuracy_matrix"])[:2, :2], matrix)


def test_continual_without_test_samples_metrics_are_null(command):
    results = command(f"{CONTINUAL} --steps 1 --test-size 0 --strategy ewc --strategy none --json")
    assert [results["average_accuracy"], *(row["average_accuracy"] for row in results["strategies"])] == [None] * 3


def test_continual_without_tasks_learns_the_three_digit_pairs(command):
    results = command("continual --steps 1 --train-size 20 --test-size 10 --lambda 10 --json")
    assert results["tasks"] == ["mnist-5k:2,8", "mnist-5k:1,4", "mnist-5k:0,9"]
    assert (results["model"], results["strategy"], results["qubits"], results["parameters"]) == ("hea", "ewc", 8, 248)


def test_predict_image_files_returns_the_original_labels(command):
    x, y = make_blobs(5)
    pixels = np.clip(np.abs(x) * 100, 1, 255).astype(np.uint8)
    np.savez("pets.npz", x=pixels, y=np.array(["cat", "=dog"])[y])
    command(f"continual --task pets.npz --task blobs-1.npz {SMALL} --strategy joint --out run")
    Image.fromarray(pixels[0]).save("chat é.png")
    Image.fromarray(pixels[-1].repeat(3, axis=0).repeat(3, axis=1)).save("large.PNG")
    predictions = command("predict run 'chat é.png' large.PNG --task 1 --out answers --json")["predictions"]
    assert [(row["input"], row["label"]) for row in predictions] == [("chat é.png", "cat"), ("large.PNG", "=dog")]
    expected = qcl.predict("run", pixels[[0, -1]], task=1).probabilities
    np.testing.assert_allclose([[row["probabilities"][k] for k in ("=dog", "cat")] for row in predictions], expected)
    assert pd.read_csv("answers/predictions.csv").label.tolist() == ["cat", "'=dog"]
    assert command("predict run blobs-1.npz --task blobs-1.npz").stdout.splitlines()[1].split()[1] == "3"
    assert "--task" in command("predict run large.PNG", 2).stderr


def test_train_with_device_applies_and_reports_hardware_defaults(command):
    result = command("train --data blobs-0.npz --image-size 4 --steps 1 --device fake_manila --out run")
    assert "on a line, shallow loader (hardware defaults for fake_manila" in result.stderr
    assert qcl.load_run("run").settings.layers < 10


def test_train_without_out_directory_depends_on_the_settings(command):
    first, rerun, other = (command(f"{TRAIN} --seed {seed} --json")["run"] for seed in (0, 0, 1))
    assert first == rerun != other
    assert "--overwrite" in command(f"{TRAIN} --seed 1 --out {first}", 1).stderr
    assert command(f"{TRAIN} --seed 1 --out {first} --overwrite --json")["seed"] == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.toml", 'tasks = ["blobs-0.npz", "blobs-1.npz"]\nimage-size = 4\nlayers = 3\nlambda = 3\nsteps = 99'),
        ("a.TOML", "\ufefftasks = ['blobs-0.npz', 'blobs-1.npz']\r\nimage_size = 4\r\nlayers = 3\r\nlambda = [3]"),
        ("a.json", '{"tasks": ["blobs-0.npz", "blobs-1.npz"], "image_size": 4, "layers": 3, "lambda_": "3"}'),
    ],
    ids=range(3),
)
def test_config_file_supplies_options_and_command_line_overrides_them(name, text, command):
    Path(name).write_bytes(text.encode())
    results = command(f"continual --config {name} --steps 30 --learning-rate 0.05 --json")
    assert results == command(f"{CONTINUAL} --lambda 3 --json")


def test_config_file_lists_of_strategies_and_observables_are_accepted(command):
    Path("own.qasm").write_text(qasm3.dumps(real_amplitudes(4)))
    Path("a.toml").write_text(
        'data = "blobs-0.npz"\nmodel = "own.qasm"\nobservables = ["Z1", "X0"]\nstrategy = ["gem", "none"]\nsteps = 1'
    )
    results = command("continual --config a.toml --out run --json")
    assert [row["strategy"] for row in results["strategies"]] == ["gem", "none"]
    assert [observable.paulis[0].to_label() for observable in qcl.load_run("run").ansatz.observables] == [
        "IIZI",
        "IIIX",
    ]


@pytest.mark.parametrize(
    "line",
    [
        f"{TRAIN} --model reqnn --readout linear --seed 3",
        f"{CONTINUAL} --strategy sketch --heads per-task",
        "train --data blobs-0.npz --model own.qasm --observables Z0Z1 --steps 3",
    ],
)
def test_config_file_is_a_run_record_reproduces_the_run(line, command):
    Path("own.qasm").write_text(qasm3.dumps(real_amplitudes(4)))
    command(f"{line} --out first")
    rerun_line = f"{line.split()[0]} --config first/run.json"
    command(f"{rerun_line} --out second")
    np.testing.assert_array_equal(qcl.load_run("first").parameters, qcl.load_run("second").parameters)
    assert "cannot serve another model" in command(f"{rerun_line} --model generic", 2).stderr


@pytest.mark.parametrize(
    ("text", "exit_code", "message"),
    [
        ("steps: 3", 1, "as TOML or JSON"),
        ("{}", 1, "settings by name"),
        ("[1]", 1, "settings by name"),
        ('{"format": 1, "settings": {}, "tasks": [1]}', 1, "damaged"),
        ('{"task": "x"}', 2, "did you mean tasks"),
        ('{"data": "a", "tasks": ["b"]}', 2, "both data and tasks"),
        ('{"batch-size": 1, "batch_size": 2}', 2, "batch_size is given twice"),
        ('{"seed": "a"}', 2, "seed must be a whole number"),
        ('{"grey": "no"}', 2, "grey must be true or false"),
        ('{"strategy": {"a": 1}}', 2, "strategy must be text"),
    ],
)
def test_config_file_invalid_prints_one_error_line(text, exit_code, message, command):
    Path("a.json").write_text(text)
    (line,) = command("continual --config a.json --seeds 2", exit_code).stderr.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("line", "exit_code", "message"),
    [
        ("train --data mnist5k", 2, "did you mean mnist-5k"),
        ("train --data blobs-0.npz:cat,cow", 2, "no class 'cow'"),
        (f"{TRAIN} --model resnet", 2, "model must be one of"),
        (f"{TRAIN} --model missing.qpy", 1, "cannot read a circuit"),
        (f"{TRAIN} --train-size 1000", 2, "there are 80"),
        (f"{TRAIN} --batch-size 0", 2, "at least 1"),
        (f"{TRAIN} --learning-rate nan", 2, "finite"),
        (f"{TRAIN} --noise fog=1", 2, "unknown noise"),
        ("train --data blobs-0.npz --model mlp --shots 5", 2, "mlp is classical"),
        (f"{TRAIN} --out blobs-0.npz/run", 1, "Not a directory"),
        (f"{CONTINUAL} --lambda much", 2, "lambda must be scaled"),
        ("evaluate nowhere", 1, "not a run folder"),
        ("predict . blobs-0.npz", 1, "not a run folder"),
    ],
)
def test_command_invalid_input_prints_one_line_with_documented_exit_code(line, exit_code, message, command):
    result = command(f"{line} --json", exit_code)
    (error,) = [
        text for text in result.stderr.splitlines() if " steps per task; " not in text and ": classes " not in text
    ]
    assert error.startswith("Error: ")
    assert message in error
    assert not result.stdout


def test_command_unknown_option_is_a_usage_error(command):
    assert "No such option" in command("train --stepz 3", 2).stderr


@pytest.mark.parametrize("name", group.commands)
def test_help_of_each_command_has_an_example(name, command):
    assert "Example" in command(f"{name} --help").stdout


def test_help_and_version_import_no_numerical_library(command):
    script = (
        "import sys; from qiskit_qcl_cli.main import qcl; qcl(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    imported_modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "click" in imported_modules
    assert not {"numpy", "qiskit", "numba"} & set(imported_modules)
    assert qcl.__version__ in command("--version").stdout
