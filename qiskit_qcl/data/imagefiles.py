"""Decoding of image files, shared by training and prediction."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from qiskit_qcl.data.dataset import check_samples
from qiskit_qcl.data.images import resample_images
from qiskit_qcl.data.sample_formats import (
    read_grey_samples,
    read_sample_format,
    reject_unsupported_tiff,
    validate_colour_depth,
)
from qiskit_qcl.errors import DataError, QclError, require_memory
from qiskit_qcl.progress import Progress, ignore_progress

MAX_PIXELS = 64_000_000
MAX_DEFAULT_SIDE = 64
# An explicit list, because Pillow decodes some other formats by running external programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
# Brightness thresholds, on a scale of 0 to 255.
_MIN_LIGHT_FOREGROUND = 64
_MIN_LIGHT_BACKGROUND = 128
# The EXIF orientations that swap the height and the width.
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)


def read_images(paths: Sequence[Path], shape: tuple[int, ...], progress: Progress = ignore_progress) -> np.ndarray:
    """Decode images and resample them to `shape`, on a scale of 0 to 255. The dtype is uint8 if none was converted."""
    images = np.empty((len(paths), *shape), np.uint8)
    alpha_mask_paths = []
    for index, path in enumerate(paths):
        decoded, is_alpha_mask = _decode_image(path)
        if is_alpha_mask:
            alpha_mask_paths.append(path)
        pixels = resample_images(decoded[None], shape)
        if images.dtype == np.uint8 and pixels.dtype != np.uint8:
            images = images.astype(float)
        images[index] = pixels[0]
        if index % 100 == 0 or index + 1 == len(paths):
            progress("Reading images", index + 1, len(paths))
    check_samples(images, lambda index: str(paths[index]))
    if alpha_mask_paths:
        _reject_mixed_backgrounds(paths, images, alpha_mask_paths)
    return images


def read_image_collection(
    paths: Sequence[Path], image_size: int | None, progress: Progress = ignore_progress
) -> np.ndarray:
    """Decode the images of a data set to one common shape.

    Args:
        paths: The image files.
        image_size: The side of the square result. If None, the most frequent size, limited to `MAX_DEFAULT_SIDE`.
        progress: The callback for decoding progress.

    Returns:
        An array of shape (N, H, W, 3) if any image has colour, or else (N, H, W).
    """
    headers = [_read_header(path) for path in paths]
    size_counts = Counter(size for size, _ in headers)
    if image_size:
        size = (image_size, image_size)
    else:
        modal_size = min(size_counts, key=lambda size: (-size_counts[size], size))
        size = _limit_size(modal_size)
    has_colour_mode = any(is_colour_mode for _, is_colour_mode in headers)
    shape = (*size, 3) if has_colour_mode else size
    # Resampling needs a float64 array in addition to the uint8 one.
    bytes_per_value = 2 if set(size_counts) == {size} else 9
    require_memory(len(paths) * prod(shape) * bytes_per_value, f"Reading {len(paths):,} images at {size[0]}x{size[1]}")

    images = read_images(paths, shape, progress)
    has_equal_channels = images.ndim == 4 and all((image == image[..., :1]).all() for image in images)
    if has_equal_channels:
        return np.ascontiguousarray(images[..., 0])
    return images


def _reject_mixed_backgrounds(paths: Sequence[Path], images: np.ndarray, alpha_mask_paths: list[Path]) -> None:
    """Raise `DataError` if alpha masks, which decode as light on black, are mixed with their negatives."""
    for path, image in zip(paths, images, strict=True):
        if np.median(image) >= _MIN_LIGHT_BACKGROUND and path not in alpha_mask_paths:
            raise DataError(
                f"{alpha_mask_paths[0]} has a dark foreground on a transparent background, but {path} has a light "
                "background; save all images on the same background, without transparency"
            )


def _limit_size(size: tuple[int, int]) -> tuple[int, int]:
    """Scale `size` down so that no side exceeds `MAX_DEFAULT_SIDE`, keeping the aspect ratio."""
    scale = min(1, MAX_DEFAULT_SIDE / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    """Open a single-frame image of at most `MAX_PIXELS`, and translate Pillow's errors to `DataError`."""
    try:
        # Given a path, Pillow memory-maps the file, which corrupts the pixels of a rotated TIFF.
        with path.open("rb") as stream, warnings.catch_warnings():
            # `MAX_PIXELS` is lower than the limit that Pillow warns about.
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(stream, formats=_FORMATS)
            pixel_count = image.width * image.height
            if pixel_count > MAX_PIXELS:
                raise DataError(f"{path} has {pixel_count:,} pixels; the limit is {MAX_PIXELS:,}")
            # A camera's JPEG (MPO) counts its embedded previews as frames.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise DataError(f"{path} holds several frames; save each frame as a separate file")
            yield image
    except QclError:
        raise
    except Image.DecompressionBombError as error:
        raise DataError(f"{path} is too large; the limit is {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        reject_unsupported_tiff(path)
        raise DataError(f"{path} is corrupt, or not an image of type {', '.join(_FORMATS)}") from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:
        raise DataError(f"{path} cannot be read as an image: {error}") from error


def _read_header(path: Path) -> tuple[tuple[int, int], bool]:
    """Return the (height, width) after EXIF rotation, and whether the image's mode can represent colour."""
    with _open_image(path) as image:
        # Pillow rotates a TIFF itself, and `getexif` would decode a whole PNG to search for its orientation.
        orientation = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else None
        height, width = image.height, image.width
        if orientation in _TRANSPOSING_ORIENTATIONS:
            height, width = width, height
        return (height, width), Image.getmodebase(image.mode) != "L"


def _decode_image(path: Path) -> tuple[np.ndarray, bool]:
    """Return the pixels, and whether they are the alpha channel of a dark foreground on a transparent background."""
    with _open_image(path) as image:
        # Decoding discards the sample format, so it is read first.
        sample_format = read_sample_format(image)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "F" or image.mode.startswith("I") or sample_format.is_signed:
            return read_grey_samples(path, image, sample_format), False
        validate_colour_depth(path, image, sample_format)
        mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
        if not image.has_transparency_data:
            return np.asarray(image if image.mode == mode else image.convert(mode)), False
        rgba = image.convert("RGBA")
    # Composite on black, so that transparent pixels have zero amplitude.
    composite = Image.alpha_composite(Image.new("RGBA", rgba.size, "black"), rgba)
    alpha = rgba.getchannel("A")
    brightness = np.asarray(composite)[..., :3].max(axis=2)
    if _is_alpha_mask(path, brightness, np.asarray(alpha)):
        return np.asarray(alpha.convert(mode)), True
    return np.asarray(composite.convert(mode)), False


def _is_alpha_mask(path: Path, brightness: np.ndarray, alpha: np.ndarray) -> bool:
    """Return whether the foreground is invisible on black, so that only the alpha channel holds the content."""
    if not brightness.any():
        return bool(alpha.min() < alpha.max())
    is_mostly_black = 2 * alpha[brightness == 0].sum() > alpha.sum()
    if not is_mostly_black or np.median(alpha) > 0:
        return False
    if brightness.max() >= _MIN_LIGHT_FOREGROUND:
        raise DataError(
            f"{path} has both black and light foreground pixels on a transparent background; "
            "save it without transparency"
        )
    return True
