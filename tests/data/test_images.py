import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qiskit_qcl.data.images import resample_images
from qiskit_qcl.errors import DataError, UsageError

IMAGE_SIZES = st.tuples(st.integers(1, 12), st.integers(1, 12))
CHANNEL_SHAPES = st.sampled_from([(), (3,)])


def resample_reference(images, shape):
    """Resample by repeating pixels onto a common grid, then averaging blocks."""
    height, width = shape[:2]
    upsampled = images.repeat(height, axis=1).repeat(width, axis=2)
    result = upsampled.reshape(len(images), height, -1, width, images.shape[2], *images.shape[3:]).mean(axis=(2, 4))
    if result.ndim == len(shape) + 1:
        return result
    return result @ [0.299, 0.587, 0.114] if len(shape) == 2 else np.stack([result] * 3, axis=3)


@given(IMAGE_SIZES, CHANNEL_SHAPES, IMAGE_SIZES, CHANNEL_SHAPES)
def test_resample_images_any_shape_matches_reference_and_commutes_with_mirroring(
    old_size, old_channels, new_size, new_channels
):
    images = np.random.default_rng(0).random((3, *old_size, *old_channels))
    shape = new_size + new_channels
    result = resample_images(images, shape)
    np.testing.assert_allclose(result, resample_reference(images, shape), atol=1e-12)
    np.testing.assert_allclose(resample_images(images[:, :, ::-1], shape), result[:, :, ::-1], atol=1e-12, rtol=0)


def test_resample_images_uint8_result_is_independent_of_batch():
    images = np.random.default_rng(0).integers(256, size=(400, 28, 28), dtype=np.uint8)
    np.testing.assert_array_equal(resample_images(images, (16, 16))[-1:], resample_images(images[-1:], (16, 16)))


def test_resample_images_matching_or_empty_batch_is_accepted():
    images = np.ones((2, 4, 4), np.uint8)
    assert resample_images(images, (4, 4)) is images
    assert resample_images(images[:0], (2, 2, 3)).shape == (0, 2, 2, 3)


def test_resample_images_invalid_shape_is_rejected():
    with pytest.raises(DataError, match="expected images"):
        resample_images(np.ones((2, 4)), (2, 2))
    with pytest.raises(UsageError, match="height"):
        resample_images(np.ones((2, 4, 4)), (0, 2))
    with pytest.raises(UsageError, match="GiB"):
        resample_images(np.ones((2, 4, 4)), (10**7, 10**7))
