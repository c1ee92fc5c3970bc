"""A device defaults to 1024 shots in every command and function that returns an accuracy or a prediction."""

import numpy as np
import pytest

import qiskit_qcl as qcl
from tests.small import make_blobs

# So little of the signal is left that the shots decide the accuracy.
NOISE = "readout=0.49"
OPTIONS = {"layers": 1, "image_size": 2, "steps": 20, "loader": "exact", "device": "fake_manila"}


@pytest.mark.parametrize("shots", [None, "none", 64], ids=str)
def test_device_shot_count_is_the_same_in_every_public_interface(command, tmp_path, shots):
    x, y = make_blobs(shape=(2, 2), per_class=100)
    np.savez("data.npz", x=x, y=y)
    engine = {"noise": NOISE} | ({"shots": shots} if shots else {})
    flags = " ".join(f"--{name} {value}" for name, value in engine.items())
    training_flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in OPTIONS.items())

    trained = command(f"train --data data.npz {training_flags} {flags} --out run --json")
    run = qcl.load_run("run")
    test = run.tasks[0].test
    np.save("test.npy", test.x)
    labels = np.array(run.tasks[0].labels)[test.y]
    # The noise is passed as the base of a study that varies something else.
    vary = {"loader-cnots": [1]}
    sweep_config = {"data": "data.npz", **OPTIONS, **engine, "grid": {"seed": [0]}}
    (tmp_path / "sweep.toml").write_text(
        "".join(f"{name} = {value!r}\n" for name, value in sweep_config.items() if name != "grid")
        + "[grid]\nseed = [0]\n"
    )
    predictions = qcl.predict(run, test.x)
    predicted = command("predict run test.npy --json")
    same_model = {
        "qcl train": trained,
        "qcl continual": command(f"continual --task data.npz {training_flags} {flags} --strategy none --json"),
        "qcl evaluate": command("evaluate run --json"),
        "train": qcl.train("data.npz", **OPTIONS, **engine).results(),
        "train_continual": qcl.train_continual(["data.npz"], strategy="none", **OPTIONS, **engine).results(),
        "compare": qcl.compare(["data.npz"], ["none"], **OPTIONS, **engine).runs["none"][0].results(),
        "evaluate": qcl.evaluate(run),
    }
    reported_shots = {name: results["shots"] for name, results in same_model.items()} | {
        "qcl predict": predicted["shots"],
        "predict": predictions.notes["shots"],
        "Run.model": run.model().settings.shot_count,
        "qcl noise": command("noise run --vary loader-cnots=1 --workers 1 --json")["rows"][0]["shots"],
        "noise_study": qcl.noise_study(run, vary=vary, workers=1).rows[0]["shots"],
        "noise_study, scale": qcl.noise_study(run, vary={"scale": [1]}, workers=1).rows[0]["shots"],
    }
    accuracies = {name: results["test_accuracy"] for name, results in same_model.items()} | {
        "qcl predict": np.mean([record["label"] for record in predicted["predictions"]] == labels),
        "predict": np.mean(predictions.labels == labels),
        "QuantumClassifier.score": qcl.QuantumClassifier.load("run").score(test.x, labels.astype(int)),
        "qcl sweep": command("sweep sweep.toml --workers 1 --json")["rows"][0]["test_accuracy"],
        "sweep": qcl.sweep(sweep_config, workers=1).rows[0]["test_accuracy"],
    }
    expected_shots = {None: 1024, "none": None}.get(shots, shots)
    assert reported_shots == dict.fromkeys(reported_shots, expected_shots)
    assert accuracies == dict.fromkeys(accuracies, trained["test_accuracy"])
    if shots != "none":
        assert trained["test_accuracy"] < qcl.evaluate(run, shots="none")["test_accuracy"] - 0.1


def test_device_given_after_a_noiseless_training_has_default_shots(command):
    x, y = make_blobs(shape=(2, 2))
    classifier = qcl.QuantumClassifier(layers=1, steps=5, image_size=2).fit(x, y)
    classifier.set_params(device="fake_manila")
    default_logits = classifier.decision_function(x)
    np.testing.assert_array_equal(classifier.set_params(shots=1024).decision_function(x), default_logits)
    assert not np.allclose(classifier.set_params(shots="none").decision_function(x), default_logits)
    command("train --data blobs-0.npz --image-size 2 --layers 1 --steps 5 --out ideal")
    rows = command("noise ideal --device fake_manila --vary scale=1 --vary readout=0.1 --workers 1 --json")["rows"]
    assert [row["shots"] for row in rows] == [1024, 1024]
    assert rows[0]["accuracy"] == command("evaluate ideal --device fake_manila --json")["test_accuracy"]
