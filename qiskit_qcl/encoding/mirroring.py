"""Exact reflection equivariance for a fitted loader.

A fit ends in one of many local optima, so separate fits of an image and its mirror image would disagree. Only
one orientation is fitted, and X gates are folded into its angles to prepare the others.
"""

from collections.abc import Sequence

import numpy as np

from qiskit_qcl.compiled.bits import get_bit
from qiskit_qcl.errors import UsageError

# Grid steps per typical amplitude, at an infidelity of 1e-7. Irrational, so simple values avoid rounding ties.
_RESOLUTION = 300 * np.pi


def build_flip_group(flips: Sequence[int], num_qubits: int) -> tuple[int, ...]:
    """Return the group that the X masks `flips` generate, starting with the identity mask 0."""
    group = [0]
    for mask in map(int, flips):
        if not 0 < mask < 2**num_qubits or mask & group[-1]:
            raise UsageError(f"flips must be masks of disjoint qubits among {num_qubits}, not {tuple(flips)}")
        group += [other | mask for other in group]
    return tuple(group)


def compute_canonical_states(states: np.ndarray, group: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Quantise each state and select one representative among its mirror images.

    Rounding removes the last-digit differences between an image and its mirror image, which a fit amplifies.

    Returns:
        The int32 components of each representative, and the mask in `group` that maps it back to the state.
    """
    state_count, dimension = states.shape
    quantized_states = np.rint(states.view(np.float64) * (_RESOLUTION * dimension**0.5)).astype(np.int32)
    # One number per amplitude, so that flipping keeps real and imaginary parts together.
    amplitudes = quantized_states.view(np.int64) if np.iscomplexobj(states) else quantized_states
    masks = np.zeros(state_count, np.intp)
    representatives = amplitudes.copy()
    rows = np.arange(state_count)
    # The representative is the lexicographically smallest orientation.
    for mask in group[1:]:
        flipped = amplitudes[:, np.arange(dimension) ^ mask]
        first_difference = (flipped != representatives).argmax(axis=1)
        is_smaller = flipped[rows, first_difference] < representatives[rows, first_difference]
        representatives[is_smaller] = flipped[is_smaller]
        masks[is_smaller] = mask
    return representatives.view(np.int32), masks


def fold_in_flips(gates: list[tuple], angles: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return the angles that prepare each row's state followed by X on the qubits of its entry in `masks`."""
    # X Rz(b) Ry(a) = Rz(-b) Ry(pi - a) Z, and that Z propagates back to |0>, negating each earlier Ry.
    angles = angles.copy()
    for mask in np.unique(masks[masks != 0]).tolist():
        signs = []
        shifts = []
        absorbed_qubits: set[int] = set()  # Qubits whose last Ry has absorbed the X, leaving a Z to propagate.
        for name, qubit, *_ in reversed(gates):
            if name == "cz":
                continue
            has_pending_x = get_bit(mask, qubit) and qubit not in absorbed_qubits
            is_negated = has_pending_x or (name == "ry" and qubit in absorbed_qubits)
            signs.append(-1 if is_negated else 1)
            shifts.append(np.pi if has_pending_x and name == "ry" else 0)
            if has_pending_x and name == "ry":
                absorbed_qubits.add(qubit)
        angles[masks == mask] = angles[masks == mask] * signs[::-1] + shifts[::-1]
    return angles


def compute_symmetric_angles(gates: list[tuple], num_qubits: int, masks: list[int]) -> np.ndarray:
    """Return the angles that make the prepared state invariant under `masks`, whatever the other angles are.

    This serves an image that equals its mirror image. Each X string is propagated backwards through the circuit. The
    rotations that it meets are fixed to Cliffords that shorten it from one end until it is a Z, which stabilises |0>.

    Returns:
        One value per rotation in `gates`, with NaN for the unconstrained angles.
    """
    disjoint_masks: list[int] = []
    for mask in sorted(masks, key=int.bit_count):
        if not mask & sum(disjoint_masks):
            disjoint_masks.append(mask)
    mask_by_qubit = {qubit: mask for mask in disjoint_masks for qubit in range(num_qubits) if get_bit(mask, qubit)}
    is_x = dict.fromkeys(mask_by_qubit, True)

    angles = np.full(len(gates), np.nan)
    pending_gates: dict[int, int] = {}  # Each qubit's latest Ry, whose angle depends on the CZ before it.

    def set_pending_angle(qubit: int, as_x: bool) -> None:
        """Set the pending Ry of `qubit` so that the string's Pauli before it is X if `as_x`, and otherwise Z."""
        angles[pending_gates.pop(qubit)] = (is_x[qubit] - as_x) * np.pi / 2
        is_x[qubit] = as_x

    for index in reversed(range(len(gates))):
        name, *qubits = gates[index]
        qubits = [qubit for qubit in qubits if qubit in mask_by_qubit]
        if name == "rz" and qubits:
            angles[index] = 0
        elif name == "ry" and qubits:
            pending_gates[qubits[0]] = index
        elif len(qubits) == 2 and mask_by_qubit[qubits[0]] == mask_by_qubit[qubits[1]]:
            # The remainder of a string is excluded from the fit, so it is shortened towards an end of the line.
            mask = mask_by_qubit[qubits[0]]
            outer, inner = qubits if get_bit(mask, num_qubits - 1) else qubits[::-1]
            beyond_outer = outer + (outer - inner)
            shortens_string = mask_by_qubit.get(beyond_outer) != mask
            set_pending_angle(outer, False)
            set_pending_angle(inner, shortens_string)
            if shortens_string:
                del mask_by_qubit[outer]
        else:
            for qubit in qubits:
                set_pending_angle(qubit, False)
    for qubit in list(pending_gates):
        set_pending_angle(qubit, False)
    return angles[[gate[0] != "cz" for gate in gates]]
