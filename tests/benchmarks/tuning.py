"""The search behind the tuned settings of Figures 4 and 5: the same grid for every model, on validation data.

python -m tests.benchmarks.tuning     (needs mnist.npz and cifar10.npz in QCL_DATA_DIR)
"""

from itertools import product

from joblib import Parallel, delayed

import qiskit_qcl as qcl
from tests.benchmarks.timing import print_table

GRID = [*product((10, 30, 100), (0.003, 0.01, 0.03)), (30, 0.1), (100, 0.1)]
# A seed that the figures do not use.
SHARED = {"layers": 50, "steps": 1562, "train_size": 20_000, "test_size": 0, "precision": "single", "seed": 10}


def compute_validation_accuracy(data, model, scale, rate):
    run = qcl.train(data, model=model, logit_scale=scale, learning_rate=rate, curve_points=0, **SHARED)
    return run.results()["validation_accuracy"]


def build_row(data, model):
    accuracies = Parallel(-1)(delayed(compute_validation_accuracy)(data, model, *point) for point in GRID)
    return data, model, *(f"**{value:.3f}**" if value == max(accuracies) else f"{value:.3f}" for value in accuracies)


if __name__ == "__main__":
    header = ["Data", "Model", *(f"{scale}, {rate}" for scale, rate in GRID)]
    print_table(header, (build_row(*case) for case in product(("mnist", "cifar10"), ("reqnn", "hybrid", "generic"))))
