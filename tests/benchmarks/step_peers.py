"""One loss-and-gradient step in other simulators, each in the fastest form that we found.

A peer takes the result of `describe_ansatz`, and returns a function from states, parameters and weights to the gradient
of the expectation values' weighted sum. Knowing the weights beforehand spares it the forward pass that a real loss
needs, and lets it run one adjoint sweep on one weighted observable.
"""

import numpy as np

AXES = {"rx": "X", "ry": "Y", "rz": "Z", "rxx": "XX", "ryy": "YY"}


def create_qulacs_step(ansatz):
    """Return a Qulacs step. Its backprop starts only from the zero state, so state preparation is not timed."""
    import qulacs

    n, gate_list = ansatz.num_qubits, ansatz.gates
    order = np.array([index for _, _, index in gate_list if index is not None])
    circuit = qulacs.ParametricQuantumCircuit(n)
    for name, qubits, _ in gate_list:
        if name in ("cx", "cz"):
            getattr(circuit, "add_CNOT_gate" if name == "cx" else "add_CZ_gate")(*qubits)
        elif len(qubits) == 1:
            getattr(circuit, f"add_parametric_{name.upper()}_gate")(qubits[0], 0)
        else:
            circuit.add_parametric_multi_Pauli_rotation_gate(qubits, ["IXYZ".index(a) for a in AXES[name]], 0)
    strings = [" ".join(f"Z {q}" for q in qubits) for qubits in ansatz.z_qubits]

    def step(states, theta, weights):
        for slot, index in enumerate(order):
            circuit.set_parameter(slot, -theta[index])
        gradient = np.zeros(len(theta))
        for row in weights:
            weighted = qulacs.Observable(n)
            for weight, string in zip(row, strings, strict=True):
                weighted.add_operator(weight, string)
            gradient[order] -= circuit.backprop(weighted)
        return gradient

    return step


def build_z_diagonals(ansatz):
    index = np.arange(2**ansatz.num_qubits)
    return np.array([1.0 - 2 * (np.bitwise_count(index & sum(1 << q for q in qs)) & 1) for qs in ansatz.z_qubits])


def create_mindquantum_step(ansatz):
    from mindquantum.core import gates as mq
    from mindquantum.core.circuit import Circuit
    from mindquantum.core.operators import Hamiltonian, QubitOperator
    from mindquantum.simulator import Simulator

    circuit, order = Circuit(), []
    for name, qubits, index in ansatz.gates:
        if index is None:
            circuit += (mq.X if name == "cx" else mq.Z).on(qubits[1], qubits[0])
        else:
            circuit += getattr(mq, name.upper() if len(qubits) == 1 else name.title())(f"t{index}").on(qubits)
            order.append(index)
    strings = [" ".join(f"Z{q}" for q in qubits) for qubits in ansatz.z_qubits]
    simulator = Simulator("mqvector", ansatz.num_qubits)
    first_observable_gradient = simulator.get_expectation_with_grad(Hamiltonian(QubitOperator(strings[0])), circuit)

    def step(states, theta, weights):
        gradient = np.zeros(len(theta))
        for state, row in zip(states, weights, strict=True):
            simulator.set_qs(state.astype(complex))
            scale, run = row[0], first_observable_gradient
            if len(strings) > 1:
                weighted = sum((QubitOperator(s, w) for s, w in zip(strings, row, strict=True)), QubitOperator())
                scale, run = 1.0, simulator.get_expectation_with_grad(Hamiltonian(weighted), circuit)
            _, gate_gradients = run(theta[order])
            gradient[order] += scale * gate_gradients.real.ravel()
        return gradient

    return step


def get_pennylane_gates():
    import pennylane as qml

    gate_classes = {"cx": "CNOT", "cz": "CZ", "rx": "RX", "ry": "RY", "rz": "RZ", "rxx": "IsingXX", "ryy": "IsingYY"}
    gate_classes |= {"h": "Hadamard", "rzz": "IsingZZ"}
    return {name: getattr(qml, pennylane_name) for name, pennylane_name in gate_classes.items()}


def create_lightning_step(ansatz):
    """Return a step through PennyLane's device API, which avoids the overhead of a QNode."""
    import pennylane as qml

    n, gate_list, gate_classes = ansatz.num_qubits, ansatz.gates, get_pennylane_gates()
    device, order = qml.device("lightning.qubit", wires=n), [index for _, _, index in gate_list if index is not None]
    strings = [qml.prod(*(qml.Z(n - 1 - q) for q in qubits)) for qubits in ansatz.z_qubits]

    def step(states, theta, weights):
        body = [
            gate_classes[name](*([] if k is None else [theta[k]]), [n - 1 - q for q in qs]) for name, qs, k in gate_list
        ]
        tapes = [
            qml.tape.QuantumScript(
                [qml.StatePrep(state, range(n)), *body], [qml.expval(qml.dot(row, strings))],
                trainable_params=list(range(1, len(order) + 1)),
            )
            for state, row in zip(states, weights, strict=True)
        ]  # fmt: skip
        return np.bincount(order, np.sum(device.compute_derivatives(tapes), axis=0), len(theta))

    return step


def create_lightning_core_step(ansatz):
    """Return a step that calls Lightning's C++ bindings directly, without PennyLane's overhead."""
    from pennylane_lightning.lightning_qubit_ops import StateVectorC128
    from pennylane_lightning.lightning_qubit_ops import algorithms as adjoint
    from pennylane_lightning.lightning_qubit_ops import observables as obs

    n, gate_list = ansatz.num_qubits, ansatz.gates
    gate_classes = get_pennylane_gates()
    names, wires = (
        [gate_classes[name].__name__ for name, _, _ in gate_list],
        [[n - 1 - q for q in qs] for _, qs, _ in gate_list],
    )
    order, empty_lists = [index for _, _, index in gate_list if index is not None], [[] for _ in gate_list]
    factors = [[obs.NamedObsC128("PauliZ", [n - 1 - q]) for q in qubits] for qubits in ansatz.z_qubits]
    strings = [parts[0] if len(parts) == 1 else obs.TensorProdObsC128(parts) for parts in factors]

    def step(states, theta, weights):
        angles = [[] if index is None else [theta[index]] for _, _, index in gate_list]
        matrices = [np.zeros(0, complex)] * len(gate_list)
        tape = adjoint.create_ops_listC128(
            names, angles, wires, [False] * len(gate_list), matrices, empty_lists, empty_lists
        )
        gradient, vector = np.zeros(len(theta)), StateVectorC128(n)
        calls = [(getattr(vector, name), on, angle) for name, on, angle in zip(names, wires, angles, strict=True)]
        for state, row in zip(states, weights, strict=True):
            vector.updateData(state.astype(complex))
            for apply, on, angle in calls:
                apply(on, False, angle)
            weighted = obs.HamiltonianC128(row, strings)
            gradient[order] += adjoint.AdjointJacobianC128()(vector, [weighted], tape, list(range(len(order))))
        return gradient

    return step


def find_repeating_gates(gate_list):
    """Return the start, length and count of the longest run of a repeating gate pattern."""
    shapes = [(name, tuple(qubits)) for name, qubits, _ in gate_list]
    best = (0, 1, 0)
    for start in range(min(len(shapes), 130)):
        for length in range(1, min((len(shapes) - start) // 2, 300) + 1):
            pattern, count = shapes[start : start + length], 1
            while shapes[start + count * length : start + (count + 1) * length] == pattern:
                count += 1
            if count > 1 and (count - 1) * length > (best[2] - 1) * best[1]:
                best = (start, length, count)
    return best


def create_tensorcircuit_step(ansatz):
    """JAX's jit and vmap, with a scan over the layers."""
    import jax
    import jax.numpy as jnp
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex128")
    tc.set_contractor("greedy", preprocessing=True)
    n, gate_list, diagonals = ansatz.num_qubits, ansatz.gates, build_z_diagonals(ansatz)
    start, length, count = find_repeating_gates(gate_list)
    stop = start + length * count
    positions = np.array([index or 0 for _, _, index in gate_list])

    def apply_gates(part, state, angles):
        circuit = tc.Circuit(n, inputs=state)
        for k, (name, qubits, index) in enumerate(part):
            getattr(circuit, name)(*[n - 1 - q for q in qubits], **({} if index is None else {"theta": angles[k]}))
        return circuit.state()

    def compute_weighted_value(theta, state, weights, diagonals):
        angles = theta[positions]
        state = apply_gates(gate_list[:start], state.astype(complex), angles)
        if count:
            layers = angles[start:stop].reshape(count, length)
            state, _ = jax.lax.scan(
                lambda s, a: (apply_gates(gate_list[start : start + length], s, a), None), state, layers
            )
        state = apply_gates(gate_list[stop:], state, angles[stop:])
        return weights @ diagonals @ (state.real**2 + state.imag**2)

    compute_gradient = jax.jit(jax.grad(lambda *a: jax.vmap(compute_weighted_value, (None, 0, 0, None))(*a).sum()))
    on_device = jnp.asarray(diagonals)
    return lambda states, theta, weights: np.asarray(compute_gradient(theta, states, weights, on_device))
