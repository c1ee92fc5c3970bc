"""Partitions a fused circuit into stages on a few qubits each, and tabulates them for the kernels.

A stage views the batch as a matrix: the stage's qubits index the rows, and the other qubits and the samples index the
columns. A *tile*, one SIMD vector of columns, fits in the cache, where all of the stage's gates are applied to it.
CNOTs and other permutations are free there, because they only change the row indices of later gates.
"""

from collections import deque
from collections.abc import Iterator, Sequence, Set
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from qiskit_qcl.circuits.lowering import Fixed
from qiskit_qcl.compiled.bits import enumerate_indices
from qiskit_qcl.simulators.statevector.su2 import GENERAL, XX_YY_SUBSPACES, SU2Gate, X

# Kinds of operation, beyond those of one SU(2) matrix. A *quad* is four rows that take two gates in one pass.
PHASE, DENSE, GENERAL_QUADS, X_QUADS = range(GENERAL + 1, GENERAL + 5)
Gate = SU2Gate | Fixed


class Stages(NamedTuple):
    """The tables that the kernels run."""

    first_operation: np.ndarray
    """Stage s runs operations `first_operation[s]` up to `first_operation[s + 1]`."""
    operations: np.ndarray
    """Rows of: kind; start and stop in `rows`; a slot, or a start in `constants`; the number of rows per group or,
    for quads, the second gate's slot.
    """
    rows: np.ndarray
    """Groups of rows that an operation mixes."""
    constants: np.ndarray
    """Phases, and dense matrices."""
    entries: np.ndarray
    """(stages, rows): the amplitude that each row holds before the stage, in column 0."""
    exits: np.ndarray
    """The same after the stage."""
    column_qubits: np.ndarray
    """(stages, other qubits): the qubits outside each stage."""


def tabulate_stages(gates: Sequence[Gate], num_qubits: int, width: int, *, quads: bool = False) -> Stages:
    """Return the tables for stages of exactly `width` qubits, where `width` is at least 2.

    If `quads` is true, two gates may be combined into one operation.
    """
    tables = _TableBuilder(width)
    first_operations = [0]
    entries = []
    exits = []
    column_qubits = []
    for used_qubits, stage_gates in partition_gates(gates, width):
        # Pad the stage with the highest qubits, which keeps the columns of a vector close together in memory.
        unused_qubits = [qubit for qubit in reversed(range(num_qubits)) if qubit not in used_qubits]
        qubits = sorted([*used_qubits, *unused_qubits[: width - len(used_qubits)]])
        amplitudes = enumerate_indices(qubits)
        final_rows = tables.add_stage(stage_gates, qubits, quads)
        entries.append(amplitudes)
        exits.append(amplitudes[np.argsort(final_rows)])
        column_qubits.append(sorted(unused_qubits[width - len(used_qubits) :]))
        first_operations.append(len(tables.operations))
    return Stages(
        np.array(first_operations),
        np.array(tables.operations, dtype=np.int64).reshape(-1, 5),
        np.frombuffer(tables.rows, dtype=np.uint16),
        np.array(tables.constants, dtype=complex),
        np.array(entries),
        np.array(exits),
        np.array(column_qubits, dtype=np.int64),
    )


def partition_gates(
    gates: Sequence[Any], width: int, required_qubits: Set[int] = frozenset()
) -> Iterator[tuple[set[int], list[Any]]]:
    """Yield each stage's qubits, which include `required_qubits`, and its gates.

    A stage greedily takes every gate that fits in `width` qubits and does not depend on a skipped gate.
    """
    pending = deque(_order_single_qubit_gates_last(gates))
    while True:
        used_qubits = set(required_qubits)
        blocked: set[int] = set()
        selected = []
        skipped = []
        while pending and not (len(used_qubits) >= width - 1 and used_qubits - required_qubits <= blocked):
            index = pending.popleft()
            gate = gates[index]
            if blocked.isdisjoint(gate.qubits) and len(used_qubits.union(gate.qubits)) <= width:
                used_qubits.update(gate.qubits)
                selected.append(index)
            else:
                blocked.update(gate.qubits)
                skipped.append(index)
        pending.extendleft(reversed(skipped))
        yield used_qubits, [gates[index] for index in sorted(selected)]
        if not pending:
            return


def _order_single_qubit_gates_last(gates: Sequence[Any]) -> list[int]:
    """Return gate indices in an order that defers each single-qubit gate to the next multi-qubit gate on its qubit.

    The multi-qubit gates then determine the qubits of a stage.
    """
    order: list[int] = []
    deferred: dict[int, list[int]] = {}
    for index, gate in enumerate(gates):
        if len(gate.qubits) == 1:
            deferred.setdefault(gate.qubits[0], []).append(index)
        else:
            order += [earlier for qubit in gate.qubits for earlier in deferred.pop(qubit, ())]
            order.append(index)
    return order + [index for rest in deferred.values() for index in rest]


def _group_gate_pairs(gates: list[Gate]) -> Iterator[tuple[Gate, SU2Gate | None]]:
    """Yield each gate with the following gate that can run in the same pass, or with None.

    A single-qubit gate pairs with one on another qubit. An Rx also pairs with an Rxx or Ryy that includes its qubit.
    """
    pending = deque(gates)
    while pending:
        gate = pending.popleft()
        second = pending[0] if pending else None
        if isinstance(gate, SU2Gate) and isinstance(second, SU2Gate) and len(gate.qubits) == 1:
            x_then_xx = gate.kind == X and gate.qubits[0] in second.qubits and second.subspaces == XX_YY_SUBSPACES
            if x_then_xx or (len(second.qubits) == 1 and second.qubits != gate.qubits):
                pending.popleft()
                yield gate, second
                continue
        yield gate, None


@lru_cache(maxsize=256)
def group_basis_states(width: int, positions: tuple[int, ...]) -> np.ndarray:
    """Return a stage's basis states as a matrix, in which the states of a row differ only at the bit `positions`."""
    others = [position for position in range(width) if position not in positions]
    return enumerate_indices(others)[:, None] + enumerate_indices(positions)


class _TableBuilder:
    """A builder of `Stages.operations`, `rows` and `constants`. Equal lists of rows or constants are stored once."""

    def __init__(self, width: int) -> None:
        self.operations: list[tuple[int, int, int, int, int]] = []
        self.rows = bytearray()
        self.constants: list[complex] = []
        self._width = width
        self._row_starts: dict[bytes, int] = {}
        self._constant_starts: dict[bytes, int] = {}

    def add_stage(self, gates: list[Gate], qubits: list[int], quads: bool) -> np.ndarray:
        """Append the operations of one stage, and return the final row of each of its basis states."""
        row_of_state = np.arange(2**self._width, dtype=np.uint16)
        phases = None
        gate_pairs = _group_gate_pairs(gates) if quads else zip(gates, repeat(None))
        for gate, second in gate_pairs:
            gate_qubits = dict.fromkeys(gate.qubits + (second.qubits if second else ()))
            groups = group_basis_states(self._width, tuple(qubits.index(qubit) for qubit in gate_qubits))
            group_rows = row_of_state[groups]
            if isinstance(gate, Fixed) and np.count_nonzero(gate.matrix) == len(gate.matrix):
                # A permutation with phases, such as CX or CZ: the rows are relabelled, and the phases deferred.
                targets, sources = np.nonzero(gate.matrix)
                if phases is None:
                    phases = np.ones(len(row_of_state), complex)
                phases[group_rows[:, sources]] *= gate.matrix[targets, sources]
                row_of_state[groups] = group_rows[:, sources]
                continue
            self._add_phases(phases)
            phases = None
            if isinstance(gate, SU2Gate) and second:
                if len(second.qubits) == 1:
                    self._add_operation(GENERAL_QUADS, group_rows[:, [0, 1, 2, 3]], gate.slot, second.slot)
                else:
                    self._add_operation(X_QUADS, group_rows[:, [0, 1, 3, 2]], gate.slot, second.slot)
            elif isinstance(gate, SU2Gate):
                for subspace, pair in enumerate(gate.subspaces):
                    self._add_operation(gate.kind, group_rows[:, pair], gate.slot + subspace)
            else:
                self._add_operation(DENSE, group_rows, self._store_constants(gate.matrix))
        self._add_phases(phases)
        return row_of_state

    def _add_phases(self, phases: np.ndarray | None) -> None:
        if phases is None:
            return
        rows = np.flatnonzero(phases != 1)
        if len(rows):
            self._add_operation(PHASE, rows[:, None].astype(np.uint16), self._store_constants(phases[rows]))

    def _store_constants(self, constants: np.ndarray) -> int:
        start = self._constant_starts.setdefault(constants.tobytes(), len(self.constants))
        if start == len(self.constants):
            self.constants += constants.ravel().tolist()
        return start

    def _add_operation(self, kind: int, groups: np.ndarray, source: int, second: int | None = None) -> None:
        table = groups.tobytes()
        start = self._row_starts.setdefault(table, len(self.rows) // 2)
        if start == len(self.rows) // 2:
            self.rows += table
        detail = groups.shape[1] if second is None else second
        self.operations.append((kind, start, start + groups.size, source, detail))
