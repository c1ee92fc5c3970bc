"""Resampling of image batches."""

from functools import lru_cache
from math import gcd, prod

import numpy as np

from qiskit_qcl.errors import DataError, UsageError, require_memory

# ITU-R BT.601 luma coefficients, in thousandths.
_LUMA_WEIGHTS = np.array([299.0, 587.0, 114.0])
_VALUES_PER_CHUNK = 2**17


def resample_images(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize images by area averaging, and convert them between grey and RGB.

    The weights are integers until one final division. For integer pixels, the result therefore does not depend on
    the batch, and resampling commutes exactly with mirroring.

    Args:
        images: A batch of shape (N, H, W) or (N, H, W, 3).
        shape: The target shape of one image, (h, w) or (h, w, 3).

    Returns:
        `images` itself if its samples already have `shape`, or else a float or complex array of shape (N, *shape).

    Raises:
        DataError: If `images` is not a batch of images.
        UsageError: If `shape` is not an image shape, or the result would not fit in memory.
    """
    if images.shape[1:] == tuple(shape):
        return images
    if not is_image_shape(images.shape[1:]):
        raise DataError(f"expected images of shape (N, H, W) or (N, H, W, 3), got {images.shape}")
    if not is_image_shape(shape):
        raise UsageError(f"shape must be (height, width) or (height, width, 3), not {tuple(shape)}")
    dtype = np.dtype(complex if np.iscomplexobj(images) else float)
    require_memory(len(images) * prod(shape) * dtype.itemsize, f"Resizing {len(images)} images to {shape}")

    height, width = images.shape[1:3]
    new_height, new_width = shape[:2]
    row_weights = _compute_overlap_weights(height, new_height)
    column_weights = _compute_overlap_weights(width, new_width)
    total_weight = row_weights[0].sum() * column_weights[0].sum()
    is_rgb_to_grey = images.ndim == 4 and len(shape) == 2
    if is_rgb_to_grey:
        total_weight *= _LUMA_WEIGHTS.sum()

    result = np.empty((len(images), *shape), dtype)
    chunk_size = max(1, _VALUES_PER_CHUNK // prod(images.shape[1:]))
    for start in range(0, len(images), chunk_size):
        chunk = images[start : start + chunk_size]
        row_sums = row_weights @ chunk.reshape(len(chunk), height, -1).astype(dtype)
        channel_rows = row_sums.reshape(len(chunk) * new_height, width, -1).transpose(0, 2, 1)
        sums = channel_rows.reshape(-1, width) @ column_weights.T
        sums = sums.reshape(len(chunk), new_height, -1, new_width).transpose(0, 1, 3, 2)
        if is_rgb_to_grey:
            sums = sums @ _LUMA_WEIGHTS
        elif len(shape) == 2:
            sums = sums[..., 0]
        result[start : start + chunk_size] = sums / total_weight
    return result


def is_image_shape(shape: tuple[int, ...]) -> bool:
    """Return whether `shape` is (height, width) or (height, width, 3), with positive sides."""
    return (len(shape) == 2 or tuple(shape[2:]) == (3,)) and min(shape) > 0


@lru_cache(maxsize=16)
def _compute_overlap_weights(old_size: int, new_size: int) -> np.ndarray:
    """Return the (new_size, old_size) overlaps of new and old pixels, on a grid of lcm(old_size, new_size) units."""
    common_divisor = gcd(old_size, new_size)
    old_edges = np.arange(old_size + 1.0) * (new_size // common_divisor)
    new_edges = np.arange(new_size + 1.0)[:, None] * (old_size // common_divisor)
    overlap = np.minimum(old_edges[1:], new_edges[1:]) - np.maximum(old_edges[:-1], new_edges[:-1])
    return overlap.clip(min=0)
