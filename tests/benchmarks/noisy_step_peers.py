"""Other simulators on the noisy benchmark's circuit, each in its fastest form that we found.

Each function returns another, from states and parameters to <Z> of qubit 0 for each state and its gradient. The
circuit is `hea` on a ring, with both qubits depolarised after each CNOT. Under JAX the layers are a compiled scan.
"""

import numpy as np


def _split_angles_by_layer(theta, qubits):
    """Return the first rotations' angles, (qubits, 2), and the layers', (layers, qubits, 3), whose final Rz is 0."""
    import jax.numpy as jnp

    last = jnp.pad(theta[-2 * qubits :].reshape(1, qubits, 2), ((0, 0), (0, 0), (0, 1)))
    middle = theta[2 * qubits : -2 * qubits].reshape(-1, qubits, 3)
    return theta[: 2 * qubits].reshape(qubits, 2), jnp.concatenate([middle, last])


def _compile_step(apply_first_rotations, apply_layer, qubits):
    """Return a compiled step, given two functions on density matrices whose highest bit is qubit 0."""
    import jax
    import jax.numpy as jnp

    def compute_expectation(theta, state):
        first, layers = _split_angles_by_layer(theta, qubits)
        state = state.reshape([2] * qubits).T.ravel().astype(complex)
        matrix, _ = jax.lax.scan(
            lambda matrix, angles: (apply_layer(matrix, angles), None),
            apply_first_rotations(jnp.outer(state, state), first),
            layers,
        )
        upper, lower = jnp.diagonal(matrix).real.reshape(2, -1).sum(axis=1)
        return upper - lower

    step = jax.jit(jax.vmap(jax.value_and_grad(compute_expectation), in_axes=(None, 0)))
    return lambda states, theta: tuple(map(np.asarray, step(theta, states)))


def create_tensorcircuit_step(ansatz, rate):
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex128")
    n = ansatz.num_qubits

    def apply_first_rotations(matrix, angles):
        circuit = tc.DMCircuit(n, dminputs=matrix)
        for q in range(n):
            circuit.rx(q, theta=angles[q, 0])
            circuit.rz(q, theta=angles[q, 1])
        return circuit.densitymatrix(check=False)

    def apply_layer(matrix, angles):
        circuit = tc.DMCircuit(n, dminputs=matrix)
        for q in range(n):
            circuit.cx(q, (q + 1) % n)
            for noisy in (q, (q + 1) % n):
                circuit.depolarizing(noisy, px=rate / 4, py=rate / 4, pz=rate / 4)
        for q in range(n):
            for gate, angle in zip((circuit.rz, circuit.rx, circuit.rz), angles[q], strict=True):
                gate(q, theta=angle)
        return circuit.densitymatrix(check=False)

    return _compile_step(apply_first_rotations, apply_layer, n)


def create_pennylane_step(ansatz, rate):
    import jax
    import pennylane as qml

    jax.config.update("jax_enable_x64", True)
    n = ansatz.num_qubits
    node = qml.qnode(qml.device("default.mixed", wires=n), interface="jax", diff_method="backprop")

    @node
    def apply_first_rotations(matrix, angles):
        qml.QubitDensityMatrix(matrix, range(n))
        for q in range(n):
            qml.RX(angles[q, 0], q)
            qml.RZ(angles[q, 1], q)
        return qml.state()

    @node
    def apply_layer(matrix, angles):
        qml.QubitDensityMatrix(matrix, range(n))
        for q in range(n):
            qml.CNOT([q, (q + 1) % n])
            for noisy in (q, (q + 1) % n):
                qml.DepolarizingChannel(3 * rate / 4, noisy)
        for q in range(n):
            # One gate for Rz Rx Rz saves two passes over the matrix.
            qml.Rot(angles[q, 0] + np.pi / 2, angles[q, 1], angles[q, 2] - np.pi / 2, q)
        return qml.state()

    return _compile_step(apply_first_rotations, apply_layer, n)


def create_mindquantum_step(ansatz, rate):
    from mindquantum.core import gates
    from mindquantum.core.circuit import Circuit
    from mindquantum.core.operators import Hamiltonian, QubitOperator
    from mindquantum.simulator import Simulator

    circuit = Circuit()
    for name, qubits, index in ansatz.gates:
        if name == "cx":
            circuit += gates.X.on(qubits[1], qubits[0])
            for qubit in qubits:
                # The same channel as DepolarizingChannel, whose gradient never returned in version 0.12.
                circuit += gates.PauliChannel(rate / 4, rate / 4, rate / 4).on(qubit)
        else:
            circuit += getattr(gates, name.upper())(f"t{index}").on(qubits[0])
    simulator = Simulator("mqmatrix", ansatz.num_qubits)
    gradient = simulator.get_expectation_with_grad(Hamiltonian(QubitOperator("Z0")), circuit)

    def step(states, theta):
        results = []
        for state in states:
            simulator.set_qs(state.astype(complex))
            results.append([part.real.ravel() for part in gradient(theta)])
        values, gradients = zip(*results, strict=True)
        return np.concatenate(values), np.array(gradients)

    return step
