"""Training under FakeFez's noise with the hardware defaults.
Figures are over five seeds, and each starts with nothing fitted.

python -m tests.benchmarks.hardware [hea] [paper] [continual] [equivariant]
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import qiskit_qcl as qcl
from qiskit_qcl.encoding import fit_cache
from qiskit_qcl.hardware.devices import load_device
from qiskit_qcl.hardware.experiment import build_experiments
from qiskit_qcl.hardware.transpilation import count_two_qubit_gates, transpile_experiment
from qiskit_qcl.runs.evaluation import compute_signal_retained
from tests.benchmarks.timing import print_table

DEVICE, SHOTS = "fake_fez", 1024
CASES = {
    "hea": ("`hea`, digits 2/8", partial(qcl.train, "mnist-5k:2,8", device=DEVICE), "shallow"),
    "paper": ("The paper's circuit, trained without noise", partial(qcl.train, "mnist-5k:2,8"), "exact"),
    "continual": ("`hea`, three tasks under EWC", partial(qcl.train_continual, device=DEVICE), "shallow"),
    "equivariant": ("`reqnn`, digits 0/1", partial(qcl.train, "mnist-5k:0,1", model="reqnn", device=DEVICE), "shallow"),
}


def measure_case(name, seed):
    _, training, loader = CASES[name]
    fit_cache._in_memory.clear()
    with tempfile.TemporaryDirectory() as empty, patch.object(fit_cache, "get_cache_directory", lambda: Path(empty)):
        start = time.perf_counter()
        run = training(seed=seed)
    seconds = time.perf_counter() - start
    model, device = run.model(device="none", loader=loader), load_device(DEVICE)
    (logical,) = build_experiments(run.ansatz, model.engine.loader(False), prune=True)
    experiment = transpile_experiment(logical, device)
    states = np.concatenate([task.encoder(task.test.x) for task in run.tasks])
    labels = np.concatenate([task.test.y for task in run.tasks])
    ideal = model.engine.expectations(states, run.parameters)
    noisy = run.model(device=DEVICE, loader=loader, shots=SHOTS).engine.expectations(states, run.parameters)
    hits = [model.readout.logits(v, None, run.heads.head(0, 0)).argmax(axis=1) == labels for v in (ideal, noisy)]
    metrics = compute_signal_retained(noisy, ideal), np.mean(hits[0]), np.mean(hits[1])
    return run.num_qubits, count_two_qubit_gates(experiment), *metrics, seconds


def build_row(name):
    qubits, gates, *metrics, seconds = np.transpose([measure_case(name, seed) for seed in range(5)])
    summaries = (f"{values.mean():.3f} ± {values.std(ddof=1):.3f}" for values in metrics)
    return CASES[name][0], int(qubits[0]), int(gates[0]), *summaries, f"{seconds.mean():.0f} s"


if __name__ == "__main__":
    header = ["Model", "Qubits", "Two-qubit gates", "Signal", "Accuracy, no noise", "With noise and shots", "Training"]
    print_table(header, map(build_row, sys.argv[1:] or CASES))
