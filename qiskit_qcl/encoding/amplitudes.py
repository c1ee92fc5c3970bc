"""Images and vectors as the amplitudes of a state."""

import math
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from qiskit_qcl.compiled.kernels import kernel
from qiskit_qcl.compiled.products import compute_squared_norms
from qiskit_qcl.data.dataset import check_samples
from qiskit_qcl.data.images import resample_images
from qiskit_qcl.encoding.pixel_order import FOLDED_AXES, build_pixel_map, compute_flip_masks, count_qubits
from qiskit_qcl.errors import DataError, UsageError, require_memory

MAX_QUBITS = 24
SYMMETRIES = tuple(FOLDED_AXES)
ORDERS = ("rows", "line")
HARDWARE_ORDER = "line"

_CHANNEL_ORDER_HINT = "give images of shape (N, H, W, 3), or a channel_order"
_VALUES_PER_CHUNK = 2**16  # A chunk stays in the CPU cache between NumPy calls.
_MEMORY_CHECK_MIN_BYTES = 2**28  # Querying the available memory would slow a small batch down.


@dataclass(frozen=True)
class Encoder:
    """Amplitude encoding: call it on a batch of samples to get their states, x / |x|, one per row.

    Images of another size or colour mode are resampled by area, and the state is padded with zeros to a power of two.
    Qubit 0 is the lowest bit of an amplitude's index. The mirror encoding is that of West, Sevior and Usman
    (arXiv:2212.00264).

    Args:
        shape: (height, width), (height, width, 3) or (features,).
        symmetry: "none", "left-right", "up-down" or "both". Reflecting an image applies X to the qubits of one of
            `flips`.
        order: "rows", as in the papers, or "line", which suits the shallow loader.

    Raises:
        UsageError: If `shape`, `symmetry` or `order` is invalid, or `shape` needs more than 24 qubits.

    Examples:
        >>> qcl.Encoder((2, 2))([[[3, 0], [0, 4]]])
        array([[0.6, 0. , 0. , 0.8]])
    """

    shape: tuple[int, ...]
    symmetry: str = "none"
    order: str = "rows"

    def __post_init__(self) -> None:
        shape = tuple(self.shape) if np.iterable(self.shape) else ()
        has_positive_sizes = all(isinstance(size, Integral) and size > 0 for size in shape)
        if not (shape and shape[2:] in ((), (3,)) and has_positive_sizes):
            raise UsageError(f"shape must be (height, width), (height, width, 3) or (features,), not {self.shape!r}")
        object.__setattr__(self, "shape", tuple(map(int, shape)))
        if self.symmetry not in SYMMETRIES:
            raise UsageError(f"unknown symmetry {self.symmetry!r}; choose from {', '.join(SYMMETRIES)}")
        if self.order not in ORDERS:
            raise UsageError(f"unknown pixel order {self.order!r}; choose from {', '.join(ORDERS)}")
        if len(shape) == 1 and self.symmetry in ("up-down", "both"):
            raise UsageError(f"symmetry {self.symmetry!r} needs images, but shape {shape} is a vector")
        if self.num_qubits > MAX_QUBITS:
            raise UsageError(f"shape {self.shape} needs {self.num_qubits} qubits; the limit is {MAX_QUBITS}")

    @property
    def num_qubits(self) -> int:
        """The number of qubits of an encoded state."""
        return count_qubits(self.shape, self.symmetry)

    @property
    def flips(self) -> tuple[int, ...]:
        """One mask per reflection, left-right first; bit q is set if qubit q takes an X."""
        return compute_flip_masks(self.shape, self.symmetry)

    def __call__(self, x: ArrayLike) -> np.ndarray:
        """Encode a batch of samples.

        Args:
            x: Images of any size or vectors, with the samples along the first axis.

        Returns:
            Unit vectors, of shape (N, 2^num_qubits).

        Raises:
            DataError: If `x` is not such a batch, or a sample is blank or not finite.
        """
        samples = self.as_samples(x)
        states, failed_indices = self._encode_samples(samples)
        if len(failed_indices):

            def describe_sample(index: int) -> str:
                return f"sample {failed_indices[index]}"

            check_samples(samples[failed_indices], describe_sample)
            states[failed_indices] = self._encode_samples(_rescale_samples(samples[failed_indices]))[0]
            check_samples(states[failed_indices], lambda index: f"{describe_sample(index)}, once resized,")
        return states

    def pull_back(self, norms: np.ndarray, states: np.ndarray, by_amplitude: np.ndarray) -> np.ndarray:
        """Convert a gradient with respect to the amplitudes into one with respect to the samples.

        Args:
            norms: The norm of each sample, of shape (N,).
            states: The encoded samples, of shape (N, 2^num_qubits).
            by_amplitude: The gradient with respect to `states`, of shape (N, outputs, 2^num_qubits).

        Returns:
            The gradient with respect to the flattened samples, of shape (N, outputs, pixels).
        """
        # The pixel map preserves norms, so the amplitudes were divided by the norm of the sample itself.
        return self.laid_out(_compute_normalization_vjp(by_amplitude, states, norms))

    def laid_out(self, amplitudes: np.ndarray) -> np.ndarray:
        """Map amplitudes back to pixels, with the transpose of the map from pixels to amplitudes.

        Args:
            amplitudes: An array of shape (N, K, 2^num_qubits), for any K.

        Returns:
            Flattened samples, of shape (N, K, pixels).
        """
        pixels, weights = build_pixel_map(self.shape, self.symmetry, self.order)
        return _sum_by_pixel(amplitudes, weights, pixels, math.prod(self.shape))

    def _encode_samples(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the states and the indices of failed samples: blank, not finite, or too large or small to square."""
        pixels, weights = build_pixel_map(self.shape, self.symmetry, self.order)
        dtype = np.dtype(np.complex128 if np.iscomplexobj(samples) else np.float64)
        byte_count = len(samples) * len(pixels) * dtype.itemsize
        if byte_count > _MEMORY_CHECK_MIN_BYTES:
            require_memory(byte_count, f"encoding {len(samples):,} samples on {self.num_qubits} qubits")
        states = np.empty((len(samples), len(pixels)), dtype)
        is_valid = np.empty(len(samples), bool)
        chunk_size = max(1, _VALUES_PER_CHUNK // len(pixels))
        # Ledger job keys hash the loader angles, which depend on a state's last bits, so this rounding must not change.
        with np.errstate(all="ignore"):
            for start in range(0, len(samples), chunk_size):
                rows = slice(start, start + chunk_size)
                chunk = resample_images(samples[rows], self.shape) if len(self.shape) > 1 else samples[rows]
                np.multiply(chunk.reshape(len(chunk), -1).take(pixels, axis=1), weights, out=states[rows])
                components = states[rows].view(np.float64)
                norms_squared = compute_squared_norms(components)
                is_valid[rows] = (norms_squared > 1e-200) & (norms_squared < 1e200)
                components *= np.where(is_valid[rows], norms_squared**-0.5, 0)[:, None]
        return states, np.flatnonzero(~is_valid)

    def as_samples(self, x: ArrayLike) -> np.ndarray:
        """Validate `x` as a batch of samples, reshaping flattened images.

        Args:
            x: An array with the samples along the first axis.

        Returns:
            Images of any size, or vectors of the length in `shape`.

        Raises:
            DataError: If `x` is ragged or not numeric, or its shape is incompatible with `shape`.
        """
        try:
            samples = np.asarray(x)
        except ValueError:
            raise DataError("the samples in x differ in shape") from None
        if samples.dtype.kind not in "biufc":
            raise DataError(f"samples must be numbers, not {samples.dtype}")
        sample_shape = samples.shape[1:]
        feature_count = math.prod(sample_shape) if sample_shape else 0
        if len(self.shape) == 1:
            if feature_count == self.shape[0]:
                return samples
        elif feature_count and len(sample_shape) == 1:
            side = math.isqrt(feature_count)
            for shape in ((side, side), self.shape[:2]):
                if math.prod(shape) == feature_count:
                    return samples.reshape(len(samples), *shape)
            if feature_count % 3 == 0:
                raise DataError(
                    f"rows of {feature_count} values do not say in which order their colours come; "
                    f"{_CHANNEL_ORDER_HINT}"
                )
        elif feature_count and sample_shape[2:] in ((), (3,)):
            return samples
        raise DataError(f"an array of shape {samples.shape} is not a batch of samples for shape {self.shape}")


def _rescale_samples(samples: np.ndarray) -> np.ndarray:
    """Multiply each sample by the power of two that brings its largest magnitude close to 1."""
    rows = np.array(samples, np.result_type(samples, np.float64), order="C").reshape(len(samples), -1)
    components = rows.view(rows.real.dtype)
    _, exponents = np.frexp(np.abs(components).max(axis=1, keepdims=True))
    np.ldexp(components, -exponents, out=components)
    return rows.reshape(samples.shape)


@kernel
def _compute_normalization_vjp(amplitude_gradient: np.ndarray, states: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """Return the gradient before normalisation: remove its component along the state, and divide by the norm."""
    result = np.empty(amplitude_gradient.shape, amplitude_gradient.dtype)
    for sample, output in np.ndindex(amplitude_gradient.shape[:2]):
        gradient = amplitude_gradient[sample, output]
        state = states[sample]
        projection = 0.0
        for index in range(len(state)):
            projection += (np.conj(state[index]) * gradient[index]).real
        for index in range(len(state)):
            result[sample, output, index] = (gradient[index] - projection * state[index]) / norms[sample]
    return result


@kernel
def _sum_by_pixel(amplitudes: np.ndarray, weights: np.ndarray, pixels: np.ndarray, pixel_count: int) -> np.ndarray:
    """Accumulate `weights[i]` times amplitude i into pixel `pixels[i]`, along the last axis."""
    result = np.zeros((*amplitudes.shape[:2], pixel_count), amplitudes.dtype)
    for sample, output in np.ndindex(amplitudes.shape[:2]):
        for index in range(len(pixels)):
            result[sample, output, np.uint64(pixels[index])] += weights[index] * amplitudes[sample, output, index]
    return result


def resolve_encoder(num_qubits: int, explicit_encoder: Encoder | None) -> Encoder:
    """Return `explicit_encoder`, checked against `num_qubits`, or else an encoder for rows of 2^num_qubits values."""
    encoder = explicit_encoder or Encoder((2**num_qubits,))
    if encoder.num_qubits != num_qubits:
        raise UsageError(f"the ansatz has {num_qubits} qubits, but the encoder {encoder.num_qubits}")
    return encoder
