"""Runs lowered circuits on Aer without transpilation. Each row of angles is one binding of the same circuit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Instruction, Parameter
from qiskit.circuit.library import CXGate, CZGate, UnitaryGate
from qiskit.quantum_info import Kraus, Pauli
from qiskit.result import Result
from qiskit_aer import AerSimulator

from qiskit_qcl.circuits.lowering import Channel, Fixed, Lowered, Rotation, Step
from qiskit_qcl.compiled.bits import count_index_bits
from qiskit_qcl.compiled.kernels import get_thread_count
from qiskit_qcl.errors import QclError
from qiskit_qcl.simulators.fusion import Run, collect_runs

# Aer copies the circuit, input state included, for each binding. One job holds about this many bytes of them.
_JOB_BYTES = 2**28
_BYTES_PER_GATE = 1500
_NATIVE_GATES = [(gate, gate.to_matrix()) for gate in (CXGate(), CZGate())]
_PAULIS = {axis: Pauli(axis).to_matrix() for axis in "XYZ"}


class AerProgram:
    """Lowered steps as Aer instructions, with a separate parameter for every angle.

    Aer's cost is proportional to the number of gates, so consecutive rotations of one qubit become a single U gate.
    """

    def __init__(self, lowered: Lowered, method: str) -> None:
        self._simulator = AerSimulator(
            method=method, enable_truncation=False, max_parallel_experiments=0,
            # This saves a copy of the circuit per row, but a density matrix gains more from gate fusion.
            runtime_parameter_bind_enable=method == "statevector",
        )  # fmt: skip
        self._gates = QuantumCircuit(lowered.num_qubits)
        self._runs: list[Run] = []
        self._parameters: list[Parameter] = []
        for run in collect_runs(lowered.steps, _get_fusion_kind):
            step, _ = run[0]
            if not isinstance(step, Rotation):
                self._gates.append(_build_instruction(step, method), step.qubits, copy=False)
                continue
            if len(run) > 1:
                name, arity = "u", 3
            else:
                name, arity = "r" + step.axes.lower(), 1
            parameters = [Parameter(f"angle{len(self._parameters) + k}") for k in range(arity)]
            getattr(self._gates, name)(*parameters, *step.qubits)
            self._parameters += parameters
            self._runs.append(run)

    def run(
        self,
        initial_state: np.ndarray | None,
        angles: np.ndarray,
        save_instruction: Instruction,
        saved_qubits: list[int],
    ) -> Iterator[np.ndarray]:
        """Yield the result of `save_instruction` for each row of `angles`.

        `initial_state` is a state vector, a density matrix, or None for the all-zero state.
        """
        circuit = self._build_circuit(initial_state)
        circuit.append(save_instruction, saved_qubits)

        copy_bytes = _BYTES_PER_GATE * len(circuit) + (0 if initial_state is None else 16 * initial_state.size)
        rows_per_job = max(1, _JOB_BYTES // copy_bytes) if self._runs else 1
        for first in range(0, len(angles), rows_per_job):
            for experiment in self._execute_circuit(circuit, angles[first : first + rows_per_job], shots=1).results:
                yield np.asarray(getattr(experiment.data, save_instruction.label))

    def sample(
        self, initial_state: np.ndarray | None, angles: np.ndarray, measured: list[int], shots: int, seed: int
    ) -> np.ndarray:
        """Return each shot's outcome for one row of `angles`. Bit i of an outcome is that of qubit `measured[i]`."""
        circuit = self._build_circuit(initial_state)
        circuit.add_register(ClassicalRegister(len(measured)))
        circuit.measure(measured, circuit.clbits)
        result = self._execute_circuit(circuit, angles[None], shots=shots, seed_simulator=seed, memory=True)
        return np.array([int(bits, 2) for bits in result.get_memory(0)])

    def _build_circuit(self, initial_state: np.ndarray | None) -> QuantumCircuit:
        width = self._gates.num_qubits if initial_state is None else count_index_bits(len(initial_state))
        circuit = QuantumCircuit(width)
        if initial_state is not None:
            # Aer's own classes would validate the state, which for a density matrix takes its eigenvalues.
            name = "set_statevector" if initial_state.ndim == 1 else "set_density_matrix"
            circuit.append(Instruction(name, width, 0, [initial_state.astype(complex)]), circuit.qubits)
        circuit.compose(self._gates, range(self._gates.num_qubits), inplace=True, copy=False)
        return circuit

    def _execute_circuit(self, circuit: QuantumCircuit, rows: np.ndarray, **options: Any) -> Result:
        columns = [column.tolist() for run in self._runs for column in _compute_gate_angles(run, rows)]
        binds = [dict(zip(self._parameters, columns, strict=True))] if columns else None
        job = self._simulator.run(circuit, parameter_binds=binds, max_parallel_threads=get_thread_count(), **options)
        result = job.result()
        if not result.success:
            raise QclError(f"Aer failed: {' '.join(result.status.split())}")
        return result


def _get_fusion_kind(step: Step) -> str | None:
    return "u" if isinstance(step, Rotation) and len(step.qubits) == 1 else None


def _compute_gate_angles(run: Run, rows: np.ndarray) -> list[np.ndarray]:
    """Return the gate's angles for each of `rows`: that of a single rotation, or theta, phi and lambda of U.

    A product of rotations is determined by its action on |0>, which up to the global phase of U is (exp(-i (phi +
    lambda) / 2) cos(theta / 2), exp(i (phi - lambda) / 2) sin(theta / 2)).
    """
    if len(run) == 1:
        return [rows[:, index] for _, index in run]
    state = np.array([[1.0], [0.0]])
    for rotation, index in run:
        assert isinstance(rotation, Rotation)
        half = rows[:, index] / 2
        state = np.cos(half) * state - 1j * np.sin(half) * (_PAULIS[rotation.axes] @ state)
    zero, one = np.angle(state)
    return [2 * np.arctan2(np.abs(state[1]), np.abs(state[0])), one - zero, -one - zero]


def _build_instruction(step: Fixed | Channel, method: str) -> Instruction:
    if isinstance(step, Channel) and method == "statevector":
        return Instruction("kraus", len(step.qubits), 0, Kraus(step.error).data)
    if isinstance(step, Channel):
        return Instruction("superop", len(step.qubits), 0, [step.error.data])
    for gate, matrix in _NATIVE_GATES:
        if np.array_equal(step.matrix, matrix):
            return gate
    # Aer silently transposes a read-only array, and Qiskit's standard gates return such arrays.
    return UnitaryGate(step.matrix.copy(), check_input=False)
