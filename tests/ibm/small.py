"""A two-qubit problem, quick to transpile and to simulate."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.engines.engine import make_engine

THETA = np.array([0.4, -1.1, 0.7])
STATES = np.array([[1, 0, 0, 0], [0, 0, 0, 1], [0.6, 0, 0.8, 0], [0.5, -0.5, 0.5, 0.5]])


def build_small_ansatz(observables=("IZ", "ZI")):
    """Return a two-qubit ansatz with one shared and one scaled parameter."""
    circuit, theta = QuantumCircuit(2), ParameterVector("theta", 3)
    circuit.ry(theta[0], 0)
    circuit.ry(2 * theta[1], 1)
    circuit.cx(0, 1)
    circuit.rx(theta[2], 1)
    circuit.ry(theta[0], 0)
    return Ansatz(circuit, [SparsePauliOp(label) for label in observables])


def make_ibm_engine(ledger, observables=("IZ", "ZI"), **options):
    engine_options = {
        "device": "ibm_manila",
        "max_qpu_seconds": 500,
        "seed": 0,
        "loader": "exact",
        "copies": 1,
    } | options
    return make_engine(build_small_ansatz(observables), backend="ibm", ledger=ledger, **engine_options)


def make_exact_engine(observables=("IZ", "ZI"), **options):
    return make_engine(
        build_small_ansatz(observables), **({"device": "ibm_manila", "loader": "exact", "seed": 0} | options)
    )
