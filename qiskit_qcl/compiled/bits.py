"""Integer arithmetic on amplitude indices. Bit q of an index is qubit q, as in Qiskit.

Functions marked `register_jitable` can be called from kernels. Outside kernels they also accept arrays.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numba.extending import register_jitable


@register_jitable(forceinline=True)
def get_bit(number: Any, position: Any) -> Any:
    """Return the bit of `number` at `position`, as 0 or 1."""
    return (number >> position) & 1


@register_jitable(forceinline=True)
def insert_zero_bits(number: Any, position: int, count: int) -> Any:
    """Return `number` with `count` zero bits inserted at `position`: (0b111, 1, 2) gives 0b11001."""
    low_bits = number & ((1 << position) - 1)
    return low_bits | ((number - low_bits) << count)


def enumerate_indices(positions: Iterable[int]) -> np.ndarray:
    """Return every integer whose set bits are all at `positions`.

    The first position varies fastest: (2, 0) gives 0, 4, 1, 5.
    """
    numbers = np.zeros(1, dtype=np.int64)
    for position in positions:
        numbers = np.concatenate([numbers, numbers + (1 << position)])
    return numbers


def build_walsh_matrix(size: int) -> np.ndarray:
    """Return the `size` x `size` Walsh-Hadamard matrix, whose entry [i, j] is (-1)^popcount(i & j)."""
    return (-1.0) ** np.bitwise_count(np.arange(size)[:, None] & np.arange(size))


def count_index_bits(count: int) -> int:
    """Return the number of bits needed to index `count` items: ceil(log2(count))."""
    return (count - 1).bit_length()


def round_up(number: Any, multiple: int) -> Any:
    """Return the smallest multiple of `multiple` that is at least `number`."""
    return (number + multiple - 1) // multiple * multiple
