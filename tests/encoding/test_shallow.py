import pickle

import numpy as np
import pytest
from cachetools import LRUCache
from qiskit import transpile
from qiskit.quantum_info import Statevector

from qiskit_qcl.data.sources import load
from qiskit_qcl.encoding import fit_cache, shallow
from qiskit_qcl.encoding.amplitudes import HARDWARE_ORDER, Encoder
from qiskit_qcl.encoding.loaders import cnots_for_infidelity, make_loader
from qiskit_qcl.errors import DataError, UsageError


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setattr(fit_cache, "_in_memory", LRUCache(fit_cache._in_memory.maxsize, fit_cache._in_memory.getsizeof))


def generate_samples(shape, complex_states=False):
    rng = np.random.default_rng(0)
    return rng.random(shape) + (1j * rng.normal(size=shape) if complex_states else 0)


def generate_states(count, num_qubits, complex_states=False):
    return Encoder((2**num_qubits,))(generate_samples((count, 2**num_qubits), complex_states))


def simulate_loader(loader, states):
    return np.array([Statevector(loader.circuit.assign_parameters(x)).data for x in loader.angles(states)])


@pytest.mark.parametrize("complex_states", [False, True])
@pytest.mark.parametrize(("num_qubits", "cnots"), [(1, None), (2, 0), (3, 2), (5, 9), (6, None)])
def test_shallow_loader_prepared_states_and_infidelity_match_circuit(num_qubits, cnots, complex_states):
    states = generate_states(3, num_qubits, complex_states)
    loader = make_loader("shallow", num_qubits, complex_states=complex_states, cnots=cnots)
    prepared_states = simulate_loader(loader, states)
    np.testing.assert_allclose(loader.prepared(states), prepared_states, atol=1e-12)
    np.testing.assert_allclose(loader.infidelity(states), 1 - abs(np.vecdot(states, prepared_states)) ** 2, atol=1e-12)
    assert (np.vecdot(states, prepared_states).real > 0).all()


@pytest.mark.parametrize("complex_states", [False, True])
@pytest.mark.parametrize("num_qubits", [1, 2, 3, 4])
def test_shallow_loader_maximum_budget_prepares_any_small_state(num_qubits, complex_states):
    states = np.vstack([generate_states(4, num_qubits, complex_states), -np.eye(2**num_qubits)[-1]])
    loader = make_loader("shallow", num_qubits, complex_states=complex_states, cnots=100)
    assert loader.cnots == 2**num_qubits - num_qubits - 1
    assert loader.infidelity(states).max() < 1e-5


@pytest.mark.parametrize(("cnots", "depth"), [(None, 12), (0, 0), (3, 1), (29, 9), (56, 16)])
def test_shallow_loader_on_line_has_expected_gate_counts_and_depth(cnots, depth):
    loader = make_loader("shallow", 8, cnots=cnots)
    line = [[q, q + 1] for q in range(7)]
    native = transpile(loader.circuit, basis_gates=["cz", "sx", "rz"], coupling_map=line, initial_layout=range(8))
    assert native.count_ops().get("cz", 0) == loader.cnots == (42 if cnots is None else cnots)
    assert native.depth(lambda gate: len(gate.qubits) == 2) == depth
    assert native.count_ops()["sx"] <= 2 * (8 + 2 * loader.cnots)


@pytest.mark.parametrize("complex_states", [False, True])
@pytest.mark.parametrize("cnots", [2, 14])
@pytest.mark.parametrize("symmetry", ["left-right", "up-down", "both"])
def test_shallow_loader_mirrored_image_gives_flipped_state(symmetry, cnots, complex_states):
    image = generate_samples((9, 11), complex_states)
    symmetric_image = image + image[:, ::-1]
    images = np.array(
        [
            image,
            symmetric_image,
            image + image[::-1],
            image + image[::-1, ::-1],
            symmetric_image + symmetric_image[::-1],
        ]
    )
    encoder = Encoder((6, 5), symmetry)
    loader = make_loader("shallow", encoder.num_qubits, complex_states=complex_states, flips=encoder.flips, cnots=cnots)
    prepared_states = simulate_loader(loader, encoder(images))
    for axis, mask in zip({"left-right": [2], "up-down": [1], "both": [2, 1]}[symmetry], encoder.flips, strict=True):
        fit_cache._in_memory.clear()
        mirrored = simulate_loader(loader, encoder(np.flip(images, axis)))
        np.testing.assert_allclose(
            mirrored, prepared_states[:, np.arange(prepared_states.shape[1]) ^ mask], atol=1e-10, rtol=0
        )


def test_shallow_loader_each_orientation_matches_its_target():
    image = np.zeros((4, 4))
    image[:, 0] = [1, 2, 3, 4]
    encoder = Encoder((4, 4), "both")
    states = encoder([image, image[::-1], image[:, ::-1], image[::-1, ::-1], image + image[:, ::-1]])
    prepared_states = simulate_loader(make_loader("shallow", 4, flips=encoder.flips), states)
    np.testing.assert_allclose(prepared_states, states, atol=3e-3)


def test_shallow_loader_angles_are_independent_of_batch_threads_and_cache(monkeypatch):
    states = generate_states(5, 5)
    loader = make_loader("shallow", 5, cnots=8)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    batch_angles = loader.angles(states)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    fit_cache._in_memory.clear()
    unpickled_loader = pickle.loads(pickle.dumps(loader))
    np.testing.assert_array_equal([unpickled_loader.angles(state[None])[0] for state in states], batch_angles)
    fit_cache._in_memory.clear()
    np.testing.assert_array_equal(loader.angles(states[::-1]), batch_angles[::-1])


def test_shallow_loader_image_and_mirror_image_are_fitted_once(monkeypatch):
    fitted_states = []
    fit_angles = shallow.ShallowLoader._fit_angles

    def record_fit(loader, quantized_states, *arguments):
        fitted_states.extend(quantized_states)
        return fit_angles(loader, quantized_states, *arguments)

    monkeypatch.setattr(shallow.ShallowLoader, "_fit_angles", record_fit)
    for cnots in (None, 3):
        make_loader("shallow", 4, flips=[15], cnots=cnots).angles(np.eye(1, 16))  # Fits the warm starts.
    fitted_states.clear()
    states = generate_states(3, 4)
    make_loader("shallow", 4, flips=[15]).angles(np.vstack([states, states[:, ::-1]]))
    make_loader("shallow", 4, flips=[15]).infidelity(states)
    assert len(fitted_states) == 3
    make_loader("shallow", 4, flips=[15], cnots=3).angles(states)
    assert len(fitted_states) == 6


def test_fit_cache_many_states_stays_within_size_limit():
    fit_cache._in_memory = LRUCache(1000, fit_cache._in_memory.getsizeof)
    assert make_loader("shallow", 3).infidelity(generate_states(20, 3)).max() < 1e-5
    assert 600 < fit_cache._in_memory.currsize <= 1000


def test_cnots_for_infidelity_reachable_target_returns_minimum_budget():
    states = generate_states(4, 5)
    budget = cnots_for_infidelity(states, 0.03)
    means = [make_loader("shallow", 5, cnots=c).infidelity(states).mean() for c in range(budget + 1)]
    assert means[-1] <= 0.03 < min(means[:-1])
    assert cnots_for_infidelity(np.eye(8), 0.01) == 0
    assert cnots_for_infidelity([[0.5**0.5, 0, 0, 0, 0, 0, 0, 0.5**0.5 * 1j]], 0.01) == 2
    with pytest.raises(UsageError, match="cannot reach"):
        cnots_for_infidelity(states, 1e-14)


@pytest.mark.parametrize("name", ["exact", "shallow"])
def test_loader_invalid_states_raise_data_error(name):
    loader = make_loader(name, 1)
    for states, message in [
        ([[1, 0], [0, 0]], "state 1 has norm 0"),
        ([[np.nan, 0]], "state 0 has norm nan"),
        ([[1j, 0]], "complex_states=True"),
        ([1, 0], r"shape \(N, 2\)"),
    ]:
        with pytest.raises(DataError, match=message):
            loader.angles(states)
    assert loader.angles(np.empty((0, 2))).shape == (0, 1)
    assert loader.angles(np.float32([[0.6, 0.8]]))[0, 0] % (4 * np.pi) == pytest.approx(1.8546, abs=3e-3)


@pytest.mark.parametrize(
    ("name", "num_qubits", "options", "message"),
    [
        ("deep", 2, {}, "unknown loader"),
        ("exact", 0, {}, "1 to 16 qubits"),
        ("shallow", 17, {}, "1 to 16 qubits"),
        ("exact", 4, {"cnots": 5}, "needs the shallow loader"),
        ("shallow", 4, {"cnots": -1}, "budget"),
        ("shallow", 4, {"cnots": 2.5}, "budget"),
        ("shallow", 4, {"flips": [16]}, "flips"),
        ("shallow", 4, {"flips": [3, 6]}, "flips"),
    ],
)
def test_make_loader_invalid_options_raise_usage_error(name, num_qubits, options, message):
    with pytest.raises(UsageError, match=message):
        make_loader(name, num_qubits, **options)


@pytest.mark.parametrize(
    ("side", "symmetry", "order", "cnots", "limit"),
    [
        (16, "none", "rows", 56, 0.025),
        (16, "none", HARDWARE_ORDER, 42, 0.025),
        (32, "none", HARDWARE_ORDER, 100, 0.05),
        (32, "left-right", HARDWARE_ORDER, 100, 0.05),
    ],
)
def test_shallow_loader_mnist_digits_infidelity_is_below_limit(side, symmetry, order, cnots, limit):
    encoder = Encoder((side, side), symmetry, order)
    states = encoder(load("mnist-5k").test.subset(10).x)
    loader = make_loader("shallow", encoder.num_qubits, flips=encoder.flips, cnots=cnots)
    assert 1 - np.mean(abs(np.vecdot(states, simulate_loader(loader, states))) ** 2) < limit
