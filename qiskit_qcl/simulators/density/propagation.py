"""Propagates states forward and observables backward through a noisy circuit, and differentiates in bounded memory.

Let rho be the state before a block with matrix R, and o the observable after it. The value is o . R rho, so its
derivative with respect to one of the block's angles is the sum of (dR / d angle)[i, j] o[i] rho[j]. Noise cannot be
inverted, so a backward pass first stores o after every block: the *checkpoints*. If they exceed `CHECKPOINT_ENTRIES`,
the circuit is bisected recursively.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np

from qiskit_qcl.compiled.bits import round_up
from qiskit_qcl.compiled.kernels import run_in_threads
from qiskit_qcl.compiled.simd import allocate_aligned
from qiskit_qcl.simulators.density import kernels
from qiskit_qcl.simulators.density.program import DensityProgram

# A gradient keeps at most this many numbers as checkpoints, and recomputes the others.
CHECKPOINT_ENTRIES = 2**25
# The thread count is limited so that the threads' states total about this many numbers.
_MAX_THREADED_ENTRIES = 2**29
_MAX_RETAINED_ENTRIES = 2**24
_SECONDS_PER_ENTRY = 5e-10
_NO_CHECKPOINTS, _NO_OVERLAPS = np.zeros(0, np.int64), np.zeros((0, 16, 16))
_NO_DERIVATIVES = np.zeros((0, 16 * 16))
_per_thread = threading.local()


def _get_thread_buffer(size: int) -> np.ndarray:
    """Return a buffer of at least `size` numbers, reused per thread because page faults cost more than a pass."""
    if size > _MAX_RETAINED_ENTRIES:
        return allocate_aligned((size,))
    if len(getattr(_per_thread, "memory", ())) < size:
        _per_thread.memory = allocate_aligned((size,))
    return _per_thread.memory


def run_passes(program: DensityProgram, function: Callable[[range], None], count: int) -> None:
    """Call `function` in parallel on ranges of `count` items, each about one pass through `program`.

    The number of threads is limited by the estimated run time and by the memory of their states.
    """
    entries_per_thread = int(6 * program.sizes.max() + min(program.sizes.sum(), CHECKPOINT_ENTRIES))
    chunk_count = min(count, max(1, _MAX_THREADED_ENTRIES // entries_per_thread))
    seconds = count * int(program.sizes.sum()) * _SECONDS_PER_ENTRY

    def run_chunks(start: int, stop: int) -> None:
        function(range(count * start // chunk_count, count * stop // chunk_count))

    run_in_threads(run_chunks, chunk_count, seconds)


class Propagator:
    """A program bound to angles. Results are views of the thread's buffer, and are valid until its next pass.

    The buffer starts with two regions between which a vector alternates. The checkpoints follow them.
    """

    def __init__(self, program: DensityProgram, angles: np.ndarray, *, differentiable: bool = False) -> None:
        self._program = program
        self._sizes = program.sizes
        self._blocks = range(len(program.first_factors))
        self._matrices = allocate_aligned(program.first_factors.shape)
        self._derivatives = allocate_aligned((len(angles), 16 * 16)) if differentiable else _NO_DERIVATIVES
        factors = (program.first_factors, program.terms, program.block_of_angle)
        kernels.compute_block_matrices(*factors, np.array(angles), self._matrices, self._derivatives)
        self._buffer_size = round_up(int(self._sizes.max()) + kernels.PADDING_ENTRIES, kernels.LANES)

    def forward(self, state: np.ndarray) -> np.ndarray:
        """Return the Pauli vector after the circuit."""
        return self._run_forward(
            state, self._blocks, _get_thread_buffer(2 * self._buffer_size), _NO_CHECKPOINTS, _NO_OVERLAPS
        )

    def backward(self, observable: np.ndarray, blocks: range | None = None) -> np.ndarray:
        """Return the observable before the circuit, or before `blocks` if given."""
        if blocks is None:
            blocks = self._blocks
        memory = _get_thread_buffer(2 * self._buffer_size)
        self._run_backward(observable, blocks.start, memory, self._get_alternating_offsets(blocks))
        return memory[: self._sizes[blocks.start]]

    def iter_gradients(self, states: Iterable[np.ndarray], observable: np.ndarray) -> Iterator[np.ndarray]:
        """Yield for each of `states` the angle derivatives of the expectation of `observable`."""
        overlaps = np.zeros((len(self._blocks), 16, 16))
        checkpoints = (
            self._store_checkpoints(observable, self._blocks) if self._can_store_checkpoints(self._blocks) else None
        )
        for state in states:
            if checkpoints:
                self._run_forward(state, self._blocks, *checkpoints, overlaps)
            else:
                self._compute_overlaps_by_bisection(state, observable, self._blocks, overlaps)
            angle_overlaps = overlaps.reshape(-1, 16 * 16)[self._program.block_of_angle]
            yield np.einsum("ai,ai->a", self._derivatives, angle_overlaps)

    def _can_store_checkpoints(self, blocks: range) -> bool:
        return len(blocks) <= 1 or self._sizes[blocks.start + 1 : blocks.stop + 1].sum() <= CHECKPOINT_ENTRIES

    def _compute_overlaps_by_bisection(
        self, state: np.ndarray, observable: np.ndarray, blocks: range, overlaps: np.ndarray
    ) -> np.ndarray:
        """Fill in the overlaps of these blocks, and return the state after them."""
        if self._can_store_checkpoints(blocks):
            return self._run_forward(state, blocks, *self._store_checkpoints(observable, blocks), overlaps).copy()
        earlier, later = blocks[: len(blocks) // 2], blocks[len(blocks) // 2 :]
        state = self._compute_overlaps_by_bisection(state, self.backward(observable, later).copy(), earlier, overlaps)
        return self._compute_overlaps_by_bisection(state, observable, later, overlaps)

    def _store_checkpoints(self, observable: np.ndarray, blocks: range) -> tuple[np.ndarray, np.ndarray]:
        """Return a buffer that holds the observable after each of `blocks`, and the offsets of those checkpoints."""
        sizes = round_up(self._sizes[blocks.start + 1 : blocks.stop + 1], kernels.LANES)
        offsets = 2 * self._buffer_size + np.cumsum([0, *sizes])
        memory = _get_thread_buffer(int(offsets[-1]) + kernels.PADDING_ENTRIES)
        self._run_backward(observable, blocks.start + 1, memory, offsets[:-1])
        return memory, offsets[:-1]

    def _run_backward(self, observable: np.ndarray, first_block: int, memory: np.ndarray, offsets: np.ndarray) -> None:
        memory[offsets[-1] :][: len(observable)] = observable
        kernels.run_backward(self._matrices, *self._program.addresses, first_block, memory, offsets)

    def _run_forward(
        self, state: np.ndarray, blocks: range, memory: np.ndarray, checkpoints: np.ndarray, overlaps: np.ndarray
    ) -> np.ndarray:
        offsets = self._get_alternating_offsets(blocks)
        memory[: len(state)] = state
        addresses = self._program.addresses
        kernels.run_forward(self._transposed, *addresses, blocks.start, memory, offsets, checkpoints, overlaps)
        return memory[offsets[-1] :][: self._sizes[blocks.stop]]

    def _get_alternating_offsets(self, blocks: range) -> np.ndarray:
        return (np.arange(len(blocks) + 1) % 2) * self._buffer_size

    @cached_property
    def _transposed(self) -> np.ndarray:
        transposed = allocate_aligned(self._matrices.shape)
        transposed.reshape(-1, 16, 16)[...] = self._matrices.reshape(-1, 16, 16).transpose(0, 2, 1)
        return transposed
