"""The docs' script classifies from the exports, in a process that cannot import this package."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from qiskit.circuit.library import real_amplitudes

import qiskit_qcl as qcl
from tests.small import QUICK, make_blobs

PAGE = (Path(__file__).parents[2] / "docs/devices.md").read_text(encoding="utf-8")
SCRIPT = next(code for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if "AerSimulator" in code)
SMALL = QUICK | {"steps": 5, "layers": 2}
TWO_BASES = qcl.Ansatz(real_amplitudes(4), ["XIIZ", {"ZIZI": 0.5, "IIII": 1}])
CASES = {
    "fixed": (1, {}, SMALL),
    "born": (1, {}, SMALL | {"link": "born", "logit_scale": None}),
    "wide": (1, {"classes": 3}, SMALL | {"circuits": 2, "loader": "shallow"}),
    "two bases": (1, {}, SMALL | {"model": TWO_BASES, "layers": None}),
    "angles": (1, {"shape": (3,)}, {"encoding": "angle", "layers": 2, "steps": 5}),
    "per-task": (2, {"shape": (5,)}, {"heads": "per-task", "layers": 2, "steps": 5}),
}  # fmt: skip


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The probabilities from `predict` and those from the script, each by case."""
    directory, expected = tmp_path_factory.mktemp("exports"), {}
    for name, (tasks, kind, settings) in CASES.items():
        data = [make_blobs(seed, spread=1, **kind) for seed in range(tasks)]
        run, x = qcl.train_continual(data, out=directory / name / "digits", **settings), data[-1][0][:3]
        options = {"out": directory / name / "reports", "loader": run.settings.loader}
        qcl.transpile_run(run, ["fake_manila" if name != "fixed" else "fake_fez"], angles_for=x, task=tasks, **options)
        expected[name] = qcl.predict(run, x, task=tasks).probabilities
    program = f"""
import json, os, sys
sys.modules["qiskit_qcl"] = None
results = {{}}
for name in {list(CASES)}:
    os.chdir(os.path.join({str(directory)!r}, name))
    names = {{"print": lambda *_: None}}
    exec({SCRIPT!r}.replace("fake_fez", "fake_manila" if name != "fixed" else "fake_fez"), names)
    results[name] = [names["probabilities"](row).tolist() for row in names["samples"]["angles"]]
print(json.dumps(results))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return expected, json.loads(result.stdout)


def test_documented_script_on_exports_matches_predict(exported):
    expected, actual = exported
    for name in CASES:
        np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("shape", [(5,), (4, 4)])
def test_exported_preprocessing_applied_to_sample_matches_encoder(shape, tmp_path):
    x, y = make_blobs(shape=shape)
    run = qcl.train((x, y), model="reqnn", layers=1, steps=0)
    (report,) = qcl.transpile_run(run, ["fake_manila"], out=tmp_path)
    steps = json.loads((tmp_path / report["files"]["model"]).read_text())["tasks"][0]["preprocessing"]
    row = x[0].ravel()
    if steps["mean"]:
        row = (row - steps["mean"]) / steps["deviation"] + steps["shift"]
        row = np.pad(row, (steps["constants"] - 1, 1), constant_values=steps["constant"])
    amplitudes = row[steps["sources"]] * steps["factors"]
    np.testing.assert_allclose(amplitudes / np.linalg.norm(amplitudes), run.tasks[0].encoder(x[:1])[0])
    assert "angles" not in report["files"]
