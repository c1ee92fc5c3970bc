"""The two representations in which the CPU runs a circuit, behind one interface."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qiskit_qcl.circuits.lowering import Fixed
from qiskit_qcl.compiled.bits import round_up
from qiskit_qcl.compiled.simd import VECTOR_BYTES, allocate_aligned
from qiskit_qcl.simulators.pauli import MIN_QUBITS
from qiskit_qcl.simulators.statevector import layer_kernels
from qiskit_qcl.simulators.statevector.layer_stages import MAX_RY_PER_PASS, tabulate_layers
from qiskit_qcl.simulators.statevector.layers import LayeredCircuit, Phase, Ry, group_layers
from qiskit_qcl.simulators.statevector.stages import tabulate_stages
from qiskit_qcl.simulators.statevector.su2 import FusedCircuit, bind_angles, compute_angle_gradients

BoundAngles = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]
"""The kernels' angle tables, and a function from overlaps, (rows, `num_overlaps`), to derivatives, (rows, angles)."""


class Program(ABC):
    """A compiled circuit. Its states are 2^`qubit_count` pairs of reals: one complex or two real amplitudes each."""

    complex_states: bool
    num_overlaps: int
    cost: float
    """The estimated run time, in units of one general single-qubit gate on a complex state."""

    def __init__(self, num_qubits: int, real: np.dtype, complex_states: bool) -> None:
        self.qubit_count = max(num_qubits - (not complex_states), MIN_QUBITS)
        self.complex_states = complex_states
        self.real = real
        self.lanes = VECTOR_BYTES // real.itemsize

    @abstractmethod
    def build_stages(self, width: int) -> Any:
        """Return the tables that the kernels run, for stages of `width` qubits."""

    @abstractmethod
    def bind_angles(self, angles: np.ndarray, group_size: int) -> BoundAngles:
        """Bind one row of `angles`, or one row per sample, which gives one table per `group_size` samples."""


class GateProgram(Program):
    """A program that runs any circuit gate by gate."""

    def __init__(self, circuit: FusedCircuit, num_qubits: int, real: np.dtype) -> None:
        super().__init__(num_qubits, real, True)
        self._circuit = circuit
        self.num_overlaps = 3 * circuit.num_slots
        su2_gate_count = sum(not isinstance(gate, Fixed) for gate in circuit.gates)
        fixed_matrices = [gate.matrix for gate in circuit.gates if isinstance(gate, Fixed)]
        dense_cost = sum(len(matrix) for matrix in fixed_matrices if np.count_nonzero(matrix) > len(matrix))
        self.cost = su2_gate_count + dense_cost

    def build_stages(self, width: int) -> Any:
        return tabulate_stages(self._circuit.gates, self.qubit_count, width, quads=True)

    def bind_angles(self, angles: np.ndarray, group_size: int) -> BoundAngles:
        circuit = self._circuit
        lanes = self.lanes
        row_count, angle_count = angles.shape
        quaternions, generators = bind_angles(circuit.factors, circuit.constants, angles, circuit.num_slots)

        def convert_overlaps(overlaps: np.ndarray) -> np.ndarray:
            return compute_angle_gradients(
                circuit.factors, generators, overlaps.reshape(len(overlaps), -1, 3), angle_count
            )

        if row_count == 1 or group_size == 1:
            return np.ascontiguousarray(quaternions.transpose(2, 0, 1)), convert_overlaps
        samples = np.minimum(np.arange(round_up(row_count, group_size)).repeat(lanes // group_size), row_count - 1)
        by_lane = quaternions.take(samples, axis=2).reshape(len(quaternions), 4, len(samples) // lanes, lanes)
        return np.ascontiguousarray(by_lane.transpose(2, 0, 1, 3), self.real), convert_overlaps


class LayerProgram(Program):
    """A program that runs a circuit layer by layer. A real circuit keeps real states real."""

    def __init__(self, circuit: LayeredCircuit, num_qubits: int, real: np.dtype, complex_inputs: bool) -> None:
        super().__init__(num_qubits, real, complex_inputs or not circuit.real)
        self._circuit = circuit
        self._fixed_angles = np.array([*circuit.fixed_angles, 0.0])
        self.num_overlaps = circuit.num_angles + len(self._fixed_angles)
        ry_angles = [gate.angle for gate in circuit.gates if isinstance(gate, Ry)]
        self._is_ry = np.isin(range(self.num_overlaps), ry_angles)
        # A diagonal's phases have a setup cost that does not depend on the state size.
        diagonal_cost = 0.3 if circuit.real else 1.8 + 60 / 2**self.qubit_count
        self.cost = 0.0
        for others, rotations in group_layers(circuit.gates):
            self.cost += 0.2 * len(rotations) + 0.9 * math.ceil(len(rotations) / MAX_RY_PER_PASS)
            self.cost += diagonal_cost * any(isinstance(gate, Phase) for gate in others)
        self.cost /= 1 if self.complex_states else 2

    def build_stages(self, width: int) -> Any:
        return tabulate_layers(self._circuit, self.qubit_count, width, self.complex_states, self.real)

    def bind_angles(self, angles: np.ndarray, group_size: int) -> BoundAngles:
        # A single row of angles is broadcast to all lanes.
        if len(angles) <= 1:
            group_size = 1
        tables = allocate_aligned((math.ceil(len(angles) / group_size), self.num_overlaps, 2, self.lanes), self.real)
        layer_kernels.fill_angle_tables(angles, self._fixed_angles, self._is_ry, group_size, tables)
        return tables.reshape(len(tables), -1), partial(_take_first_columns, angles.shape[1])


def _take_first_columns(angle_count: int, overlaps: np.ndarray) -> np.ndarray:
    return overlaps[:, :angle_count]
