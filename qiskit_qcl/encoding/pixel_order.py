"""The map from pixels to amplitudes.

One mechanism serves every symmetry. The image is folded along each mirror axis, leaving a half or a quarter.
Each fold has a contiguous range of qubits: its top qubit selects the side of the mirror axis, and on the far side
the other qubits index in reverse. So X on the whole range swaps every pixel with its mirror image.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qiskit_qcl.compiled.bits import count_index_bits, get_bit

# The axes of (channel, row, column) that a symmetry folds, from the lowest range of qubits up.
FOLDED_AXES = {"none": (), "left-right": (2,), "up-down": (1,), "both": (2, 1)}
_PADDING = -1


class PixelMap(NamedTuple):
    """Amplitude i is `weights[i]` times pixel `pixels[i]` of the flattened sample, before normalising."""

    pixels: np.ndarray
    weights: np.ndarray


def count_qubits(shape: tuple[int, ...], symmetry: str) -> int:
    """Return the number of qubits: those that index the folded image's pixels, plus one per fold."""
    return max(1, count_index_bits(math.prod(_get_folded_sizes(shape, symmetry))) + len(FOLDED_AXES[symmetry]))


def compute_flip_masks(shape: tuple[int, ...], symmetry: str) -> tuple[int, ...]:
    """Return the bit mask of each fold's range of qubits."""
    full_mask = 2 ** count_qubits(shape, symmetry) - 1
    if symmetry != "both":
        return (full_mask,) * len(FOLDED_AXES[symmetry])
    column_mask = 2 ** (count_index_bits(_get_folded_sizes(shape, symmetry)[2]) + 1) - 1
    return column_mask, full_mask ^ column_mask


@lru_cache(maxsize=4)
def build_pixel_map(shape: tuple[int, ...], symmetry: str, order: str) -> PixelMap:
    """Build the map for samples of `shape`, a `symmetry` in `FOLDED_AXES`, and the `order` "rows" or "line"."""
    axes = FOLDED_AXES[symmetry]
    masks = compute_flip_masks(shape, symmetry)
    dimension = 2 ** count_qubits(shape, symmetry)
    channels, rows, columns = _get_axis_sizes(shape)
    pixel_indices = np.arange(channels * rows * columns).reshape(rows, columns, channels).transpose(2, 0, 1)
    _, folded_rows, folded_columns = _get_folded_sizes(shape, symmetry)

    # The amplitudes on the near side of every fold. Each mirrored copy of the image has these, with its qubits flipped.
    near_side = np.arange(dimension)
    for mask in masks:
        top_qubit = mask.bit_length() - 1
        near_side = near_side[get_bit(near_side, top_qubit) == 0]
    reflections = [(pixel_indices, 0)]
    for axis, mask in zip(axes, masks, strict=True):
        reflections += [(np.flip(reflection, axis), flip_mask ^ mask) for reflection, flip_mask in reflections]
    pixels = np.empty(dimension, np.intp)
    for reflection, flip_mask in reflections:
        block = _pad_axes(reflection[:, :folded_rows, :folded_columns], axes, len(near_side))
        if order == "line" and len(shape) > 1:
            block = _reorder_for_line(block, symmetry)
        padding = _compute_padding(block.size, len(near_side), bool(axes))
        pixels[near_side ^ flip_mask] = np.pad(block.ravel(), padding, constant_values=_PADDING)

    # A pixel on a mirror axis appears on both sides, and splits its weight between them.
    is_pixel = pixels != _PADDING
    weights = np.zeros(dimension)
    weights[is_pixel] = np.bincount(pixels[is_pixel])[pixels[is_pixel]] ** -0.5
    return PixelMap(np.where(is_pixel, pixels, 0), weights)


def _pad_axes(block: np.ndarray, folded_axes: tuple[int, ...], length: int) -> np.ndarray:
    """Pad the rows and columns of `block` to powers of two, unless the result exceeds `length` elements."""
    channels, rows, columns = block.shape
    if channels * 2 ** (count_index_bits(rows) + count_index_bits(columns)) > length:
        return block
    padding = [
        _compute_padding(size, 2 ** count_index_bits(size), axis in folded_axes)
        for axis, size in ((1, rows), (2, columns))
    ]
    return np.pad(block, [(0, 0), *padding], constant_values=_PADDING)


def _reorder_for_line(block: np.ndarray, symmetry: str) -> np.ndarray:
    """Reorder `block` for less entanglement between distant qubits, in the cases where that was found to help."""
    channels, rows, columns = block.shape
    if symmetry == "left-right" and channels == 1:
        # The qubit that tells left from right then sits next to the other column qubits.
        return block.transpose(0, 2, 1)
    has_power_of_two_sizes = (rows * columns).bit_count() == 1
    if symmetry != "none" or not has_power_of_two_sizes:
        return block
    # In Gray code, neighbouring pixels differ in one qubit. With the row's bits reversed, the coarse qubits
    # of both axes, which share the most entanglement, meet in the middle of the line.
    row_order = _compute_gray_order(rows).reshape([2] * count_index_bits(rows)).T.ravel()
    channel_padding = [(2 ** count_index_bits(channels) - channels, 0), (0, 0), (0, 0)]
    return np.pad(block[:, row_order][:, :, _compute_gray_order(columns)], channel_padding, constant_values=_PADDING)


def _compute_gray_order(count: int) -> np.ndarray:
    """Return the permutation whose entry i is the number with Gray code i."""
    numbers = np.arange(count)
    return np.argsort(numbers ^ (numbers >> 1))


def _compute_padding(size: int, length: int, is_folded: bool) -> tuple[int, int]:
    """Return the (before, after) padding from `size` to `length`: centred, or all before if the axis `is_folded`."""
    # A folded axis ends at the mirror axis, where its mirror image starts.
    after = 0 if is_folded else (length - size + 1) // 2
    return length - size - after, after


def _get_axis_sizes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return (channels, rows, columns). A vector is a single row."""
    if len(shape) == 1:
        return 1, 1, shape[0]
    return math.prod(shape[2:]), *shape[:2]


def _get_folded_sizes(shape: tuple[int, ...], symmetry: str) -> list[int]:
    """Return (channels, rows, columns) with each mirrored axis halved, rounding up."""
    sizes = list(_get_axis_sizes(shape))
    for axis in FOLDED_AXES[symmetry]:
        sizes[axis] = (sizes[axis] + 1) // 2
    return sizes
