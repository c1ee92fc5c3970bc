"""One loss-and-gradient step in float64, against TensorCircuit-NG, MindQuantum, Qulacs and PennyLane Lightning.

python -m tests.benchmarks.step [papers] [real] [grid]

Each peer runs in a process of its own, and its gradient is checked against ours. A peer that loops over samples is
timed with one thread on a part of the batch, and credited with perfect scaling over the cores that the batch could
occupy. For smaller batches, its own threads are tried too.
"""

import sys

import numpy as np
from qiskit.circuit.library import efficient_su2, real_amplitudes

import qiskit_qcl as qcl
from qiskit_qcl.circuits.ansatz import build_z_products
from qiskit_qcl.circuits.families.real import Real
from qiskit_qcl.compiled.kernels import get_thread_count
from tests.benchmarks import step_peers
from tests.benchmarks.peer_process import describe_ansatz, time_in_process
from tests.benchmarks.timing import measure_best_time, print_table
from tests.oracles import sample_states

PEERS = {
    "tensorcircuit": "TensorCircuit",
    "mindquantum": "MindQuantum",
    "qulacs": "Qulacs",
    "lightning": "Lightning",
    "lightning_core": "Its C++ core",
}
# Circuit, qubits, layers, batch, complex inputs.
WORKLOADS = {
    "papers": [("hardware_efficient", 8, 10, 32, False), ("generic", 12, 50, 32, False), ("reqnn", 12, 50, 32, False)],
    "real": [("real_amplitudes", 12, 20, 32, False), ("real", 12, 30, 32, False)],
    "grid": [
        ("efficient_su2", 4, 3, 1, True), ("real_amplitudes", 4, 3, 32, False), ("efficient_su2", 4, 3, 1024, True),
        ("hardware_efficient", 8, 10, 1, False), ("efficient_su2", 8, 5, 1024, True),
        ("reqnn_xx", 10, 10, 7, False), ("real_amplitudes", 12, 8, 1, False), ("efficient_su2", 12, 4, 256, True),
        ("efficient_su2", 16, 4, 1, True), ("generic", 16, 8, 16, False),
        ("real_amplitudes", 20, 3, 1, False), ("hardware_efficient", 20, 2, 2, True),
    ],
}  # fmt: skip


def build_problem(circuit, qubits, layers, batch, complex_states):
    if circuit in ("efficient_su2", "real_amplitudes"):
        build = {"efficient_su2": efficient_su2, "real_amplitudes": real_amplitudes}[circuit]
        ansatz = qcl.Ansatz(build(qubits, reps=layers), build_z_products(qubits, [(q,) for q in range(qubits)]))
    elif circuit == "real":
        ansatz = Real().build(qubits, layers, 2)
    else:
        ansatz = getattr(qcl, circuit)(qubits, layers, 2 if circuit == "hardware_efficient" else 10)
    rng = np.random.default_rng(0)
    states = sample_states(rng, batch, qubits, complex_states)
    return ansatz, states, rng.normal(size=ansatz.num_parameters), rng.normal(size=(batch, len(ansatz.observables)))


def time_our_step(workload, precision="double"):
    ansatz, *arguments = build_problem(*workload)
    engine = qcl.make_engine(ansatz, precision=precision)
    return measure_best_time(lambda: engine.gradient(*arguments), 0.5)


def time_peer(peer, workload, threads):
    ansatz, states, theta, weights = build_problem(*workload)
    count = len(states) if peer == "tensorcircuit" else min(len(states), 32 if ansatz.num_qubits < 12 else 2)
    states = np.eye(1, states.shape[1]).repeat(count, axis=0) if peer == "qulacs" else states[:count]
    arguments = states, theta, weights[:count]
    create_step = getattr(step_peers, f"create_{peer}_step")
    gradient, seconds = time_in_process(create_step, [describe_ansatz(ansatz)], arguments, (0.3, 2), threads)
    np.testing.assert_allclose(gradient, qcl.make_engine(ansatz).gradient(*arguments), atol=1e-8)
    return seconds * len(weights) / count


def time_best_peer_step(peer, workload):
    cores, times = get_thread_count(), []
    # Threads cannot beat perfectly scaling processes where the batch fills the cores.
    for threads in [cores] if peer == "tensorcircuit" else [1] if workload[3] >= cores else [1, cores]:
        seconds = time_peer(peer, workload, threads)
        times.append(seconds / min(cores, workload[3]) if threads < cores else seconds)
    return min(times)


def build_row(workload):
    circuit, qubits, layers, batch, complex_states = workload
    (exact, ours), (rounded, single) = time_our_step(workload), time_our_step(workload, "single")
    peer_times = [time_best_peer_step(peer, workload) for peer in PEERS]
    error = np.abs(rounded - exact).max() / np.abs(exact).max()
    name = f"`{circuit}`" + ", complex" * complex_states
    times = [f"{1000 * seconds:.3g}" if seconds < 1 else f"{1000 * seconds:.0f}" for seconds in (*peer_times, ours)]
    return (
        name,
        qubits,
        layers,
        batch,
        *times,
        *(f"{min(times_subset) / ours:.1f}x" for times_subset in (peer_times[:-1], peer_times)),
        f"{ours / single:.1f}x, {error:.0e}",
    )


if __name__ == "__main__":
    header = [
        "Circuit",
        "Qubits",
        "Layers",
        "Batch",
        *PEERS.values(),
        "qiskit-qcl",
        "Ratio",
        "With the core",
        "Single: gain, error",
    ]
    print_table(header, (build_row(workload) for name in sys.argv[1:] or WORKLOADS for workload in WORKLOADS[name]))
