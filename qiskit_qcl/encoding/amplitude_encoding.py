"""Amplitude encoding of a task: images are resized for the model, states are unchanged, and tables are standardised."""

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
    check_samples,
    compute_mean_and_std,
    find_constant_columns,
    get_columns,
    get_sample_weights,
)
from qiskit_qcl.data.images import resample_images
from qiskit_qcl.data.rows import infer_row_image_shape, is_state_batch
from qiskit_qcl.encoding.amplitudes import Encoder
from qiskit_qcl.encoding.encoding import Encoding
from qiskit_qcl.encoding.inputs import Amplitudes
from qiskit_qcl.encoding.pixel_order import build_pixel_map
from qiskit_qcl.encoding.pixel_range import PixelRange, measure_pixel_range, validate_pixel_range
from qiskit_qcl.errors import DataError, UsageError
from qiskit_qcl.registry import MODELS
from qiskit_qcl.settings.values import Settings

_MAX_DEFAULT_SIDE = 32
_PACKED_SIDE = 8
_COLOUR_QUBIT_COUNT = 2
# Margins that hold less than this fraction of the training images' intensity count as blank.
_BLANK_INTENSITY_FRACTION = 0.01
_CROP_SAMPLE_COUNT = 2000
# The norm of the constant features relative to that of a typical row, and the shift in standard deviations. Both were
# tuned on validation data.
_CONSTANT_NORM_RATIO = 1.5
_FEATURE_SHIFT = 2.0


@dataclass(frozen=True)
class AmplitudeEncoding(Encoding):
    """An `Encoder` with preprocessing: images may be cropped, and a table is standardised by `mean` and `deviation`.

    A quantum state discards a row's norm and global sign. An added constant feature preserves both, because the other
    features are measured relative to it. If the circuit has too few amplitudes for a constant, the features are shifted
    away from zero instead, which preserves their signs.
    """

    shape: tuple[int, ...]
    symmetry: str = "none"
    order: str = "rows"
    mean: Sequence[float] | None = None
    deviation: Sequence[float] | None = None
    constants: int = 0
    """The number of constant features: one after the features or, under a symmetry, one at each end."""
    margins: Sequence[int] = ()
    """The numbers of rows and of columns cropped from each side of an image. The remainder is resized to `size`."""
    size: Sequence[int] = ()
    pixel_range: PixelRange | None = None
    """The pixel range of the training samples, if images on another scale would be encoded differently."""
    makes_states = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))

    @classmethod
    def fit(cls, samples: Samples, settings: Settings, earlier: Sequence[Self], own: Ansatz | None) -> Self:
        num_qubits = None
        if earlier:
            num_qubits = earlier[0].inputs.num_qubits
        elif own:
            num_qubits = own.num_qubits
        original_shape = infer_image_shape(samples.x, settings, get_columns(samples))
        if original_shape:
            return cls._fit_images(samples, settings, earlier, original_shape, num_qubits)
        return cls._fit_features(samples, settings, num_qubits)

    @classmethod
    def _fit_images(
        cls,
        samples: Samples,
        settings: Settings,
        previous_encodings: Sequence[Self],
        original_shape: tuple[int, ...],
        num_qubits: int | None,
    ) -> Self:
        """Fit to images of `original_shape`. `num_qubits` is None unless the circuit's width is already fixed."""
        shape = _select_model_image_shape(original_shape, settings, num_qubits)
        for encoding in previous_encodings:
            if len(encoding.shape) > 1:
                return replace(encoding, pixel_range=_measure_signed_range(samples, encoding.shape))
        should_crop = settings.crop
        if should_crop is None:
            should_crop = should_use_small_images(settings) and num_qubits is None
        if should_crop:
            margins = _measure_blank_margins(samples.x.reshape(len(samples.x), *original_shape))
            if any(margins):
                cropping = cls(
                    original_shape, settings.symmetry, settings.pixel_order, margins=margins, size=list(shape)
                )
                return replace(cropping, pixel_range=_measure_signed_range(samples, original_shape))
        if settings.crop:
            raise UsageError("crop would do nothing here: crop=True, but the training images have no blank margin")
        return cls(shape, settings.symmetry, settings.pixel_order, pixel_range=_measure_signed_range(samples, shape))

    @classmethod
    def _fit_features(cls, samples: Samples, settings: Settings, num_qubits: int | None) -> Self:
        """Fit to states or table rows. `num_qubits` is None unless the circuit's width is already fixed."""
        x = samples.x
        unscaled = cls(x.shape[1:], settings.symmetry)
        if settings.scale is False or (settings.scale is None and is_state_batch(x)):
            check_samples(x, "training sample {}".format)
            return unscaled
        if settings.symmetry != "none":
            # Equal statistics for a feature and its mirror image keep the symmetry exact.
            x = np.vstack([x, x[:, ::-1]])
        rows = np.asarray(x, dtype=float)
        weights = get_sample_weights(samples)
        if weights is not None:
            weights = np.resize(weights, len(rows))
        mean, deviation = compute_mean_and_std(rows, weights)
        deviation = np.where(find_constant_columns(rows, mean, deviation), 1, deviation)
        pixel_range = measure_pixel_range(samples, unscaled.shape)
        scaled = replace(unscaled, mean=mean.tolist(), deviation=deviation.tolist(), pixel_range=pixel_range)
        with_constants = replace(scaled, constants=1 if settings.symmetry == "none" else 2)
        if num_qubits in (None, with_constants.inputs.num_qubits):
            return with_constants
        return scaled

    @property
    def seen_shape(self) -> tuple[int, ...]:
        return tuple(self.size) or self.shape

    @cached_property
    def _encoder(self) -> Encoder:
        shape = tuple(self.size) or (self.shape[0] + self.constants, *self.shape[1:])
        return Encoder(shape, self.symmetry, self.order)

    @cached_property
    def inputs(self) -> Amplitudes:
        return Amplitudes(self._encoder.num_qubits, self._encoder.flips)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self.margins:
            return self._encoder(self._crop_images(Encoder(self.shape).as_samples(x)))
        if self.mean is None or self.deviation is None:
            return self._encoder(x)
        if x.shape[1:] != self.shape or np.iscomplexobj(x):
            raise DataError(f"the model takes rows of {self.shape[0]} real features, not {x.dtype} of shape {x.shape}")
        check_finite(x, "sample {}".format)
        features = (x - np.array(self.mean)) / np.array(self.deviation)
        if not self.constants:
            return self._encoder(features + _FEATURE_SHIFT)
        return self._encoder(np.pad(features, [(0, 0), (self.constants - 1, 1)], constant_values=self._constant))

    @property
    def has_fitted_statistics(self) -> bool:
        return self.mean is not None or bool(self.margins)

    def validate_pixels(self, name: str, x: np.ndarray) -> None:
        validate_pixel_range(name, x, self.shape, self.pixel_range, is_scale_invariant=self.mean is None)

    def seen(self, rows: np.ndarray) -> np.ndarray:
        return self._encoder.laid_out(rows[:, None]).reshape(len(rows), *self._encoder.shape)

    def described(self) -> dict[str, Any]:
        sources, factors = build_pixel_map(self._encoder.shape, self.symmetry, self.order)
        description = self.record()
        if self.mean is not None:
            description |= {"constant": self._constant, "shift": 0.0 if self.constants else _FEATURE_SHIFT}
        return description | {"sources": sources.tolist(), "factors": factors.tolist()}

    @property
    def _constant(self) -> float:
        return _CONSTANT_NORM_RATIO * math.sqrt(self.shape[0] / self.constants) if self.constants else 0.0

    def _crop_images(self, images: np.ndarray) -> np.ndarray:
        row_margin, column_margin = self.margins
        height, width = self.shape[:2]
        resized_images = resample_images(images, self.shape)
        return resized_images[:, row_margin : height - row_margin, column_margin : width - column_margin]


def should_use_small_images(settings: Settings) -> bool:
    """Return whether images default to a small size: on a device, with several circuits or with a QPU budget."""
    # Small circuits retain more signal, and more of them fit on a device.
    return bool(settings.device) and (settings.circuits != 1 or settings.allocated) and not settings.image_size


def _measure_signed_range(samples: Samples, shape: tuple[int, ...]) -> PixelRange | None:
    """Return the pixel range of signed images, or None: normalisation makes the scale of other images irrelevant."""
    if np.iscomplexobj(samples.x) or samples.x.min() >= 0:
        return None
    return measure_pixel_range(samples, shape)


def _measure_blank_margins(images: np.ndarray) -> list[int]:
    """Return the numbers of blank rows and columns, equal on opposite sides to preserve mirror symmetry."""
    magnitudes = np.abs(images[:_CROP_SAMPLE_COUNT], dtype=float)
    intensity = magnitudes.reshape(*magnitudes.shape[:3], -1).sum(axis=(0, 3))
    margins = []
    for profile in (intensity.sum(axis=1), intensity.sum(axis=0)):
        margin_fractions = np.cumsum(profile + profile[::-1]) / profile.sum()
        margins.append(int(np.sum(margin_fractions < _BLANK_INTENSITY_FRACTION)))
    return margins


def infer_image_shape(x: np.ndarray, settings: Settings, columns: Sequence[str] | None) -> tuple[int, ...] | None:
    """Return the original image shape of the samples `x`, or None if they are features or states."""
    if settings.scale and x.ndim == 2:
        return None
    return infer_row_image_shape(x, settings.image_size, columns)


def _select_model_image_shape(
    original_shape: tuple[int, ...], settings: Settings, num_qubits: int | None
) -> tuple[int, ...]:
    """Return the shape to which images are resized. `num_qubits` is None unless the circuit's width is fixed."""
    channel_shape = () if settings.grey else original_shape[2:]
    if settings.image_size:
        return settings.image_size, settings.image_size, *channel_shape
    if num_qubits is not None:
        if num_qubits <= _COLOUR_QUBIT_COUNT + 1:
            channel_shape = ()
        pixel_qubit_count = num_qubits - _COLOUR_QUBIT_COUNT * len(channel_shape)
        return 2 ** (pixel_qubit_count // 2), 2 ** (pixel_qubit_count - pixel_qubit_count // 2), *channel_shape
    if should_use_small_images(settings):
        return min(_PACKED_SIDE, original_shape[0]), min(_PACKED_SIDE, original_shape[1]), *channel_shape
    if side := MODELS.load(settings.model).image_size:
        return side, side, *channel_shape
    scale = min(1, _MAX_DEFAULT_SIDE / max(original_shape[:2]))
    return max(1, round(original_shape[0] * scale)), max(1, round(original_shape[1] * scale)), *channel_shape
