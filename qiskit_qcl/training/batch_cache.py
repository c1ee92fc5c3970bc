"""A size-limited cache of encoded samples, prepared for an estimator."""

from collections.abc import Callable, Iterator

import numpy as np

from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.simulators.primitives import Estimator

# Encoding is cheap to repeat. Features, fitted loaders and noisy loading are not.
STATE_CACHE_BYTES = 2**27
PREPARED_CACHE_BYTES = 2**30


class BatchCache:
    """Provides any rows of `x` in the form that the estimator takes."""

    def __init__(self, estimator: Estimator, x: np.ndarray, encode: Callable[[np.ndarray], np.ndarray]) -> None:
        self.estimator = estimator
        self._x = x
        self._encode = encode
        self._chunk_size = estimator.chunk_size(encode(x[:1]))
        self._cached_inputs = np.empty((0, 0))

    def __len__(self) -> int:
        return len(self._x)

    def keep(self, cache_fraction: float = 1.0, progress: Progress = ignore_progress) -> None:
        """Prepare and cache as many samples as fit in `cache_fraction` of the size limit."""
        states = self._encode(self._x[:1])
        first_input = self.estimator.prepare(states)
        max_bytes = STATE_CACHE_BYTES if first_input is states else PREPARED_CACHE_BYTES
        row_count = min(len(self), int(cache_fraction * max_bytes) // first_input.nbytes)
        cached_inputs = np.empty((row_count, first_input.shape[1]), first_input.dtype)
        for start in range(0, len(cached_inputs), self._chunk_size):
            stop = min(len(cached_inputs), start + self._chunk_size)
            cached_inputs[start:stop] = self._prepare_rows(np.arange(start, stop))
            progress("preparing samples", stop, len(cached_inputs))
        self._cached_inputs = cached_inputs

    def get_inputs(self, rows: np.ndarray) -> np.ndarray:
        """Return the prepared samples with indices `rows`, preparing those that are not cached."""
        if len(self._cached_inputs) == len(self._x):
            return self._cached_inputs[rows]
        cached_mask = rows < len(self._cached_inputs)
        if not cached_mask.any():
            return self._prepare_rows(rows)
        inputs = self._cached_inputs[np.where(cached_mask, rows, 0)]
        if not cached_mask.all():
            inputs[~cached_mask] = self._prepare_rows(rows[~cached_mask])
        return inputs

    def iter_chunks(self, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Split the indices `rows`, or all indices, into chunks whose memory use is bounded."""
        rows = np.arange(len(self)) if rows is None else rows
        return (rows[start : start + self._chunk_size] for start in range(0, len(rows), self._chunk_size))

    def iterate_encoded(self) -> Iterator[np.ndarray]:
        """Yield each sample as the encoder gives it."""
        for rows in self.iter_chunks():
            yield from self._encode(self._x[rows])

    def _prepare_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.estimator.prepare(self._encode(self._x[rows]))
