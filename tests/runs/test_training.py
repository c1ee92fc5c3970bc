import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import qiskit_qcl as qcl
from qiskit_qcl.compiled import kernels
from qiskit_qcl.runs.samples import select_test_tasks
from qiskit_qcl.runs.training import Training, build_request
from tests.small import QUICK, make_blob_dataset, make_blobs, select_applicable_settings, write_blob_archive

pytestmark = pytest.mark.usefixtures("blank_plots")

SHORT_TRAINING = QUICK | {
    "steps": 3,
    "layers": 1,
    "batch_size": 4,
    "fisher_samples": 4,
    "lambda_": 5,
    "curve_points": 0,
}


@pytest.mark.parametrize(
    "settings",
    [{"strategy": "ewc", "lambda_": "auto"}, {"strategy": "sketch", "model": "reqnn"}, {"shots": 50, "layers": 1}],
    ids=str,
)
def test_training_result_is_independent_of_thread_count(settings, monkeypatch):
    monkeypatch.setattr(kernels, "_MIN_SECONDS_PER_THREAD", 1e-9)
    tasks, outcomes = [make_blob_dataset(seed, shape=(8, 8)) for seed in range(2)], []
    for threads in (1, 3):
        monkeypatch.setenv("NUMBA_NUM_THREADS", str(threads))
        with threadpool_limits(threads):
            run = qcl.train_continual(
                tasks,
                **select_applicable_settings(
                    SHORT_TRAINING | {"image_size": 8, "batch_size": 24, "layers": 3} | settings,
                    settings.get("strategy", "ewc"),
                ),
            )
        outcomes.append((run.parameters.tolist(), run.results()))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("noise", [None, "depolarizing=0.01,readout=0.02"])
@pytest.mark.parametrize("workflow", ["continual", "equivariant"])
def test_training_on_aer_matches_the_exact_backend(workflow, noise):
    # Adam would amplify rounding errors to full-size steps wherever the true gradient is zero.
    settings = SHORT_TRAINING | {"optimizer": "nesterov", "learning_rate": 0.01, "noise": noise, "steps": 2}

    def train_on_engine(**engine):
        if workflow == "continual":
            tasks = [make_blob_dataset(seed, per_class=5) for seed in range(2)]
            return qcl.train_continual(tasks, **settings | {"image_size": 2} | engine)
        data = make_blob_dataset(classes=3, shape=(2, 2, 3), per_class=4)
        return qcl.train(data, **select_applicable_settings(settings) | {"model": "reqnn", "image_size": 2} | engine)

    aer, exact = train_on_engine(backend="aer"), train_on_engine()
    np.testing.assert_allclose(aer.parameters, exact.parameters, atol=1e-9)
    assert aer.state.accuracies == exact.state.accuracies
    assert aer.results()["circuit_evaluations"] > 10 * exact.results()["circuit_evaluations"]
    assert noise is None or np.abs(aer.parameters - train_on_engine(noise=None).parameters).max() > 1e-5


def test_fine_tuning_starts_from_the_stored_run(tmp_path):
    first = qcl.train(write_blob_archive(tmp_path), out=tmp_path / "run", **QUICK)
    unchanged = qcl.train(start=tmp_path / "run", steps=0, noise="depolarizing=0.01")
    np.testing.assert_array_equal(unchanged.parameters, first.parameters)
    assert (unchanged.settings.layers, unchanged.tasks[0].fingerprint) == (3, first.tasks[0].fingerprint)
    assert qcl.train(make_blob_dataset(1), start=first, steps=60).results()["test_accuracy"] == 1
    with pytest.raises(qcl.UsageError, match="layers 3, which cannot change to 4"):
        qcl.train(start=first, layers=4)
    for resplit in ({"seed": 1}, {"test_size": 40}):
        with pytest.raises(qcl.UsageError, match="ones that the stored run trained on"):
            qcl.train(start=tmp_path / "run", **resplit)
    assert len(qcl.train(start=tmp_path / "run", test_size=4, steps=0).tasks[0].test) == 4
    with pytest.raises(qcl.UsageError, match="tells 2 classes apart"):
        qcl.train(make_blob_dataset(classes=3), start=first)


@pytest.mark.parametrize(
    ("second", "settings", "message"),
    [
        ({"shape": (8,)}, {"image_size": None}, "takes 8 qubits, but blobs 1 takes 3"),
        ({"classes": 5}, {}, "need 5 observables, but hea on 4 qubits has 4"),
        ({"classes": 3}, {"link": "born"}, "born link"),
        ({}, {"heads": "class-incremental"}, "distinct labels"),
        ({"shape": (16,), "complex_states": True}, {"model": "mlp"}, "states of blobs 1 are complex"),
        ({}, {"stpes": 1}, "did you mean steps"),
        ({}, {"steps": 2.5}, "steps must be a whole number"),
        ({}, {"lambda_": -1}, "lambda must be 0 or more"),
        ({}, {"strategy": "custom"}, "strategy must be one of"),
        ({}, {"noise": "fog=1"}, "unknown noise"),
        ({}, {"backend": "aer", "gradient": "adjoint"}, "adjoint gradients need"),
    ],
)
def test_train_continual_invalid_request_is_rejected_before_training(second, settings, message, tmp_path):
    with pytest.raises(qcl.UsageError, match=message):
        qcl.train_continual(
            [make_blob_dataset(0), make_blob_dataset(1, **second)], out=tmp_path / "run", **SHORT_TRAINING | settings
        )
    assert not (tmp_path / "run").exists()


@pytest.mark.draws_plots
def test_compare_matches_single_runs_and_writes_a_plot(tmp_path):
    tasks = [make_blob_dataset(0), make_blob_dataset(1)]
    comparison = qcl.compare(
        tasks, ["replay", "none"], seeds=2, seed=4, out=tmp_path, **select_applicable_settings(SHORT_TRAINING)
    )
    singles = [
        qcl.train_continual(tasks, strategy="replay", seed=seed, **select_applicable_settings(SHORT_TRAINING)).results()
        for seed in (4, 5)
    ]
    averages, row = [single["average_accuracy"] for single in singles], comparison.to_frame().loc["replay"]
    assert (row.average_accuracy, row.average_accuracy_spread) == (np.mean(averages), np.std(averages, ddof=1))
    assert qcl.load_run(tmp_path).results() == singles[0]
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")
    qcl.train(tasks[0], out=tmp_path, overwrite=True, **select_applicable_settings(SHORT_TRAINING))
    assert not list(tmp_path.glob("comparison*"))


def test_evaluate_reproduces_accuracy_and_measures_retained_signal():
    run = qcl.train(make_blob_dataset(spread=0.8), **QUICK)
    assert qcl.evaluate(run)["test_accuracy"] == run.results()["test_accuracy"] < 1
    assert "signal_retained" not in qcl.evaluate(run)
    for mitigate in (False, True):
        assert qcl.evaluate(run, noise="readout=0.1", mitigate_readout=mitigate)["signal_retained"] == pytest.approx(
            0.8
        )


def test_evaluate_larger_test_size_excludes_training_samples(tmp_path):
    sizes = {"train_size": 20, "test_size": 10}
    run = qcl.train_continual([write_blob_archive(tmp_path)], **SHORT_TRAINING | sizes)
    assert [qcl.evaluate(run, test_size=size)["test_size"] for size in (4, 40)] == [4, 40]
    with pytest.raises(qcl.UsageError, match="70 are not to be had"):
        qcl.evaluate(run, test_size=70)
    reseeded = qcl.train_continual([write_blob_archive(tmp_path, 1)], start=run, seed=1)
    test_samples, trained = select_test_tasks(reseeded, 40)[0].test.x, run.tasks[0].train.x
    assert len(test_samples) == 40 and not (test_samples[:, None] == trained).all(axis=(2, 3)).any()


def test_predict_accepts_one_or_many_images_for_the_named_task():
    run, (x, y) = (
        qcl.train_continual([make_blob_dataset(0), make_blob_dataset(1, first_label=5)], strategy="joint", **QUICK),
        make_blobs(0),
    )
    frame = qcl.predict(run, x, task="blobs 0").to_frame()
    assert frame.columns.tolist() == ["label", "p(0)", "p(1)"]
    assert frame.label.tolist() == y.astype(str).tolist()
    assert qcl.predict(run, x[0], task=2).records()[0]["probabilities"] == pytest.approx(
        {"5": frame["p(0)"].iloc[0], "6": frame["p(1)"].iloc[0]}
    )
    with pytest.raises(qcl.UsageError, match=r"1 \(blobs 0\), 2 \(blobs 1\)"):
        qcl.predict(run, x)


def test_fine_tuning_on_ibm_defaults_to_a_small_learning_rate():
    start, ibm_options = qcl.train(make_blob_dataset(), **QUICK), {"backend": "ibm", "device": "ibm_manila"}
    for options, rate in ({}, 0.05), (ibm_options, 0.005), (ibm_options | {"learning_rate": 0.03}, 0.03):
        assert (
            Training(
                build_request([make_blob_dataset()], options, continual=False, start=start)
            ).run.settings.learning_rate
            == rate
        )
