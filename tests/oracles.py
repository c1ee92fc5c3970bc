"""Seeded random circuits, and reference values for them computed by Qiskit."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp, Statevector, random_pauli, random_unitary

from qiskit_qcl import Ansatz

# Name: (angles, qubits).
GATES = {
    **dict.fromkeys(["rx", "ry", "rz", "p"], (1, 1)),
    **dict.fromkeys(["rxx", "ryy", "rzz", "rzx", "crx", "cry", "crz", "cp"], (1, 2)),
    **dict.fromkeys(["h", "s", "t", "sx", "x", "y"], (0, 1)),
    **dict.fromkeys(["cx", "cz", "cy", "swap", "iswap", "ecr", "ch"], (0, 2)),
    "u": (3, 1),
    "r": (2, 1),
    "cu": (4, 2),
    "ccx": (0, 3),
    "unitary": (0, 3),
}


def sample_states(rng, count, num_qubits, complex_states=True):
    states = rng.normal(size=(count, 2**num_qubits))
    if complex_states:
        states = states + 1j * rng.normal(size=states.shape)
    return states / np.linalg.norm(states, axis=1, keepdims=True)


def sample_ansatz(rng, num_qubits, length=25, names=tuple(GATES), nonlinear=True, theta=None):
    theta = theta or ParameterVector("t", 5)

    def sample_angle():
        a, b = (theta[i] for i in rng.integers(5, size=2))
        choices = [a, a, -1.7 * a + 0.3, a + 0.5 * b, rng.normal(), *([a * b, a.sin()] if nonlinear else [])]
        return choices[rng.integers(len(choices))]

    circuit = QuantumCircuit(num_qubits)
    circuit.rx(theta[0], 0)
    for name in rng.choice([name for name in names if GATES[name][1] <= num_qubits], length):
        angles, width = GATES[name]
        qubits = rng.permutation(num_qubits)[:width].tolist()
        if name == "unitary":
            circuit.unitary(random_unitary(8, seed=rng), qubits)
        else:
            getattr(circuit, name)(*[sample_angle() for _ in range(angles)], *qubits)
    mixed = SparsePauliOp([random_pauli(num_qubits, seed=rng) for _ in range(2)], rng.normal(size=2))
    return Ansatz(circuit, [SparsePauliOp("I" * (num_qubits - 1) + "Z"), mixed])


def compute_qiskit_values(ansatz, states, theta):
    circuit = ansatz.circuit.assign_parameters(theta)
    final_states = [Statevector(state).evolve(circuit) for state in states]
    return np.array(
        [[final.expectation_value(observable).real for observable in ansatz.observables] for final in final_states]
    )


def sample_ansatz_with_inputs(rng, num_qubits, reuploading, length=20, **circuit_options):
    """Return a random ansatz whose inputs are listed in reverse parameter order.

    With `reuploading` the inputs occur throughout the circuit; otherwise only before the weights.
    """
    x, w = ParameterVector("a", 3), ParameterVector("w", 5)
    pools = [[*x, *w[:2]], [x[0], *w[1:]]] if reuploading else [[*x, *x[:2]], list(w)]
    first, second = (sample_ansatz(rng, num_qubits, length // 2, theta=pool, **circuit_options) for pool in pools)
    circuit = first.circuit.compose(second.circuit)
    if reuploading:
        circuit.ry(x[0] * w[0] + w[1], 0)
    return Ansatz(circuit, second.observables, [parameter for parameter in x[::-1] if circuit.has_parameter(parameter)])


def bind_row_and_weights(ansatz, row, theta):
    return ansatz.circuit.assign_parameters(dict(zip([*ansatz.inputs, *ansatz.weights], [*row, *theta], strict=True)))


def compute_qiskit_row_values(ansatz, rows, theta):
    final_states = [Statevector(bind_row_and_weights(ansatz, row, theta)) for row in rows]
    return np.array(
        [[final.expectation_value(observable).real for observable in ansatz.observables] for final in final_states]
    )


def differentiate_numerically(function, point, direction, step=2e-4):
    """Return the derivative of `function` at `point` along `direction`, by a fourth-order central difference."""
    inner_difference = function(point + step * direction) - function(point - step * direction)
    outer_difference = function(point + 2 * step * direction) - function(point - 2 * step * direction)
    return (8 * inner_difference - outer_difference) / (12 * step)
