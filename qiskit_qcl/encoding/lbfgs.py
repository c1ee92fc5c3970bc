"""L-BFGS on the angles of a shallow circuit, with an independent start and target state in each SIMD lane."""

from typing import Any

import numpy as np

from qiskit_qcl.compiled.kernels import inline_kernel, kernel
from qiskit_qcl.compiled.simd import allocate_aligned, fill_vector
from qiskit_qcl.encoding.simulation import LANES, compute_loss_and_gradient, load_row, store_row

_MAX_STEP_NORM = 1.5


def minimize_loss(
    program: np.ndarray,
    targets: np.ndarray,
    starts: np.ndarray,
    free_mask: np.ndarray,
    step_count: int,
    history_size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Run L-BFGS independently from each row of `starts`.

    Args:
        program: The circuit, from `build_program`.
        targets: The target states, of shape (states, 2, components). See `compute_loss_and_gradient`.
        starts: Initial angles, of shape (rows, angles), with the same number of consecutive rows for each state.
        free_mask: Whether each angle is optimised, of shape (states, angles).
        step_count: The number of L-BFGS iterations.
        history_size: The number of previous steps from which the curvature is estimated.

    Returns:
        The final angles and the final loss of each row.
    """
    angle_count = starts.shape[1]
    component_count = targets.shape[2]
    work_row_counts = (component_count, component_count, 3 * angle_count, 2)
    work = tuple(allocate_aligned((row_count, LANES), np.float32) for row_count in work_row_counts)
    points = allocate_aligned((5, angle_count, LANES), np.float32)
    target = allocate_aligned((2, component_count, LANES), np.float32)
    history = allocate_aligned((2, history_size, angle_count, LANES), np.float32)
    final_angles = np.empty(starts.shape, np.float32)
    losses = np.empty(len(starts), np.float32)
    for first_row in range(0, len(starts), LANES):
        rows = np.minimum(first_row + np.arange(LANES), len(starts) - 1)
        state_indices = rows * len(targets) // len(starts)
        points[0] = starts[rows].T
        target[:] = targets[state_indices].transpose(1, 2, 0)
        lane_free_mask = np.ascontiguousarray(free_mask[state_indices].T, np.float32)
        losses[rows] = _minimize_lanes(program, target, lane_free_mask, step_count, work, points, history)
        final_angles[rows] = points[0].T
    return final_angles, losses


@inline_kernel
def _compute_dot(a: np.ndarray, b: np.ndarray) -> Any:
    """Return the dot product of `a` and `b` in each lane."""
    # Alternating between two accumulators shortens the dependency chain of the additions.
    even = odd = fill_vector(a, 0)
    for row in range(len(a)):
        even, odd = odd, even + load_row(a, row) * load_row(b, row)
    return even + odd


@inline_kernel
def _add_scaled(destination: np.ndarray, factor: Any, source: np.ndarray) -> None:
    """Add `factor` times `source` to `destination` in place."""
    for row in range(len(destination)):
        store_row(destination, row, load_row(destination, row) + factor * load_row(source, row))


@inline_kernel
def _add_scaled_and_dot(destination: np.ndarray, factor: Any, source: np.ndarray, dot_operand: np.ndarray) -> Any:
    """Fuse `_add_scaled` with the dot product of the result and `dot_operand`, which is returned."""
    even = odd = fill_vector(destination, 0)
    for row in range(len(destination)):
        entry = load_row(destination, row) + factor * load_row(source, row)
        store_row(destination, row, entry)
        even, odd = odd, even + load_row(dot_operand, row) * entry
    return even + odd


@kernel
def _minimize_lanes(
    program: np.ndarray,
    target: np.ndarray,
    free_mask: np.ndarray,
    step_count: int,
    work: tuple[np.ndarray, ...],
    points: np.ndarray,
    history: np.ndarray,
) -> np.ndarray:
    """Run L-BFGS in every lane, updating the angles in `points[0]` in place.

    Lanes run in lockstep, so there is no line search: a lane whose loss increases rejects the step and halves its step
    length. `angle_deltas` and `gradient_deltas` are ring buffers of the L-BFGS vectors s and y, and `rho` is
    1 / (s . y).

    Returns:
        The final loss of each lane.
    """
    angles, gradient, trial_angles, trial_gradient, direction = points[0], points[1], points[2], points[3], points[4]
    angle_deltas, gradient_deltas = history[0], history[1]
    history_size = history.shape[1]
    loss = np.empty(LANES, np.float32)
    trial_loss = np.empty(LANES, np.float32)
    step_length = np.ones(LANES, np.float32)
    hessian_scale = np.ones(LANES, np.float32)
    step_size = np.empty(LANES, np.float32)
    accepted = np.empty(LANES, np.float32)
    curvature = np.empty(LANES, np.float32)
    squared_norm = np.empty(LANES, np.float32)
    rho = np.empty((history_size, LANES), np.float32)
    alpha = np.empty((history_size, LANES), np.float32)
    zero = fill_vector(angles, 0)

    compute_loss_and_gradient(program, target, angles, work, loss, gradient)
    for row in range(len(angles)):
        store_row(gradient, row, load_row(gradient, row) * load_row(free_mask, row))
    for step in range(step_count):
        # The two-loop recursion: direction = -(estimate of the inverse Hessian) gradient.
        # Each pass also computes the next pass's dot product, so the last product of either loop is unused.
        for row in range(len(angles)):
            store_row(direction, row, zero - load_row(gradient, row))
        oldest_step = max(step - history_size, 0)
        product = _compute_dot(angle_deltas[(step - 1) % history_size], direction)
        for previous_step in range(step - 1, oldest_step - 1, -1):
            slot = previous_step % history_size
            store_row(alpha, slot, load_row(rho, slot) * product)
            product = _add_scaled_and_dot(
                direction, zero - load_row(alpha, slot), gradient_deltas[slot], angle_deltas[slot - 1]
            )
        for row in range(len(angles)):
            store_row(direction, row, load_row(direction, row) * load_row(hessian_scale, 0))
        product = _compute_dot(gradient_deltas[oldest_step % history_size], direction)
        for previous_step in range(oldest_step, step):
            slot = previous_step % history_size
            factor = load_row(alpha, slot) - load_row(rho, slot) * product
            product = _add_scaled_and_dot(
                direction, factor, angle_deltas[slot], gradient_deltas[(slot + 1) % history_size]
            )

        slot = step % history_size
        angle_delta, gradient_delta = angle_deltas[slot], gradient_deltas[slot]
        store_row(squared_norm, 0, _compute_dot(direction, direction))
        for lane in range(LANES):
            step_size[lane] = min(step_length[lane], _MAX_STEP_NORM / np.sqrt(squared_norm[lane] + 1e-20))
        for row in range(len(angles)):
            store_row(angle_delta, row, load_row(step_size, 0) * load_row(direction, row))
            store_row(trial_angles, row, load_row(angles, row) + load_row(angle_delta, row))
        compute_loss_and_gradient(program, target, trial_angles, work, trial_loss, trial_gradient)
        for row in range(len(angles)):
            masked_gradient = load_row(trial_gradient, row) * load_row(free_mask, row)
            store_row(gradient_delta, row, masked_gradient - load_row(gradient, row))

        store_row(curvature, 0, _compute_dot(angle_delta, gradient_delta))
        store_row(squared_norm, 0, _compute_dot(gradient_delta, gradient_delta))
        for lane in range(LANES):
            has_positive_curvature = curvature[lane] > 1e-12 and curvature[lane] > 1e-6 * squared_norm[lane]
            rho[slot, lane] = 1 / curvature[lane] if has_positive_curvature else 0
            if has_positive_curvature:
                hessian_scale[lane] = curvature[lane] / squared_norm[lane]
            has_improved = trial_loss[lane] <= loss[lane]
            step_length[lane] = 1 if has_improved else max(0.5 * step_length[lane], 1e-3)
            loss[lane] = min(loss[lane], trial_loss[lane])
            accepted[lane] = has_improved
        _add_scaled(angles, load_row(accepted, 0), angle_delta)
        _add_scaled(gradient, load_row(accepted, 0), gradient_delta)
    return loss
