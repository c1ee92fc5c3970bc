"""A noisy circuit on Aer's density matrix."""

from dataclasses import replace
from functools import cached_property
from math import isqrt

import numpy as np
from qiskit_aer.library import SaveDensityMatrix, SaveProbabilities

from qiskit_qcl.circuits.bit_masks import build_qubit_mask
from qiskit_qcl.circuits.lowering import Channel, Fixed, Lowered, Step
from qiskit_qcl.compiled.bits import enumerate_indices
from qiskit_qcl.hardware.mitigation import apply_readout_error
from qiskit_qcl.hardware.noise_steps import NoisyCircuit
from qiskit_qcl.simulators.aer.ideal import AerProgram
from qiskit_qcl.simulators.density.initial_states import DENSITY_CHUNK_BYTES
from qiskit_qcl.simulators.primitives import NoisySampler, compute_chunk_size


class NoisyAerSampler(NoisySampler):
    """A noisy sampler on Aer. Errors are circuit instructions, so Aer need not apply a noise model on every run.

    With a loader, a prepared row is the loader's output density matrix, which all shifted circuits of a sample reuse.
    """

    name = "aer density matrix"

    def __init__(self, circuit: NoisyCircuit) -> None:
        self.angles = circuit.body.angles
        self.confusion = circuit.confusion
        self.loader = circuit.loader
        self._circuit = circuit
        if circuit.loader:
            self._loading, _ = _build_program(circuit.loading, circuit.body_input_qubits)
            self._loaded_qubits = list(range(len(circuit.body_input_qubits)))
        input_qubits = circuit.body_input_qubits if circuit.loader else list(range(circuit.body.num_qubits))
        self._body, self._qubits = _build_program(circuit.body, list(dict.fromkeys(input_qubits + circuit.measured)))
        self._measured = [self._qubits.index(qubit) for qubit in circuit.measured]
        self._size = 2 ** len(self._qubits)

    def load(self, angles: np.ndarray) -> np.ndarray:
        if not self._loaded_qubits:
            return np.ones((len(angles), 1))
        angles = self._circuit.loading.angles(angles)
        matrices = self._loading.run(None, angles, SaveDensityMatrix(len(self._loaded_qubits)), self._loaded_qubits)
        return np.array([matrix.ravel() for matrix in matrices])

    def chunk_size(self, states: np.ndarray) -> int:
        if not self._circuit.loader:
            return super().chunk_size(states)
        return compute_chunk_size(16 * 4 ** len(self._loaded_qubits), DENSITY_CHUNK_BYTES)

    def distributions(self, inputs: np.ndarray, angles: np.ndarray) -> np.ndarray:
        if 2 ** len(self._measured) < len(inputs):
            probabilities = self._propagate_projectors(inputs, angles)
        else:
            probabilities = self._propagate_inputs(inputs, angles)
        if self.confusion is None:
            return probabilities
        return apply_readout_error(probabilities, self.confusion)

    def _propagate_inputs(self, inputs: np.ndarray, angles: np.ndarray) -> np.ndarray:
        save = SaveProbabilities(len(self._measured))
        return np.array(
            [list(self._body.run(self._build_density_matrix(row), angles, save, self._measured)) for row in inputs]
        )

    def _propagate_projectors(self, inputs: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """Return the probabilities by propagating each outcome's projector backward, once for all `inputs`."""
        all_qubits = list(range(len(self._qubits)))
        measured_bits = np.arange(self._size) & build_qubit_mask(self._measured)
        probabilities = np.empty((len(inputs), len(angles), 2 ** len(self._measured)))
        for outcome, bits in enumerate(enumerate_indices(self._measured)):
            effects = self._adjoint.run(
                np.diag(measured_bits == bits), -angles[:, ::-1], SaveDensityMatrix(len(all_qubits)), all_qubits
            )
            for row, effect in enumerate(effects):
                probabilities[:, row, outcome] = self._compute_expectations(inputs, effect).real
        return probabilities

    @cached_property
    def _adjoint(self) -> AerProgram:
        body = self._circuit.body
        return _build_program(
            replace(body, steps=[_build_adjoint_step(step) for step in reversed(body.steps)]), self._qubits
        )[0]

    def _compute_expectations(self, inputs: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        if not self._circuit.loader:
            return np.sum(inputs.conj() @ matrix * inputs, axis=1)
        size = isqrt(inputs.shape[1])
        return inputs @ matrix[:size, :size].T.ravel()

    def _build_density_matrix(self, row: np.ndarray) -> np.ndarray:
        if not self._circuit.loader:
            return np.outer(row, row.conj())
        size = isqrt(len(row))
        # Qubits that the loader never touched are the highest, and are in |0>.
        return np.pad(row.reshape(size, size), (0, self._size - size))


def _build_adjoint_step(step: Step) -> Step:
    """Return the adjoint of `step`. A rotation is returned unchanged, and must be run at the negated angle."""
    if isinstance(step, Channel):
        return replace(step, error=step.error.adjoint())
    if isinstance(step, Fixed):
        return replace(step, matrix=step.matrix.conj().T)
    return step


def _build_program(lowered: Lowered, lowest_qubits: list[int]) -> tuple[AerProgram, list[int]]:
    """Return a program on the qubits in use, renumbered with `lowest_qubits` first, and their original indices."""
    qubits = lowest_qubits + sorted(
        {qubit for step in lowered.steps for qubit in step.qubits}.difference(lowest_qubits)
    )
    steps = [replace(step, qubits=tuple(map(qubits.index, step.qubits))) for step in lowered.steps]
    return AerProgram(Lowered(len(qubits), steps, lowered.parameters), "density_matrix"), qubits
