"""Compiles the GPU kernels to PTX, which needs no GPU. test_cuda.py runs them where there is one."""

import os

import numpy as np
import pytest

if not os.environ.get("CI"):
    pytest.importorskip("numba_cuda_mlir", reason="needs the cuda extra")

from numba_cuda_mlir import cuda
from numba_cuda_mlir.descriptor import MLIRDispatcher
from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

import qiskit_qcl as qcl
from qiskit_qcl.simulators.statevector import cuda_kernels
from qiskit_qcl.simulators.statevector.cuda_tables import build_gpu_stages, build_gpu_terms
from qiskit_qcl.simulators.statevector.stages import tabulate_stages
from qiskit_qcl.simulators.statevector.su2 import FusedCircuit

# The oldest architecture that CUDA 13 supports.
COMPUTE_CAPABILITY = (7, 5)


def list_specialisations():
    """Return each kernel's name with arguments of every combination of types that a workspace passes."""
    ansatz = qcl.generic(2, 1)
    host_stages = tabulate_stages(FusedCircuit(ansatz.lowered).gates, 2, 2)
    terms = build_gpu_terms(ansatz.terms, len(ansatz.observables))
    sums, weights = np.zeros((2, 2, 2)), np.zeros((2, 2))
    specialisations = {"sum_parts": ("sum_parts", (sums, weights))}
    for precision, real, amplitude in [("single", np.float32, np.complex64), ("double", np.float64, np.complex128)]:
        states, quaternions = np.zeros((2, 4), amplitude), np.zeros((2, 4), real)
        stages = build_gpu_stages(host_stages, states.dtype)
        specialisations |= {
            f"load-real-{precision}": ("load_inputs", (np.zeros((2, 4), float), states)),
            f"load-complex-{precision}": ("load_inputs", (np.zeros((2, 4), complex), states)),
            f"run_forward-{precision}": ("run_forward", (states, stages, 0, quaternions)),
            f"run_backward-{precision}": ("run_backward", (states, states, stages, 0, quaternions, sums)),
            f"compute_expectations-{precision}": ("compute_expectations", (states, terms, sums)),
            f"initialize_adjoint-{precision}": ("initialize_adjoint", (states, terms, weights, states, states)),
        }
    return specialisations


SPECIALISATIONS = list_specialisations()


@pytest.mark.parametrize(("name", "arguments"), SPECIALISATIONS.values(), ids=SPECIALISATIONS)
def test_kernel_without_gpu_compiles_to_ptx(name, arguments):
    signature = tuple(map(typeof, arguments))
    ptx, _ = cuda.compile_ptx(getattr(cuda_kernels, name).py_func, signature, cc=COMPUTE_CAPABILITY)
    assert ptx.count(".visible .entry") == 1
    assert "st.global" in ptx


def test_specialisations_of_module_cover_every_kernel():
    dispatchers = {name: value for name, value in vars(cuda_kernels).items() if isinstance(value, MLIRDispatcher)}
    kernel_names = {name for name, dispatcher in dispatchers.items() if not dispatcher.targetoptions.get("device")}
    assert kernel_names == {name for name, _ in SPECIALISATIONS.values()}
