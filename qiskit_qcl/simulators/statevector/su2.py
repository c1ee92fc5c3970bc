"""A circuit as SU(2) matrices on pairs of amplitudes, and fixed gates on two or more qubits.

A matrix w - i(xX + yY + zZ) is held as the unit quaternion (w, x, y, z), and its row in the table of quaternions is
its *slot*. Consecutive rotations fuse into one matrix. Three overlaps, for X, Y and Z after the fused gate, are then
enough for the derivatives with respect to all of its angles.
"""

from dataclasses import dataclass

import numpy as np

from qiskit_qcl.circuits.lowering import Fixed, Lowered, Rotation, Step
from qiskit_qcl.compiled.kernels import inline_kernel, kernel
from qiskit_qcl.simulators.fusion import collect_runs

Subspaces = tuple[tuple[int, int], ...]
"""Pairs of basis states of a gate's qubits."""
X, Y, Z, GENERAL = range(4)
_ONE_QUBIT = ((0, 1),)
XX_YY_SUBSPACES = ((0, 3), (1, 2))

# A two-qubit rotation is a single-qubit rotation inside each of two subspaces, up to a sign.
# Each entry: those subspaces, the axis, and the sign in each. XX and YY share their subspaces, so they fuse.
_ROTATIONS: dict[str, tuple[Subspaces, int, tuple[int, ...]]] = {
    "X": (_ONE_QUBIT, X, (1,)),
    "Y": (_ONE_QUBIT, Y, (1,)),
    "Z": (_ONE_QUBIT, Z, (1,)),
    "XX": (XX_YY_SUBSPACES, X, (1, 1)),
    "YY": (XX_YY_SUBSPACES, X, (-1, 1)),
    "ZZ": (((0, 1), (3, 2)), Z, (1, 1)),
    "ZX": (((0, 2), (1, 3)), X, (1, -1)),
}


@dataclass
class SU2Gate:
    """A single-qubit gate, or a two-qubit gate with an SU(2) matrix on each of two subspaces."""

    qubits: tuple[int, ...]
    subspaces: Subspaces
    slot: int
    """The matrix on subspace k is in slot `slot + k`."""
    kind: int
    """X or GENERAL. A rotation about X alone, as the equivariant circuits have, takes half the arithmetic."""


class FusedCircuit:
    """A circuit's fused gates, and the factors whose product is each SU(2) matrix."""

    def __init__(self, lowered: Lowered) -> None:
        self.gates: list[SU2Gate | Fixed] = []
        self.num_slots = 0
        factors: list[tuple[int, int, int, int]] = []
        constants = [(1.0, 0.0, 0.0, 0.0)]
        for run in collect_runs(lowered.steps, _get_subspaces):
            first_step = run[0][0]
            first_factor = len(factors)
            subspaces = _get_subspaces(first_step)
            if not subspaces:
                assert isinstance(first_step, Fixed)
                self.gates.append(first_step)
                continue
            for step, angle in run:
                if isinstance(step, Rotation):
                    _, axis, signs = _ROTATIONS[step.axes]
                    factors += [(self.num_slots + k, axis, angle, sign) for k, sign in enumerate(signs)]
                elif isinstance(step, Fixed):
                    factors.append((self.num_slots, GENERAL, len(constants), 1))
                    top, bottom = step.matrix[:, 0] / np.sqrt(complex(np.linalg.det(step.matrix)))
                    constants.append((top.real, -bottom.imag, bottom.real, -top.imag))
            only_x = all(axis == X for _, axis, _, _ in factors[first_factor:])
            self.gates.append(SU2Gate(first_step.qubits, subspaces, self.num_slots, X if only_x else GENERAL))
            self.num_slots += len(subspaces)
        self.factors = np.array(factors, dtype=np.int64).reshape(-1, 4)
        """Rows of slot, axis, angle and sign, earliest first. For GENERAL, the angle column indexes `constants`."""
        self.constants = np.array(constants)


def _get_subspaces(step: Step) -> Subspaces | None:
    """Return the subspaces on which `step` is an SU(2) matrix, or None for a fixed multi-qubit gate."""
    if isinstance(step, Rotation):
        return _ROTATIONS[step.axes][0]
    return _ONE_QUBIT if len(step.qubits) == 1 else None


Quaternion = tuple[float, float, float, float]


@inline_kernel
def _multiply_quaternions(a: Quaternion, b: Quaternion) -> Quaternion:
    return (
        a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3],
        a[0] * b[1] + a[1] * b[0] + a[2] * b[3] - a[3] * b[2],
        a[0] * b[2] - a[1] * b[3] + a[2] * b[0] + a[3] * b[1],
        a[0] * b[3] + a[1] * b[2] - a[2] * b[1] + a[3] * b[0],
    )


def bind_angles(
    factors: np.ndarray, constants: np.ndarray, angles: np.ndarray, num_slots: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the quaternions, (slots, 4, rows), and the generators, (factors, 3, rows), for each row of `angles`.

    A factor's generator P is moved to the end of its gate. That is L P L^dagger, where L is the product of the later
    factors, given by its X, Y and Z parts.
    """
    generators = np.empty((len(factors), 3, len(angles)))
    quaternions = _multiply_factors(factors, constants, angles, num_slots, generators)
    return quaternions, generators


@kernel
def _multiply_factors(
    factors: np.ndarray, constants: np.ndarray, angles: np.ndarray, num_slots: int, generators: np.ndarray
) -> np.ndarray:
    """Return the quaternions of `bind_angles`, and fill `generators`."""
    row_count = len(angles)
    quaternions = np.zeros((num_slots, 4, row_count))
    quaternions[:, 0] = 1
    cosines, sines = np.empty(row_count), np.empty(row_count)
    for index in range(len(factors) - 1, -1, -1):
        slot, axis, source, sign = factors[index, 0], factors[index, 1], factors[index, 2], factors[index, 3]
        if axis == GENERAL:
            unit_axis = (0.0, constants[source, 1], constants[source, 2], constants[source, 3])
            cosines[:], sines[:] = constants[source, 0], 1.0
        else:
            unit_axis = (0.0, 1.0 * sign * (axis == X), 1.0 * sign * (axis == Y), 1.0 * sign * (axis == Z))
            for row in range(row_count):
                # The samples share all angles that depend on no input.
                if row and angles[row, source] == angles[row - 1, source]:
                    cosines[row], sines[row] = cosines[row - 1], sines[row - 1]
                else:
                    cosines[row], sines[row] = np.cos(angles[row, source] / 2), np.sin(angles[row, source] / 2)
        product = quaternions[slot]
        moved_generator = generators[index]
        for row in range(row_count):
            later = product[0, row], product[1, row], product[2, row], product[3, row]
            inverse = (later[0], -later[1], -later[2], -later[3])
            _, moved_generator[0, row], moved_generator[1, row], moved_generator[2, row] = _multiply_quaternions(
                _multiply_quaternions(later, unit_axis), inverse
            )
            factor = (cosines[row], sines[row] * unit_axis[1], sines[row] * unit_axis[2], sines[row] * unit_axis[3])
            product[0, row], product[1, row], product[2, row], product[3, row] = _multiply_quaternions(later, factor)
    return quaternions


@kernel
def compute_angle_gradients(
    factors: np.ndarray, generators: np.ndarray, overlaps: np.ndarray, num_angles: int
) -> np.ndarray:
    """Return the derivatives, (rows, angles), from `overlaps`, (rows, slots, 3).

    `overlaps` holds Im <adjoint| X, Y, Z |state> after each gate.
    """
    result = np.zeros((len(overlaps), num_angles))
    for row in range(len(overlaps)):
        angle_row = row % generators.shape[2]
        for index in range(len(factors)):
            if factors[index, 1] != GENERAL:
                slot = factors[index, 0]
                derivative = 0.0
                for axis in range(3):
                    derivative += generators[index, axis, angle_row] * overlaps[row, slot, axis]
                result[row, factors[index, 2]] += derivative
    return result
