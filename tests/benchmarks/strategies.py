"""EWC's default lambdas against a grid of fixed ones: final average test accuracy over seeds 0 to 4.

python -m tests.benchmarks.strategies [demo] [designed] [unseen]     (the last needs CIFAR-10)
"""

import sys
from functools import lru_cache

import numpy as np

import qiskit_qcl as qcl
from qiskit_qcl.data.sources import load
from tests.benchmarks.timing import print_table

SEQUENCES = {
    "designed": {
        "Digits 2/8, 1/4, 0/9": ["mnist-5k:2,8", "mnist-5k:1,4", "mnist-5k:0,9"],
        "Five pairs, 0/1 to 8/9": [f"mnist-5k:{digit},{digit + 1}" for digit in range(0, 10, 2)],
        "0/9, then permuted": ["mnist-5k:0,9", "permuted-mnist-5k:0,9"],
        "TOF, 0/9, SPT": ["tof", "mnist-5k:0,9", "spt"],
        "3/5, 4/9, permuted 7/2": ["mnist-5k:3,5", "mnist-5k:4,9", "permuted-mnist-5k:7,2"],
    },
    "unseen": {
        "Plane/frog, car/deer, 3/7": ["cifar10:0,6", "cifar10:1,4", "mnist-5k:3,7"],
        "6/8, 3/9, 5/7, 0/2": ["mnist-5k:6,8", "mnist-5k:3,9", "mnist-5k:5,7", "mnist-5k:0,2"],
        "3/8 under three permutations": [f"permuted-mnist-5k@{number}:3,8" for number in (1, 2, 3)],
        "SPT, 4/7, permuted 1/8": ["spt", "mnist-5k:4,7", "permuted-mnist-5k@5:1,8"],
    },
}
LAMBDAS = (3, 10, 30, 100, 300)
SIZES = {"train_size": 700, "validation_size": 100, "test_size": 200}
load_cached = lru_cache(32)(load)


def train_over_seeds(tasks, **settings):
    grey = any(task.startswith("cifar10") for task in tasks)
    data = [[load_cached(task, seed=seed, **SIZES) for task in tasks] for seed in range(5)]
    runs = [
        qcl.train_continual(seed_tasks, seed=seed, grey=grey, curve_points=0, **settings)
        for seed, seed_tasks in enumerate(data)
    ]
    return np.array([run.results()["average_accuracy"] for run in runs])


def build_lambda_row(name, tasks):
    *grid, default = (train_over_seeds(tasks, lambda_=value).mean() for value in (*LAMBDAS, None))
    return name, *(f"{accuracy:.3f}" for accuracy in (*grid, default)), f"{100 * (default - max(grid)):+.1f}"


def build_demo_row(**settings):
    accuracies = train_over_seeds(SEQUENCES["designed"]["Digits 2/8, 1/4, 0/9"], **settings)
    return str(settings), f"{accuracies.mean():.3f} ± {accuracies.std(ddof=1):.3f}"


if __name__ == "__main__":
    for part in sys.argv[1:] or ["demo", *SEQUENCES]:
        if part == "demo":
            print_table(
                ["Settings", "`make demo`"],
                [build_demo_row(), build_demo_row(lambda_="auto"), build_demo_row(strategy="none")],
            )
        else:
            rows = [build_lambda_row(name, tasks) for name, tasks in SEQUENCES[part].items()]
            print_table(["Tasks", *map(str, LAMBDAS), "Default", "Points from the best"], rows)
