"""Angle encoding of a task: each feature, or each pixel of a reduced image, is scaled and becomes an input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.data.dataset import (
    Samples,
    check_finite,
    compute_mean_and_std,
    find_constant_columns,
    get_columns,
    get_sample_weights,
)
from qiskit_qcl.data.images import resample_images
from qiskit_qcl.encoding.amplitude_encoding import infer_image_shape
from qiskit_qcl.encoding.amplitudes import Encoder
from qiskit_qcl.encoding.encoding import Encoding
from qiskit_qcl.encoding.inputs import Angles
from qiskit_qcl.encoding.pixel_range import PixelRange, measure_pixel_range, validate_pixel_range
from qiskit_qcl.errors import DataError, UsageError
from qiskit_qcl.settings.values import Settings

# These and the defaults were tuned on validation data.
_MIN_QUBITS = 3
_MAX_QUBITS = 6
_DEFAULT_SIDE = 8
_INPUT_NORM = 1.0
"""The typical norm of a row of inputs, in radians."""
_MAX_FEATURES = 4096


@dataclass(frozen=True)
class AngleEncoding(Encoding):
    """An affine map from features to angles: input j is (feature j - `offset[j]`) * `factor[j]`."""

    shape: tuple[int, ...]
    num_qubits: int
    offset: Sequence[float]
    factor: Sequence[float]
    pixel_range: PixelRange | None = None
    """The pixel range of the training samples, if the model takes images."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))

    @classmethod
    def defaults(cls, classes: int) -> dict[str, Any]:
        return {"layers": 4, "steps": 150 * classes, "learning_rate": 0.1, "logit_scale": 6.0}

    @classmethod
    def fit(cls, samples: Samples, settings: Settings, earlier: Sequence[Self], own: Ansatz | None) -> Self:
        """Scale features to [0, 1] for a custom feature map, as Qiskit's maps expect, and otherwise centre them."""
        if settings.symmetry != "none":
            raise UsageError(
                f"{settings.model} with symmetry={settings.symmetry!r} preserves a symmetry of the amplitudes, "
                "so it needs amplitude encoding"
            )
        required_count = 0
        if earlier:
            required_count = len(earlier[0].offset)
        elif own:
            required_count = len(own.inputs)
        original_shape = infer_image_shape(samples.x, settings, get_columns(samples))
        shape = samples.x.shape[1:]
        if original_shape:
            shape = _select_reduced_shape(original_shape, settings, required_count)
        feature_count = math.prod(shape)
        if required_count and feature_count != required_count:
            raise UsageError(f"the circuit has {required_count} inputs, but the data has {feature_count} features")
        if feature_count > _MAX_FEATURES:
            raise UsageError(f"angle encoding takes at most {_MAX_FEATURES:,} features, not {feature_count:,}")
        num_qubits = own.num_qubits if own else min(_MAX_QUBITS, max(_MIN_QUBITS, feature_count))
        pixel_range = measure_pixel_range(samples, shape)
        unscaled = cls(shape, num_qubits, [0.0] * feature_count, [1.0] * feature_count, pixel_range)
        if settings.scale is False:
            return unscaled

        # An image's pixels share one scale, because per-pixel scaling would amplify the noise in its blank margin.
        is_image = bool(original_shape)
        rows = unscaled(samples.x)
        mean, deviations = compute_mean_and_std(rows, get_sample_weights(samples))
        if own and own.inputs:
            axis = None if is_image else 0
            offset = rows.min(axis=axis)
            scale = np.ptp(rows, axis=axis)
        else:
            offset = mean
            deviation = np.sqrt(np.mean(deviations**2)) if is_image else deviations
            scale = deviation * math.sqrt(feature_count) / _INPUT_NORM
        is_constant = scale == 0 if is_image else find_constant_columns(rows, mean, deviations)
        factor = 1 / np.where(is_constant, 1, scale)
        return replace(
            unscaled,
            offset=np.broadcast_to(offset, feature_count).tolist(),
            factor=np.broadcast_to(factor, feature_count).tolist(),
        )

    @cached_property
    def inputs(self) -> Angles:
        return Angles(self.num_qubits, len(self.offset))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if np.iscomplexobj(x):
            raise DataError(f"x has dtype {x.dtype}, but angles are real, so complex states need amplitude encoding")
        if len(self.shape) > 1:
            x = resample_images(Encoder(self.shape).as_samples(x), self.shape)
        if x.shape[1:] != self.shape:
            raise DataError(f"the model takes rows of {self.shape[0]} features, not samples of shape {x.shape[1:]}")
        check_finite(x, "sample {}".format)
        return (x.reshape(len(x), -1) - np.array(self.offset)) * np.array(self.factor)

    @property
    def has_fitted_statistics(self) -> bool:
        return any(self.offset) or any(factor != 1 for factor in self.factor)

    def validate_pixels(self, name: str, x: np.ndarray) -> None:
        validate_pixel_range(name, x, self.shape, self.pixel_range, is_scale_invariant=False)

    def seen(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(len(rows), *self.shape)


def _select_reduced_shape(original_shape: tuple[int, ...], settings: Settings, input_count: int) -> tuple[int, ...]:
    """Return the shape to which images are resized. A nonzero `input_count` fixes the number of pixels."""
    channel_shape = () if settings.grey else original_shape[2:]
    if settings.image_size:
        return settings.image_size, settings.image_size, *channel_shape
    if not input_count:
        return min(_DEFAULT_SIDE, original_shape[0]), min(_DEFAULT_SIDE, original_shape[1]), *channel_shape
    for channels in (channel_shape, ()):
        side = math.isqrt(input_count // math.prod(channels))
        for shape in ((*original_shape[:2], *channels), (side, side, *channels)):
            if math.prod(shape) == input_count:
                return shape
    raise UsageError(f"the circuit has {input_count} inputs, which is not the number of pixels of a square image")
