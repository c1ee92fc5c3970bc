"""Tests that images with samples other than uint8 are decoded, or rejected with an error that names the format."""

import struct
import zlib

import numpy as np
import pytest
import tifffile

from qiskit_qcl.data.inputs import read_inputs
from qiskit_qcl.errors import DataError

GREY = np.linspace(0.05, 0.95, 48).reshape(6, 8)
COLOUR = np.dstack([GREY, GREY[::-1] / 2, GREY[:, ::-1] / 3])


def write_tiff(path, pixels):
    tifffile.imwrite(path, pixels, photometric="rgb")


def write_png(path, pixels):
    header = struct.pack(">IIBBBBB", 8, 6, 16, 2, 0, 0, 0)
    scanlines = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    content = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(scanlines), b"IEND"):
        content += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(content)


def write_ppm(path, pixels):
    path.write_bytes(b"P6 8 6 65535\n" + pixels.astype(">u2").tobytes())


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    ("stored", "photometric", "expected"),
    [
        ((65535 * (1 - GREY)).astype("u2"), "miniswhite", 255 * GREY),
        ((200 * GREY - 100).round().astype("i1"), "minisblack", (200 * GREY - 100).round()),
        ((4e9 * GREY).astype("u4"), "minisblack", 4e9 * GREY / 257),
        (GREY.astype("f4"), "minisblack", GREY),
    ],
    ids=["white-is-zero", "int8", "uint32", "float32"],
)
def test_read_inputs_grey_tiff_gives_pixels(tmp_path, stored, photometric, expected, compression):
    tifffile.imwrite(tmp_path / "image.tif", stored, photometric=photometric, compression=compression)
    np.testing.assert_allclose(read_inputs([tmp_path / "image.tif"], GREY.shape)[1][0], expected, rtol=1e-3)


@pytest.mark.parametrize("write_image", [write_tiff, write_png, write_ppm])
@pytest.mark.parametrize("bit_depth", [10, 12])
def test_read_inputs_low_bits_of_16_bit_colour_are_rejected(tmp_path, write_image, bit_depth):
    write_image(tmp_path / "image", (COLOUR * 2**bit_depth).astype("u2"))
    with pytest.raises(DataError, match=r"at most 12 bits of its 16-bit channels.*\.npz"):
        read_inputs([tmp_path / "image"], COLOUR.shape)


@pytest.mark.parametrize("write_image", [write_tiff, write_png, write_ppm])
def test_read_inputs_full_range_16_bit_colour_gives_pixels(tmp_path, write_image):
    write_image(tmp_path / "image", (COLOUR * 65535).astype("u2"))
    np.testing.assert_allclose(read_inputs([tmp_path / "image"], COLOUR.shape)[1][0], 255 * COLOUR, atol=1)


@pytest.mark.parametrize(
    ("stored", "options", "message"),
    [
        (GREY, {}, "1 channel.s. of 64-bit floating-point"),
        (GREY.astype("f2"), {"bigtiff": True}, "16-bit floating-point"),
        (COLOUR.astype("f4"), {"photometric": "rgb"}, "3 channel.s. of 32-bit floating-point"),
        (GREY.astype("f4"), {"photometric": "miniswhite"}, "floating-point and white-is-zero"),
    ],
)
def test_read_inputs_unsupported_tiff_names_its_format(tmp_path, stored, options, message):
    tifffile.imwrite(tmp_path / "image.tif", stored, **options)
    with pytest.raises(DataError, match=message):
        read_inputs([tmp_path / "image.tif"], GREY.shape)


def test_read_inputs_truncated_tiff_is_corrupt(tmp_path):
    (tmp_path / "image.tif").write_bytes(b"II*\0\x08\0")
    with pytest.raises(DataError, match="is corrupt"):
        read_inputs([tmp_path / "image.tif"], GREY.shape)
