"""A noiseless circuit on Aer's state vector.

Small states share one run. For B samples, the input is the sum over b of |b> |state_b> / sqrt(B), with b on extra
qubits that no gate touches. Then P(outcome | sample b) = B P(outcome, b).
"""

import numpy as np
from qiskit_aer.library import SaveProbabilities

from qiskit_qcl.compiled.bits import count_index_bits
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.simulators.aer.program import AerProgram
from qiskit_qcl.simulators.primitives import Sampler

# Up to this width Aer spends longer on setting a circuit up than on its amplitudes, so samples share a state.
_SHARED_STATE_QUBITS = 13


class IdealAerSampler(Sampler):
    """A sampler of exact outcome probabilities on Aer's state vector, for an experiment without a loader."""

    name = "aer state vector"

    def __init__(self, experiment: Experiment) -> None:
        self._measured = experiment.measured_qubits
        lowered = experiment.lowered()
        self.angles = lowered.angles
        self._num_qubits = lowered.num_qubits
        self._program = AerProgram(lowered, "statevector")

    def distributions(self, inputs: np.ndarray, angles: np.ndarray) -> np.ndarray:
        group_size = 2 ** max(0, _SHARED_STATE_QUBITS - self._num_qubits)
        groups = [inputs[first : first + group_size] for first in range(0, len(inputs), group_size)]
        return np.concatenate([self._run_joint_state(group, angles) for group in groups])

    def _run_joint_state(self, states: np.ndarray, angles: np.ndarray) -> np.ndarray:
        sample_count = len(states)
        extra_qubit_count = count_index_bits(len(states))
        joint = np.pad(states, ((0, 2**extra_qubit_count - sample_count), (0, 0))).ravel() / np.sqrt(sample_count)
        saved_qubits = [*self._measured, *range(self._num_qubits, self._num_qubits + extra_qubit_count)]
        probabilities = np.array(
            list(self._program.run(joint, angles, SaveProbabilities(len(saved_qubits)), saved_qubits))
        )
        by_sample = probabilities.reshape(len(angles), 2**extra_qubit_count, -1).transpose(1, 0, 2)
        return sample_count * by_sample[:sample_count]
