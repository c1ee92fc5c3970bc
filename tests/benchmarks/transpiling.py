"""Gate counts beside Qiskit's own transpiler, and the estimated signal beside the exactly simulated one."""

import time

import numpy as np
from qiskit import transpile

from qiskit_qcl.data.sources import load
from qiskit_qcl.encoding.amplitudes import Encoder
from qiskit_qcl.encoding.loaders import make_loader
from qiskit_qcl.engines.engine import make_engine
from qiskit_qcl.hardware.cost import estimate_signal
from qiskit_qcl.hardware.devices import load_device
from qiskit_qcl.hardware.experiment import build_experiments
from qiskit_qcl.hardware.transpilation import transpile_experiment
from tests.small import BUILDERS

CASES = [
    ("hea", 6, "line", "shallow"),
    ("qcnn", 1, "line", "shallow"),
    ("generic", 6, "line", "shallow"),
    ("reqnn-xx", 6, "line", "shallow"),
    ("hea", 10, "ring", "exact"),
]
DEVICES = ["fake_sherbrooke", "fake_fez", "fake_nighthawk"]


def train_parameters(ansatz, states, signs):
    """Gradient ascent on the margin of the first observable."""
    engine = make_engine(ansatz)
    theta = np.random.default_rng(0).uniform(-np.pi, np.pi, ansatz.num_parameters)
    weights = np.outer(signs, np.eye(len(ansatz.observables))[0])
    for _ in range(200):
        gradient = engine.gradient(states, theta, weights)
        theta += 0.2 * gradient / np.linalg.norm(gradient)
    return theta


def format_counts(circuit):
    pulses = sum(circuit.count_ops().get(name, 0) for name in ("sx", "x"))
    return f"{circuit.num_nonlocal_gates()} / {pulses}"


def main():
    data = load("mnist-5k:2,8", train_size=128, test_size=24)
    train, test = (Encoder((16, 16), order="line")(part.x) for part in (data.train, data.test))
    print("| Circuit | Device | Ours | Qiskit | Estimated signal | Simulated signal | CPU seconds to transpile |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for model, layers, topology, loader_name in CASES:
        ansatz, loader = BUILDERS[model](8, layers, topology=topology), make_loader(loader_name, 8)
        theta = train_parameters(ansatz, train, np.where(data.train.y == data.train.y[0], 1.0, -1.0))
        ideal = make_engine(ansatz).expectations(loader.prepared(test), theta)
        [logical] = build_experiments(ansatz, loader, prune=True)
        for device in map(load_device, DEVICES):
            start = time.process_time()
            ours = transpile_experiment(logical, device)
            seconds = time.process_time() - start
            qiskit_circuit = transpile(logical.circuit, target=device.target, optimization_level=3, seed_transpiler=0)
            noisy = make_engine(ansatz, device=device.name, loader=loader_name).expectations(test, theta)
            print(
                f"| `{model}`, {layers} on a {topology}, {loader_name} | {device.name} | {format_counts(ours.circuit)} "
                f"| {format_counts(qiskit_circuit)} | {estimate_signal(ours, device).signal:.2f} "
                f"| {np.vdot(noisy, ideal) / np.vdot(ideal, ideal):.2f} | {seconds:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
