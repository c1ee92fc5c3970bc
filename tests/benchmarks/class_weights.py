"""The defaults on 900 fours and 100 nines of MNIST, tested on all of its test split's, over five seeds."""

import numpy as np

import qiskit_qcl as qcl
from qiskit_qcl.data.sources import load
from tests.benchmarks.timing import print_table


def compute_metrics(data, class_weight, seed):
    rng = np.random.default_rng(seed)
    rows = [rng.choice(np.flatnonzero(data.train.y == k), size, replace=False) for k, size in enumerate((900, 100))]
    imbalanced = data.with_splits([data.train.take(np.concatenate(rows)), data.validation, data.test])
    results = qcl.train(imbalanced, class_weight=class_weight, seed=seed).results()
    return results["recall"][1], results["balanced_accuracy"]


def build_row(data, class_weight):
    metrics = np.transpose([compute_metrics(data, class_weight, seed) for seed in range(5)])
    return class_weight, *(f"{values.mean():.3f} ± {values.std(ddof=1):.3f}" for values in metrics)


if __name__ == "__main__":
    digits = load("mnist:4,9", validation_size=0)
    print_table(
        ["Class weight", "Recall of nines", "Balanced accuracy"], [build_row(digits, w) for w in ("none", "balanced")]
    )
