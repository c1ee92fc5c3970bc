"""Tabulates a layered circuit for the kernels, in stages as described in `stages`.

Here a state is an array of real elements. Bit 0 of an element's index is qubit 0 of a real state, and selects the real
or imaginary part of a complex one. Every stage includes that bit, and each row of its tile is one real vector.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qiskit_qcl.circuits.bit_masks import build_qubit_mask, restrict_mask
from qiskit_qcl.compiled.bits import build_walsh_matrix, enumerate_indices
from qiskit_qcl.compiled.simd import VECTOR_BYTES
from qiskit_qcl.simulators.fusion import NO_ANGLE
from qiskit_qcl.simulators.statevector.layers import LayeredCircuit, Permutation, Phase, Ry, group_layers
from qiskit_qcl.simulators.statevector.stages import group_basis_states, partition_gates

MAX_RY_PER_PASS = 3
"""An operation of kind k up to this value applies k Ry gates in one pass. More rows would not fit in registers."""
DIAGONAL, NEGATE = MAX_RY_PER_PASS + 1, MAX_RY_PER_PASS + 2
CYCLES_PER_RADIAN = -1 / (4 * math.pi)
"""The phase that Rz gives to |0>, in cycles per radian of its angle."""


class LayerStages(NamedTuple):
    """The tables that the kernels run. Undocumented fields are as in `Stages`."""

    first_operation: np.ndarray
    operations: np.ndarray
    """Rows of: kind; start and stop in `rows`; the angle of each Ry.

    A diagonal has its start and stop in `terms`, and then the stop of those that have an angle, which come first.
    """
    rows: np.ndarray
    """The rows to negate, or the rows of the register blocks that Ry gates mix."""
    terms: np.ndarray
    """A diagonal's `Phase`s, as rows of: angle; mask of the amplitude indices at the stage's start; sign."""
    offsets: np.ndarray
    """Each term's constant phase, in cycles."""
    entries: np.ndarray
    """(stages, pairs): the index in a state of each pair of the stage's elements."""
    entry_rows: np.ndarray
    """The row that holds each of those elements before a stage."""
    exit_rows: np.ndarray
    """(stages, elements): the same after each stage."""
    column_qubits: np.ndarray
    lane_signs: np.ndarray
    """Row m is (-1)^|m & lane|."""


def tabulate_layers(
    circuit: LayeredCircuit, num_qubits: int, width: int, complex_states: bool, real: np.dtype
) -> LayerStages:
    """Build the tables for stages of `width` qubits. `num_qubits` and `width` exclude bit 0."""
    tables = _TableBuilder(circuit, width + 1, complex_states)
    qubit_shift = int(complex_states)
    first_operations = [0]
    entries = []
    exits = []
    column_qubits = []
    for used, stage_gates in partition_gates(circuit.gates, width + 1, required_qubits={-qubit_shift}):
        used_bits = {qubit + qubit_shift for qubit in used}
        unused_bits = [bit for bit in range(num_qubits, 0, -1) if bit not in used_bits]
        bits = sorted([*used_bits, *unused_bits[: width + 1 - len(used_bits)]])
        exits.append(tables.add_stage(stage_gates, {bit - qubit_shift: position for position, bit in enumerate(bits)}))
        entries.append(enumerate_indices(bit - 1 for bit in bits[1:]))
        column_qubits.append(sorted(bit - 1 for bit in unused_bits if bit not in bits))
        first_operations.append(len(tables.operations))
    return LayerStages(
        np.array(first_operations),
        np.array(tables.operations, dtype=np.int64).reshape(-1, 3 + MAX_RY_PER_PASS),
        np.frombuffer(tables.rows, dtype=np.uint16),
        np.array(tables.terms, dtype=np.int64).reshape(-1, 3),
        np.array(tables.offsets, dtype=float),
        np.array(entries),
        tables.entry_rows,
        np.array(exits),
        np.array(column_qubits, dtype=np.int64),
        build_walsh_matrix(VECTOR_BYTES // real.itemsize).astype(real),
    )


class _TableBuilder:
    """A builder of the tables of `LayerStages`.

    An element stays in the row of its index at the start of the stage. Permutations change only its basis state.
    """

    def __init__(self, circuit: LayeredCircuit, bit_count: int, complex_states: bool) -> None:
        self.operations: list[list[int]] = []
        self.rows = bytearray()
        self.terms: list[tuple[int, int, int]] = []
        self.offsets: list[float] = []
        self._bit_count = bit_count
        self._complex = complex_states
        self._zero_angle = circuit.num_angles + len(circuit.fixed_angles)
        self._row_starts: dict[bytes, int] = {}
        # Rows at a distance of a power of two would compete for the same lines of the cache.
        indices = np.arange(2**bit_count, dtype=np.uint16)
        self.entry_rows = indices ^ ((indices >> 5 ^ indices >> 10) & 0b111110)

    def add_stage(self, gates: Sequence[Ry | Phase | Permutation], bit_of: dict[int, int]) -> np.ndarray:
        """Append the operations of one stage, and return the final row of each of its elements."""
        # The basis states held at index 0 and at each power of two. CNOTs are linear, so these determine the rest.
        basis_states = [0, *(1 << bit for bit in range(self._bit_count))]
        for other_gates, rotations in group_layers(gates):
            terms = []
            for gate in other_gates:
                gate_bits = [bit_of[qubit] for qubit in gate.qubits]
                if isinstance(gate, Permutation):
                    gate_indices = enumerate_indices(gate_bits).tolist()
                    basis_states = [
                        basis_state & ~gate_indices[-1]
                        | gate_indices[gate.targets[restrict_mask(basis_state, gate_bits)]]
                        for basis_state in basis_states
                    ]
                else:
                    z_mask = build_qubit_mask(bit for k, bit in enumerate(gate_bits) if gate.mask >> k & 1)
                    flipped, *parities = ((basis_state & z_mask).bit_count() % 2 for basis_state in basis_states)
                    mask = build_qubit_mask(bit for bit, parity in enumerate(parities) if parity != flipped)
                    terms.append((gate, mask, 1 - 2 * flipped))
            self._add_diagonal(terms)
            row = self._map_states_to_rows(basis_states)
            direction = 1
            if not rotations:
                continue
            pass_count = math.ceil(len(rotations) / MAX_RY_PER_PASS)
            for pass_gates in np.array_split(np.array(rotations), pass_count):
                blocks = row[group_basis_states(self._bit_count, tuple(bit_of[gate.qubits[0]] for gate in pass_gates))]
                # Passes alternate in direction, so that each begins with the rows that the cache still holds.
                direction = -direction
                ordered_blocks = blocks[np.argsort(blocks.min(axis=1))][::direction]
                self._add_operation(len(pass_gates), ordered_blocks, [gate.angle for gate in pass_gates])
        return self._map_states_to_rows(basis_states)

    def _map_states_to_rows(self, basis_states: list[int]) -> np.ndarray:
        state_by_index = np.array(basis_states[:1])
        for basis_state in basis_states[1:]:
            state_by_index = np.concatenate([state_by_index, state_by_index ^ basis_state ^ basis_states[0]])
        rows = np.empty_like(self.entry_rows)
        rows[state_by_index] = self.entry_rows
        return rows

    def _add_diagonal(self, terms: list[tuple[Phase, int, int]]) -> None:
        """Append a diagonal operation. Each of `terms` is a gate, its mask of indices and its sign."""
        offsets: dict[int, float] = {}
        for gate, mask, sign in terms:
            offsets[mask] = offsets.get(mask, 0) + sign * gate.offset * CYCLES_PER_RADIAN
        variable = [(gate.angle, mask, sign) for gate, mask, sign in terms if gate.angle != NO_ANGLE]
        if not variable:
            indices = np.arange(2**self._bit_count)
            # Relative to index 0, a term adds minus twice its offset wherever its parity is odd.
            cycles = sum(
                (-2 * offset * (np.bitwise_count(indices & mask) % 2) for mask, offset in offsets.items()), 0 * indices
            )
            half_cycles = np.rint(2 * cycles)
            if np.abs(2 * cycles - half_cycles).max() < 1e-13:
                self._add_operation(NEGATE, np.sort(self.entry_rows[half_cycles % 2 == 1]))
                return
        assert self._complex
        start = len(self.terms)
        with_angles = {mask for _, mask, _ in variable}
        fixed = [(self._zero_angle, mask, 1) for mask, offset in offsets.items() if offset and mask not in with_angles]
        for angle, mask, sign in variable + fixed:
            self.terms.append((angle, mask >> 1, sign))
            self.offsets.append(offsets.pop(mask, 0.0))
        self.operations.append([DIAGONAL, start, len(self.terms), start + len(variable), 0, 0])

    def _add_operation(self, kind: int, rows: np.ndarray, angles: Sequence[int] = ()) -> None:
        """Append an operation on `rows`, unless they are empty. Equal lists of rows are stored once."""
        if rows.size:
            start = self._row_starts.setdefault(rows.tobytes(), len(self.rows) // 2)
            if start == len(self.rows) // 2:
                self.rows += rows.tobytes()
            padding = [0] * (MAX_RY_PER_PASS - len(angles))
            self.operations.append([kind, start, start + rows.size, *angles, *padding])
