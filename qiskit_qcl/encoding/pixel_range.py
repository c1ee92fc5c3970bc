"""Detection of images whose values are on another scale than the training images, such as 0 to 255 for 0 to 1."""

from typing import TypedDict

import numpy as np

from qiskit_qcl.data.columns import has_feature_names
from qiskit_qcl.data.dataset import Samples, get_columns
from qiskit_qcl.data.images import resample_images
from qiskit_qcl.data.rows import compute_square_side
from qiskit_qcl.encoding.amplitudes import Encoder
from qiskit_qcl.errors import DataError

_MAX_IMAGE_COUNT = 2000
_MAX_BRIGHTNESS_RATIO = 4
# One image may be dark or lack negative values by chance, but not most of a batch of this size.
_MIN_BATCH_SIZE = 10
_BATCH_DARKNESS_RATIO = 8
_IMAGE_DARKNESS_RATIO = 32


class PixelRange(TypedDict):
    """Statistics of the training images."""

    minimum: float
    maximum: float
    low_peak: float
    """At the model's resolution, nine in ten images have a pixel of at least this magnitude."""
    is_signed: bool
    """Whether nine in ten images have a clearly negative pixel there, as centred images do."""


def measure_pixel_range(samples: Samples, shape: tuple[int, ...]) -> PixelRange | None:
    """Return the statistics of training samples for an encoding of this `shape`, or None if it takes no images."""
    images = samples.x
    image_shape = _get_image_shape(shape)
    if np.iscomplexobj(images) or not image_shape or (len(shape) == 1 and has_feature_names(get_columns(samples))):
        return None
    pixels = _sample_pixels(images, image_shape)
    peaks = np.abs(pixels).max(axis=1)
    has_negative_pixel = pixels.min(axis=1) < -0.1 * peaks
    return PixelRange(
        minimum=float(images.min()),
        maximum=float(images.max()),
        low_peak=float(np.quantile(peaks, 0.1)),
        is_signed=bool(has_negative_pixel.mean() >= 0.9),
    )


def validate_pixel_range(
    name: str,
    images: np.ndarray,
    shape: tuple[int, ...],
    training_range: PixelRange | None,
    *,
    is_scale_invariant: bool,
) -> None:
    """Check that `images` are on the scale of the training images.

    Args:
        name: The name of `images` in the error message.
        images: The samples to check.
        shape: The shape of the encoding.
        training_range: The statistics of the training images, or None to accept any images.
        is_scale_invariant: Whether the encoding normalises each image, so that only centring matters.

    Raises:
        DataError: If `images` are far brighter or darker than the training images, or are not centred although
            those were.
    """
    are_features = images.ndim == 2 and len(shape) == 1
    if training_range is None or are_features or np.iscomplexobj(images) or not len(images):
        return
    peak = np.median(np.abs(_sample_pixels(images, _get_image_shape(shape))).max(axis=1))
    is_batch = len(images) >= _MIN_BATCH_SIZE
    is_too_bright = peak > _MAX_BRIGHTNESS_RATIO * max(training_range["maximum"], -training_range["minimum"])
    is_too_dark = peak * (_BATCH_DARKNESS_RATIO if is_batch else _IMAGE_DARKNESS_RATIO) < training_range["low_peak"]
    is_uncentred = training_range["is_signed"] and images.min() >= 0 and (is_batch or is_too_bright)
    if is_uncentred or (not is_scale_invariant and (is_too_bright or is_too_dark)):
        raise DataError(
            f"{name} has pixel values from {images.min():g} to {images.max():g}, but the model was trained on values "
            f"from {training_range['minimum']:g} to {training_range['maximum']:g}; scale the images as in training "
            "and give them as an array or an .npy file (image files are read as 0 to 255)"
        )


def _get_image_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the image shape of an encoding, or (). A square number of features counts as a square image."""
    if len(shape) > 1:
        return shape
    side = compute_square_side(shape[0])
    return (side, side) if side else ()


def _sample_pixels(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return one row of pixels for each of at most `_MAX_IMAGE_COUNT` images, spread over the batch."""
    selected = Encoder(shape).as_samples(images[:: 1 + len(images) // _MAX_IMAGE_COUNT])
    return resample_images(selected, shape).reshape(len(selected), -1).astype(float)
