import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.quantum_info import Pauli, Statevector

from qiskit_qcl.data.images import resample_images
from qiskit_qcl.encoding.amplitudes import ORDERS, SYMMETRIES, Encoder
from qiskit_qcl.errors import DataError, UsageError

AXES = {"none": [], "left-right": [2], "up-down": [1], "both": [2, 1]}


def normalize_flattened(values):
    return np.ravel(values) / np.linalg.norm(values)


def generate_uniform(*shape):
    return np.random.default_rng(0).random(shape)


@pytest.mark.parametrize("symmetry", SYMMETRIES)
@pytest.mark.parametrize(
    ("shape", "qubits"), [((16, 16), 8), ((28, 28), 10), ((32, 32, 3), 12), ((20, 20), 9), ((4096, 4096), 24)]
)
def test_encoder_any_symmetry_uses_minimum_qubit_count(shape, qubits, symmetry):
    assert Encoder(shape, symmetry).num_qubits == qubits


def test_encoder_padding_matches_papers():
    digit, photo, uneven_image = generate_uniform(28, 28), generate_uniform(32, 32, 3), generate_uniform(5, 6)
    np.testing.assert_allclose(Encoder((28, 28))([digit])[0], normalize_flattened(np.pad(digit, 2)))
    np.testing.assert_allclose(
        Encoder((32, 32, 3))([photo])[0], np.pad(normalize_flattened(photo.transpose(2, 0, 1)), 512)
    )
    np.testing.assert_allclose(Encoder((5, 6))([uneven_image])[0], np.pad(normalize_flattened(uneven_image), 1))
    np.testing.assert_allclose(Encoder((2,), "left-right")([[3, 4]]), [[0.6, 0.8]])


def test_encoder_odd_width_mirror_splits_middle_column():
    half = 0.5**0.5
    state = Encoder((2, 3), "left-right")([[[1, 2, 3], [4, 5, 6]]])[0]
    np.testing.assert_allclose(state, normalize_flattened([1, 2 * half, 4, 5 * half, 5 * half, 6, 2 * half, 3]))


def test_encoder_line_order_gives_expected_permutation():
    image = np.arange(1, 17).reshape(4, 4)
    standard, mirror = (Encoder((4, 4), symmetry, "line")([image])[0] for symmetry in ("none", "left-right"))
    np.testing.assert_allclose(standard, normalize_flattened(image[[0, 3, 1, 2]][:, [0, 1, 3, 2]]))
    np.testing.assert_allclose(mirror, normalize_flattened([1, 5, 9, 13, 2, 6, 10, 14, 15, 11, 7, 3, 16, 12, 8, 4]))


@settings(max_examples=200)
@given(st.integers(1, 12), st.integers(1, 12), st.booleans(), *map(st.sampled_from, [SYMMETRIES, ORDERS]))
def test_encoder_any_shape_preserves_inner_products_and_maps_reflections_to_x(height, width, colour, symmetry, order):
    shape = (height, width, 3) if colour else (height, width)
    encoder = Encoder(shape, symmetry, order)
    images = generate_uniform(3, *shape) - 0.3
    states = encoder(images)
    flat = np.array([normalize_flattened(image) for image in images])
    np.testing.assert_allclose(states @ states.T, flat @ flat.T, atol=1e-13)
    assert encoder.num_qubits == 1 or 2 * np.count_nonzero(states[0]) > states.shape[1]
    for axis, mask in zip(AXES[symmetry], encoder.flips, strict=True):
        label = f"{mask:0{encoder.num_qubits}b}".replace("1", "X").replace("0", "I")
        assert "I" not in label.strip("I")
        expected = Statevector(states[0]).evolve(Pauli(label)).data
        np.testing.assert_allclose(encoder(np.flip(images, axis))[0], expected, atol=1e-14)
    assert sum(encoder.flips) == (0 if symmetry == "none" else states.shape[1] - 1)


@pytest.mark.parametrize("order", ORDERS)
def test_encoder_normalised_state_is_unchanged(order):
    state = normalize_flattened(generate_uniform(8) - 1j * generate_uniform(8)[::-1])
    encoded = Encoder((8,), order=order)([state])
    np.testing.assert_allclose(encoded, [state], atol=1e-15)
    assert encoded.dtype == np.complex128


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, np.float32, bool])
def test_encoder_any_dtype_casts_before_normalising(dtype):
    images = np.asfortranarray((generate_uniform(300, 16, 16) * 255).astype(dtype))
    states = Encoder((16, 16))(images)
    assert states.dtype == np.float64 and states.flags.c_contiguous
    np.testing.assert_allclose(states, [normalize_flattened(image.astype(float)) for image in images], rtol=1e-14)


@pytest.mark.parametrize("shape", [(4, 4), (3, 3)])
@pytest.mark.parametrize("scale", [1e307, 1e160, 1e-160, 5e-324, 1e307j])
def test_encoder_extreme_scale_gives_same_state(scale, shape):
    image = np.arange(16.0).reshape(4, 4)
    unscaled, scaled = Encoder(shape)([image, image * scale])
    np.testing.assert_allclose(scaled, unscaled * np.sign(scale), atol=1e-15)


def test_encoder_other_sizes_colours_and_flat_rows_are_conformed():
    encoder = Encoder((4, 4))
    grey = generate_uniform(2, 7, 7)
    colour = generate_uniform(2, 6, 6, 3)
    for images in (grey, colour):
        np.testing.assert_allclose(
            encoder(images), [normalize_flattened(image) for image in resample_images(images, (4, 4))]
        )
    np.testing.assert_array_equal(encoder(grey.reshape(2, -1)), encoder(grey))
    with pytest.raises(DataError, match="in which order their colours come"):
        encoder(colour.reshape(2, -1))
    np.testing.assert_allclose(Encoder((2, 4))([np.arange(8)])[0], normalize_flattened(np.arange(8)))
    assert encoder(np.empty((0, 7, 7))).shape == (0, 16)


@pytest.mark.parametrize(("value", "fault"), [(0, "blank"), (np.nan, "missing"), (np.inf, "infinite")])
def test_encoder_blank_or_nonfinite_sample_error_names_index(value, fault):
    images = generate_uniform(600, 16, 16)
    images[[300, 599]] = value
    with pytest.raises(DataError, match=rf"sample 300 \(and 1 more\) .*{fault}"):
        Encoder((16, 16))(images)


def test_encoder_sample_blank_after_resizing_error_names_index():
    with pytest.raises(DataError, match="sample 1, once resized, is blank"):
        Encoder((1, 1))([[[1, 1], [1, 1]], [[1, -1], [1, -1]]])


@pytest.mark.parametrize("x", [np.ones(16), np.ones((2, 15)), np.ones((2, 4, 4, 2)), [["a"]], [[1], [1, 2]], 3])
@pytest.mark.parametrize("shape", [(4, 4), (16,)])
def test_encoder_invalid_batch_raises_data_error(shape, x):
    with pytest.raises(DataError):
        Encoder(shape)(x)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([16], "shape must be"),
        ([(0, 4)], "shape must be"),
        ([(4, 4, 2)], "shape must be"),
        ([(4.5, 4)], "shape must be"),
        ([(4097, 4096)], "25 qubits; the limit is 24"),
        ([(4, 4), "diagonal"], "unknown symmetry"),
        ([(4,), "up-down"], "needs images"),
        ([(4, 4), "none", "spiral"], "unknown pixel order"),
    ],
)
def test_encoder_invalid_arguments_raise_usage_error(arguments, message):
    with pytest.raises(UsageError, match=message):
        Encoder(*arguments)


def test_encoder_json_round_trip_is_equal():
    encoder = Encoder((np.int64(5), 6, 3), "both", "line")
    assert Encoder(**json.loads(json.dumps(asdict(encoder)))) == encoder
