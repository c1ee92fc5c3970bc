"""Gate fusion: finding the consecutive steps of a lowered circuit that a simulator can apply as one gate."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import count

from qiskit_qcl.circuits.lowering import Rotation, Step

NO_ANGLE = -1
Run = list[tuple[Step, int]]
"""Steps on the same qubits, in order, each with the index of its angle."""


def with_angle_indices(steps: Iterable[Step]) -> Iterator[tuple[Step, int]]:
    """Yield each step with the index of its angle, which is `NO_ANGLE` unless the step is a rotation."""
    indices = count()
    for step in steps:
        yield step, next(indices) if isinstance(step, Rotation) else NO_ANGLE


def collect_runs(steps: Iterable[Step], get_kind: Callable[[Step], Hashable]) -> list[Run]:
    """Group consecutive steps that have the same qubits and the same `get_kind`. Steps of kind None are not grouped.

    Applying the runs in order is the same as applying the steps in order.

    Returns:
        The runs, which contain every step exactly once.
    """
    runs: list[Run] = []
    last_runs: dict[int, tuple[int, Hashable]] = {}  # For each qubit, the index and the key of its last run.
    for step, angle in with_angle_indices(steps):
        kind = get_kind(step)
        key = (step.qubits, kind)
        run_index = last_runs.get(step.qubits[0], (0, None))[0]
        if kind is None or any(last_runs.get(qubit) != (run_index, key) for qubit in step.qubits):
            run_index = len(runs)
            runs.append([])
            last_runs.update(dict.fromkeys(step.qubits, (run_index, key)))
        runs[run_index].append((step, angle))
    return runs
