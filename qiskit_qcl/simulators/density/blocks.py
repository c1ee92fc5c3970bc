"""Fusion of noisy steps into two-qubit blocks, each a product of real 16 x 16 Pauli transfer matrices."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

import numpy as np
from qiskit import QuantumCircuit, transpile

from qiskit_qcl.circuits.lowering import Fixed, Rotation, Step
from qiskit_qcl.errors import UsageError
from qiskit_qcl.simulators.fusion import NO_ANGLE, with_angle_indices
from qiskit_qcl.simulators.pauli_transfer import (
    compute_rotation_generator,
    compute_transfer_matrix,
    compute_unitary_transfer_matrix,
)

# The index of the other qubit of a block that has only one.
NO_QUBIT = -1
# Maps an absent qubit, which has only the digit I, to |0>.
_FROM_ZERO = np.outer([1.0, 1, 0, 0], [1, 0, 0, 0])
# Maps the digits I and Z to P(0) and P(1).
_TO_PROBABILITIES = np.array([[0.5, 0.5, 0, 0], [0.5, -0.5, 0, 0]])


@dataclass(frozen=True)
class _Operation:
    """A transfer matrix or, with the index of its angle, a rotation's generator."""

    matrix: np.ndarray
    qubits: tuple[int, ...]
    angle: int = NO_ANGLE


@dataclass
class Block:
    """fixed[m] R(angles[m-1]) ... fixed[1] R(angles[0]) fixed[0], with `qubits[0]` as the low digit.

    The angle indices increase, which lets a kernel build all blocks in one pass over the angles.
    """

    qubits: tuple[int, int]
    fixed: list[np.ndarray] = field(default_factory=lambda: [np.eye(16)])
    angles: list[int] = field(default_factory=list)
    generators: list[np.ndarray] = field(default_factory=list)
    """G, where R(a) = 1 + G sin a + G G (1 - cos a)."""

    def add_operation(self, operation: _Operation) -> None:
        """Append an operation on one or both of the block's qubits."""
        matrix = operation.matrix
        if len(operation.qubits) == 1:
            # The Kronecker product with the identity, indexed [high out, low out, high in, low in].
            expanded = np.zeros((4, 4, 4, 4))
            diagonal = np.arange(4)
            if operation.qubits[0] == self.qubits[0]:
                expanded[diagonal, :, diagonal, :] = matrix
            else:
                expanded[:, diagonal, :, diagonal] = matrix
            matrix = expanded.reshape(16, 16)
        elif operation.qubits != self.qubits:
            matrix = matrix.reshape(4, 4, 4, 4).transpose(1, 0, 3, 2).reshape(16, 16)
        if operation.angle == NO_ANGLE:
            self.fixed[-1] = matrix @ self.fixed[-1]
        else:
            self.angles.append(operation.angle)
            self.generators.append(matrix)
            self.fixed.append(np.eye(16))


def fuse_steps(steps: Sequence[Step], input_qubits: Sequence[int], readout: Mapping[int, np.ndarray]) -> list[Block]:
    """Fuse `steps` into blocks, in an order that keeps the state small. Qubits not in `input_qubits` start in |0>.

    `readout` has a confusion matrix for each measured qubit, whose digit ends as the probabilities of 0 and 1.

    Returns:
        The blocks in order of application.
    """
    used = {qubit for step in steps for qubit in step.qubits}.union(readout)
    operations = [_Operation(_FROM_ZERO, (qubit,)) for qubit in sorted(used.difference(input_qubits))]
    operations += _convert_steps(steps)
    for qubit, confusion in readout.items():
        operations.append(_Operation(np.pad(confusion.T @ _TO_PROBABILITIES, ((0, 2), (0, 0))), (qubit,)))
    blocks = _collect_blocks(operations)
    # The state is small while few qubits have joined it, and again once most have left.
    if input_qubits:
        return _order_by_qubit_activation(blocks[::-1])[::-1]
    return _order_by_qubit_activation(blocks)


def _collect_blocks(operations: list[_Operation]) -> list[Block]:
    """Group `operations` into blocks. A single-qubit operation joins the last block on its qubit, or else the next."""
    blocks: list[Block] = []
    last_block: dict[int, Block] = {}
    pending: list[_Operation] = []

    def start_block(first: int, second: int) -> None:
        blocks.append(Block((first, second)))
        last_block[first] = last_block[second] = blocks[-1]
        for earlier in pending:
            if earlier.qubits[0] in last_block:
                blocks[-1].add_operation(earlier)
        pending[:] = [other for other in pending if other.qubits[0] not in last_block]

    for operation in operations:
        first, last = operation.qubits[0], operation.qubits[-1]
        if first != last and (first not in last_block or last_block[first] is not last_block.get(last)):
            start_block(first, last)
        if first in last_block:
            last_block[first].add_operation(operation)
        else:
            pending.append(operation)
    unpaired = sorted({operation.qubits[0] for operation in pending})
    for first, second in zip(unpaired[::2], [*unpaired[1::2], NO_QUBIT], strict=False):
        start_block(first, second)
    return blocks


def _order_by_qubit_activation(blocks: list[Block]) -> list[Block]:
    """Return an equivalent order that runs every ready block on the active qubits before it activates another."""
    graph: TopologicalSorter[int] = TopologicalSorter()
    last_block: dict[int, int] = {}
    for index, block in enumerate(blocks):
        graph.add(index, *(last_block[qubit] for qubit in block.qubits if qubit in last_block))
        last_block.update(dict.fromkeys(block.qubits, index))
    graph.prepare()
    ready = set[int]()
    active_qubits = set[int]()
    ordered = []
    while ready := ready.union(graph.get_ready()):
        selected = min(ready, key=lambda index: (len(set(blocks[index].qubits) - active_qubits), index))
        ready.remove(selected)
        graph.done(selected)
        active_qubits.update(blocks[selected].qubits)
        ordered.append(blocks[selected])
    return ordered


def _convert_steps(steps: Sequence[Step]) -> Iterator[_Operation]:
    for step, angle in with_angle_indices(steps):
        if isinstance(step, Rotation):
            yield _Operation(compute_rotation_generator(step.axes), step.qubits, angle)
        elif isinstance(step, Fixed):
            yield from _convert_unitary(step)
        elif len(step.qubits) > 2:
            raise UsageError(
                f"backend='exact' supports errors on one or two qubits, but the noise model has an error on "
                f"{len(step.qubits)} qubits; use backend='aer'"
            )
        else:
            yield _Operation(compute_transfer_matrix(step.error.data), step.qubits)


def _convert_unitary(step: Fixed) -> Iterator[_Operation]:
    if len(step.qubits) <= 2:
        yield _Operation(compute_unitary_transfer_matrix(step.matrix), step.qubits)
        return
    circuit = QuantumCircuit(len(step.qubits))
    circuit.unitary(step.matrix, circuit.qubits)
    for part in transpile(circuit, basis_gates=["u", "cx"], optimization_level=0, seed_transpiler=0).data:
        qubits = tuple(step.qubits[circuit.find_bit(qubit).index] for qubit in part.qubits)
        yield from _convert_unitary(Fixed(part.matrix, qubits))
