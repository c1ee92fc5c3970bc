import numpy as np
import pytest
from qiskit.quantum_info import SparsePauliOp, Statevector

from qiskit_qcl.data import physics
from qiskit_qcl.data.sources import load

X, Y, Z = (SparsePauliOp(name).to_matrix() for name in "XYZ")


@pytest.fixture(scope="module")
def tof():
    return physics.generate_tof_arrays()


@pytest.fixture(scope="module")
def spt():
    return physics.generate_spt_arrays()


def compute_winding_number(spin):
    """Return the winding number of a vector field on a torus, which is the lower band's Chern number."""
    a = spin / np.linalg.norm(spin, axis=-1, keepdims=True)
    b, c, d = (np.roll(a, step, axis=(0, 1)) for step in [(-1, 0), (-1, -1), (0, -1)])
    solid_angle = sum(
        2 * np.arctan2(np.vecdot(a, np.cross(p, q)), 1 + np.vecdot(a, p) + np.vecdot(p, q) + np.vecdot(q, a))
        for p, q in [(b, c), (c, d)]
    )
    return round(solid_angle.sum() / (4 * np.pi))


def test_tof_labels_equal_bulk_chern_number(tof):
    kx, ky = np.meshgrid(*[np.arange(12) * np.pi / 6] * 2, indexing="ij")
    chern = [
        compute_winding_number(
            np.stack([2 * j * np.sin(kx), 2 * j * np.sin(ky), mu - 2 * np.cos(kx) - 2 * np.cos(ky)], -1)
        )
        for mu, j in zip(*physics.compute_tof_couplings(), strict=True)
    ]
    np.testing.assert_array_equal(np.abs(chern), tof["class_names"][tof["y"]] == "topological")


def test_tof_images_far_from_transition_have_chern_number_of_label(tof):
    zeeman, _ = physics.compute_tof_couplings()
    is_far_from_transition = (abs(zeeman - 1.75) < 1) | (zeeman > 4.5)
    for image, label in zip(
        tof["x"][is_far_from_transition][::20], tof["y"][is_far_from_transition][::20], strict=True
    ):
        up, down, along_x, along_y = image[:8, :8], image[:8, 8:], image[8:, :8], image[8:, 8:]
        spin = np.stack([2 * along_x - up - down, 2 * along_y - up - down, up - down], -1)
        assert abs(compute_winding_number(spin)) == label


@pytest.mark.parametrize("sample_index", [0, 700, 1499, 2800])
def test_tof_images_match_real_space_reference(tof, sample_index):
    mu, j = (values[sample_index] for values in physics.compute_tof_couplings())
    h = np.zeros((8, 8, 2, 8, 8, 2), complex)
    for x, y in np.ndindex(8, 8):
        h[x, y, :, x, y] = mu * Z / 2
        if x < 7:
            h[x, y, :, x + 1, y] = -Z - 1j * j * X
        if y < 7:
            h[x, y, :, x, y + 1] = -Z - 1j * j * Y
    h = h.reshape(128, 128)
    band = np.linalg.eigh(h + h.conj().T)[1][:, :64].reshape(8, 8, 2, 64)
    up, down = np.fft.fftshift(np.fft.fft2(band, axes=(0, 1), norm="ortho"), (0, 1)).transpose(2, 0, 1, 3)
    amplitude_panels = [[up, down], [(up + down) / 2**0.5, (up - 1j * down) / 2**0.5]]
    expected = np.block([[(abs(amplitudes) ** 2).sum(-1) for amplitudes in row] for row in amplitude_panels])
    np.testing.assert_allclose(tof["x"][sample_index], expected, atol=1e-8)


@pytest.mark.parametrize("sample_index", [0, 600, 999, 1000, 1999])
def test_spt_states_are_unique_ground_states(spt, sample_index):
    h = physics.compute_spt_couplings()[sample_index]
    terms = [("XZX", [(i - 1) % 8, i, (i + 1) % 8], -1) for i in range(8)]
    terms += [("YY", [i, (i + 1) % 8], h) for i in range(8)]
    energies, states = np.linalg.eigh(SparsePauliOp.from_sparse_list(terms, 8).to_matrix())
    assert energies[1] - energies[0] > 1e-4
    assert abs(states[:, 0] @ spt["x"][sample_index]) == pytest.approx(1, abs=1e-10)


def test_spt_labels_match_string_order_parameter(spt):
    """The string operator spans half of the ring, which is the maximum distance."""
    h = physics.compute_spt_couplings()[::10]
    string_operator = SparsePauliOp("IIXYZZYX")
    string_order = np.abs([Statevector(state).expectation_value(string_operator) for state in spt["x"][::10]])
    is_spt = spt["class_names"][spt["y"][::10]] == "spt"
    assert string_order[is_spt].min() > string_order[~is_spt].max()
    np.testing.assert_allclose(string_order[h < 0.5], (1 - h[h < 0.5] ** 2) ** 0.75, atol=0.02)
    assert string_order[h > 1.5].max() < 0.2


def test_load_spt_with_other_seed_changes_only_order():
    first, second = (load("spt", seed=seed, validation_size=0, test_size=0).train.x for seed in (0, 1))
    assert first.shape == (2000, 256)
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(np.sort(first[:, 0]), np.sort(second[:, 0]))
