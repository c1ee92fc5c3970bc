"""One noisy training step, against parameter shift on Aer and against other density-matrix simulators.

python -m tests.benchmarks.noisy_step [--layers 10] [--peer tensorcircuit]...

The step gives the mean squared error of `hea` on 32 states, set exactly, and its gradient. The others simulate
each sample by itself, so they are timed on a part of the batch and scaled up; Aer also on a part of the shifts.
Compilation is left out, and each result is checked against ours.
"""

import click
import numpy as np
from qiskit_aer.noise import NoiseModel, depolarizing_error

from qiskit_qcl import hardware_efficient
from qiskit_qcl.compiled.kernels import get_thread_count
from qiskit_qcl.engines.backends.base import Workload
from qiskit_qcl.engines.engine import make_engine
from tests.benchmarks import noisy_step_peers
from tests.benchmarks.aer_gradient import time_fastest_call
from tests.benchmarks.peer_process import describe_ansatz, time_in_process

QUBITS, BATCH, RATE, AER_ANGLES = 8, 32, 0.005, 32
# Name, the numbers of samples to try, and runs after the first, which compiles under JAX.
PEERS = {
    "tensorcircuit": ("TensorCircuit-NG, DMCircuit", (1, 4), 2),
    "pennylane": ("PennyLane, default.mixed", (1, 4), 2),
    "mindquantum": ("MindQuantum, mqmatrix", (1,), 1),
}


def time_aer_step(ansatz, model, states, theta, jacobian):
    estimator, angles = (
        make_engine(ansatz, "aer", noise_model=model).estimator(Workload(1)),
        min(AER_ANGLES, len(theta)),
    )
    shifted = estimator.trained_angles[:angles]
    shifts = np.pi / 2 * np.eye(estimator.angles.num_angles)[shifted]
    rows = estimator.angles(theta) + np.concatenate([shifts, -shifts])
    (values, _), seconds = time_fastest_call(lambda: estimator.sweep(states, rows), 2)
    up, down = values[0].reshape(2, -1)
    np.testing.assert_allclose((up - down) / 2, jacobian[0, estimator.angles.columns[: len(shifted)]], atol=1e-9)
    needed = 2 * len(estimator.trained_angles) + 1
    return f"{len(rows)} of {needed} sets of angles", seconds * needed / len(rows)


def time_peer_step(peer, ansatz, states, theta, values, jacobian):
    create_step, (_, counts, runs) = getattr(noisy_step_peers, f"create_{peer}_step"), PEERS[peer]
    peer_arguments = describe_ansatz(ansatz), RATE
    timings = []
    for count in counts:
        peer_results, seconds = time_in_process(create_step, peer_arguments, (states[:count], theta), (2.0, runs))
        np.testing.assert_allclose(peer_results[0], values[:count], atol=1e-8)
        np.testing.assert_allclose(peer_results[1], jacobian[:count], atol=1e-8)
        timings.append((f"{count} of {BATCH} samples", seconds * BATCH / count))
    return min(timings, key=lambda timing: timing[1])


@click.command(help=__doc__)
@click.option("--layers", default=10)
@click.option("--peer", "peers", type=click.Choice(list(PEERS)), multiple=True, default=list(PEERS))
def main(layers, peers):
    ansatz, rng = hardware_efficient(QUBITS, layers), np.random.default_rng(0)
    states = rng.random((BATCH, 2**QUBITS))
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    theta, labels = rng.uniform(-np.pi, np.pi, ansatz.num_parameters), rng.choice([-1, 1], (BATCH, 1))
    model, error = NoiseModel(), depolarizing_error(RATE, 1)
    model.add_all_qubit_quantum_error(error.tensor(error), "cx")
    engine = make_engine(ansatz, noise_model=model)

    def step():
        (evaluation,) = engine.evaluations(states, theta)
        return evaluation.values, evaluation.gradient(2 * (evaluation.values - labels) / BATCH)

    (values, gradient), ours = time_fastest_call(step, 30)
    jacobian = engine.jacobian(states, theta)[:, 0]
    np.testing.assert_allclose(gradient, 2 * (values - labels)[:, 0] @ jacobian / BATCH, atol=1e-12)

    def print_row(name, timed_portion, seconds):
        print(f"| {name} | {timed_portion} | {seconds:.3g} | {seconds / ours:,.0f}x |", flush=True)

    print(f"hea, {QUBITS} qubits, {ansatz.num_parameters} parameters, batch {BATCH}, threads: {get_thread_count()}\n")
    print("| Simulator | Timed on | Seconds per step | Against qiskit-qcl |\n|---|---|---|---|")
    print_row("qiskit-qcl, exact", "the whole step", ours)
    print_row(
        "Parameter shift on Aer, in the Heisenberg picture", *time_aer_step(ansatz, model, states, theta, jacobian)
    )
    for peer in peers:
        print_row(PEERS[peer][0], *time_peer_step(peer, ansatz, states, theta, values[:, 0], jacobian))


if __name__ == "__main__":
    main()
