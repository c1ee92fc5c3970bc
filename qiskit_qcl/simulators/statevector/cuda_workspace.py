"""A circuit's tables and a batch's buffers on the GPU, and the kernel launches that use them."""

import math
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver
from numba_cuda_mlir import cuda
from numba_cuda_mlir.numba_cuda.core import config

from qiskit_qcl.circuits.ansatz import PauliTerm
from qiskit_qcl.errors import QclError, UsageError, format_bytes
from qiskit_qcl.simulators.statevector import cuda_kernels as kernels
from qiskit_qcl.simulators.statevector.cuda_tables import (
    STAGE_QUBITS,
    GpuStages,
    GpuTerms,
    build_gpu_stages,
    build_gpu_terms,
)
from qiskit_qcl.simulators.statevector.stages import PHASE, tabulate_stages
from qiskit_qcl.simulators.statevector.su2 import FusedCircuit

_WORKSPACE_BYTES = 2**31
# Each block has separate sums. Above this many per sample, a block takes several columns instead.
_BLOCKS_PER_SAMPLE = 1024

# Small batches cannot fill a GPU, and the user cannot act on that warning.
config.CUDA_LOW_OCCUPANCY_WARNINGS = 0


class Launch(NamedTuple):
    """One launch of a kernel."""

    kernel: Any
    grid: tuple[int, int]
    arguments: tuple[Any, ...]


class CudaProgram:
    """A circuit's tables on the GPU, which all batches share."""

    def __init__(
        self, fused: FusedCircuit, qubits: int, terms: Sequence[PauliTerm], outputs: int, real: np.dtype
    ) -> None:
        self.real = real
        self.complex_dtype = np.result_type(real, np.complex64)
        self.outputs = outputs
        # A stage needs two qubits, so a single-qubit circuit is padded with an idle qubit.
        self.qubits = qubits = max(qubits, 2)
        width = min(qubits, STAGE_QUBITS)
        self.block_count = min(2 ** (qubits - width), _BLOCKS_PER_SAMPLE)
        state_bytes = (16 + 3 * self.complex_dtype.itemsize) * 2**qubits
        memory = cuda.current_context().get_memory_info().total
        if 2 * state_bytes > 0.9 * memory:
            raise UsageError(
                f"{qubits} qubits need {format_bytes(2 * state_bytes)}; this GPU has {format_bytes(memory)}"
            )
        stages = tabulate_stages(fused.gates, qubits, width)
        self.su2_positions = np.flatnonzero(stages.operations[:, 0] < PHASE)
        self.su2_slots = stages.operations[self.su2_positions, 3]
        self.slot_positions = self.su2_positions[np.argsort(self.su2_slots)]
        self.stages = GpuStages(*map(cuda.to_device, build_gpu_stages(stages, self.complex_dtype)))
        self.terms = GpuTerms(*map(cuda.to_device, build_gpu_terms(terms, outputs)))
        self.num_stages = len(stages.entries)
        self.num_operations = len(stages.operations) + 1
        sum_bytes = 8 * (self.block_count + 1) * (3 * self.num_operations + outputs)
        self.max_batch_size = max(1, min(_WORKSPACE_BYTES, memory // 8) // (state_bytes + sum_bytes))

    def create_workspace(self, inputs: np.ndarray) -> Workspace:
        return Workspace(self, inputs)


class Workspace:
    """GPU buffers for batches of one shape. They are reused, because allocation takes longer than a small step."""

    def __init__(self, program: CudaProgram, inputs: np.ndarray) -> None:
        self._program = program
        self._stream = cuda.stream()
        self._batch_size, self._size = batch_size, size = len(inputs), 2**program.qubits
        self._inputs = cuda.device_array(inputs.shape, inputs.dtype)
        self._final_states = cuda.device_array((batch_size, size), program.complex_dtype)
        self._quaternions = cuda.device_array((program.num_operations, 4), program.real)
        self._values = cuda.device_array((batch_size, max(1, program.outputs)))
        sums = cuda.device_array((batch_size, program.block_count, self._values.shape[1]))
        grid = (program.block_count, batch_size)
        stages = [(self._final_states, program.stages, stage, self._quaternions) for stage in range(program.num_stages)]
        self._forward_launches = _LaunchGraph(
            self._stream,
            Launch(kernels.load_inputs, _compute_grid(size, batch_size), (self._inputs, self._final_states)),
            *(Launch(kernels.run_forward, grid, arguments) for arguments in stages),
            Launch(kernels.compute_expectations, grid, (self._final_states, program.terms, sums)),
            _build_sum_launch(sums, self._values),
        )

    def can_hold(self, inputs: np.ndarray) -> bool:
        return (inputs.shape, inputs.dtype) == (self._inputs.shape, self._inputs.dtype)

    def run_forward(self, inputs: np.ndarray, quaternions: np.ndarray) -> np.ndarray:
        """Run the forward pass with one quaternion per slot, and return the expectation values."""
        program = self._program
        by_operation = np.zeros(self._quaternions.shape, program.real)
        by_operation[program.su2_positions] = quaternions[program.su2_slots]
        self._quaternions.copy_to_device(by_operation, self._stream)
        self._inputs.copy_to_device(inputs, self._stream)
        self._forward_launches()
        return self._copy_to_host(self._values)[:, : program.outputs]

    def download_final_states(self) -> np.ndarray:
        return self._copy_to_host(self._final_states)[:, : self._inputs.shape[1]]

    def run_backward(self, weights: np.ndarray, *, summed: bool) -> np.ndarray:
        """Return the overlaps, of shape (samples, slots, 3), or (1, slots, 3) if `summed`."""
        device_weights, replay, per_sample, total = self._backward_resources
        device_weights.copy_to_device(np.array(weights, dtype=float, order="C"), self._stream)
        replay()
        overlaps = self._copy_to_host(total if summed else per_sample)
        return overlaps.reshape(len(overlaps), -1, 3).take(self._program.slot_positions, axis=1)

    @cached_property
    def _backward_resources(self) -> tuple[Any, Callable[[], None], Any, Any]:
        """The buffers and launches of the backward pass. They are created lazily, because prediction needs none."""
        program = self._program
        batch_size = self._batch_size
        entries = 3 * self._program.num_operations
        states, adjoints = (cuda.device_array(self._final_states.shape, program.complex_dtype) for _ in range(2))
        weights = cuda.device_array(self._values.shape)
        sums = cuda.device_array((batch_size, program.block_count, entries))
        per_sample, total = cuda.device_array((batch_size, entries)), cuda.device_array((1, entries))
        grid = (program.block_count, batch_size)
        adjoint_arguments = (self._final_states, program.terms, weights, states, adjoints)
        replay = _LaunchGraph(
            self._stream,
            Launch(kernels.initialize_adjoint, _compute_grid(self._size, batch_size), adjoint_arguments),
            *(
                Launch(kernels.run_backward, grid, (states, adjoints, program.stages, stage, self._quaternions, sums))
                for stage in reversed(range(program.num_stages))
            ),
            _build_sum_launch(sums, per_sample),
            _build_sum_launch(per_sample.reshape(1, batch_size, entries), total),
        )
        return weights, replay, per_sample, total

    def _copy_to_host(self, array: Any) -> np.ndarray:
        result = array.copy_to_host(stream=self._stream)
        self._stream.synchronize()
        return result


def _compute_grid(entries: int, rows: int) -> tuple[int, int]:
    """Return the grid that has one thread for each of `entries` x `rows` elements."""
    return math.ceil(entries / kernels.THREADS), rows


def _build_sum_launch(parts: Any, totals: Any) -> Launch:
    return Launch(kernels.sum_parts, _compute_grid(totals.shape[1], totals.shape[0]), (parts, totals))


class _LaunchGraph:
    """A fixed sequence of launches, replayed as a CUDA graph. From Python, each costs more than a small stage."""

    def __init__(self, stream: Any, *launches: Launch) -> None:
        self._launches = [(kernel[grid, kernels.THREADS, stream], arguments) for kernel, grid, arguments in launches]
        self._handle = driver.CUstream(int(stream.handle))
        self._compiled = False

    def __call__(self) -> None:
        if self._compiled:
            _check_driver_result(driver.cuGraphLaunch(self._graph, self._handle))
        else:
            self._launch_kernels()
            self._compiled = True

    def _launch_kernels(self) -> None:
        for kernel, arguments in self._launches:
            kernel(*arguments)

    @cached_property
    def _graph(self) -> Any:
        _check_driver_result(
            driver.cuStreamBeginCapture(self._handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        )
        try:
            self._launch_kernels()
        finally:
            (recording,) = _check_driver_result(driver.cuStreamEndCapture(self._handle))
        (graph,) = _check_driver_result(driver.cuGraphInstantiate(recording, 0))
        _check_driver_result(driver.cuGraphDestroy(recording))
        weakref.finalize(self, driver.cuGraphExecDestroy, graph)
        return graph


def _check_driver_result(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise QclError(f"the CUDA driver returned {result[0].name}")
    return result[1:]
