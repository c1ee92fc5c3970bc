import numpy as np
import pytest

from qiskit_qcl.encoding.inputs import Amplitudes
from tests.oracles import sample_states


@pytest.mark.parametrize("complex_states", [False, True])
def test_amplitudes_normalisation_matches_numpy_bit_for_bit(complex_states):
    rows = 1.0001 * sample_states(np.random.default_rng(0), 20, 7, complex_states)
    expected = rows.copy().view(float)
    expected /= np.sqrt(np.einsum("ij,ij->i", expected, expected))[:, None]
    assert Amplitudes(7).checked(rows, 0).tobytes() == expected.tobytes()
