"""A parameter-shift gradient on Aer, against qiskit-machine-learning's on Aer's estimator.

python -m tests.benchmarks.aer_gradient [--layers 10] [--batch 32] [--peer-samples 1]

The peer gets each sample's `StatePreparation` bound and transpiled beforehand. It runs every sample's shifts as
circuits of their own, so it is timed on the first samples only.
"""

import time

import click
import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import StatePreparation
from qiskit_aer.primitives import EstimatorV2
from qiskit_machine_learning.gradients import ParamShiftEstimatorGradient

from qiskit_qcl import hardware_efficient
from qiskit_qcl.compiled.kernels import get_thread_count
from qiskit_qcl.engines.engine import make_engine

QUBITS = 8


def time_fastest_call(function, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def create_peer_gradient(ansatz, states, theta):
    circuits = []
    for state in states:
        circuit = QuantumCircuit(QUBITS)
        circuit.append(StatePreparation(state), circuit.qubits)
        loading = transpile(circuit, basis_gates=["u", "cx"], optimization_level=1, seed_transpiler=0)
        circuits.append(loading.compose(ansatz.circuit))
    rule = ParamShiftEstimatorGradient(EstimatorV2(options={"backend_options": {"method": "statevector"}}))
    count = len(states)
    return lambda: np.real(rule.run(circuits, ansatz.observables * count, [theta] * count).result().gradients)


@click.command(help=__doc__)
@click.option("--layers", default=10)
@click.option("--batch", default=32)
@click.option("--peer-samples", default=1)
def main(layers, batch, peer_samples):
    ansatz, rng = hardware_efficient(QUBITS, layers), np.random.default_rng(0)
    states = rng.random((batch, 2**QUBITS))
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    theta = rng.uniform(-np.pi, np.pi, ansatz.num_parameters)

    engine = make_engine(ansatz, "aer")
    _, single_seconds = time_fastest_call(lambda: engine.jacobian(states[:1], theta), 3)
    our_gradient, batch_seconds = time_fastest_call(lambda: engine.jacobian(states, theta)[:, 0], 3)
    peer_gradient_values, peer_seconds = time_fastest_call(
        create_peer_gradient(ansatz, states[:peer_samples], theta), 1
    )
    np.testing.assert_allclose(our_gradient[:peer_samples], peer_gradient_values, atol=1e-9)

    print(f"hea, {QUBITS} qubits, {ansatz.num_parameters} parameters, threads: {get_thread_count()}\n")
    print("| Gradient | Samples timed | Seconds per sample | Speed-up |\n|---|---|---|---|")
    for name, samples, seconds in [
        ("qiskit-machine-learning", peer_samples, peer_seconds),
        ("qiskit-qcl", 1, single_seconds),
        ("qiskit-qcl", batch, batch_seconds),
    ]:
        print(
            f"| {name} | {samples} | {seconds / samples:.3g} | {peer_seconds / peer_samples * samples / seconds:.0f}x |"
        )


if __name__ == "__main__":
    main()
