"""`qcl continual --backend ibm --max-qpu-seconds 600` at full size on the loopback server, killed once on the way.

python -m tests.benchmarks.on_the_server [PRICE_FACTOR]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import qiskit_qcl as qcl
from qiskit_qcl.hardware.devices import load_device
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.hardware.noise_models import build_device_noise_model
from qiskit_qcl.hardware.noise_steps import attach_noise
from qiskit_qcl.simulators.density.primitives import DensitySampler
from tests.ibm.server import Server, iter_independent_circuits

KILLED_AT_JOB = 30
# The command itself, without its wait of a minute after every five jobs.
COMMAND = """
from qiskit_qcl.providers.ibm import submission
from qiskit_qcl_cli.main import qcl
submission.WINDOW_SECONDS = 0
qcl()
"""


class QuickServer(Server):
    """Aer would take hours for the two million circuits. This runs what was received on our density matrices."""

    def __init__(self):
        super().__init__()
        self.parts, self.rng = None, np.random.default_rng(0)

    def _execute_job(self, job):
        reply = super()._execute_job(job)
        job.program = job.request["params"]["quantum_program"] = None
        return reply

    def _sample_item(self, item, shots, simulator):
        values, (register,) = item.circuit_arguments, item.circuit.cregs
        if self.parts is None:
            self.parts = build_copy_samplers(item.circuit, values)
        bits = np.zeros((*values.shape[:-1], shots, register.size), bool)
        for clbits, sample_columns, row_columns, sampler in self.parts:
            assert (values[:, :, sample_columns] == values[:, :1, sample_columns]).all()
            assert (values[:, :, row_columns] == values[:1, :, row_columns]).all()
            states = sampler.load(values[:, 0, sample_columns])
            ones = sampler.distributions(states, sampler.angles(values[0][:, row_columns]))[:, :, 1:]
            bits[..., clbits] = (self.rng.random(bits.shape[:-1]) < ones)[..., None]
        return {register.name: bits}


def build_copy_samplers(full_circuit, values):
    """Return for each copy its classical bit, its sample-dependent columns, its other columns and its simulator."""
    column = {parameter: index for index, parameter in enumerate(full_circuit.parameters)}
    varies, copy_samplers = (values != values[:1]).any(axis=(0, 1)), []
    for _, clbits, circuit in iter_independent_circuits(full_circuit):
        loading = [parameter for parameter in circuit.parameters if varies[column[parameter]]]
        trained = [parameter for parameter in circuit.parameters if not varies[column[parameter]]]
        loader = SimpleNamespace(circuit=SimpleNamespace(parameters=loading))
        noisy = attach_noise(Experiment(circuit, trained, loader, None), build_device_noise_model(load_fez(), circuit))
        copy_samplers.append((clbits, [*map(column.get, loading)], [*map(column.get, trained)], DensitySampler(noisy)))
    return copy_samplers


@cache
def load_fez():
    return load_device("fake_fez")


def main(price_factor):
    server, home = QuickServer(), Path(tempfile.mkdtemp())
    server.price_factor = price_factor
    arguments = ["continual", "--backend", "ibm", "--device", "ibm_fez", "--max-qpu-seconds", "600", "--json"]
    command = [sys.executable, "-c", COMMAND, *arguments, "--out", home / "run"]
    options = {"env": os.environ | server.build_environment(home), "stdout": subprocess.PIPE, "text": True}

    with subprocess.Popen(command, **options) as first:
        while len(server.jobs) < KILLED_AT_JOB and first.poll() is None:
            time.sleep(0.1)
        first.kill()
    results = json.loads(subprocess.run(command, check=True, **options).stdout)
    run = qcl.load_run(home / "run")
    print(f"jobs: {len(server.jobs)} at the server, {results['jobs']} in the ledger")
    print(f"QPU seconds charged: {sum(job.used for job in server.jobs):.1f}")
    print(f"steps by task: {np.diff([0, *run.state.task_ends])}, of {run.settings.steps} planned")
    print(f"accuracy at 4096 shots: {qcl.evaluate(run, shots=4096)['test_accuracy']:.3f}")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 1)
