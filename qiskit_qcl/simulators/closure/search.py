"""Determines whether a circuit's observables stay in a small space of Pauli strings: their *closure*.

In the Heisenberg picture, a rotation mixes each string that anticommutes with its generator with one other string.
If that reaches few strings in all, a state matters only through their expectation values: its *features*.
Free-fermion circuits such as `reqnn` are the main case, with 2n(2n - 1) strings at most.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from qiskit_qcl.circuits.ansatz import PauliTerm
from qiskit_qcl.circuits.lowering import Fixed, Lowered, Rotation
from qiskit_qcl.simulators.pauli_transfer import compute_unitary_transfer_matrix

PauliMasks = tuple[int, int]
"""The X and Z masks of a Hermitian Pauli string."""


@dataclass(frozen=True)
class Closure:
    """The Pauli strings that a circuit's observables reach, and what each rotation does to their coefficients."""

    strings: list[PauliMasks]
    signs: np.ndarray
    """Coefficient k belongs to `signs[k]` times `strings[k]` at the circuit's input."""
    observables: np.ndarray
    """(strings, observables): the coefficients at the circuit's output."""
    pairs: np.ndarray
    """Rows (a, b): going backwards, a rotation maps their coefficients to (a cos - b sin, b cos + a sin)."""
    spans: np.ndarray
    """Each rotation's start and stop in `pairs`."""


@dataclass
class _Mixing:
    """The pairs that one generator mixes, among the first `visited_count` strings. Later rotations add pairs."""

    visited_count: int = 0
    pairs: list[tuple[int, int]] = field(default_factory=list)
    start: int | None = None
    """The index of its first pair in `Closure.pairs`."""


def find_closure(lowered: Lowered, terms: Sequence[PauliTerm], outputs: int, limit: int) -> Closure | None:
    """Return the closure of `terms` under `lowered`.

    Return None if it has more than `limit` strings, or if a fixed gate maps a string to a sum of strings.
    """
    strings = list(dict.fromkeys((term.x, term.z) for term in terms))
    index = {string: position for position, string in enumerate(strings)}
    starts = [index[term.x, term.z] for term in terms]
    signs = [1] * len(strings)
    mixings: dict[PauliMasks, _Mixing] = {}
    uses: list[tuple[_Mixing, int]] = []
    for step in reversed(lowered.steps):
        if isinstance(step, Rotation):
            mixing = mixings.setdefault(step.masks, _Mixing())
            _extend_mixing(mixing, step.masks, strings, signs, index)
            uses.append((mixing, len(mixing.pairs)))
        elif isinstance(step, Fixed) and _conjugate_strings(step, strings, signs):
            index = {string: position for position, string in enumerate(strings)}
            mixings = {}
        else:
            return None
        if len(strings) > limit:
            return None

    observables = np.zeros((len(strings), outputs))
    np.add.at(observables, (starts, [term.observable for term in terms]), [term.coefficient for term in terms])
    pairs: list[tuple[int, int]] = []
    spans = []
    for mixing, count in uses:
        if mixing.start is None:
            mixing.start = len(pairs)
            pairs += mixing.pairs
        spans.append((mixing.start, mixing.start + count))
    return Closure(strings, np.array(signs), observables, _to_index_array(pairs), _to_index_array(spans[::-1]))


def _to_index_array(pairs: list[tuple[int, int]]) -> np.ndarray:
    return np.array(pairs, dtype=np.uint32).reshape(-1, 2)


def _extend_mixing(
    mixing: _Mixing, generator: PauliMasks, strings: list[PauliMasks], signs: list[int], index: dict[PauliMasks, int]
) -> None:
    """Extend `mixing` to the strings that it has not visited, appending any new partners to `strings`.

    exp(iaG/2) P exp(-iaG/2) = cos(a) P + sin(a) iGP, for each P that anticommutes with the generator G.
    """
    gx, gz = generator
    for position in range(mixing.visited_count, len(strings)):
        x, z = strings[position]
        commutes = ((gx & z) ^ (gz & x)).bit_count() % 2 == 0
        if commutes:
            continue
        product = (gx ^ x, gz ^ z)
        partner = index.setdefault(product, len(strings))
        if partner == len(strings):
            strings.append(product)
            signs.append(1)
        if partner > position:
            sign = _compute_product_sign(generator, (x, z)) * signs[position] * signs[partner]
            mixing.pairs.append((position, partner) if sign > 0 else (partner, position))
    mixing.visited_count = len(strings)


def _compute_product_sign(first: PauliMasks, second: PauliMasks) -> int:
    """Return the sign of iGP relative to the string with the same masks, for anticommuting strings G and P.

    A string is i^|x & z| X^x Z^z, with |m| for the number of set bits, and Z^z X^x = (-1)^|x & z| X^x Z^z.
    """
    (gx, gz), (x, z) = first, second
    y_count = (gx & gz).bit_count() + (x & z).bit_count() - ((gx ^ x) & (gz ^ z)).bit_count()
    power_of_i = 1 + y_count + 2 * (gz & x).bit_count()
    return 1 if power_of_i % 4 == 0 else -1


def _conjugate_strings(gate: Fixed, strings: list[PauliMasks], signs: list[int]) -> bool:
    """Replace each string P by U^dagger P U in place. Return False if a result is not a single string."""
    if len(gate.qubits) > 2:
        return False
    mask = sum(1 << qubit for qubit in gate.qubits)
    images = _compute_images(gate)
    for position, (x, z) in enumerate(strings):
        image = images.get((x & mask, z & mask))
        if image is None:
            return False
        (image_x, image_z), sign = image
        strings[position] = ((x & ~mask) | image_x, (z & ~mask) | image_z)
        signs[position] *= sign
    return True


def _compute_images(gate: Fixed) -> dict[PauliMasks, tuple[PauliMasks, int]]:
    """Map each string P on the gate's qubits to U^dagger P U as a string and a sign, if that is a single string."""
    local = [(0, 0)]
    for qubit in gate.qubits:
        i_z_x_y = [(x << qubit, z << qubit) for x in (0, 1) for z in (0, 1)]
        local = [(x | high_x, z | high_z) for high_x, high_z in i_z_x_y for x, z in local]
    matrix = compute_unitary_transfer_matrix(gate.matrix)
    # A row has length 1, so its absolute values add up to 1 only if it has a single entry.
    single = np.flatnonzero(np.abs(matrix).sum(axis=1) <= 1 + 1e-12)
    columns = np.abs(matrix).argmax(axis=1)
    return {local[row]: (local[columns[row]], round(matrix[row, columns[row]])) for row in (0, *single)}
