"""A device with several copies of a circuit, simulated copy by copy."""

from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache

from qiskit_qcl.hardware.copies import Copies
from qiskit_qcl.hardware.cost import NO_SIGNAL
from qiskit_qcl.hardware.devices import Device
from qiskit_qcl.hardware.mitigation import apply_readout_error
from qiskit_qcl.hardware.noise_steps import attach_noise, find_active_qubits
from qiskit_qcl.simulators.primitives import NoisySampler, PackedSampler, Replica
from qiskit_qcl.simulators.statevector.cpu import StateVector
from qiskit_qcl.simulators.statevector.sampler import StateVectorSampler

_LOADED_BYTES = 2**30


class SimulatedChip(PackedSampler):
    """A prepared row holds the loader's angles, which are fitted once for all copies."""

    def __init__(self, replicas: Copies, samplers: Sequence[NoisySampler], noise_scale: float = 1.0) -> None:
        self.name, self.angles, self._samplers = samplers[0].name, replicas.angles, samplers
        self.copies = [
            Replica(tuple(find_active_qubits(experiment)), max(NO_SIGNAL, signal**noise_scale), sampler.confusion)
            for experiment, signal, sampler in zip(replicas.experiments, replicas.signals, samplers, strict=True)
        ]
        self._loaded: LRUCache[tuple[int, bytes], np.ndarray] = LRUCache(_LOADED_BYTES, lambda state: state.nbytes)

    def prepare(self, states: np.ndarray) -> np.ndarray:
        assert self._samplers[0].loader
        return self._samplers[0].loader.angles(states)

    def chunk_size(self, states: np.ndarray) -> int:
        return self._samplers[0].chunk_size(states)

    def distributions(self, inputs: np.ndarray, angles: np.ndarray, shots: int | None) -> np.ndarray:
        by_copy = []
        for copy, sampler in enumerate(self._samplers):
            # Several rows are a gradient's shifts, and training comes back to the same samples.
            states = self._get_cached_states(copy, inputs) if len(angles) > 1 else sampler.load(inputs)
            by_copy.append(sampler.distributions(states, sampler.angles(angles[:, copy].copy())))
        return np.stack(by_copy, axis=2)

    def _get_cached_states(self, copy: int, inputs: np.ndarray) -> np.ndarray:
        """The states that this copy's loader makes."""
        keys = [(copy, row.tobytes()) for row in inputs]
        states = {key: self._loaded[key] for key in keys if key in self._loaded}
        if missing := [index for index, key in enumerate(keys) if key not in states]:
            for index, state in zip(missing, self._samplers[copy].load(inputs[missing]), strict=True):
                states[keys[index]] = self._loaded[keys[index]] = state.copy()
        return np.array([states[key] for key in keys])


class DampedChip(PackedSampler):
    """An approximation without density matrices. A shot of a copy is that of the noiseless circuit with the chance
    `Copy.signal`, and otherwise random. It is then misread as the calibration says.
    """

    name = "damped state vector"

    def __init__(self, replicas: Copies, device: Device, averaged_readout: bool) -> None:
        circuit = attach_noise(replicas.experiments[0])
        assert circuit.loader
        self.angles, self._loader = replicas.angles, circuit.loader
        self._loading, self._zeros = StateVector(circuit.loading, [], 0), np.eye(1, 2**circuit.body.num_qubits)
        self._body = StateVectorSampler(circuit.body, circuit.measured)
        self._loaded: LRUCache[bytes, np.ndarray] = LRUCache(_LOADED_BYTES, lambda state: state.nbytes)
        self.copies = [
            Replica(
                tuple(find_active_qubits(experiment)),
                signal,
                device.confusion(experiment.measured_qubits, averaged_readout),
            )
            for experiment, signal in zip(replicas.experiments, replicas.signals, strict=True)
        ]

    def prepare(self, states: np.ndarray) -> np.ndarray:
        return self._loader.angles(states)

    def distributions(self, inputs: np.ndarray, angles: np.ndarray, shots: int | None) -> np.ndarray:
        states = np.array([self._get_loaded_state(row) for row in inputs])
        rows = self._body.angles(np.concatenate(angles))
        distinct, back = np.unique(rows, axis=0, return_inverse=True)
        ideal = self._body.distributions(states, distinct)[:, back.reshape(angles.shape[:2])]
        by_copy = [
            apply_readout_error(
                copy.signal * ideal[:, :, index] + (1 - copy.signal) / ideal.shape[3], np.asarray(copy.confusion)
            )
            for index, copy in enumerate(self.copies)
        ]
        return np.stack(by_copy, axis=2)

    def _get_loaded_state(self, row: np.ndarray) -> np.ndarray:
        if (key := row.tobytes()) not in self._loaded:
            self._loaded[key] = (
                self._loading.evaluate_angles(self._zeros, self._loading.angles(row)).final_states[0].copy()
            )
        return self._loaded[key]
