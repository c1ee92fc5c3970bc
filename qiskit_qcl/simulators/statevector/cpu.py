"""The state-vector estimator on the CPU, which runs a batch's forward and backward passes in parallel."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from qiskit_qcl.circuits.angles import RepeatedAngleMap
from qiskit_qcl.circuits.ansatz import Ansatz, PauliTerm
from qiskit_qcl.circuits.lowering import Lowered
from qiskit_qcl.compiled.bits import count_index_bits, round_up
from qiskit_qcl.compiled.simd import allocate_aligned
from qiskit_qcl.compiled.thread_pool import run_parallel_kernel
from qiskit_qcl.errors import require_memory
from qiskit_qcl.simulators.pauli import tabulate_terms
from qiskit_qcl.simulators.primitives import CircuitEstimator, Evaluation, ParameterEvaluation
from qiskit_qcl.simulators.statevector import work_item_kernels as kernels
from qiskit_qcl.simulators.statevector.layers import LayeredCircuit, NotLayeredError
from qiskit_qcl.simulators.statevector.programs import GateProgram, LayerProgram, Program
from qiskit_qcl.simulators.statevector.su2 import FusedCircuit

# A wider stage saves passes over the states. At 12 qubits its tile fills a second-level cache.
_MIN_STAGE_QUBITS = 8
_MAX_STAGE_QUBITS = 12
_MIN_TILES = 4
# From this size on, each stage of each state is split among threads, so that a small batch keeps them all busy.
_MIN_SPLIT_STATE_QUBITS = 15
_MIN_UNSPLIT_BATCH_SIZE = 8
_MAX_ITEMS_PER_SAMPLE = 64
_SECONDS_PER_ROW = 1e-9


class Schedule:
    """A program split into stages of one width and into work items, whose results are summed in a fixed order."""

    def __init__(self, program: Program, terms: Sequence[PauliTerm], width: int, splits_states: bool) -> None:
        self.program = program
        self.stages = program.build_stages(width)
        self.terms = tabulate_terms(terms, program.real, complex_states=program.complex_states)
        self.num_stages = len(self.stages.entries)
        self.splits_states = splits_states
        columns = 2 ** (program.qubit_count - width)
        tiles = max(1, columns // program.lanes)
        self.samples_per_item = max(1, program.lanes // columns)
        self.items_per_sample = min(tiles, _MAX_ITEMS_PER_SAMPLE) if self.splits_states else 1
        self.tiles_per_item = tiles // self.items_per_sample
        # The cost per row, in gates. Gathering and scattering a row costs about as much as six gates.
        gates = program.cost * (1 if program.complex_states else 2) + 6 * self.num_stages
        self.seconds_per_item = _SECONDS_PER_ROW * gates * 2**width * self.tiles_per_item


class StateVector(CircuitEstimator):
    """An estimator of exact values and adjoint derivatives of `outputs` observables, which are sums of `terms`."""

    name = "state vector"

    def __init__(self, lowered: Lowered, terms: Sequence[PauliTerm], outputs: int, precision: str = "double") -> None:
        self.angles = lowered.angles
        self.outputs = outputs
        self._terms = terms
        real = np.dtype(np.float64 if precision == "double" else np.float32)
        qubits = lowered.num_qubits
        require_memory(8 * real.itemsize * 2**qubits, f"a state of {qubits} qubits")
        self._programs: list[Program] = [GateProgram(FusedCircuit(lowered), qubits, real)] * 2
        """The cheaper program for real inputs, and the cheaper one for complex inputs."""
        with suppress(NotLayeredError):
            layered = LayeredCircuit(lowered)
            complex_program = LayerProgram(layered, qubits, real, True)
            real_program = LayerProgram(layered, qubits, real, False) if layered.real else complex_program
            gate_program = self._programs[0]
            self._programs = [
                min(gate_program, layer_program, key=lambda program: program.cost)
                for layer_program in (real_program, complex_program)
            ]
        self._schedules: dict[tuple[Program, int, bool], Schedule] = {}

    def get_schedule(self, batch_size: int, complex_inputs: bool) -> Schedule:
        """Return the schedule with the widest stages that give the batch at least `_MIN_TILES` full tiles."""
        program = self._programs[complex_inputs]
        max_tile_rows = batch_size * 2**program.qubit_count // (_MIN_TILES * program.lanes)
        width = min(program.qubit_count, _MAX_STAGE_QUBITS, max(_MIN_STAGE_QUBITS, max_tile_rows.bit_length() - 1))
        if program.qubit_count >= _MIN_SPLIT_STATE_QUBITS:
            # One state's columns must fill the lanes.
            width = min(width, program.qubit_count - count_index_bits(program.lanes))
        splits_states = program.qubit_count >= _MIN_SPLIT_STATE_QUBITS and batch_size < _MIN_UNSPLIT_BATCH_SIZE
        key = (program, width, splits_states)
        if key not in self._schedules:
            self._schedules[key] = Schedule(program, self._terms, width, splits_states)
        return self._schedules[key]

    def estimate_seconds_per_sample(self, batch_size: int, complex_inputs: bool) -> float:
        """Estimate the time of a forward pass per sample."""
        schedule = self.get_schedule(batch_size, complex_inputs)
        return schedule.seconds_per_item * schedule.items_per_sample / min(batch_size, schedule.samples_per_item)

    def evaluate_angles(self, inputs: np.ndarray, angles: np.ndarray) -> StateVectorEvaluation:
        return StateVectorEvaluation(self, inputs, angles)

    def evaluate_side_by_side(self, inputs: np.ndarray, thetas: np.ndarray) -> Evaluation:
        angle_evaluation = _MultiCircuitEvaluation(self, inputs, self.angles(thetas))
        return ParameterEvaluation(angle_evaluation, RepeatedAngleMap(self.angles, len(thetas)), thetas.flatten())


@lru_cache(maxsize=4)
def get_cached_state_vector(ansatz: Ansatz, precision: str) -> StateVector:
    """Return a cached estimator for `ansatz`.

    Each prediction opens an engine, and building the tables takes far longer than running one image.
    """
    return StateVector(ansatz.lowered, ansatz.terms, len(ansatz.observables), precision)


class StateVectorEvaluation(Evaluation):
    """A forward pass that retains its final states for any number of backward passes."""

    def __init__(
        self, estimator: StateVector, inputs: np.ndarray, angles: np.ndarray, multi_circuit: bool = False
    ) -> None:
        """Run the forward pass. If `multi_circuit`, each row of `angles` is a circuit that runs on all `inputs`."""
        self._summed = angles.ndim == 1
        self._width = inputs.shape[1]
        rows = angles[None] if self._summed else angles
        batch_size = max(len(inputs), 1 if multi_circuit else len(rows))
        complex_inputs = inputs.dtype.kind == "c"
        self._schedule = schedule = estimator.get_schedule(batch_size, complex_inputs)
        program = schedule.program
        group_size = schedule.samples_per_item
        padded_batch_size = period = round_up(batch_size, group_size)
        if multi_circuit:
            padded_batch_size = batch_size = len(rows) * period
        self._item_count = item_count = padded_batch_size // group_size * schedule.items_per_sample
        tables, self._convert_overlaps = program.bind_angles(rows, 1 if multi_circuit else group_size)
        self._circuit = circuit = (schedule.stages, tables, item_count // len(tables), schedule.tiles_per_item)
        self._states = states = allocate_aligned((padded_batch_size, 2 * 2**program.qubit_count), program.real)
        # Numba would compile the kernels a second time for a read-only array.
        input_dtype = complex if complex_inputs else float
        flat_inputs = inputs.astype(input_dtype, "C", copy=not inputs.flags.writeable).view(float)
        input_arguments = (flat_inputs, period, program.complex_states and not complex_inputs, states)

        values = np.zeros((padded_batch_size, estimator.outputs))
        seconds = item_count * schedule.seconds_per_item
        if schedule.splits_states:
            run_parallel_kernel(kernels.fill_states, input_arguments, padded_batch_size)
            for stage in range(schedule.num_stages):
                run_parallel_kernel(
                    kernels.run_stage, (states, *circuit, stage), item_count, seconds / schedule.num_stages
                )
            run_parallel_kernel(kernels.compute_expectations, (states, schedule.terms, values), padded_batch_size)
        else:
            arguments = (*input_arguments, *circuit, schedule.terms, values, group_size)
            run_parallel_kernel(kernels.run_forward_pass, arguments, item_count, seconds)
        self.values = values[:batch_size]
        self._batch_size = batch_size

    @property
    def final_states(self) -> np.ndarray:
        return self._get_amplitudes(self._states, self._batch_size)

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        if not self._summed:
            return self.sample_gradients(weights)
        return self._convert_overlaps(self._compute_overlaps(weights).sum(axis=0, keepdims=True))[0]

    def sample_gradients(self, weights: np.ndarray) -> np.ndarray:
        return self._convert_overlaps(self._compute_overlaps(weights)[: len(weights)])

    def compute_angle_and_state_gradients(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `sample_gradients`, and the gradients with respect to the input amplitudes.

        The latter are the derivative with respect to the real part plus i times that for any imaginary part.
        """
        adjoints = allocate_aligned(self._states.shape, self._states.dtype)
        angle_gradients = self._convert_overlaps(self._compute_overlaps(weights, adjoints)[: len(weights)])
        return angle_gradients, 2 * self._get_amplitudes(adjoints, len(weights))

    def _get_amplitudes(self, states: np.ndarray, count: int) -> np.ndarray:
        if self._schedule.program.complex_states:
            states = states.view(np.complex128 if states.itemsize == 8 else np.complex64)
        return states[:count, : self._width]

    def _compute_overlaps(self, weights: np.ndarray, adjoints: np.ndarray | None = None) -> np.ndarray:
        """Return one row of overlaps per sample. `adjoints` receives the adjoint states at the circuit's input."""
        schedule = self._schedule
        final_states = self._states
        overlap_count = schedule.program.num_overlaps
        lanes = schedule.program.lanes
        needs_adjoints = adjoints is not None
        padded_weights = np.zeros((len(final_states), weights.shape[1]))
        padded_weights[: len(weights)] = weights
        adjoint_inputs = (final_states, schedule.terms, padded_weights)
        seconds = 3 * self._item_count * schedule.seconds_per_item
        if not schedule.splits_states:
            overlaps = np.zeros((len(final_states), overlap_count))
            input_adjoints = final_states[:0] if adjoints is None else adjoints
            group_size = schedule.samples_per_item
            run_parallel_kernel(
                kernels.run_backward_pass,
                (*adjoint_inputs, *self._circuit, group_size, overlaps, input_adjoints),
                self._item_count,
                seconds,
            )
            return overlaps
        states = allocate_aligned(final_states.shape, final_states.dtype)
        if adjoints is None:
            adjoints = allocate_aligned(final_states.shape, final_states.dtype)
        sums = np.zeros((self._item_count, overlap_count * lanes), final_states.dtype)
        run_parallel_kernel(kernels.initialize_adjoint, (*adjoint_inputs, states, adjoints), len(final_states))
        for stage in reversed(range(schedule.num_stages)):
            arguments = (states, adjoints, *self._circuit, sums, stage, needs_adjoints or stage > 0)
            run_parallel_kernel(kernels.undo_stage, arguments, self._item_count, seconds / schedule.num_stages)
        sums_by_sample = sums.reshape(len(final_states), schedule.items_per_sample, overlap_count, lanes)
        return sums_by_sample.sum(axis=1, dtype=float).sum(axis=-1)


class _MultiCircuitEvaluation(StateVectorEvaluation):
    """The circuits of a wide model as one job. A sample's row concatenates their values, or their angles."""

    def __init__(self, estimator: StateVector, inputs: np.ndarray, angles: np.ndarray) -> None:
        super().__init__(estimator, inputs, angles, multi_circuit=True)
        self._values_by_circuit = self.values.reshape(len(angles), -1, estimator.outputs)
        self.values = self._values_by_circuit[:, : len(inputs)].swapaxes(0, 1).reshape(len(inputs), -1)

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        return self._convert_overlaps(self._compute_circuit_overlaps(weights).sum(axis=1)).ravel()

    def sample_gradients(self, weights: np.ndarray) -> np.ndarray:
        by_sample = self._compute_circuit_overlaps(weights)[:, : len(weights)].swapaxes(0, 1)
        return self._convert_overlaps(np.concatenate(by_sample)).reshape(len(weights), -1)

    def _compute_circuit_overlaps(self, weights: np.ndarray) -> np.ndarray:
        padded_weights = np.zeros(self._values_by_circuit.shape)
        padded_weights[:, : len(weights)] = weights.reshape(len(weights), len(padded_weights), -1).swapaxes(0, 1)
        overlaps = self._compute_overlaps(padded_weights.reshape(-1, padded_weights.shape[2]))
        return overlaps.reshape(*padded_weights.shape[:2], overlaps.shape[1])
