"""The circuits of `feature_maps` as plain lists of gates, and one training step of them in other simulators."""

from itertools import combinations

import numpy as np

from tests.benchmarks.step_peers import find_repeating_gates, get_pennylane_gates

LAYERS = 4


class ZZ:
    """`gates` has each gate's name, qubits and angle's position. The angles from `first_trained` on have a weight."""

    name = "`zz_feature_map`, `real_amplitudes`"

    def __init__(self, n, body_gates):
        self.num_qubits, self.pairs = n, np.array(list(combinations(range(n), 2)))
        feature_map_gates = [("h", [q], None) for q in range(n)] + [("rz", [q], q) for q in range(n)]
        feature_map_gates += [("rzz", pair, n + k) for k, pair in enumerate(self.pairs.tolist())]
        self.first_trained = n + len(self.pairs)
        body = [(name, qubits, None if k is None else self.first_trained + k) for name, qubits, k in body_gates]
        self.gates = 2 * feature_map_gates + body

    def compute_angles(self, x, theta, xp=np):
        products = (np.pi - x[:, self.pairs[:, 0]]) * (np.pi - x[:, self.pairs[:, 1]])
        return xp.hstack([2 * x, 2 * products, xp.tile(theta, (len(x), 1))])

    def compute_vjp(self, x, angle_gradients):
        return angle_gradients.sum(axis=0)


class Reuploading:
    """The circuit of `--encoding angle`, with one feature per qubit."""

    name, first_trained = "Re-uploading", 0

    def __init__(self, n, gates):
        self.num_qubits, self.gates = n, gates

    def compute_factors(self, x, xp=np):
        return xp.tile(xp.hstack([x, xp.ones((len(x), 4 * x.shape[1]))]), LAYERS)

    def compute_angles(self, x, theta, xp=np):
        return self.compute_factors(x, xp) * theta

    def compute_vjp(self, x, angle_gradients):
        return (self.compute_factors(x) * angle_gradients).sum(axis=0)


def find_trained_gates(model):
    """Return the indices of the trained gates among those with an angle, and the order of their angles."""
    angles = np.array([index for _, _, index in model.gates if index is not None])
    gate_indices = np.flatnonzero(angles >= model.first_trained)
    return gate_indices.tolist(), np.argsort(angles[gate_indices])


def create_lightning_step(model):
    import pennylane as qml

    n, gate_classes, (gate_indices, order) = model.num_qubits, get_pennylane_gates(), find_trained_gates(model)
    device, parity = qml.device("lightning.qubit", wires=n), qml.expval(qml.prod(*map(qml.Z, range(n))))

    def step(x, theta, weights):
        tapes = [
            qml.tape.QuantumScript(
                [gate_classes[name](*([] if k is None else [row[k]]), on) for name, on, k in model.gates],
                [parity], trainable_params=gate_indices,
            )
            for row in model.compute_angles(x, theta)
        ]  # fmt: skip
        return model.compute_vjp(x, weights * np.array(device.compute_derivatives(tapes))[:, order])

    return step


def create_lightning_core_step(model):
    """Return a step on Lightning's C++ bindings, whose adjoint sweep covers only the trained gates."""
    from pennylane_lightning.lightning_qubit_ops import StateVectorC128
    from pennylane_lightning.lightning_qubit_ops import algorithms as adjoint
    from pennylane_lightning.lightning_qubit_ops import observables as obs

    n, gate_classes, (gate_indices, order) = model.num_qubits, get_pennylane_gates(), find_trained_gates(model)
    first = next(
        gate_index for gate_index, (_, _, k) in enumerate(model.gates) if k is not None and k >= model.first_trained
    )
    names, wires = [gate_classes[name].__name__ for name, _, _ in model.gates], [on for _, on, _ in model.gates]
    parity = obs.TensorProdObsC128([obs.NamedObsC128("PauliZ", [q]) for q in range(n)])
    count, vector = len(names) - first, StateVectorC128(n)
    fixed = wires[first:], [False] * count, [np.zeros(0, complex)] * count, [[]] * count, [[]] * count
    calls, trainable_indices = [getattr(vector, name) for name in names], list(range(len(gate_indices)))

    def step(x, theta, weights):
        jacobians = []
        for row in model.compute_angles(x, theta).tolist():
            angles = [[] if k is None else [row[k]] for _, _, k in model.gates]
            vector.resetStateVector()
            for apply, on, angle in zip(calls, wires, angles, strict=True):
                apply(on, False, angle)
            tape = adjoint.create_ops_listC128(names[first:], angles[first:], *fixed)
            jacobians.append(adjoint.AdjointJacobianC128()(vector, [parity], tape, trainable_indices))
        return model.compute_vjp(x, weights * np.array(jacobians)[:, order])

    return step


def create_tensorcircuit_step(model):
    """JAX's jit and vmap, with a scan over what repeats. The feature map stays outside the gradient."""
    import jax
    import jax.numpy as jnp
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex128")
    tc.set_contractor("greedy", preprocessing=True)
    n = model.num_qubits
    first = next(
        gate_index for gate_index, (_, _, k) in enumerate(model.gates) if k is not None and k >= model.first_trained
    )
    parity = 1.0 - 2 * (np.bitwise_count(np.arange(2**n)) & 1)

    def apply_gates(part, state, angles):
        circuit = tc.Circuit(n, inputs=state)
        for k, (name, qubits, index) in enumerate(part):
            getattr(circuit, name)(*qubits, **({} if index is None else {"theta": angles[k]}))
        return circuit.state()

    def run_gates(gates, state, row):
        (start, length, count), angles = find_repeating_gates(gates), row[np.array([k or 0 for _, _, k in gates], int)]
        stop, state = start + length * count, apply_gates(gates[:start], state, angles)
        if count:
            layers = angles[start:stop].reshape(count, length)
            state, _ = jax.lax.scan(
                lambda s, a: (apply_gates(gates[start : start + length], s, a), None), state, layers
            )
        return apply_gates(gates[stop:], state, angles[stop:])

    def compute_weighted_value(row, weight):
        state = jax.lax.stop_gradient(run_gates(model.gates[:first], jnp.eye(1, 2**n, dtype=complex)[0], row))
        state = run_gates(model.gates[first:], state, row)
        return weight[0] * parity @ (state.real**2 + state.imag**2)

    compute_gradient = jax.jit(
        jax.grad(
            lambda theta, x, weights: jax.vmap(compute_weighted_value)(
                model.compute_angles(x, theta, jnp), weights
            ).sum()
        )
    )
    return lambda x, theta, weights: np.asarray(compute_gradient(theta, x, weights))
