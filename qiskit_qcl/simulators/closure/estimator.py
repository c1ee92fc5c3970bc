"""Simulation in the Heisenberg picture, on the few Pauli strings P_k that a circuit's observables reach.

With U^dagger O U = sum_k c_k(angles) P_k, the value for a state is sum_k c_k f_k, where f_k = <state| P_k |state>.
The features f are computed once per state, and the coefficients c once per batch. The kernels work on *tiles* of
eight vectors of coefficients, one in each SIMD lane.
"""

import numpy as np

from qiskit_qcl.circuits.angles import AngleMap
from qiskit_qcl.circuits.ansatz import PauliTerm
from qiskit_qcl.compiled.bits import round_up
from qiskit_qcl.compiled.kernels import kernel, run_in_threads
from qiskit_qcl.compiled.products import compute_inner_products, compute_weighted_sums
from qiskit_qcl.compiled.simd import allocate_aligned, fill_vector, load_vector, store_vector
from qiskit_qcl.compiled.thread_pool import run_parallel_kernel
from qiskit_qcl.simulators.closure.search import Closure
from qiskit_qcl.simulators.pauli import MIN_QUBITS, Terms, add_expectations, tabulate_terms
from qiskit_qcl.simulators.primitives import CircuitEstimator, Evaluation

_LANES = 8
SECONDS_PER_PAIR = 1e-9
SECONDS_PER_FEATURE_AMPLITUDE = 7e-11


class PauliClosure(CircuitEstimator):
    """An exact estimator for a circuit with a small closure. A prepared row holds a state's features."""

    name = "Pauli closure"

    def __init__(self, closure: Closure, angles: AngleMap) -> None:
        self.closure = closure
        self.angles = angles
        self.seconds_per_tile = SECONDS_PER_PAIR * int(np.diff(closure.spans).sum())
        self.start = _pack_tiles(closure.observables.T)
        self._terms: dict[bool, Terms] = {}

    def _get_feature_terms(self, complex_states: bool) -> Terms:
        if complex_states not in self._terms:
            signed = zip(self.closure.strings, self.closure.signs, strict=True)
            terms = [PauliTerm(position, x, z, sign) for position, ((x, z), sign) in enumerate(signed)]
            self._terms[complex_states] = tabulate_terms(terms, np.float64, complex_states=complex_states)
        return self._terms[complex_states]

    def prepare(self, states: np.ndarray) -> np.ndarray:
        terms = self._get_feature_terms(np.iscomplexobj(states))
        parts = np.ascontiguousarray(states).view(np.float64)
        features = np.zeros((len(states), len(self.closure.strings)))

        def compute_chunk(start: int, stop: int) -> None:
            aligned = allocate_aligned((max(parts.shape[1], 2**MIN_QUBITS),))
            aligned[:] = 0
            _compute_features(parts[start:stop], aligned, terms, features[start:stop])

        run_in_threads(compute_chunk, len(states), SECONDS_PER_FEATURE_AMPLITUDE * parts.size * len(terms.masks))
        return features

    def compute_zero_state_features(self) -> np.ndarray:
        """Return the result of `prepare` for the all-zero state, without allocating a state vector."""
        return (self.closure.signs * [x == 0 for x, _ in self.closure.strings])[None].astype(float)

    def evaluate_angles(self, inputs: np.ndarray, angles: np.ndarray) -> Evaluation:
        return _ClosureEvaluation(self, inputs, angles)


class _ClosureEvaluation(Evaluation):
    def __init__(self, estimator: PauliClosure, features: np.ndarray, angles: np.ndarray) -> None:
        self._estimator = estimator
        self._features = features
        closure = estimator.closure
        self._circuit = (closure.pairs, closure.spans, np.cos(angles), np.sin(angles))
        tiles = allocate_aligned(estimator.start.shape)
        tiles[:] = estimator.start
        run_parallel_kernel(
            _propagate_backward, (*self._circuit, tiles), len(tiles), len(tiles) * estimator.seconds_per_tile
        )
        self._observables = _unpack_tiles(tiles, closure.observables.shape[1])
        self.values = compute_inner_products(features, self._observables)

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        mixtures = compute_weighted_sums(np.ascontiguousarray(weights.T), self._features)
        return self._compute_derivatives(self._observables, mixtures).sum(axis=0)

    def sample_gradients(self, weights: np.ndarray) -> np.ndarray:
        return self._compute_derivatives(
            compute_weighted_sums(np.ascontiguousarray(weights), self._observables), self._features
        )

    def _compute_derivatives(self, observables: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return the angle derivatives of the inner product of each row of `observables` with its row of `features`."""
        left, right = _pack_tiles(observables), _pack_tiles(features)
        result = np.empty((len(left), self._estimator.angles.num_angles, _LANES))
        seconds = 2 * len(left) * self._estimator.seconds_per_tile
        run_parallel_kernel(_differentiate_tiles, (*self._circuit, left, right, result), len(left), seconds)
        return _unpack_tiles(result, len(observables))


def _pack_tiles(rows: np.ndarray) -> np.ndarray:
    """Convert `rows`, (rows, n), to shape (tiles, n, lanes), with one row in each lane."""
    tiles = allocate_aligned((round_up(len(rows), _LANES) // _LANES, rows.shape[1], _LANES))
    tiles[-1] = 0
    for index, tile in enumerate(tiles):
        part = rows[index * _LANES : (index + 1) * _LANES]
        tile[:, : len(part)] = part.T
    return tiles


def _unpack_tiles(tiles: np.ndarray, count: int) -> np.ndarray:
    return np.ascontiguousarray(tiles.transpose(0, 2, 1).reshape(len(tiles) * _LANES, tiles.shape[1])[:count])


@kernel
def _compute_features(states: np.ndarray, aligned: np.ndarray, terms: Terms, features: np.ndarray) -> None:
    for sample in range(len(states)):
        for index in range(states.shape[1]):
            aligned[index] = states[sample, index]
        add_expectations(aligned, terms, features[sample])


@kernel
def _propagate_backward(
    pairs: np.ndarray, spans: np.ndarray, cosines: np.ndarray, sines: np.ndarray, tiles: np.ndarray,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Propagate the coefficients in `tiles[start:stop]` from the circuit's output to its input."""
    for tile in tiles[start:stop]:
        for rotation in range(len(spans) - 1, -1, -1):
            cosine, sine = fill_vector(tile, cosines[rotation]), fill_vector(tile, sines[rotation])
            for pair in range(spans[rotation, 0], spans[rotation, 1]):
                first, second = pairs[pair, 0] * _LANES, pairs[pair, 1] * _LANES
                a, b = load_vector(tile, first), load_vector(tile, second)
                store_vector(tile, first, cosine * a - sine * b)
                store_vector(tile, second, cosine * b + sine * a)


@kernel
def _differentiate_tiles(
    pairs: np.ndarray, spans: np.ndarray, cosines: np.ndarray, sines: np.ndarray, observables: np.ndarray,
    features: np.ndarray, derivatives: np.ndarray, start: int, stop: int,
) -> None:  # fmt: skip
    """Propagate `observables` and `features` forward together, and fill `derivatives`.

    At each rotation, a pair with coefficients (a, b) and features (f, g) adds a g - b f to the derivative.
    """
    for index in range(start, stop):
        left = observables[index]
        right = features[index]
        result = derivatives[index]
        for rotation in range(len(spans)):
            cosine, sine = fill_vector(left, cosines[rotation]), fill_vector(left, sines[rotation])
            plus = minus = fill_vector(left, 0.0)
            for pair in range(spans[rotation, 0], spans[rotation, 1]):
                first, second = pairs[pair, 0] * _LANES, pairs[pair, 1] * _LANES
                a, b, f, g = (
                    load_vector(left, first),
                    load_vector(left, second),
                    load_vector(right, first),
                    load_vector(right, second),
                )
                plus, minus = plus + a * g, minus + b * f
                store_vector(left, first, cosine * a + sine * b)
                store_vector(left, second, cosine * b - sine * a)
                store_vector(right, first, cosine * f + sine * g)
                store_vector(right, second, cosine * g - sine * f)
            store_vector(result, rotation * _LANES, plus - minus)
