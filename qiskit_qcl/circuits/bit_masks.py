"""Sets of qubits as integers: qubit q is bit q, as in the index of an amplitude."""

from collections.abc import Iterable, Sequence


def build_qubit_mask(qubits: Iterable[int]) -> int:
    """Return the bit mask of `qubits`: the sum of 2^q over them."""
    return sum(1 << int(qubit) for qubit in qubits)


def list_mask_qubits(mask: int) -> list[int]:
    """Return the qubits whose bits are set in `mask`, in ascending order."""
    return [qubit for qubit in range(mask.bit_length()) if (mask >> qubit) & 1]


def restrict_mask(mask: int, qubits: Sequence[int]) -> int:
    """Restrict `mask` to `qubits`: bit k of the result is bit `qubits[k]` of `mask`."""
    return build_qubit_mask(index for index, qubit in enumerate(qubits) if (mask >> qubit) & 1)
