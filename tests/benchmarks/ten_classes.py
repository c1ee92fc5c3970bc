"""Ten-class test accuracy over seeds 0 to 4: the linear readout with its controls, and small training sets.

python -m tests.benchmarks.ten_classes [mnist] [cifar10] [sizes]     (needs both sets in QCL_DATA_DIR)
"""

import sys
import time
import warnings
from itertools import product

import numpy as np
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import qiskit_qcl as qcl
from qiskit_qcl.data.sources import load
from tests.benchmarks.timing import print_table

SEEDS, SIZES = range(5), (100, 500, 2500, 12_500)
QUIET = {"precision": "single", "curve_points": 0}
# Chosen on validation data, with seed 10.
BEST = {
    "mnist": {"model": "hea", "image_size": 32, "layers": 60, "steps": 5000,
              "learning_rate": 0.006, "logit_scale": 50, "start_spread": 0.3},
    "cifar10": {"model": "reqnn-xx", "layers": 100, "steps": 5000, "learning_rate": 0.003, "logit_scale": 200},
}  # fmt: skip


def format_mean_and_deviation(accuracies):
    return f"{np.mean(accuracies):.3f} ± {np.std(accuracies, ddof=1):.3f}"


def score_regression(splits, features, strengths):
    """Test accuracy of logistic regression on standardised features, with its penalty chosen on validation data."""
    train, validation, test = (np.asarray(features(part.x), np.float32) for part in splits)
    mean, deviation = train.mean(axis=0), train.std()
    train, validation, test = ((part - mean) / deviation for part in (train, validation, test))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fits = [LogisticRegression(C=strength, max_iter=200).fit(train, splits[0].y) for strength in strengths]
    return max(fits, key=lambda fit: fit.score(validation, splits[1].y)).score(test, splits[2].y)


def train_one_seed(data, seed):
    start = time.process_time()
    run = qcl.train(data, readout="linear", batch_size=64, seed=seed, **BEST[data], **QUIET)
    seconds, model, task = time.process_time() - start, run.model(), run.tasks[0]

    def compute_untrained_features(x):
        return model.outputs(model.cache(x, task.encoder), model.starting_point(), run.heads.head(0, 0)).expectations

    control = score_regression((task.train, task.validation, task.test), compute_untrained_features, (1, 100))
    print(f"{data}, seed {seed}: {run.results()['test_accuracy']}, untrained {control}", file=sys.stderr, flush=True)
    return run.results(), control, seconds


def score_pixel_baseline(data):
    dataset = load(data)
    return score_regression(
        (dataset.train, dataset.validation, dataset.test), lambda x: x.reshape(len(x), -1), (0.001, 0.01, 0.1)
    )


def build_best_row(data):
    *seeds, pixels = Parallel(-1)(
        [*(delayed(train_one_seed)(data, seed) for seed in SEEDS), delayed(score_pixel_baseline)(data)]
    )
    results, controls, seconds = zip(*seeds, strict=True)
    counts = (results[0][name] for name in ("qubits", "parameters", "classical_parameters"))
    trained = format_mean_and_deviation([result["test_accuracy"] for result in results])
    return (
        data,
        BEST[data]["model"],
        *counts,
        trained,
        format_mean_and_deviation(controls),
        f"{pixels:.3f}",
        f"{np.mean(seconds):.0f}",
    )


def score_original_and_mirrored(model, size, seed):
    sizes = {"train_size": size, "validation_size": 0, "test_size": 2000}
    run = qcl.train("cifar10", model=model, image_size=16, layers=25, seed=seed, **sizes, **QUIET)
    test = run.tasks[0].test
    mirrored = qcl.predict(run, test.x[:, :, ::-1]).probabilities.argmax(axis=1)
    return run.results()["test_accuracy"], np.mean(mirrored == test.y)


def build_size_row(size):
    accuracies = Parallel(-1)(
        delayed(score_original_and_mirrored)(m, size, s) for m, s in product(("reqnn-xx", "generic"), SEEDS)
    )
    return size, *map(
        format_mean_and_deviation, np.reshape(accuracies, (2, len(SEEDS), 2)).transpose(0, 2, 1).reshape(4, -1)
    )


if __name__ == "__main__":
    selected_sections = sys.argv[1:] or [*BEST, "sizes"]
    header = ["Data", "Model", "Qubits", "Angles", "Classical", "Trained", "Untrained", "Pixels", "Core-seconds"]
    print_table(header, (build_best_row(data) for data in BEST if data in selected_sections))
    if "sizes" in selected_sections:
        print_table(["Training images", "`reqnn-xx`", "Mirrored", "`generic`", "Mirrored"], map(build_size_row, SIZES))
