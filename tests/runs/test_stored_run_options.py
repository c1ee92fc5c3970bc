"""What an option or a directory means for a run that is already stored."""

from pathlib import Path

import pytest

import qiskit_qcl as qcl

SMALL = "--image-size 2 --layers 1 --steps 2"


@pytest.fixture
def comparison(command):
    command(f"continual --task blobs-0.npz {SMALL} --strategy ewc --strategy none --out both")


@pytest.mark.parametrize(
    "line",
    ["evaluate both", "predict both blobs-0.npz", "transpile both", "train --from both", "devices --run both",
     "evaluate both --backend ibm --device fake_manila --dry-run"],
)  # fmt: skip
def test_command_given_a_comparison_is_refused_with_its_runs(command, comparison, line):
    assert f"give one of {Path('both/ewc')}, {Path('both/none')}" in command(line, 2).stderr


def test_classifier_load_given_a_comparison_is_refused(comparison):
    with pytest.raises(qcl.UsageError, match="comparison of 2 runs"):
        qcl.QuantumClassifier.load("both")


def test_noise_given_a_comparison_measures_all_of_its_runs(command, comparison):
    rows = command("noise both --vary readout=0.1 --workers 1 --json")["rows"]
    assert [Path(row["run"]) for row in rows] == [Path("both/ewc"), Path("both/none")]


def test_no_keep_samples_on_a_stored_run_removes_its_samples(command):
    line = f"train --data blobs-0.npz {SMALL} --out run"
    command(f"{line} --keep-samples")
    command(line)
    assert Path("run/test-1.npz").exists()
    command(f"{line} --no-keep-samples")
    assert not Path("run/test-1.npz").exists()
    assert not qcl.load_run("run").settings.keep_samples


def test_no_baselines_on_a_stored_run_leaves_them_out(command):
    line = f"train --data blobs-0.npz {SMALL} --out run --json"
    assert "baselines" in command(f"{line} --baselines")
    assert "baselines" not in command(f"{line} --no-baselines")


def test_settings_unknown_name_is_refused():
    with pytest.raises(qcl.UsageError, match="'stpes' is not a setting; did you mean steps"):
        qcl.Settings(stpes=3)
    with pytest.raises(qcl.UsageError, match="'stpes' is not a setting"):
        qcl.Settings().replace(stpes=3)
    with pytest.raises(qcl.UsageError, match="'stpes' is not a setting"):
        qcl.Settings().stpes = 3
