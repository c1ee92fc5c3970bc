"""The kernels that one thread runs on the *work items* from `start` up to `stop`.

A work item is `tile_count` tiles. They hold the complete states of `group_size` samples or, for many qubits, part of
one state. Its angles are in `tables[item // items_per_table]`. That table is one-dimensional for a layered circuit,
which lets Numba select the stage kernels at compile time.
"""

from typing import Any

import numpy as np

from qiskit_qcl.compiled.kernels import kernel
from qiskit_qcl.compiled.simd import count_lanes
from qiskit_qcl.simulators.pauli import Terms, add_expectations, apply_weighted_terms
from qiskit_qcl.simulators.statevector import layer_kernels, stage_kernels
from qiskit_qcl.simulators.statevector.stage_kernels import allocate_scratch, compute_tile_size


@kernel
def _run_stage_forward(
    states: np.ndarray, tile: np.ndarray, stages: Any, stage: int, table: np.ndarray, first: int, stop: int
) -> None:
    if table.ndim == 1:
        layer_kernels.run_forward(states, tile, stages, stage, table, first, stop)
    else:
        stage_kernels.run_forward(states, tile, stages, stage, table, first, stop)


@kernel
def _run_stage_backward(
    states: np.ndarray,
    adjoints: np.ndarray,
    tile: np.ndarray,
    stages: Any,
    stage: int,
    table: np.ndarray,
    first: int,
    stop: int,
    sums: np.ndarray,
    store_states: bool,
) -> None:
    if table.ndim == 1:
        layer_kernels.run_backward(states, adjoints, tile, stages, stage, table, first, stop, sums, store_states)
    else:
        stage_kernels.run_backward(states, adjoints, tile, stages, stage, table, first, stop, sums, store_states)


@kernel
def fill_states(inputs: np.ndarray, period: int, to_complex: bool, states: np.ndarray, start: int, stop: int) -> None:
    """Copy `inputs` to the states from `start` up to `stop`.

    The last input pads the states up to `period`, after which the inputs repeat for the next circuit. If `to_complex`
    is true, zero imaginary parts are interleaved.
    """
    for sample in range(start, stop):
        source = inputs[min(sample % period, len(inputs) - 1)]
        target = states[sample]
        if to_complex:
            for index in range(len(source)):
                target[2 * index], target[2 * index + 1] = source[index], 0
        else:
            for index in range(len(source)):
                target[index] = source[index]
        target[len(source) * (1 + to_complex) :] = 0


@kernel
def run_stage(
    states: np.ndarray,
    stages: Any,
    tables: np.ndarray,
    items_per_table: int,
    tile_count: int,
    stage: int,
    start: int,
    stop: int,
) -> None:
    """Apply one stage, when each state is split among several work items."""
    flat_states = states.reshape(-1)
    tile = allocate_scratch(flat_states, compute_tile_size(flat_states, stages))
    for item in range(start, stop):
        _run_stage_forward(
            flat_states,
            tile,
            stages,
            stage,
            tables[item // items_per_table],
            item * tile_count,
            (item + 1) * tile_count,
        )


@kernel
def undo_stage(
    states: np.ndarray,
    adjoints: np.ndarray,
    stages: Any,
    tables: np.ndarray,
    items_per_table: int,
    tile_count: int,
    sums: np.ndarray,
    stage: int,
    store_states: bool,
    start: int,
    stop: int,
) -> None:
    """Undo one stage, when each state is split among several work items."""
    flat_states = states.reshape(-1)
    flat_adjoints = adjoints.reshape(-1)
    tile = allocate_scratch(flat_states, compute_tile_size(flat_states, stages))
    for item in range(start, stop):
        table = tables[item // items_per_table]
        _run_stage_backward(
            flat_states,
            flat_adjoints,
            tile,
            stages,
            stage,
            table,
            item * tile_count,
            (item + 1) * tile_count,
            sums[item],
            store_states,
        )


@kernel
def compute_expectations(states: np.ndarray, terms: Terms, values: np.ndarray, start: int, stop: int) -> None:
    """Add the expectation values of the samples from `start` up to `stop` to `values`."""
    for sample in range(start, stop):
        add_expectations(states[sample], terms, values[sample])


@kernel
def initialize_adjoint(
    final_states: np.ndarray,
    terms: Terms,
    weights: np.ndarray,
    states: np.ndarray,
    adjoints: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Copy `final_states` to `states`, and set `adjoints` to the weighted observables applied to them."""
    for sample in range(start, stop):
        for index in range(final_states.shape[1]):
            states[sample, index] = final_states[sample, index]
        apply_weighted_terms(final_states[sample], terms, weights[sample], adjoints[sample])


@kernel
def run_forward_pass(
    inputs: np.ndarray,
    period: int,
    to_complex: bool,
    states: np.ndarray,
    stages: Any,
    tables: np.ndarray,
    items_per_table: int,
    tile_count: int,
    terms: Terms,
    values: np.ndarray,
    group_size: int,
    start: int,
    stop: int,
) -> None:
    """Run the complete forward pass, when each work item holds complete states."""
    flat_states = states.reshape(-1)
    tile = allocate_scratch(flat_states, compute_tile_size(flat_states, stages))
    for item in range(start, stop):
        fill_states(inputs, period, to_complex, states, item * group_size, (item + 1) * group_size)
        for stage in range(len(stages.entries)):
            _run_stage_forward(
                flat_states,
                tile,
                stages,
                stage,
                tables[item // items_per_table],
                item * tile_count,
                (item + 1) * tile_count,
            )
        compute_expectations(states, terms, values, item * group_size, (item + 1) * group_size)


@kernel
def run_backward_pass(
    final_states: np.ndarray,
    terms: Terms,
    weights: np.ndarray,
    stages: Any,
    tables: np.ndarray,
    items_per_table: int,
    tile_count: int,
    group_size: int,
    overlaps: np.ndarray,
    input_adjoints: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Run the complete backward pass, reusing small buffers that stay in the cache for every work item.

    Unless it is empty, `input_adjoints` receives the adjoint states at the circuit's input.
    """
    like = final_states[0]
    lanes = count_lanes(final_states)
    overlap_count = overlaps.shape[1]
    zero = np.int64(0)  # With a literal 0, Numba would compile the other kernels a second time.
    states = allocate_scratch(like, group_size * len(like))
    scratch_adjoints = allocate_scratch(like, group_size * len(like)).reshape(group_size, -1)
    tile, sums = allocate_scratch(like, compute_tile_size(like, stages)), allocate_scratch(like, overlap_count * lanes)
    for item in range(start, stop):
        first = item * group_size
        last = (item + 1) * group_size
        adjoints = input_adjoints[first:last] if len(input_adjoints) else scratch_adjoints
        initialize_adjoint(
            final_states[first:last],
            terms,
            weights[first:last],
            states.reshape(group_size, -1),
            adjoints,
            zero,
            group_size,
        )
        sums[:] = 0
        for stage in range(len(stages.entries) - 1, -1, -1):
            table = tables[item // items_per_table]
            store_states = stage > 0 or len(input_adjoints) > 0
            _run_stage_backward(
                states, adjoints.reshape(-1), tile, stages, stage, table, zero, tile_count, sums, store_states
            )
        for lane in range(lanes):
            row = overlaps[first + lane * group_size // lanes]
            for entry in range(overlap_count):
                row[entry] += sums[np.uint64(entry * lanes + lane)]
