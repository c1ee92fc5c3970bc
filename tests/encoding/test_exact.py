import numpy as np
import pytest
from qiskit.quantum_info import Statevector

from qiskit_qcl.encoding.loaders import make_loader


@pytest.mark.parametrize("complex_states", [False, True])
@pytest.mark.parametrize("num_qubits", [1, 2, 3, 4, 7])
def test_exact_loader_any_state_is_prepared_with_global_phase(num_qubits, complex_states):
    rng = np.random.default_rng(num_qubits)
    size = 2**num_qubits
    dense = rng.normal(size=(6, size)) + (1j * rng.normal(size=(6, size)) if complex_states else 0)
    sparse = dense * (rng.random(dense.shape) < 0.3)
    sparse[:, -1] = -1
    badly_scaled = dense * 10.0 ** rng.integers(-170, 1, dense.shape)
    badly_scaled[:, 0] = 1
    states = np.vstack([dense, sparse, badly_scaled, np.eye(size)[[0, 1]], -np.eye(size)[:1], np.ones(size)])
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    loader = make_loader("exact", num_qubits, complex_states=complex_states)
    prepared_states = [Statevector(loader.circuit.assign_parameters(row)).data for row in loader.angles(states)]
    np.testing.assert_allclose(prepared_states, states, atol=1e-12)
    np.testing.assert_allclose(loader.prepared(states), prepared_states, atol=1e-12)
    assert not loader.infidelity(states).any()
    assert loader.circuit.num_nonlocal_gates() == loader.cnots == size - num_qubits - 1
