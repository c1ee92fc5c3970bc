"""One training step of a circuit with inputs, at batch 32 in float64, against other simulators.

python -m tests.benchmarks.feature_maps [4] [8] [12] [16]

We get the circuits as Qiskit builds them. The simulators get each CX-P-CX as one Rzz, and their angles from vectorised
NumPy. Everyone simulates the feature map in every step. Peers are timed and credited as in `step`.
"""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from qiskit.circuit.library import real_amplitudes, zz_feature_map

import qiskit_qcl as qcl
from qiskit_qcl.circuits.feature_maps import build_reuploading_circuit
from qiskit_qcl.compiled.kernels import get_thread_count
from tests.benchmarks.feature_map_peers import (
    LAYERS,
    ZZ,
    Reuploading,
    create_lightning_core_step,
    create_lightning_step,
    create_tensorcircuit_step,
)
from tests.benchmarks.peer_process import time_in_process
from tests.benchmarks.timing import measure_best_time, print_table

BATCH = 32


def create_zz(n):
    """Return the ansatz, and the same circuit as the peers take it."""
    feature_map, body = zz_feature_map(n), real_amplitudes(n)
    return qcl.Ansatz(feature_map.compose(body), "Z" * n, feature_map.parameters), ZZ(n, list_gates(body))


def create_reuploading(n):
    circuit, x = build_reuploading_circuit(qcl.hardware_efficient(n, 1).circuit, n, LAYERS)
    return qcl.Ansatz(circuit, "Z" * n, x), Reuploading(n, list_gates(circuit))


def list_gates(circuit):
    def get_weight_index(angle):
        return next(each.index for each in angle.parameters if not each.name.startswith("x"))

    return [
        (
            gate.name,
            [circuit.find_bit(q).index for q in gate.qubits],
            get_weight_index(*gate.params) if gate.params else None,
        )
        for gate in circuit.data
    ]


def create_qnn_step(ansatz, estimator=None):
    from qiskit_machine_learning.neural_networks import EstimatorQNN

    roles = {"input_params": ansatz.inputs, "weight_params": ansatz.weights}
    network = EstimatorQNN(circuit=ansatz.circuit, estimator=estimator, default_precision=0, **roles)
    return lambda x, theta, weights: weights[:, 0] @ network.backward(x, theta)[1][:, 0]


def create_aer_qnn_step(ansatz):
    from qiskit_aer.primitives import EstimatorV2

    return create_qnn_step(ansatz, EstimatorV2(options={"backend_options": {"max_parallel_threads": 1}}))


def sample_step_arguments(ansatz, count=BATCH):
    rng = np.random.default_rng(0)
    theta = rng.normal(size=ansatz.num_parameters)
    return rng.random((count, ansatz.num_qubits)), theta, rng.normal(size=(count, 1))


def time_network(create_step, create_circuit, qubits):
    ansatz, _ = create_circuit(qubits)
    step, step_arguments = create_step(ansatz), sample_step_arguments(ansatz, 1)
    gradient, seconds = measure_best_time(lambda: step(*step_arguments), 0.3, 2)
    np.testing.assert_allclose(gradient, qcl.make_engine(ansatz).gradient(*step_arguments), atol=1e-8)
    return seconds * BATCH


def time_network_on_one_thread(create_step, create_circuit, qubits):
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(time_network, create_step, create_circuit, qubits).result() / get_thread_count()


def time_peer(peer, ansatz, model, count):
    threads = get_thread_count() if peer is create_tensorcircuit_step else 1
    step_arguments = sample_step_arguments(ansatz, count)
    gradient, seconds = time_in_process(peer, [model], step_arguments, (0.3, 2), threads)
    np.testing.assert_allclose(gradient, qcl.make_engine(ansatz).gradient(*step_arguments), atol=1e-8)
    return seconds * BATCH / count * threads / get_thread_count()


def time_our_step(ansatz):
    engine, step_arguments = qcl.make_engine(ansatz), sample_step_arguments(ansatz)
    return measure_best_time(lambda: engine.gradient(*step_arguments), 0.5)[1]


def build_row(create_circuit, qubits):
    ansatz, model = create_circuit(qubits)
    # From 12 qubits on, its own estimator is many times slower than Aer's.
    networks = [create_aer_qnn_step, *[create_qnn_step] * (qubits < 12)]
    network = min(time_network_on_one_thread(peer, create_circuit, qubits) for peer in networks)
    sample_count = BATCH if qubits < 12 else 4
    peers = [
        time_peer(peer, ansatz, model, count)
        for peer, count in ((create_tensorcircuit_step, BATCH), (create_lightning_step, sample_count))
    ]
    core, ours = time_peer(create_lightning_core_step, ansatz, model, sample_count), time_our_step(ansatz)
    times = [f"{1000 * each:.3g}" if each < 1 else f"{1000 * each:,.0f}" for each in (network, *peers, core, ours)]
    return model.name, qubits, *times, f"{network / ours:,.0f}x", f"{min(peers) / ours:.1f}x", f"{core / ours:.1f}x"


if __name__ == "__main__":
    header = ["Circuit", "Qubits", "`EstimatorQNN`", "TensorCircuit", "Lightning", "Its C++ core", "qiskit-qcl"]
    header += ["Over `EstimatorQNN`", "Over the best simulator", "Over the core"]
    widths = [int(word) for word in sys.argv[1:]] or [4, 8, 12, 16]
    print_table(header, (build_row(create, qubits) for create in (create_zz, create_reuploading) for qubits in widths))
