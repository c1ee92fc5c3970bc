"""Times a peer in a process of its own.

Most peers have no build for Python 3.15, so all run in the Python 3.11 environment that `make peers` creates. This
module, `timing` and the peers' modules must run there, and import neither Qiskit nor qiskit_qcl.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.benchmarks.timing import measure_best_time

ROOT = Path(__file__).parents[2]
PEERS_PYTHON = ROOT / ".venv-peers/bin/python"


def describe_ansatz(ansatz):
    """Return the ansatz as built-in types. A gate is its name, its qubits, and its parameter's index or None."""
    circuit, gates = ansatz.circuit, []
    indices = {parameter: index for index, parameter in enumerate(circuit.parameters)}
    for gate in circuit.data:
        qubits = [circuit.find_bit(qubit).index for qubit in gate.qubits]
        gates.append((gate.name, qubits, indices[gate.params[0]] if gate.params else None))
    z_qubits = [np.flatnonzero(observable.paulis.z[0]).tolist() for observable in ansatz.observables]
    return SimpleNamespace(num_qubits=ansatz.num_qubits, gates=gates, z_qubits=z_qubits)


def time_in_process(peer, peer_arguments, step_arguments, timing_arguments, thread_count=None):
    """Return `measure_best_time` of `peer(*peer_arguments)(*step_arguments)`, where only the second call is timed."""
    if not PEERS_PYTHON.exists():
        sys.exit(f"the peers run in {PEERS_PYTHON}, which does not exist; run: make peers")
    environment = dict(os.environ)
    if thread_count:
        environment["OMP_NUM_THREADS"] = environment["QULACS_NUM_THREADS"] = str(thread_count)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "message.pickle")
        path.write_bytes(pickle.dumps((peer, peer_arguments, step_arguments, timing_arguments), protocol=4))
        subprocess.run([PEERS_PYTHON, "-m", __name__, path], cwd=ROOT, env=environment, check=True)
        return pickle.loads(path.read_bytes())


def main():
    path = Path(sys.argv[1])
    peer, peer_arguments, step_arguments, timing_arguments = pickle.loads(path.read_bytes())
    step = peer(*peer_arguments)
    path.write_bytes(pickle.dumps(measure_best_time(lambda: step(*step_arguments), *timing_arguments), protocol=4))


if __name__ == "__main__":
    main()
