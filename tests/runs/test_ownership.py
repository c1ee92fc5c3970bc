"""Only files that a run record lists are removed or replaced, and a run is kept until its replacement is complete."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import qiskit_qcl as qcl
from qiskit_qcl.runs import ownership, training
from tests.small import QUICK, make_blob_dataset, write_blob_archive

pytestmark = pytest.mark.usefixtures("blank_plots")

SHORT_TRAINING = QUICK | {"steps": 6}
SMALL = "--image-size 4 --layers 1 --steps 2"


def interrupt_at_step_4(stage, done, total):
    if stage == "training" and done == 4:
        raise KeyboardInterrupt


@pytest.mark.parametrize("line", ["train --data {}", "continual --task {} --strategy ewc --strategy none"])
def test_overwrite_keeps_data_and_user_files_with_managed_names(line, command):
    Path("proj").mkdir()
    shutil.copy("blobs-0.npz", "proj/test-2024.npz")
    names = ["test-1.npz", "labels.npz", "circuit.qpy", "comparison.csv" if "train" in line else "history.csv"]
    for name in names:
        Path("proj", name).write_text("mine")
    for seed in (0, 1):
        command(f"{line.format('proj/test-2024.npz')} {SMALL} --seed {seed} --out proj --overwrite")
    assert qcl.load_run("proj").settings.seed == 1
    assert Path("proj/test-2024.npz").read_bytes() == Path("blobs-0.npz").read_bytes()
    assert {Path("proj", name).read_text() for name in names} == {"mine"}


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("history.csv", f"train --data blobs-0.npz {SMALL} --overwrite"),
        ("run.json", f"train --data blobs-0.npz {SMALL} --overwrite"),
        ("checkpoint.npz", f"train --data blobs-0.npz {SMALL}"),
        ("test-1.npz", f"train --data blobs-0.npz {SMALL} --overwrite --keep-samples"),
        ("comparison.csv", f"continual --task blobs-0.npz {SMALL} --seeds 2 --overwrite"),
        ("evaluation.json", "evaluate run"),
        ("predictions.csv", "predict run blobs-0.npz"),
        ("noise.csv", "noise run --vary readout=0 --workers 1"),
        ("sweep.csv", "sweep grid.toml --workers 1"),
    ],
)
def test_output_name_used_by_a_user_file_is_rejected(name, line, command):
    command(f"train --data blobs-0.npz {SMALL} --out run")
    Path("grid.toml").write_text('data = "blobs-0.npz"\nsteps = 1\n[grid]\nlayers = [1]')
    Path("proj").mkdir()
    Path("proj", name).write_text('{"mine": 1}')
    assert name in command(f"{line} --out proj", 1).stderr
    assert Path("proj", name).read_text() == '{"mine": 1}'
    for _ in range(2):
        command(f"{line} --out fresh")


def test_overwrite_ignores_listed_files_outside_the_directory(tmp_path):
    qcl.train(make_blob_dataset(), out=tmp_path / "run", **SHORT_TRAINING)
    record = json.loads((tmp_path / "run/run.json").read_text())
    (tmp_path / "run/run.json").write_text(json.dumps(record | {"files": [*record["files"], "../mine.txt"]}))
    (tmp_path / "mine.txt").touch()
    qcl.train(make_blob_dataset(), out=tmp_path / "run", seed=1, overwrite=True, **SHORT_TRAINING)
    assert (tmp_path / "mine.txt").exists()


def test_overwrite_interrupted_keeps_the_old_run_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    old = qcl.train(make_blob_dataset(), out=tmp_path, keep_samples=True, **SHORT_TRAINING)
    with pytest.raises(KeyboardInterrupt):
        qcl.train(
            make_blob_dataset(), out=tmp_path, seed=1, overwrite=True, progress=interrupt_at_step_4, **SHORT_TRAINING
        )
    np.testing.assert_array_equal(qcl.load_run(tmp_path).parameters, old.parameters)
    qcl.train(make_blob_dataset(), out=tmp_path, seed=1, overwrite=True, progress=interrupt_at_step_4, **SHORT_TRAINING)
    np.testing.assert_array_equal(
        qcl.load_run(tmp_path).parameters, qcl.train(make_blob_dataset(), seed=1, **SHORT_TRAINING).parameters
    )
    assert not (tmp_path / "test-1.npz").exists() and not (tmp_path / ".next").exists()


@pytest.mark.parametrize("files_copied", range(5))
def test_save_run_failing_at_any_file_leaves_a_complete_run(files_copied, tmp_path, monkeypatch):
    run_directory, allowed_copies = tmp_path / "run", iter(range(files_copied))
    qcl.train(write_blob_archive(tmp_path), out=run_directory, **SHORT_TRAINING)
    new, copy = qcl.train(write_blob_archive(tmp_path), seed=1, **SHORT_TRAINING), shutil.copyfile

    def copy_or_fail(*paths):
        if next(allowed_copies, None) is None:
            raise OSError("the disk is full")
        copy(*paths)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(ownership.shutil, "copyfile", copy_or_fail)
        qcl.save_run(new, run_directory, overwrite=True)
    assert qcl.load_run(run_directory).results() == new.results()
    assert (
        qcl.train(
            write_blob_archive(tmp_path), seed=1, out=run_directory, progress=interrupt_at_step_4, **SHORT_TRAINING
        ).results()
        == new.results()
    )


def test_train_excludes_its_output_from_an_image_directory(command, monkeypatch):
    from PIL import Image

    for number in range(12):
        Path("photos", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(1, 256, (4, 4), np.uint8)
        Image.fromarray(pixels).save(f"photos/{'ab'[number % 2]}/{number}.png")
    monkeypatch.chdir("photos")
    for out in ("", "--out ."):
        first, second = (command(f"train --data . {SMALL} {out} --json") for _ in range(2))
        assert first == second
    assert command("evaluate . --json")["test_accuracy"] == first["test_accuracy"]
