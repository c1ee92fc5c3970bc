"""The state-vector estimator on an NVIDIA GPU. It runs the same fused circuit and stages as the CPU does."""

import weakref
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec

import numpy as np
lazy from numba_cuda_mlir import cuda

from qiskit_qcl.circuits.ansatz import PauliTerm
from qiskit_qcl.circuits.lowering import Lowered
from qiskit_qcl.errors import QclError
from qiskit_qcl.simulators.primitives import CircuitEstimator, Evaluation
from qiskit_qcl.simulators.statevector.su2 import FusedCircuit, bind_angles, compute_angle_gradients
lazy from qiskit_qcl.simulators.statevector.cuda_workspace import CudaProgram, Workspace

_CHUNK_SAMPLES = 1024
# A loop still holds its last evaluation while it makes the next, so it alternates between two workspaces.
_MAX_IDLE_WORKSPACES = 2


def require_gpu() -> None:
    """Raise a `QclError` if numba-cuda-mlir or a usable GPU is missing."""
    if not find_spec("numba_cuda_mlir"):
        raise QclError("backend='cuda' requires numba-cuda-mlir; in a clone of qiskit-qcl, run: pip install '.[cuda]'")
    if not cuda.is_available():
        raise QclError("backend='cuda' found no NVIDIA GPU with a working driver; use backend='exact'")


class CudaStateVector(CircuitEstimator):
    """The GPU counterpart of `StateVector`. It holds device buffers, so it cannot be pickled."""

    name = "state vector on CUDA"

    def __init__(self, lowered: Lowered, terms: Sequence[PauliTerm], outputs: int, precision: str = "double") -> None:
        require_gpu()
        self.angles = lowered.angles
        self.fused = FusedCircuit(lowered)
        real = np.dtype(np.float64 if precision == "double" else np.float32)
        self.program = CudaProgram(self.fused, lowered.num_qubits, terms, outputs, real)
        self._idle_workspaces: deque[Workspace] = deque(maxlen=_MAX_IDLE_WORKSPACES)

    def chunk_size(self, states: np.ndarray) -> int:
        return min(_CHUNK_SAMPLES, self.program.max_batch_size)

    def evaluate_angles(self, inputs: np.ndarray, angles: np.ndarray) -> CudaEvaluation:
        inputs = np.require(inputs, complex if np.iscomplexobj(inputs) else float, ["C", "W"])
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = None
        if workspace is None or not workspace.can_hold(inputs):
            workspace = self.program.create_workspace(inputs)
        evaluation = CudaEvaluation(self.fused, workspace, inputs, angles)
        weakref.finalize(evaluation, self._idle_workspaces.append, workspace)
        return evaluation


class CudaEvaluation(Evaluation):
    """A forward pass whose final states stay on the GPU for any number of backward passes."""

    def __init__(self, fused: FusedCircuit, workspace: Workspace, inputs: np.ndarray, angles: np.ndarray) -> None:
        self._factors = fused.factors
        self._workspace = workspace
        self._num_angles = len(angles)
        quaternions, self._generators = bind_angles(fused.factors, fused.constants, angles[None], fused.num_slots)
        quaternions = quaternions.reshape(-1, 4)
        self.values = workspace.run_forward(inputs, quaternions)

    @cached_property
    def final_states(self) -> np.ndarray:
        return self._workspace.download_final_states()

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        return self._compute_angle_gradients(weights, summed=True)[0]

    def sample_gradients(self, weights: np.ndarray) -> np.ndarray:
        return self._compute_angle_gradients(weights, summed=False)

    def _compute_angle_gradients(self, weights: np.ndarray, *, summed: bool) -> np.ndarray:
        overlaps = self._workspace.run_backward(weights, summed=summed)
        return compute_angle_gradients(self._factors, self._generators, overlaps, self._num_angles)
