"""One loss-and-gradient step on a GPU, beside JAX on the same card. Needs the cuda extra, and JAX with CUDA.

Every step starts from real states and parameters on the host, and ends with the loss and the gradient there.
"""

import argparse
import time
from functools import reduce

import numpy as np

import qiskit_qcl as qcl
from qiskit_qcl.circuits.families.base import build_z_and_zz_observables
from qiskit_qcl.engines.backends.base import Workload

LAYERS, CLASSES = 50, 10
# Qubits, batch, and the numbers of blocks into which JAX may gather a layer's one-qubit gates.
COMPARED = [(12, 32, (2, 3)), (12, 256, (2, 3)), (16, 32, (2, 3, 4)), (20, 8, (3, 4, 5))]


def time_median_step(step):
    """Return the result and the median milliseconds of at least five steps and 0.3 s, after three warm-up steps."""
    for _ in range(3):
        result = step()
    times = []
    while len(times) < 5 or sum(times) < 0.3:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return result, 1000 * np.median(times)


def build_problem(ansatz, batch):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(batch, 2**ansatz.num_qubits))
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    return states, rng.normal(size=ansatz.num_parameters), rng.normal(size=(batch, len(ansatz.observables)))


def create_our_step(ansatz, states, theta, targets, precision="double"):
    estimator = qcl.make_engine(ansatz, backend="cuda", precision=precision).estimator(Workload(len(states)))

    def step():
        evaluation = estimator.evaluate(states, theta)
        errors = evaluation.values - targets
        return np.sum(errors**2), evaluation.gradient(2 * errors)

    return step


def create_jax_step(qubits, states, theta, targets, blocks=None):
    """`generic` with fused Rz Ry Rz and one diagonal per layer of CZs: gate by gate, or as Kronecker products."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    index = np.arange(2**qubits)
    cz = jnp.asarray(1.0 - 2 * (np.bitwise_count(index & index >> 1) & 1))
    z = jnp.asarray(1.0 - 2 * (index[:, None] >> np.arange(CLASSES) & 1))

    def build_matrices(theta):
        first, middle, last = jnp.moveaxis(theta.reshape(LAYERS, qubits, 3) / 2, -1, 0)
        a, b = jnp.cos(middle) * jnp.exp(-1j * (first + last)), jnp.sin(middle) * jnp.exp(1j * (last - first))
        gates = jnp.stack([a, -b.conj(), b, a.conj()], axis=-1).reshape(LAYERS, qubits, 2, 2)
        groups = np.array_split(np.arange(qubits), blocks or qubits)
        return [reduce(jax.vmap(jnp.kron), [gates[:, qubit] for qubit in group[::-1]]) for group in groups]

    def apply_layer(state, gates):
        for qubit, gate in enumerate(gates):
            if blocks:
                # The product moves its qubits from the bottom to the top, so that no transposition is needed.
                state = jnp.einsum("ij,brj->bir", gate, state.reshape(len(states), -1, len(gate)))
            else:
                pairs = state.reshape(-1, 2, 2**qubit)
                state = gate[:, :1] * pairs[:, :1] + gate[:, 1:] * pairs[:, 1:]
        return state.reshape(states.shape) * cz, None

    # Keeping the state after every gate is quicker than recomputing it, as long as it fits on the card.
    kept_bytes = 16 * states.size * LAYERS * (blocks or qubits)
    body = jax.checkpoint(apply_layer, prevent_cse=False) if kept_bytes > 2**35 else apply_layer

    def loss(theta, states, targets, z):
        final, _ = jax.lax.scan(body, states.astype(complex), build_matrices(theta))
        return jnp.sum(((final.real**2 + final.imag**2) @ z - targets) ** 2)

    compiled = jax.jit(jax.value_and_grad(loss))
    return lambda: jax.device_get(compiled(theta, states, targets, z))


def compare_with_jax():
    print("| Qubits | Batch | Ours, ms | JAX by gates, ms | Ratio | JAX by blocks, ms | Ratio | Largest difference |")
    print("|---|---|---|---|---|---|---|---|")
    for qubits, batch, choices in COMPARED:
        ansatz = qcl.generic(qubits, LAYERS, CLASSES)
        data = build_problem(ansatz, batch)
        (loss, gradient), ours = time_median_step(create_our_step(ansatz, *data))
        results, times = zip(
            *(time_median_step(create_jax_step(qubits, *data, blocks)) for blocks in (None, *choices)), strict=True
        )
        difference = max(
            max(abs(loss - value), np.abs(gradient - jax_gradient).max()) for value, jax_gradient in results
        )
        assert difference < 1e-9
        gates, blocks = times[0], min(times[1:])
        print(
            f"| {qubits} | {batch} | {ours:.2f} | {gates:.1f} | {gates / ours:.1f} | {blocks:.1f} "
            f"| {blocks / ours:.1f} | {difference:.0e} |"
        )


def compare_precisions():
    print("| Model | Qubits | Observables | Batch | Double, ms | Single, ms | Single's relative gradient error |")
    print("|---|---|---|---|---|---|---|")
    pairs = qcl.Ansatz(qcl.reqnn_xx(12, LAYERS).circuit, build_z_and_zz_observables(12)[12:])
    cases = [("reqnn-xx", pairs, batch) for batch in (32, 128, 256)]
    cases += [("generic", qcl.generic(qubits, LAYERS, CLASSES), batch) for qubits, batch, _ in COMPARED]
    for name, ansatz, batch in cases:
        data = build_problem(ansatz, batch)
        (_, exact), double = time_median_step(create_our_step(ansatz, *data))
        (_, single_gradient), single = time_median_step(create_our_step(ansatz, *data, "single"))
        error = np.linalg.norm(single_gradient - exact) / np.linalg.norm(exact)
        print(
            f"| `{name}` | {ansatz.num_qubits} | {len(ansatz.observables)} | {batch} | {double:.2f} | {single:.2f} "
            f"| {error:.0e} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without-jax", action="store_true")
    with_jax = not parser.parse_args().without_jax
    compare_precisions()
    if with_jax:
        print()
        compare_with_jax()
