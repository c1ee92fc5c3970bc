"""The GPU kernels. A block of threads holds one column of a stage in shared memory, and applies all its gates.

A tile is planes of `ROWS` numbers: the state's real and imaginary parts and, going backwards, the adjoint's.
Every sum is taken in a fixed order, without atomics, so results repeat exactly. Indices in the inner loops are
unsigned, which avoids Numba's check for negative indices.
"""

from collections.abc import Callable
from typing import Any

from numba_cuda_mlir import cuda
from numba_cuda_mlir.types import uint32, uint64

from qiskit_qcl.compiled.source_digests import add_source_digest
from qiskit_qcl.simulators.statevector.cuda_tables import STAGE_QUBITS, GpuStages, GpuTerms
from qiskit_qcl.simulators.statevector.stages import DENSE, PHASE

THREADS = 256
_LANES = 32
_ALL_LANES = 0xFFFFFFFF
ROWS = 2**STAGE_QUBITS
_WARPS, _ROWS_PER_THREAD = THREADS // _LANES, ROWS // THREADS
# Each warp's overlaps are buffered in shared memory, and reduced for this many operations at once.
_BUFFERED_OPERATIONS = 32

Array = Any
_device_function = cuda.jit(device=True)


def _compile_kernel(function: Callable[..., None]) -> Any:
    # Fewer registers let more blocks share a multiprocessor, which gains more than the spills cost.
    return cuda.jit(cache=True, max_registers=64)(add_source_digest(function))


@_device_function
def _read_amplitude(tile: Array, state: int, row: int) -> complex:
    return complex(tile[2 * state, row], tile[2 * state + 1, row])


@_device_function
def _write_amplitude(tile: Array, state: int, row: int, value: complex) -> None:
    tile[2 * state, row], tile[2 * state + 1, row] = value.real, value.imag


@_device_function
def _compute_column_offset(column: int, mask: int) -> Any:
    """Return the bits of `column` deposited at the set bits of `mask`."""
    start = 0
    while column:
        lowest = mask & -mask  # Its lowest set bit.
        start += lowest * (column & 1)
        column = column >> 1
        mask = mask ^ lowest
    return uint64(start)


@_device_function
def _fetch_operation(stages: GpuStages, quaternions: Array, position: int) -> tuple[Any, ...]:
    table = stages.operations
    row_index = uint32(position)
    quaternion = (
        quaternions[row_index, 0],
        quaternions[row_index, 1],
        quaternions[row_index, 2],
        quaternions[row_index, 3],
    )
    return table[row_index, 0], table[row_index, 1], table[row_index, 2], quaternion


@_device_function
def _rotate_pair(
    tile: Array, state: int, low: int, high: int, a: complex, b: complex, quaternion: tuple[Any, ...]
) -> None:
    """Write (w - i(xX + yY + zZ)) (a, b) to the rows `low` and `high`."""
    w, x, y, z = quaternion
    tile[2 * state, low] = w * a.real + x * b.imag - y * b.real + z * a.imag
    tile[2 * state + 1, low] = w * a.imag - x * b.real - y * b.imag - z * a.real
    tile[2 * state, high] = w * b.real + x * a.imag + y * a.real - z * b.imag
    tile[2 * state + 1, high] = w * b.imag - x * a.real + y * a.imag + z * b.real


@_device_function
def _apply_fixed(tile: Array, stages: GpuStages, position: int, is_backward: bool) -> None:
    """Apply phases or a dense matrix. If `is_backward`, apply the inverse to both states."""
    # numba-cuda-mlir cannot unpack an array row.
    table = stages.operations
    kind, start, stop = table[position, 0], table[position, 1], table[position, 2]
    source, group_size = table[position, 3], table[position, 4]
    results = cuda.local.array(_ROWS_PER_THREAD, stages.constants.dtype)
    if kind == PHASE:
        for step in range(_ROWS_PER_THREAD):
            index = uint32(cuda.threadIdx.x + step * THREADS)
            if start + index < stop:
                row = stages.rows[start + index]
                phase = stages.constants[source + index]
                for state in range(1 + is_backward):
                    _write_amplitude(
                        tile,
                        state,
                        row,
                        (phase.conjugate() if is_backward else phase) * _read_amplitude(tile, state, row),
                    )
    elif kind == DENSE:
        for state in range(1 + is_backward):
            for step in range(_ROWS_PER_THREAD):
                index = uint32(cuda.threadIdx.x + step * THREADS)
                if start + index < stop:
                    i = index % group_size
                    results[step] = 0
                    for j in range(group_size):
                        entry = stages.constants[source + (j * group_size + i if is_backward else i * group_size + j)]
                        value = _read_amplitude(tile, state, stages.rows[start + index - i + j])
                        results[step] += (entry.conjugate() if is_backward else entry) * value
            cuda.syncthreads()
            for step in range(_ROWS_PER_THREAD):
                index = uint32(cuda.threadIdx.x + step * THREADS)
                if start + index < stop:
                    _write_amplitude(tile, state, stages.rows[start + index], results[step])


@_compile_kernel
def run_forward(states: Array, stages: GpuStages, stage: int, quaternions: Array) -> None:
    """Apply one stage, on a grid of (subset of the columns, sample). `quaternions` has one row per operation."""
    tile = cuda.shared.array((2, ROWS), quaternions.dtype)
    thread = cuda.threadIdx.x
    sample = cuda.blockIdx.y
    row_count = stages.entries.shape[1]
    first, last = stages.first_operation[stage], stages.first_operation[stage + 1]
    for column in range(cuda.blockIdx.x, states.shape[1] // row_count, cuda.gridDim.x):
        offset = _compute_column_offset(column, stages.column_masks[stage])
        # Prefetching the next operation hides the latency of global memory.
        next_operation = _fetch_operation(stages, quaternions, first)
        for row in range(thread, row_count, THREADS):
            _write_amplitude(tile, 0, row, states[sample, offset + stages.entries[stage, row]])
        cuda.syncthreads()
        for position in range(first, last):
            kind, start, stop, quaternion = next_operation
            next_operation = _fetch_operation(stages, quaternions, position + 1)
            if kind < PHASE:
                for step in range(_ROWS_PER_THREAD // 2):
                    row_index = uint32(start + 2 * (thread + step * THREADS))
                    if row_index < stop:
                        low, high = stages.rows[row_index], stages.rows[uint64(row_index) + uint64(1)]
                        _rotate_pair(
                            tile,
                            0,
                            low,
                            high,
                            _read_amplitude(tile, 0, low),
                            _read_amplitude(tile, 0, high),
                            quaternion,
                        )
            else:
                _apply_fixed(tile, stages, position, False)
            cuda.syncthreads()
        for row in range(thread, row_count, THREADS):
            states[sample, offset + stages.exits[stage, row]] = _read_amplitude(tile, 0, row)


@_device_function
def _sum_over_warp(x: float, y: float, z: float, totals: Array) -> None:
    """Sum `x`, `y` and `z` over the warp. The lanes split the three sums, which takes 6 shuffles instead of 15."""
    lane = cuda.threadIdx.x & (_LANES - 1)
    retained, sent = (y, x) if lane & 16 else (x, y)
    retained += cuda.shfl_xor_sync(_ALL_LANES, sent, 16)
    z += cuda.shfl_xor_sync(_ALL_LANES, z, 16)
    retained, sent = (z, retained) if lane & 8 else (retained, z)
    retained += cuda.shfl_xor_sync(_ALL_LANES, sent, 8)
    for distance in range(3):
        retained += cuda.shfl_xor_sync(_ALL_LANES, retained, 1 << distance)
    if lane == 0 or lane == 16 or lane == 8:
        totals[uint32(2 if lane == 8 else lane >> 4)] = retained


@_compile_kernel
def run_backward(
    states: Array, adjoints: Array, stages: GpuStages, stage: int, quaternions: Array, sums: Array
) -> None:
    """Undo one stage on both states. `sums[sample, block]` receives Im <adjoint| X, Y, Z |state> per operation."""
    tile = cuda.shared.array((4, ROWS), quaternions.dtype)
    buffered_overlaps = cuda.shared.array((_WARPS, _BUFFERED_OPERATIONS, 3), quaternions.dtype)
    thread = cuda.threadIdx.x
    sample = cuda.blockIdx.y
    row_count = stages.entries.shape[1]
    first, last = stages.first_operation[stage], stages.first_operation[stage + 1]
    for column in range(cuda.blockIdx.x, states.shape[1] // row_count, cuda.gridDim.x):
        offset = _compute_column_offset(column, stages.column_masks[stage])
        next_operation = _fetch_operation(stages, quaternions, max(last - 1, 0))
        for row in range(thread, row_count, THREADS):
            _write_amplitude(tile, 0, row, states[sample, offset + stages.exits[stage, row]])
            _write_amplitude(tile, 1, row, adjoints[sample, offset + stages.exits[stage, row]])
        cuda.syncthreads()
        for position in range(last - 1, first - 1, -1):
            kind, start, stop, quaternion = next_operation
            next_operation = _fetch_operation(stages, quaternions, max(position - 1, 0))
            buffer_index = uint32((position - first) & (_BUFFERED_OPERATIONS - 1))
            x = y = z = quaternions.dtype.type(0)
            if kind < PHASE:
                inverse = quaternion[0], -quaternion[1], -quaternion[2], -quaternion[3]
                for step in range(_ROWS_PER_THREAD // 2):
                    row_index = uint32(start + 2 * (thread + step * THREADS))
                    if row_index < stop:
                        low, high = stages.rows[row_index], stages.rows[uint64(row_index) + uint64(1)]
                        a, b = _read_amplitude(tile, 0, low), _read_amplitude(tile, 0, high)
                        c, d = _read_amplitude(tile, 1, low), _read_amplitude(tile, 1, high)
                        x = x + c.real * b.imag - c.imag * b.real + d.real * a.imag - d.imag * a.real
                        y = y - c.real * b.real - c.imag * b.imag + d.real * a.real + d.imag * a.imag
                        z = z + c.real * a.imag - c.imag * a.real - d.real * b.imag + d.imag * b.real
                        _rotate_pair(tile, 0, low, high, a, b, inverse)
                        _rotate_pair(tile, 1, low, high, c, d, inverse)
            else:
                _apply_fixed(tile, stages, position, True)
            _sum_over_warp(x, y, z, buffered_overlaps[uint32(thread // _LANES), buffer_index])
            cuda.syncthreads()
            if buffer_index == 0:
                if thread < 3 * min(_BUFFERED_OPERATIONS, last - position):
                    entry = 3 * position + thread
                    total = 0.0 if column == cuda.blockIdx.x else sums[sample, cuda.blockIdx.x, entry]
                    for warp in range(_WARPS):
                        total += buffered_overlaps[warp, thread // 3, thread % 3]
                    sums[sample, cuda.blockIdx.x, entry] = total
                cuda.syncthreads()
        for row in range(thread, row_count, THREADS):
            states[sample, offset + stages.entries[stage, row]] = _read_amplitude(tile, 0, row)
            adjoints[sample, offset + stages.entries[stage, row]] = _read_amplitude(tile, 1, row)


@_compile_kernel
def load_inputs(inputs: Array, states: Array) -> None:
    """Copy `inputs` to `states`. Real inputs are transferred as real numbers, and converted to complex here."""
    index, sample = cuda.grid(2)
    if index < states.shape[1]:
        states[sample, index] = inputs[sample, index] if index < inputs.shape[1] else 0


@_device_function
def _read_signed_amplitude(states: Array, sample: int, index: int, x: int, z: int) -> complex:
    """Return amplitude `index ^ x`, negated if `index & z` has an odd number of set bits."""
    value = states[sample, uint64(index) ^ x]
    return -value if cuda.popc(uint64(index) & z) & 1 else value


@_compile_kernel
def compute_expectations(states: Array, terms: GpuTerms, sums: Array) -> None:
    """Compute partial expectation values. Each block takes a range of amplitudes, and its warps split the outputs."""
    sample = cuda.blockIdx.y
    lane = cuda.threadIdx.x % _LANES
    amplitude_count = states.shape[1] // cuda.gridDim.x
    start = cuda.blockIdx.x * amplitude_count
    for output in range(cuda.threadIdx.x // _LANES, len(terms.first_term) - 1, _WARPS):
        total = 0.0
        for term in range(terms.first_term[output], terms.first_term[output + 1]):
            x, z, overlap = terms.x[term], terms.z[term], 0j
            for index in range(start + lane, start + amplitude_count, _LANES):
                overlap += states[sample, uint64(index)].conjugate() * _read_signed_amplitude(
                    states, sample, index, x, z
                )
            total += (terms.coefficients[term] * overlap).real
        for distance in range(5):
            total += cuda.shfl_xor_sync(_ALL_LANES, total, 1 << distance)
        if lane == 0:
            sums[sample, cuda.blockIdx.x, output] = total


@_compile_kernel
def initialize_adjoint(final_states: Array, terms: GpuTerms, weights: Array, states: Array, adjoints: Array) -> None:
    """Copy `final_states` to `states`, and set `adjoints` to the weighted observables applied to them."""
    index, sample = cuda.grid(2)
    if index < final_states.shape[1]:
        total = 0j
        for output in range(len(terms.first_term) - 1):
            weight = weights[sample, output]
            if weight != 0:
                for term in range(terms.first_term[output], terms.first_term[output + 1]):
                    value = terms.coefficients[term] * _read_signed_amplitude(
                        final_states, sample, index, terms.x[term], terms.z[term]
                    )
                    total += complex(weight * value.real, weight * value.imag)
        states[sample, index], adjoints[sample, index] = final_states[sample, index], total


@_compile_kernel
def sum_parts(parts: Array, totals: Array) -> None:
    """Set `totals` to the sum of the three-dimensional `parts` over axis 1."""
    entry, row = cuda.grid(2)
    if entry < parts.shape[2]:
        total = 0.0
        for part in range(parts.shape[1]):
            total += parts[row, part, entry]
        totals[row, entry] = total
