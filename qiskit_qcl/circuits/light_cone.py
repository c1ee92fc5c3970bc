"""The backward light cone of a measurement: the gates that can affect it."""

from collections.abc import Sequence, Set


def compute_light_cone(
    gates: Sequence[tuple[Sequence[int], bool]], z_qubits: Set[int], xy_qubits: Set[int] = frozenset()
) -> list[bool]:
    """Return, for each gate, whether it can affect the observables.

    The observables' support grows as they are propagated backwards through the gates. A diagonal gate affects them only
    on qubits where they no longer commute with Z, so a chain of CZ gates widens the cone by one qubit, not by the whole
    chain.

    Args:
        gates: For each gate in circuit order, its qubits and whether it is a diagonal unitary.
        z_qubits: The qubits on which the observables have only Z.
        xy_qubits: The qubits on which an observable has X or Y.

    Returns:
        One flag per gate, in circuit order.
    """
    support = set(z_qubits) | set(xy_qubits)
    off_diagonal_support = set(xy_qubits)
    cone_mask = []
    for qubits, is_diagonal in reversed(gates):
        noncommuting_qubits = off_diagonal_support if is_diagonal else support
        is_in_cone = not noncommuting_qubits.isdisjoint(qubits)
        if is_in_cone:
            support.update(qubits)
            if not is_diagonal:
                off_diagonal_support.update(qubits)
        cone_mask.append(is_in_cone)
    return cone_mask[::-1]
