"""One gradient of NeuralNetworkClassifier on AmplitudeQNN, against qiskit-machine-learning's parameter shift.

python -m tests.benchmarks.network [--layers 10] [--samples 256] [--peer-samples 1]

The peer runs on Aer's estimator, with each sample's `StatePreparation` bound and transpiled beforehand. It runs every
sample's shifts as circuits of their own, so it is timed on the first samples only. Ours is the gradient that the
classifier hands to its optimiser, with the encoding, the forward pass and the loss.
"""

import itertools

import click
import numpy as np
from qiskit_machine_learning.algorithms import NeuralNetworkClassifier
from scipy.optimize import OptimizeResult

import qiskit_qcl as qcl
from qiskit_qcl.compiled.kernels import get_thread_count
from tests.benchmarks.aer_gradient import QUBITS, create_peer_gradient, time_fastest_call


def time_classifier_gradient(network, states, theta):
    timings, offsets = [], itertools.count(1)

    def time_jacobian(fun, x0, jac, bounds=None):
        # The classifier reuses its forward pass while the weights stay the same.
        timings.append(time_fastest_call(lambda: jac(x0 + 0.1 * next(offsets)), 20)[1])
        return OptimizeResult(x=x0, fun=fun(x0))

    labels = np.resize([-1, 1], len(states))
    NeuralNetworkClassifier(network, optimizer=time_jacobian, initial_point=theta).fit(states, labels)
    return timings[0]


@click.command(help=__doc__)
@click.option("--layers", default=10)
@click.option("--samples", default=256)
@click.option("--peer-samples", default=1)
def main(layers, samples, peer_samples):
    ansatz, rng = qcl.hardware_efficient(QUBITS, layers), np.random.default_rng(0)
    states = rng.random((samples, 2**QUBITS))
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    theta = rng.uniform(-np.pi, np.pi, ansatz.num_parameters)

    network = qcl.AmplitudeQNN(ansatz)
    our_seconds = {size: time_classifier_gradient(network, states[:size], theta) for size in (2, samples)}
    peer_gradient_values, peer_seconds = time_fastest_call(
        create_peer_gradient(ansatz, states[:peer_samples], theta), 1
    )
    np.testing.assert_allclose(network.backward(states[:peer_samples], theta)[1][:, 0], peer_gradient_values, atol=1e-9)

    print(f"hea, {QUBITS} qubits, {ansatz.num_parameters} parameters, threads: {get_thread_count()}\n")
    print("| Gradient | Samples timed | Seconds per sample | Speed-up |\n|---|---|---|---|")
    rows = [
        ("qiskit-machine-learning", peer_samples, peer_seconds),
        *(("AmplitudeQNN", *timing) for timing in our_seconds.items()),
    ]
    for name, count, seconds in rows:
        print(f"| {name} | {count} | {seconds / count:.3g} | {peer_seconds / peer_samples * count / seconds:,.0f}x |")


if __name__ == "__main__":
    main()
