"""Qiskit Aer."""

import logging
import time

import numpy as np

from qiskit_qcl.circuits.lowering import Lowered
from qiskit_qcl.engines.backends.simulator import MAX_NOISY_QUBITS, Simulator
from qiskit_qcl.engines.meter import Meter
from qiskit_qcl.errors import require_memory
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.hardware.noise_steps import NoisyCircuit
from qiskit_qcl.simulators.aer.ideal import IdealAerSampler
from qiskit_qcl.simulators.aer.noisy import NoisyAerSampler
from qiskit_qcl.simulators.aer.program import AerProgram
from qiskit_qcl.simulators.primitives import NoisySampler, Sampler

log = logging.getLogger("qiskit_qcl.hardware")
_TIMED_SHOTS = 4


class AerBackend(Simulator):
    """The back end `aer`."""

    def build_ideal_sampler(self, experiment: Experiment) -> Sampler:
        _require_state_memory(experiment.circuit.num_qubits)
        return IdealAerSampler(experiment)

    def build_noisy_sampler(self, circuit: NoisyCircuit) -> NoisySampler:
        if circuit.body.num_qubits > MAX_NOISY_QUBITS:
            return TrajectorySampler(circuit, self.meter)
        return NoisyAerSampler(circuit)

    def validate_qubit_count(self, qubits: int, verb: str) -> None:
        if qubits > MAX_NOISY_QUBITS and self.settings.shot_count:
            _require_state_memory(qubits)
        else:
            super().validate_qubit_count(qubits, verb)


def _require_state_memory(qubit_count: int) -> None:
    """An input state and Aer's copy of it take 16 bytes for each amplitude."""
    require_memory(32 * 2**qubit_count, f"simulation of {qubit_count} qubits")


class TrajectorySampler(NoisySampler):
    """For circuits too wide for a density matrix: each shot is a run of Aer's state vector with errors drawn anew."""

    name, gives_frequencies = "aer trajectories", True

    def __init__(self, circuit: NoisyCircuit, meter: Meter) -> None:
        self.angles, self.confusion, self.loader = circuit.body.angles, circuit.confusion, circuit.loader
        self._circuit, self._meter, self._seconds_per_shot = circuit, meter, 0.0
        steps = [*circuit.loading.steps, *circuit.body.steps]
        self._program = AerProgram(Lowered(circuit.body.num_qubits, steps, []), "statevector")

    def load(self, angles: np.ndarray) -> np.ndarray:
        return self._circuit.loading.angles(angles)

    def distributions(self, inputs: np.ndarray, angles: np.ndarray) -> np.ndarray:
        assert self._meter.shots
        shots, rng = self._meter.shots, self._meter.generator()
        if not self._seconds_per_shot:
            started = time.perf_counter()
            self._sample_outcomes(inputs[0], angles[0], _TIMED_SHOTS, 0)
            self._seconds_per_shot = (time.perf_counter() - started) / _TIMED_SHOTS
        count = len(inputs) * len(angles) * shots
        log.warning("simulating %d noisy shots one by one: up to %.0f s", count, count * self._seconds_per_shot)
        counts = np.zeros((len(inputs), len(angles), 2 ** len(self._circuit.measured)))
        for sample, row in np.ndindex(counts.shape[:2]):
            outcomes = self._sample_outcomes(inputs[sample], angles[row], shots, int(rng.integers(2**31)))
            counts[sample, row] = np.bincount(self._apply_readout_error(outcomes, rng), minlength=counts.shape[2])
        return counts / shots

    def _sample_outcomes(self, sample: np.ndarray, angles: np.ndarray, shots: int, seed: int) -> np.ndarray:
        start, row = (None, np.concatenate([sample, angles])) if self.loader else (sample, angles)
        return self._program.sample(start, row, self._circuit.measured, shots, seed)

    def _apply_readout_error(self, outcomes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        for bit, confusion in enumerate(() if self.confusion is None else self.confusion):
            actual = outcomes >> bit & 1
            outcomes = outcomes ^ ((rng.random(len(outcomes)) < confusion[actual, 1 - actual]) << bit)
        return outcomes
