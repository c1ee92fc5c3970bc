"""Packed circuits and wide models: their figures in docs/accuracy.md.

python -m tests.benchmarks.whole_chip packing|device|baselines|noiseless|step [SEED ...]
"""

import sys
import time

import numpy as np
from sklearn.linear_model import LogisticRegression

import qiskit_qcl as qcl
from qiskit_qcl.runs.evaluation import compute_signal_retained
from qiskit_qcl.training.loop import Loss, run_optimizer

FEZ = {"device": "fake_fez"}


def time_training(data, **settings):
    started = time.perf_counter()
    return qcl.train(data, **settings), time.perf_counter() - started


def benchmark_packing(seed):
    """Compare the variance per execution of packed copies with that of a single copy, at equal signal."""
    run = qcl.train("mnist-5k:2,8", seed=seed, **FEZ)
    task, outputs_by_copy_count = run.tasks[0], {}
    for copies in (1, 99):
        model = run.model(copies=copies, shots=14 * 10**5, max_qpu_seconds=1e9)
        outputs = model.outputs(model.cache(task.test.x, task.encoder), run.parameters, run.heads.head(0, 0))
        outputs_by_copy_count[copies] = outputs, outputs.variances.mean() * model.spending()["executions"]
    (single, single_variance), (packed, packed_variance) = outputs_by_copy_count.values()
    slope = compute_signal_retained(packed.expectations, single.expectations)
    return {"copies": len(packed.by_copy), "slope": slope, "times fewer": single_variance / packed_variance * slope**2}


def benchmark_device(seed):
    run, seconds = time_training("mnist", seed=seed, **FEZ)
    task, model = run.tasks[0], run.model(shots="adaptive:500")
    adaptive = model.outputs(model.cache(task.test.x, task.encoder), run.parameters, run.heads.head(0, 0))
    fixed = qcl.train("mnist", readout="fixed", shots=4096, validation_size=0, seed=seed, **FEZ)
    return {
        "seconds": seconds,
        "1024 shots": run.results()["test_accuracy"],
        "adaptive:500": adaptive.compute_accuracy(task.test.y),
        "mean shots": adaptive.shots.mean(),
        "fixed readout, 4096": fixed.results()["test_accuracy"],
    }


def benchmark_baselines(seed):
    untrained = qcl.train("mnist", steps=0, start_spread=1.0, test_size=10, validation_size=0, seed=seed, **FEZ)
    task, head = qcl.train("mnist", steps=0, image_size=8, crop=True, seed=seed).tasks[0], untrained.heads.head(0, 0)
    encode, angles = untrained.tasks[0].encoder, untrained.results()["parameters"]
    model, parameters = untrained.model_under(untrained.settings, None, None), untrained.parameters.copy()
    cache = model.cache(task.train.x, encode, 5000)
    cache.keep()

    def mask_circuit_gradient(parameters, gradient, step):
        return gradient * (np.arange(len(gradient)) >= angles)

    settings, moments = untrained.settings.replace(steps=5000), np.zeros((2, len(parameters)))
    list(
        run_optimizer(Loss(model, cache, task.train.y, head, [0]), mask_circuit_gradient, parameters, moments, settings)
    )
    tester = model.evaluation_model
    frozen = tester.outputs(tester.cache(task.test.x, encode), parameters, head).compute_accuracy(task.test.y)

    # One circuit has all the copies to itself, and so 18 times the shots for the same QPU time.
    wide_model_settings = {"image_size": 8, "crop": True, "steps": 1500, "batch_size": 64, "learning_rate": 0.03}
    single_circuit_run = qcl.train(
        "mnist",
        circuits=1,
        logit_scale=10,
        train_size=10_000,
        validation_size=0,
        seed=seed,
        **wide_model_settings,
        **FEZ,
    )

    pixels = {split: encode(getattr(task, split).x) for split in ("train", "validation", "test")}
    fits = [LogisticRegression(C=c, max_iter=300).fit(pixels["train"], task.train.y) for c in (10, 1000)]
    linear = max(fits, key=lambda fit: fit.score(pixels["validation"], task.validation.y))
    return {
        "untrained circuits": frozen,
        "one circuit": single_circuit_run.results()["test_accuracy"],
        "one circuit, 18 x 1024": qcl.evaluate(single_circuit_run, shots=18 * 1024)["test_accuracy"],
        "logistic regression": linear.score(pixels["test"], task.test.y),
    }


def benchmark_noiseless(seed):
    digits, digits_seconds = time_training("mnist", circuits=32, image_size=8, crop=True, seed=seed)
    photos, photos_seconds = time_training(
        "cifar10", model="reqnn-xx", circuits=40, image_size=8, steps=2500, seed=seed
    )
    x = photos.tasks[0].test.x[:1000]
    mirrored = np.abs(qcl.predict(photos, x).probabilities - qcl.predict(photos, x[:, :, ::-1]).probabilities).max()
    return {
        "MNIST": digits.results()["test_accuracy"],
        "MNIST seconds": digits_seconds,
        "CIFAR-10": photos.results()["test_accuracy"],
        "CIFAR-10 seconds": photos_seconds,
        "CIFAR-10 validation": photos.results()["validation_accuracy"],
        "mirror gap": mirrored,
    }


def benchmark_step(seed):
    """Time a step with shots against one without, and compare two gradient methods at 32 shots on a small case."""
    metrics = {}
    for name, shape in {"hea": {}, "wide": {"circuits": 16, "image_size": 8, "layers": 4}}.items():
        seconds = {}
        for shots in 3 * ("none", 1024):
            run = qcl.train("mnist-5k", steps=0, shots=shots, seed=seed, test_size=10, validation_size=0, **shape)
            model, task = run.model_under(run.settings, None, None), run.tasks[0]
            cache = model.cache(task.train.x, task.encoder, 1000)
            cache.keep()
            loss, started = Loss(model, cache, task.train.y, run.heads.head(0, 0), [0]), time.perf_counter()
            for number in range(100):
                loss(run.parameters, number)
            seconds[shots] = min(seconds.get(shots, np.inf), time.perf_counter() - started)
        metrics[f"{name} step ratio"] = seconds[1024] / seconds["none"]
    small = {"image_size": 4, "layers": 4, "steps": 200, "seed": seed, "curve_points": 0}
    for name, rule in {
        "plain": {},
        "adjoint": {"shots": 32},
        "shift": {"shots": 32, "gradient": "parameter-shift"},
    }.items():
        run = qcl.train("mnist:2,8", **small, **rule)
        metrics[name] = qcl.evaluate(run, shots=32)["test_accuracy"]
    return metrics


if __name__ == "__main__":
    part, *seeds = sys.argv[1:]
    rows = []
    for seed in map(int, seeds or range(3)):
        rows.append(globals()[f"benchmark_{part}"](seed))
        print(seed, {name: f"{value:.4g}" for name, value in rows[-1].items()}, flush=True)
    print("mean", {name: f"{np.mean([row[name] for row in rows]):.4g}" for name in rows[0]})
