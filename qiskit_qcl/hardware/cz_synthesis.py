"""Synthesis of any circuit from a minimal number of CZ gates and single-qubit gates. Linear angles stay linear."""

from collections.abc import Mapping
from math import pi
from typing import NamedTuple

from qiskit import QuantumCircuit, transpile
from qiskit.transpiler import PassManager, passes

from qiskit_qcl.circuits.angles import Angle
from qiskit_qcl.hardware.layout import SEED

_PAIR_ROTATIONS = ("rxx", "ryy", "rzz")
_CONTROLLED_ROTATIONS = ("crx", "cry", "crz")
_BASIS_GATES = ["rx", "ry", "rz", "h", "s", "sdg", "sx", "sxdg", "x", "cz"]
# The gates that map the first of two axes to X and the second to Z.
_FRAMES = {"xz": "", "zx": "h", "xy": "sx", "yx": "sx h", "yz": "sdg", "zy": "sdg h"}
_INVERSE = {"h": "h", "sx": "sxdg", "sdg": "s"}


class _MergedGate(NamedTuple):
    """One gate, or consecutive two-qubit rotations that can share CZ gates.

    `name` is that of the first gate, and `angles` has the total angle about each axis.
    """

    name: str
    qubits: list[int]
    angles: dict[str, Angle]


def minimize_cz_count(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return a circuit of CZ and single-qubit gates that equals `circuit` up to a global phase."""
    basis = [*_BASIS_GATES, "cx", *_PAIR_ROTATIONS, *_CONTROLLED_ROTATIONS]
    if not set(circuit.count_ops()) <= set(basis):
        circuit = transpile(
            circuit, basis_gates=[*basis, "delay"], optimization_level=0, qubits_initially_zero=False,
            seed_transpiler=SEED,
        )  # fmt: skip
    result = QuantumCircuit(circuit.num_qubits)
    for name, qubits, angles in _merge_rotations(circuit):
        if name in _PAIR_ROTATIONS:
            # Ordering the qubits by parity lets the frame changes of adjacent pairs cancel.
            _append_pair_rotations(result, angles, *sorted(qubits, key=lambda qubit: qubit % 2))
        elif name in _CONTROLLED_ROTATIONS:
            _append_controlled_rotations(result, angles, *qubits)
        elif name == "cx":
            _append_controlled_pauli(result, "x", *qubits)
        elif name != "delay":
            getattr(result, name)(*angles.values(), *qubits)
    # Qiskit can resynthesize the two-qubit blocks that have no parameter.
    resynthesis_passes = [
        passes.ConsolidateBlocks(basis_gates=_BASIS_GATES),
        passes.UnitarySynthesis(basis_gates=_BASIS_GATES),
    ]
    return PassManager(resynthesis_passes).run(result)


def _merge_rotations(circuit: QuantumCircuit) -> list[_MergedGate]:
    merged: list[_MergedGate] = []
    last_gate_by_qubit: dict[int, _MergedGate] = {}
    for instruction in circuit.data:
        name = instruction.name
        qubits = [circuit.find_bit(qubit).index for qubit in instruction.qubits]
        axis = name[-1]
        previous = last_gate_by_qubit.get(qubits[0])
        if previous and previous is last_gate_by_qubit.get(qubits[-1]) and _can_merge(previous, name, qubits):
            previous.angles[axis] = previous.angles.get(axis, 0) + instruction.params[0]
        else:
            merged.append(_MergedGate(name, qubits, {axis: instruction.params[0]} if instruction.params else {}))
            last_gate_by_qubit.update(dict.fromkeys(qubits, merged[-1]))
    return merged


def _can_merge(previous: _MergedGate, name: str, qubits: list[int]) -> bool:
    if name in _CONTROLLED_ROTATIONS:
        return previous.name in _CONTROLLED_ROTATIONS and previous.qubits == qubits and len(previous.angles) == 1
    return name in _PAIR_ROTATIONS and previous.name in _PAIR_ROTATIONS


def _append_controlled_pauli(circuit: QuantumCircuit, axis: str, control: int, target: int) -> None:
    frame = _FRAMES[("z" if axis == "x" else "x") + axis]
    _append_frame_change(circuit, frame, target)
    circuit.cz(control, target)
    _append_frame_change(circuit, frame, target, inverse=True)


def _append_frame_change(circuit: QuantumCircuit, frame: str, qubit: int, inverse: bool = False) -> None:
    gate_names = frame.split()
    if inverse:
        gate_names = [_INVERSE[name] for name in reversed(gate_names)]
    for name in gate_names:
        getattr(circuit, name)(qubit)


def _append_pair_rotations(circuit: QuantumCircuit, angles: Mapping[str, Angle], a: int, b: int) -> None:
    """Append one or two of Rxx, Ryy and Rzz with two CZ gates, or all with three (Vatan and Williams, 2004)."""
    if len(angles) == 3:
        circuit.s(b)
        _append_controlled_pauli(circuit, "x", b, a)
        circuit.rz(angles["z"] + pi / 2, a)
        circuit.ry(angles["x"] + pi / 2, b)
        _append_controlled_pauli(circuit, "x", a, b)
        circuit.ry(-angles["y"] - pi / 2, b)
        _append_controlled_pauli(circuit, "x", b, a)
        circuit.sdg(a)
        return
    # Between two CZ gates, Rx on one qubit is a rotation about X there times Z on the other.
    first, second = [*angles, *(axis for axis in "xz" if axis not in angles)][:2]
    frames = {a: _FRAMES[first + second], b: _FRAMES[second + first]}
    for qubit, frame in frames.items():
        _append_frame_change(circuit, frame, qubit)
    circuit.cz(b, a)
    for angle, qubit in zip(angles.values(), frames, strict=False):
        circuit.rx(angle, qubit)
    circuit.cz(b, a)
    for qubit, frame in frames.items():
        _append_frame_change(circuit, frame, qubit, inverse=True)


def _append_controlled_rotations(
    circuit: QuantumCircuit, angles: Mapping[str, Angle], control: int, target: int
) -> None:
    """Append one or two controlled rotations with two CZ gates: a Pauli on a third axis negates both angles."""
    third_axis = next(axis for axis in "zxy" if axis not in angles)
    halves = [(getattr(circuit, f"r{axis}"), angle / 2) for axis, angle in angles.items()]
    rotate_first, first_half = halves[0]
    rotate_first(first_half, target)
    _append_controlled_pauli(circuit, third_axis, control, target)
    for rotate, half in halves:
        rotate(-half, target)
    _append_controlled_pauli(circuit, third_axis, control, target)
    for rotate, half in halves[1:]:
        rotate(half, target)
