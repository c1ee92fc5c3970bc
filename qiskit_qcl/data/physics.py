"""Generators of the time-of-flight (TOF) and symmetry-protected topological (SPT) data sets of quantum phases."""

from functools import reduce

import numpy as np

LATTICE_SIDE = 8
SPIN_COUNT = 8
TOF_SAMPLE_COUNT = 3000
SPT_SAMPLE_COUNT = 2000
# Closer to the transition than this, the correlation length 2J / |mu - 4| exceeds about half of the lattice.
TOF_MARGIN = 0.5

_X = np.array([[0, 1], [1, 0]])
_Y = np.array([[0, -1j], [1j, 0]])
_Z = np.diag([1, -1])


def generate_tof_arrays() -> dict[str, np.ndarray]:
    """Generate labelled images of a quantum anomalous Hall insulator, which is topological for Zeeman strength < 4."""
    zeeman, spin_orbit = compute_tof_couplings()
    return {
        "x": simulate_time_of_flight(zeeman, spin_orbit),
        "y": (zeeman < 4).astype(int),
        "class_names": np.array(["trivial", "topological"]),
    }


def compute_tof_couplings() -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's Zeeman and spin-orbit strengths, in units of the hopping amplitude."""
    # The golden-ratio sequence covers the parameter rectangle evenly, without random numbers.
    golden_sequence = np.arange(TOF_SAMPLE_COUNT) * (np.sqrt(5) - 1) / 2 % 1
    offset = (4 - TOF_MARGIN) * (2 * _compute_midpoints(TOF_SAMPLE_COUNT) - 1)
    zeeman = 4 + offset + TOF_MARGIN * np.sign(offset)
    spin_orbit = 0.5 + golden_sequence
    return zeeman, spin_orbit


def simulate_time_of_flight(zeeman: np.ndarray, spin_orbit: np.ndarray) -> np.ndarray:
    """Compute the momentum densities of the filled lower band of a lattice with open boundaries.

    In the bulk, H(k) = 2J (sin kx X + sin ky Y) + (mu - 2 cos kx - 2 cos ky) Z.

    Args:
        zeeman: The Zeeman strength mu of each sample.
        spin_orbit: The spin-orbit strength J of each sample.

    Returns:
        Images of shape (N, 2 * LATTICE_SIDE, 2 * LATTICE_SIDE). Their four panels are the spin projections +z, -z
        (top) and +x, +y (bottom). In each panel, kx is the row and ky the column, both starting at -pi.
    """
    hopping = np.eye(LATTICE_SIDE, k=1)
    identity = np.eye(LATTICE_SIDE)
    sine = (hopping - hopping.T) / 2j
    cosine = (hopping + hopping.T) / 2
    hopping_term = -2 * (_compute_kron(_Z, cosine, identity) + _compute_kron(_Z, identity, cosine))
    zeeman_term = _compute_kron(_Z, identity, identity)
    spin_orbit_term = 2 * (_compute_kron(_X, sine, identity) + _compute_kron(_Y, identity, sine))
    terms = np.array([hopping_term, zeeman_term, spin_orbit_term])

    momenta = 2 * np.pi * np.arange(LATTICE_SIDE) / LATTICE_SIDE - np.pi
    fourier = np.exp(-1j * np.outer(momenta, np.arange(LATTICE_SIDE))) / np.sqrt(LATTICE_SIDE)
    spin_projections = np.array([[1, 0], [0, 1], [0.5**0.5, 0.5**0.5], [0.5**0.5, -1j * 0.5**0.5]])
    measurement = _compute_kron(spin_projections, fourier, fourier)

    coefficients = np.column_stack([np.ones(len(zeeman)), zeeman, spin_orbit])
    densities = np.zeros((len(coefficients), len(measurement)))
    for basis in _compute_rotation_sectors():
        sector_terms = basis.conj().T @ terms @ basis
        sector_measurement = measurement @ basis
        for density, sample_coefficients in zip(densities, coefficients, strict=True):
            energies, orbitals = np.linalg.eigh(np.tensordot(sample_coefficients, sector_terms, 1))
            amplitudes = sector_measurement @ orbitals[:, energies < 0]
            density += (np.abs(amplitudes) ** 2).sum(axis=1)
    panels = densities.reshape(-1, 2, 2, LATTICE_SIDE, LATTICE_SIDE)
    return panels.transpose(0, 1, 3, 2, 4).reshape(-1, 2 * LATTICE_SIDE, 2 * LATTICE_SIDE)


def _compute_rotation_sectors() -> list[np.ndarray]:
    """Return bases of the four eigenspaces of the 90-degree rotation of lattice and spin, which block-diagonalize H."""
    sites = np.arange(LATTICE_SIDE**2).reshape(LATTICE_SIDE, LATTICE_SIDE)
    lattice_rotation = np.eye(LATTICE_SIDE**2)[np.rot90(sites).ravel()]
    rotation = np.kron(np.diag([1, 1j]), lattice_rotation)
    # The phase gives the eigenvalues 1, i, -1 and -i distinct real parts, so that `eigh` separates them.
    phased_rotation = np.exp(0.3j) * rotation
    _, eigenvectors = np.linalg.eigh(phased_rotation + phased_rotation.conj().T)
    return np.split(eigenvectors, 4, axis=1)


def generate_spt_arrays() -> dict[str, np.ndarray]:
    """Generate labelled ground states of the cluster-Ising ring, which is in its SPT phase for couplings below 1."""
    couplings = compute_spt_couplings()
    return {
        "x": compute_cluster_ising_ground_states(couplings),
        "y": (couplings < 1).astype(int),
        "class_names": np.array(["antiferromagnetic", "spt"]),
    }


def compute_spt_couplings() -> np.ndarray:
    """Return each sample's Ising coupling, evenly spaced in (0, 2)."""
    return 2 * _compute_midpoints(SPT_SAMPLE_COUNT)


def compute_cluster_ising_ground_states(couplings: np.ndarray) -> np.ndarray:
    """Return for each coupling h the ground state of H = -sum XZX + h sum YY on a ring, with amplitude 0 positive."""
    # The ground state is translation invariant, so it lies in the span of the uniform sums over cyclic shifts.
    dimension = 2**SPIN_COUNT
    bit_strings = np.arange(dimension)
    cyclic_shifts = [
        ((bit_strings << shift) | (bit_strings >> (SPIN_COUNT - shift))) % dimension for shift in range(SPIN_COUNT)
    ]
    orbit_representatives = np.min(cyclic_shifts, axis=0)
    basis = orbit_representatives[:, None] == np.unique(orbit_representatives)
    basis = basis / np.sqrt(basis.sum(axis=0))
    # In that subspace, a sum over sites equals SPIN_COUNT times any one of its terms.
    cluster_term = basis.T @ _compute_kron(_X, _Z, _X, np.eye(2 ** (SPIN_COUNT - 3))) @ basis
    ising_term = basis.T @ _compute_kron(_Y, _Y, np.eye(2 ** (SPIN_COUNT - 2))).real @ basis
    _, eigenvectors = np.linalg.eigh(couplings[:, None, None] * ising_term - cluster_term)
    states = eigenvectors[:, :, 0] @ basis.T
    return states * np.sign(states[:, :1])


def _compute_midpoints(count: int) -> np.ndarray:
    """Return the midpoints of `count` equal subintervals of [0, 1]."""
    return (np.arange(count) + 0.5) / count


def _compute_kron(*factors: np.ndarray) -> np.ndarray:
    return reduce(np.kron, factors)
