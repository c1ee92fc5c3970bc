"""Classification of flat numeric rows as quantum states, image pixels or features."""

from collections.abc import Callable, Sequence
from math import isqrt

import numpy as np

from qiskit_qcl.data.columns import has_feature_names
from qiskit_qcl.data.dataset import check_finite, check_samples
from qiskit_qcl.errors import UsageError

CHANNEL_ORDERS = ("planes", "interleaved")
CHANNEL_ORDER_HINT = "give --channel-order planes (all red, then green, then blue, as in CIFAR) or interleaved"
# Shorter rows are pixels only if `image_size` is given, because tables of 4 or 16 features are common.
MIN_IMAGE_SIDE = 8


def compute_square_side(length: int, channels: int = 1) -> int:
    """Return the side of the square image with `channels` channels and `length` values, or 0 if there is none."""
    side = isqrt(length // channels)
    return side if channels * side**2 == length else 0


def is_state_batch(x: np.ndarray) -> bool:
    """Return whether `x` holds complex rows, or unit vectors of length 2^n. All-zero rows are ignored."""
    if x.ndim != 2:
        return False
    if np.iscomplexobj(x):
        return True
    if x.shape[1].bit_count() != 1:
        return False
    norms = np.sqrt(np.einsum("ij,ij->i", x, x, dtype=float, casting="same_kind"))
    return bool(norms.any()) and np.allclose(norms[norms != 0], 1)


def infer_row_image_shape(
    x: np.ndarray, image_size: int | None = None, columns: Sequence[str] | None = None
) -> tuple[int, ...] | None:
    """Infer whether a batch holds images, and their shape.

    Flat rows are images if their length is a perfect square, and either `image_size` is given or they look like
    pixels: at least `MIN_IMAGE_SIDE` squared values, none negative, in columns that are unnamed or have pixel names.

    Args:
        x: The batch.
        image_size: The image side that the user requested, if any.
        columns: The column names, if the batch came from a table with a header.

    Returns:
        The shape of one image, or None for states and features.

    Raises:
        UsageError: If the rows may be flat colour images, whose channel order cannot be inferred, or if `image_size`
            is given for rows that are not square images.
    """
    if x.ndim > 2:
        return x.shape[1:]
    if is_state_batch(x) or not (image_size or _is_pixel_batch(x, columns)):
        return None
    row_length = x.shape[1]
    if side := compute_square_side(row_length):
        return side, side
    if side := compute_square_side(row_length, channels=3):
        raise UsageError(
            f"rows of {row_length} values may be {side}x{side} colour images; {CHANNEL_ORDER_HINT}, "
            "or --scale if they are features"
        )
    raise UsageError(f"image_size={image_size} was given, but rows of {row_length} features are not square images")


def reshape_colour_rows(x: np.ndarray, channel_order: str) -> np.ndarray:
    """Reshape flat colour rows to (N, H, W, 3). "planes" is r, r, ..., g, g, ...; "interleaved" is r, g, b, r, ..."""
    if channel_order not in CHANNEL_ORDERS:
        raise UsageError(f"channel_order must be planes or interleaved, not {channel_order!r}")
    are_real_rows = x.ndim == 2 and not np.iscomplexobj(x)
    side = compute_square_side(x.shape[1], channels=3) if are_real_rows else 0
    if not side:
        raise UsageError(
            f"--channel-order would do nothing: {channel_order!r} applies to flat rows of 3 x side x side real values, "
            f"but the samples have shape {x.shape[1:]} and dtype {x.dtype}; leave it out"
        )
    if channel_order == "interleaved":
        return x.reshape(len(x), side, side, 3)
    return np.ascontiguousarray(x.reshape(len(x), 3, side, side).transpose(0, 2, 3, 1))


def validate_batch(
    x: np.ndarray,
    format_sample_name: Callable[[int], str],
    are_images: bool = False,
    columns: Sequence[str] | None = None,
) -> None:
    """Raise `DataError` if a sample is not finite, or is an all-zero image or state."""
    if are_images or x.ndim > 2 or is_state_batch(x) or _is_pixel_batch(x, columns):
        check_samples(x, format_sample_name)
    else:
        # A row of features may be all zeros, because features are standardized.
        check_finite(x, format_sample_name)


def is_pixel_layout(row_length: int, columns: Sequence[str] | None) -> bool:
    """Return whether rows of this length, with these column names, are images unless their values rule it out."""
    side = compute_square_side(row_length) or compute_square_side(row_length, channels=3)
    return side >= MIN_IMAGE_SIDE and not has_feature_names(columns)


def _is_pixel_batch(x: np.ndarray, columns: Sequence[str] | None) -> bool:
    return is_pixel_layout(x.shape[1], columns) and bool(x.min(initial=0) >= 0)
