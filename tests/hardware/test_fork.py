"""The thread pools of Qiskit, rustworkx and Aer do not survive a fork. Each script runs in a fresh process."""

import os
import subprocess
import sys

import pytest

SETUP_SCRIPT = """
import multiprocessing
import numpy as np

def run_workload(_=None):
    import qiskit_qcl as qcl
    from qiskit.providers.fake_provider import GenericBackendV2
    from qiskit.transpiler import CouplingMap
    from qiskit_qcl.hardware.devices import Device
    from qiskit_qcl.hardware.experiment import build_experiments
    from qiskit_qcl.hardware.transpilation import transpile_experiment

    ring = qcl.hardware_efficient(3, 2)
    engines = [qcl.make_engine(ring, backend, "fake_manila") for backend in ("exact", "aer")]
    values = [engine.expectations(np.eye(1, 8), np.ones(ring.num_parameters)).item() for engine in engines]
    large = Device.from_backend(GenericBackendV2(310, coupling_map=CouplingMap.from_line(310), seed=0))
    return values, transpile_experiment(build_experiments(ring)[0], large).circuit.metadata

def run_in_child():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(run_workload).get(timeout=90)
"""
QISKIT_FIRST = """
from qiskit.quantum_info import SparsePauliOp
SparsePauliOp(["XX", "YY"]).to_matrix()
assert run_in_child()[0]
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    "script", ["assert run_workload() == run_in_child()", QISKIT_FIRST], ids=["ours first", "qiskit first"]
)
def test_transpilation_in_forked_child_finishes(script):
    threads = {"RAYON_NUM_THREADS": "2", "QISKIT_IN_PARALLEL": "FALSE"}
    subprocess.run([sys.executable, "-c", SETUP_SCRIPT + script], check=True, timeout=200, env=os.environ | threads)
