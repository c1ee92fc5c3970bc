"""Translation of CZ and single-qubit gates to native gates, with minimal pulses around the unbound angles."""

from collections.abc import Mapping, Sequence, Set
from functools import lru_cache
from math import pi, remainder

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import HGate, SGate, SXGate, XGate, ZGate
from qiskit.synthesis import OneQubitEulerDecomposer

from qiskit_qcl.circuits.angles import Angle, is_variable

_I = np.eye(2, dtype=complex)
_X = XGate().to_matrix()
_Z = ZGate().to_matrix()
_H = HGate().to_matrix()
_S = SGate().to_matrix()
_SX = SXGate().to_matrix()
# The change of basis that maps each rotation's axis to Z.
_TO_Z = {"rx": _H, "ry": _SX, "rz": _I}
# The unitaries (before, after), each for (control, target), that turn each native gate into a CZ.
_CZ_FRAMES = {"cz": ((_I, _I), (_I, _I)), "cx": ((_I, _H), (_I, _H)), "ecr": ((_X @ _S, _SX @ _H), (_I, _H))}
_EULER = OneQubitEulerDecomposer("ZYZ")
_TOLERANCE = 1e-10


@lru_cache(maxsize=4096)
def _decompose_unitary(matrix: bytes) -> tuple[tuple[float, ...], tuple[str, ...]]:
    """Decompose the bytes of a 2 x 2 complex unitary into Rz angles and the names of the pulses between them."""
    polar_angle, last, first = _EULER.angles(np.frombuffer(matrix, dtype=complex).reshape(2, 2).copy())
    if polar_angle < _TOLERANCE:
        return (first + last,), ()
    if abs(polar_angle - pi) < _TOLERANCE:
        return (first - last + pi, 0.0), ("x",)
    if abs(polar_angle - pi / 2) < _TOLERANCE:
        return (first - pi / 2, last + pi / 2), ("sx",)
    return (first, polar_angle + pi, last + pi), ("sx", "sx")


def _is_antidiagonal(matrix: np.ndarray) -> bool:
    return abs(matrix[0, 0]) < _TOLERANCE


class PulseSynthesizer:
    """Writes CZ and single-qubit gates to `output` as native gates, deferring and merging constant gates.

    Each qubit has a pending Rz angle, which may be unbound, followed by a pending constant unitary. An unbound rotation
    about another axis is an Rz between constant gates. An X is commuted through gates until another pulse absorbs it.
    """

    def __init__(self, output: QuantumCircuit, couplers: Mapping[tuple[int, int], str], theta: Set[Parameter]) -> None:
        self._output = output
        self._couplers = couplers
        self._theta = theta
        self._pending_unitary = [_I] * output.num_qubits
        self._pending_angle: list[Angle] = [0.0] * output.num_qubits

    def write_circuit(self, circuit: QuantumCircuit, physical: Sequence[int]) -> None:
        """Write `circuit`, whose qubit k is qubit `physical[k]` of the output, and flush all pending gates."""
        physical_index = dict(zip(circuit.qubits, physical, strict=True))
        for instruction in circuit.data:
            qubit = physical_index[instruction.qubits[0]]
            if instruction.name == "cz":
                self._write_cz(qubit, physical_index[instruction.qubits[1]])
            elif instruction.is_parameterized():
                self._add_rotation(qubit, _TO_Z[instruction.name], instruction.params[0])
            elif instruction.name != "barrier":
                self._pending_unitary[qubit] = instruction.matrix @ self._pending_unitary[qubit]
        for qubit in physical:
            self._write_pulses(qubit)
            self._write_rz(qubit)

    def _add_rotation(self, qubit: int, to_z: np.ndarray, angle: Angle) -> None:
        """Add an unbound rotation, whose axis `to_z` maps to Z. Trained and input angles are never merged."""
        self._pending_unitary[qubit] = to_z @ self._pending_unitary[qubit]
        flipped = self._write_all_but_x(qubit)
        pending_angle = self._pending_angle[qubit]
        if is_variable(pending_angle) and self._is_trained(pending_angle) != self._is_trained(angle):
            self._write_rz(qubit)
        self._pending_angle[qubit] += -angle if flipped else angle
        self._pending_unitary[qubit] = to_z.conj().T @ self._pending_unitary[qubit]

    def _write_cz(self, a: int, b: int) -> None:
        pair = (a, b)
        if (b, a) in self._couplers and (a, b) not in self._couplers:
            pair = (b, a)
        gate = self._couplers.get(pair, "cx")
        frames_before, frames_after = _CZ_FRAMES[gate]
        # X before a CZ equals X after it, with Z on the other qubit.
        deferred_x = []
        for qubit, frame in zip(pair, frames_before, strict=True):
            unflipped = frame @ self._pending_unitary[qubit]
            flipped = frame @ _X @ self._pending_unitary[qubit]
            defers_x = _is_antidiagonal(unflipped) and not _is_antidiagonal(flipped)
            deferred_x.append(defers_x)
            self._pending_unitary[qubit] = flipped if defers_x else unflipped
            self._write_pulses(qubit)
            self._write_rz(qubit)
        getattr(self._output, gate)(*pair)
        for qubit, frame, has_x, other_has_x in zip(pair, frames_after, deferred_x, deferred_x[::-1], strict=True):
            self._pending_unitary[qubit] = (_X if has_x else _I) @ (_Z if other_has_x else _I) @ frame

    def _write_all_but_x(self, qubit: int) -> bool:
        """Write the pending unitary except for a final X, and return whether an X remains pending."""
        flipped = _is_antidiagonal(self._pending_unitary[qubit])
        if flipped:
            self._pending_unitary[qubit] = _X @ self._pending_unitary[qubit]
        self._write_pulses(qubit)
        self._pending_unitary[qubit] = _X if flipped else _I
        return flipped

    def _write_pulses(self, qubit: int) -> None:
        """Write the pending unitary except for its last Rz, which stays pending so that later angles merge with it."""
        angles, pulses = _decompose_unitary(self._pending_unitary[qubit].tobytes())
        self._pending_unitary[qubit] = _I
        self._pending_angle[qubit] += angles[0]
        for pulse, angle in zip(pulses, angles[1:], strict=True):
            self._write_rz(qubit)
            getattr(self._output, pulse)(qubit)
            self._pending_angle[qubit] = angle

    def _write_rz(self, qubit: int) -> None:
        """Write the pending Rz, unless its angle is a constant multiple of 2 pi."""
        angle = self._pending_angle[qubit]
        self._pending_angle[qubit] = 0.0
        if not is_variable(angle):
            angle = remainder(float(angle), 2 * pi)
        if is_variable(angle) or abs(angle) > _TOLERANCE:
            self._output.rz(angle, qubit)

    def _is_trained(self, angle: Angle) -> bool:
        return not self._theta.isdisjoint(getattr(angle, "parameters", ()))
