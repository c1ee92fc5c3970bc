"""Support for image files whose samples are not uint8, some of which Pillow decodes incorrectly or not at all."""

import struct
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL import TiffImagePlugin as tiff

from qiskit_qcl.errors import DataError

# Values of the TIFF tags SampleFormat and PhotometricInterpretation.
_SIGNED = 2
_WHITE_IS_ZERO = 0
_TYPE_NAMES = {1: "unsigned integer", _SIGNED: "signed integer", 3: "floating-point"}
_MAX_UINT16 = 65535
# The high byte of a value of at most 12 bits is less than this.
_MIN_HIGH_BYTE_PEAK = 16
_REMEDY = "convert it to 8 bits per channel, or give the pixels as an array in an .npz or .npy file"


class SampleFormat(NamedTuple):
    """The storage format of each channel of a pixel."""

    bit_depth: int = 8
    is_signed: bool = False
    is_white_zero: bool = False


def read_sample_format(image: Image.Image) -> SampleFormat:
    """Return the format of an image that is open and not yet decoded."""
    if isinstance(image, tiff.TiffImageFile):
        tags = image.tag_v2
        return SampleFormat(
            bit_depth=tags.get(tiff.BITSPERSAMPLE, (1,))[0],
            is_signed=tags.get(tiff.SAMPLEFORMAT, (1,))[0] == _SIGNED,
            is_white_zero=tags.get(tiff.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO,
        )
    # For PNG and PPM, only the decoder's arguments have the depth: a raw mode such as RGB;16B, or the maximum value.
    arguments = next((tile.args for tile in getattr(image, "tile", ())), None)
    is_16_bit_png = image.format == "PNG" and ";16" in str(arguments)
    is_16_bit_ppm = image.format == "PPM" and isinstance(arguments, tuple) and arguments[-1] == _MAX_UINT16
    return SampleFormat(16 if is_16_bit_png or is_16_bit_ppm else 8)


def read_grey_samples(path: Path, image: Image.Image, sample_format: SampleFormat) -> np.ndarray:
    """Return the pixels of a grey image of signed, wide or floating-point samples. 16 bits are scaled to 8."""
    pixels = np.asarray(image)
    if image.mode == "F":
        if sample_format.is_white_zero:
            raise DataError(f"{path} is floating-point and white-is-zero, so it defines no value for black; {_REMEDY}")
        return pixels.astype(float)
    # Pillow decodes 8 bits as unsigned and 32 bits as signed, regardless of the file's sample format.
    if image.mode == "L":
        return pixels.view(np.int8).astype(float)
    if sample_format.bit_depth == 32 and not sample_format.is_signed:
        pixels = pixels.view(np.uint32)
    # Pillow inverts white-is-zero images only up to 8 bits.
    if sample_format.is_white_zero:
        pixels = _MAX_UINT16 - pixels
    return pixels / 257


def validate_colour_depth(path: Path, image: Image.Image, sample_format: SampleFormat) -> None:
    """Raise `DataError` if 16-bit channel values are lost because Pillow decodes only their high byte."""
    if sample_format.bit_depth <= 8:
        return
    colour_channels = np.atleast_3d(np.asarray(image))[..., :3]
    if colour_channels.max() < _MIN_HIGH_BYTE_PEAK:
        raise DataError(
            f"{path} uses at most 12 bits of its 16-bit channels, and only the top 8 bits can be decoded; {_REMEDY}"
        )


def reject_unsupported_tiff(path: Path) -> None:
    """Raise a `DataError` that names the sample format, if a file that Pillow rejected is a TIFF with valid tags."""
    try:
        with path.open("rb") as stream, warnings.catch_warnings(action="error"):
            header = stream.read(16)
            is_big_tiff = b"+" in header[2:4]
            tags = tiff.ImageFileDirectory_v2(header if is_big_tiff else header[:8])
            stream.seek(tags.next)
            tags.load(stream)
            bit_depth = tags[tiff.BITSPERSAMPLE][0]
            type_name = _TYPE_NAMES.get(tags.get(tiff.SAMPLEFORMAT, (1,))[0], "complex or untyped")
    except SyntaxError, KeyError, OSError, ValueError, UserWarning, struct.error:
        return
    white_zero_suffix = ", white-is-zero" if tags.get(tiff.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO else ""
    raise DataError(
        f"{path} is a TIFF in an unsupported format: {tags.get(tiff.SAMPLESPERPIXEL, 1)} channel(s) of "
        f"{bit_depth}-bit {type_name} samples{white_zero_suffix}; {_REMEDY}"
    )
