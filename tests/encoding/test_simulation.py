import numpy as np
import pytest
from qiskit.quantum_info import Statevector, random_statevector

from qiskit_qcl.encoding.shallow import ShallowLoader
from qiskit_qcl.encoding.simulation import LANES, compute_loss_and_gradient


@pytest.mark.parametrize("complex_states", [False, True])
@pytest.mark.parametrize("fit", ["halving", "exhaustive"])
def test_compute_loss_and_gradient_random_angles_match_parameter_shift(fit, complex_states):
    loader = ShallowLoader(4, complex_states, cnots=5, fit=fit)
    state = random_statevector(16, seed=0).data
    angle_count = loader.circuit.num_parameters
    angles = np.random.default_rng(0).normal(scale=8, size=(angle_count, LANES)).astype(np.float32)
    angles[1::2, 0] = np.pi  # Where a brick's tangent has its pole.
    target = np.array([state, 1j * state]).view(float) if complex_states else [state.real, state.imag]
    target = np.array(target, np.float32)
    work = tuple(np.empty((rows, LANES), np.float32) for rows in (*[target.shape[1]] * 2, 3 * angle_count, 2))
    loss = np.empty(LANES, np.float32)
    gradient = np.empty_like(angles)
    compute_loss_and_gradient(loader._program, target[..., None].repeat(LANES, axis=2), angles, work, loss, gradient)

    def compute_fidelity(x):
        return abs(np.vdot(state, Statevector(loader.circuit.assign_parameters(x)).data)) ** 2

    for lane in (0, 7, LANES - 1):
        x = angles[:, lane].astype(float)
        derivatives = [
            (compute_fidelity(x + shift) - compute_fidelity(x - shift)) / 2 for shift in np.pi / 2 * np.eye(angle_count)
        ]
        assert np.exp(-loss[lane]) == pytest.approx(compute_fidelity(x), abs=1e-5)
        np.testing.assert_allclose(-gradient[:, lane] * compute_fidelity(x), derivatives, atol=1e-5)
