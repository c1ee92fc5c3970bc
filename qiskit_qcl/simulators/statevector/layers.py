"""A circuit as alternating layers: one diagonal matrix, and then Ry on any of the qubits.

Ry is real, so it takes a third of the arithmetic of a general single-qubit gate, and a diagonal costs about the same
however many gates it holds. Rx is Ry between two fixed Rz, and a CNOT only permutes the amplitudes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import pi

import numpy as np

from qiskit_qcl.circuits.lowering import Fixed, Lowered, Rotation
from qiskit_qcl.compiled.bits import build_walsh_matrix
from qiskit_qcl.simulators.fusion import NO_ANGLE, with_angle_indices

_ANGLE_TOLERANCE = 1e-14


@dataclass(frozen=True)
class Ry:
    """An Ry gate. `angle` indexes the circuit's angles followed by `LayeredCircuit.fixed_angles`."""

    qubits: tuple[int]
    angle: int


@dataclass(frozen=True)
class Phase:
    """exp(-i a Z...Z / 2), where a is `offset` plus the angle that `angle` indexes, if any.

    The Zs are on those of its qubits that `mask` picks. All terms of one gate share its qubits, so they stay together.
    """

    qubits: tuple[int, ...]
    angle: int = NO_ANGLE
    offset: float = 0.0
    mask: int = -1


@dataclass(frozen=True)
class Permutation:
    """A permutation made of CNOTs and Xs, which maps basis state k of its qubits to `targets[k]`."""

    qubits: tuple[int, ...]
    targets: tuple[int, ...]


Gate = Ry | Phase | Permutation


class NotLayeredError(Exception):
    """The circuit has a gate on several qubits that is neither diagonal nor made of CNOTs."""


class LayeredCircuit:
    """A circuit rewritten as `Gate`s, up to a global phase. If `real`, every diagonal between two Ry is real."""

    def __init__(self, lowered: Lowered) -> None:
        self.num_angles = lowered.angles.num_angles
        self.real = True
        self.fixed_angles: list[float] = []
        self.gates: list[Gate] = []
        for step, angle in with_angle_indices(lowered.steps):
            if isinstance(step, Rotation):
                self.real &= step.axes == "Y"
                self.gates += _decompose_rotation(step, angle)
            else:
                assert isinstance(step, Fixed)
                self.real &= not step.matrix.imag.any()
                self.gates += self._decompose_fixed(step)

    def _decompose_fixed(self, step: Fixed) -> Iterator[Gate]:
        qubits = step.qubits
        matrix = step.matrix
        if np.count_nonzero(matrix) == len(matrix):
            targets, phases = _decompose_phased_permutation(matrix.astype(complex).tobytes(), len(matrix))
            yield from (Phase(qubits, offset=offset, mask=mask) for mask, offset in phases)
            if targets != tuple(range(len(matrix))):
                yield Permutation(qubits, targets)
        elif len(qubits) == 1:
            first, ry_angle, last = _compute_euler_angles(matrix)
            self.fixed_angles.append(ry_angle)
            yield Phase(qubits, offset=first)
            yield Ry((qubits[0],), self.num_angles + len(self.fixed_angles) - 1)
            yield Phase(qubits, offset=last)
        else:
            raise NotLayeredError


def _decompose_rotation(step: Rotation, angle: int) -> list[Gate]:
    if step.diagonal:
        return [Phase(step.qubits, angle)]
    if len(step.qubits) > 1:
        raise NotLayeredError
    ry = Ry((step.qubits[0],), angle)
    if step.axes == "Y":
        return [ry]
    return [Phase(ry.qubits, offset=pi / 2), ry, Phase(ry.qubits, offset=-pi / 2)]


def _compute_euler_angles(matrix: np.ndarray) -> tuple[float, float, float]:
    """Return the angles of Rz, Ry and Rz in order of application. For a real matrix, each Rz is the identity or Z."""
    if not matrix.imag.any():
        is_reflection = np.linalg.det(matrix.real) < 0
        return pi * is_reflection, 2 * np.arctan2(matrix[1, 0].real, matrix[0, 0].real), 0.0
    top, bottom = matrix[:, 0] / np.sqrt(complex(np.linalg.det(matrix)))
    ry_angle = 2 * np.arctan2(abs(bottom), abs(top))
    return -np.angle(top) - np.angle(bottom), ry_angle, np.angle(bottom) - np.angle(top)


@lru_cache(maxsize=64)
def _decompose_phased_permutation(entries: bytes, size: int) -> tuple[tuple[int, ...], list[tuple[int, float]]]:
    """Return each basis state's target, and the preceding phases as the masks and angles of products of Z."""
    matrix = np.frombuffer(entries, complex).reshape(size, size)
    states = np.arange(size)
    targets = np.abs(matrix).argmax(axis=0)
    if (targets[states[:, None] ^ states] != targets[:, None] ^ targets ^ targets[0]).any():
        raise NotLayeredError
    angles = -2 * build_walsh_matrix(size) @ np.angle(matrix[targets, states]) / size
    phases = [(mask, angles[mask]) for mask in range(1, size) if abs(angles[mask]) > _ANGLE_TOLERANCE]
    return tuple(targets.tolist()), phases


def group_layers(gates: Sequence[Gate]) -> list[tuple[list[Phase | Permutation], list[Ry]]]:
    """Assign each gate to the earliest possible layer. A layer's Ry gates follow its other gates."""
    layers: list[tuple[list[Phase | Permutation], list[Ry]]] = []
    earliest: dict[int, int] = {}
    for gate in gates:
        layer = max(earliest.get(qubit, 0) for qubit in gate.qubits)
        if layer == len(layers):
            layers.append(([], []))
        if isinstance(gate, Ry):
            layers[layer][1].append(gate)
        else:
            layers[layer][0].append(gate)
        earliest.update(dict.fromkeys(gate.qubits, layer + isinstance(gate, Ry)))
    return layers
