"""Expectation values of Pauli strings, and their action on state vectors.

A string is two bit masks, x and z, and a qubit in both has Y. With |m| for the number of set bits in m,

    (P state)[k] = (-i)^|x & z| (-1)^|k & z| state[k ^ x].

With real and imaginary parts interleaved, multiplying by i is XZ on one more, lowest, bit. So every string is a
real signed permutation, and one kernel serves real and complex states.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qiskit_qcl.circuits.ansatz import PauliTerm
from qiskit_qcl.compiled.kernels import inline_kernel, kernel
from qiskit_qcl.compiled.simd import (
    VECTOR_BYTES,
    compute_parity,
    count_lanes,
    fill_vector,
    load_vector,
    permute_lanes,
    store_vector,
    sum_lanes,
)

# All terms process a block of this many vectors while it is in the L1 cache.
_BLOCK_SIZE = 256
# Entry i is (-1)^|i|.
_SIGNS = (-1.0) ** np.bitwise_count(np.arange(_BLOCK_SIZE))
MIN_QUBITS = 4
"""The kernels need states of at least two vectors."""


class Terms(NamedTuple):
    """Pauli strings for the kernels. An index is `vector * lanes + lane`, and the masks are split likewise."""

    masks: np.ndarray
    """Rows of: output; X mask among vectors; X mask among lanes; Z mask among vectors."""
    lane_weights: np.ndarray
    """The coefficient, with each lane's sign."""


def tabulate_terms(terms: Sequence[PauliTerm], dtype: Any, *, complex_states: bool) -> Terms:
    """Tabulate `terms` for real states of `dtype`, or for complex states with interleaved parts."""
    lanes = VECTOR_BYTES // np.dtype(dtype).itemsize
    masks = []
    weights = []
    for term in terms:
        y_pairs, imaginary = divmod((term.x & term.z).bit_count(), 2)
        if imaginary and not complex_states:
            continue  # Its expectation in a real state is zero.
        x, z = term.x, term.z
        if complex_states:
            x, z = 2 * x + imaginary, 2 * z + imaginary
        masks.append((term.observable, x // lanes, x % lanes, z // lanes))
        weights.append((-1) ** y_pairs * term.coefficient * _SIGNS[np.arange(lanes) & z])
    return Terms(np.array(masks, dtype=np.int64).reshape(-1, 4), np.array(weights, dtype=dtype).reshape(-1, lanes))


@inline_kernel
def compute_parity_sign(bits: int) -> float:
    """Return (-1)^popcount(bits)."""
    return _SIGNS[compute_parity(bits)]


@inline_kernel
def _load_permuted(state: np.ndarray, vector: int, lane_x: int) -> Any:
    """Return a vector of `state` with its lanes permuted by the X mask `lane_x`.

    Most strings, including all products of Z, have no such mask. The branch gives them a loop without the permutation.
    """
    values = load_vector(state, vector * count_lanes(state))
    return permute_lanes(values, lane_x) if lane_x else values


@kernel
def add_expectations(state: np.ndarray, terms: Terms, outputs: np.ndarray) -> None:
    """Add <state| observable o |state> to `outputs[o]` for each observable o."""
    lanes = count_lanes(state)
    size = min(_BLOCK_SIZE, len(state) // lanes)
    for block in range(0, len(state) // lanes, size):
        for term in range(len(terms.masks)):
            x, lane_x, z = terms.masks[term, 1], terms.masks[term, 2], terms.masks[term, 3]
            # Even and odd vectors have separate accumulators, which shortens the dependency chain.
            even = odd = fill_vector(state, 0.0)
            for row in range(0, size, 2):
                vector_index = block + row
                sign = fill_vector(state, _SIGNS[row & z & (_BLOCK_SIZE - 1)])
                even = even + sign * load_vector(state, vector_index * lanes) * _load_permuted(
                    state, vector_index ^ x, lane_x
                )
                vector_index += 1
                odd = odd + sign * load_vector(state, vector_index * lanes) * _load_permuted(
                    state, vector_index ^ x, lane_x
                )
            weighted_sum = (even + fill_vector(state, _SIGNS[z & 1]) * odd) * load_vector(
                terms.lane_weights, term * lanes
            )
            outputs[terms.masks[term, 0]] += compute_parity_sign(block & z) * sum_lanes(weighted_sum)


@kernel
def apply_weighted_terms(state: np.ndarray, terms: Terms, weights: np.ndarray, result: np.ndarray) -> None:
    """Set `result` to the sum over o of `weights[o]` times observable o applied to `state`."""
    lanes = count_lanes(state)
    size = min(_BLOCK_SIZE, len(state) // lanes)
    for block in range(0, len(state) // lanes, size):
        for vector_index in range(block, block + size):
            store_vector(result, vector_index * lanes, fill_vector(state, 0.0))
        for term in range(len(terms.masks)):
            weight = weights[terms.masks[term, 0]]
            if weight == 0:
                continue
            x, lane_x, z = terms.masks[term, 1], terms.masks[term, 2], terms.masks[term, 3]
            scale = fill_vector(state, weight * compute_parity_sign(block & z)) * load_vector(
                terms.lane_weights, term * lanes
            )
            for row in range(size):
                vector_index = block + row
                source = fill_vector(state, _SIGNS[row & z & (_BLOCK_SIZE - 1)]) * _load_permuted(
                    state, vector_index ^ x, lane_x
                )
                store_vector(result, vector_index * lanes, load_vector(result, vector_index * lanes) + scale * source)
