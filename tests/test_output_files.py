"""Outputs keep users' values as they are, and never replace a file that a user has changed."""

import csv
from pathlib import Path

import pytest

import qiskit_qcl as qcl
from qiskit_qcl.output_files import MANIFEST_NAME
from qiskit_qcl.storage import write_csv
from tests.small import write_blob_archive

SMALL = "--image-size 2 --layers 1 --steps 2"
COMMANDS = {
    "predictions.csv": "predict run blobs-0.npz --out results",
    "evaluation.json": "evaluate run --out results",
    "noise.csv": "noise run --vary readout=0.1 --workers 1 --out results",
    "comparison.csv": f"continual --task blobs-0.npz {SMALL} --seeds 2 --out results",
    "run-fake_manila.md": "transpile run --device fake_manila --no-exports --out results",
}


def read_rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.reader(file))


def test_predictions_negative_label_is_written_as_a_number(command, tmp_path):
    write_blob_archive(tmp_path, labels=[-1, 1])
    command(f"train --data blobs-0.npz {SMALL} --steps 30 --out run")
    command(COMMANDS["predictions.csv"])
    assert {row[1] for row in read_rows("results/predictions.csv")[1:]} == {"-1", "1"}


def test_write_csv_escapes_formulas_but_no_numbers(tmp_path):
    numbers, formulas = ["-0.5", "+1", "-1e-3", "-.5"], ["-1+1", "=1", "@a", "-inf", "-1\n=2", "-", "+cmd|x"]
    write_csv(tmp_path / "table.csv", [{"cell": cell} for cell in numbers + formulas])
    assert [row[0] for row in read_rows(tmp_path / "table.csv")[1:]] == numbers + [f"'{cell}" for cell in formulas]


@pytest.mark.parametrize("name", COMMANDS)
def test_rerun_output_was_edited_is_refused(command, name):
    command(f"train --data blobs-0.npz {SMALL} --out run")
    for _ in range(2):
        command(COMMANDS[name])
    path = Path("results", name)
    edited = path.read_text().replace("\n", ",checked\n")
    path.write_text(edited)
    assert f"{name} was modified" in command(COMMANDS[name], 1).stderr
    assert path.read_text() == edited


def test_predictions_of_an_earlier_release_are_replaced_only_without_added_columns(command):
    command(f"train --data blobs-0.npz {SMALL} --out run")
    command(COMMANDS["predictions.csv"])
    Path("results", MANIFEST_NAME).unlink()
    command(COMMANDS["predictions.csv"])
    Path("results", MANIFEST_NAME).unlink()
    path = Path("results/predictions.csv")
    path.write_text(path.read_text().replace("\n", ",checked\n"))
    assert "was not written by qcl" in command(COMMANDS["predictions.csv"], 1).stderr


def test_study_save_users_file_has_its_name_is_refused(tmp_path):
    (tmp_path / "table.csv").write_text("mine")
    with pytest.raises(qcl.QclError, match="was not written by qcl"):
        qcl.Study([{"accuracy": 1}], plot=lambda: None).save(tmp_path, "table")
    assert (tmp_path / "table.csv").read_text() == "mine"
