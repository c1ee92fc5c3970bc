"""What simulated back ends share: which circuit runs under which noise."""

from abc import abstractmethod

import numpy as np
lazy from qiskit_aer.noise import NoiseModel

from qiskit_qcl.engines.backends.base import Backend
from qiskit_qcl.errors import UsageError, format_bytes, require_memory
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.hardware.mitigation import apply_readout_error, apply_readout_error_to_values
from qiskit_qcl.hardware.noise import Noise, parse_noise
from qiskit_qcl.simulators.primitives import CircuitEstimator, NoisySampler, PackedSampler, Sampler
lazy from qiskit_qcl.engines.backends.chips import DampedChip, SimulatedChip
lazy from qiskit_qcl.hardware.copies import replicate_experiment
lazy from qiskit_qcl.hardware.devices import Device, load_device
lazy from qiskit_qcl.hardware.noise_models import build_device_noise_model, build_uniform_noise_model
lazy from qiskit_qcl.hardware.noise_steps import NoisyCircuit, attach_noise, find_active_qubits
lazy from qiskit_qcl.hardware.packing import find_replica_layouts
lazy from qiskit_qcl.hardware.transpilation import transpile_experiment

MAX_NOISY_QUBITS = 12
# About how many density matrices a gradient holds at a time.
_WORKING_COPIES = 8


class Simulator(Backend):
    """Noise needs Aer and IBM's snapshots, which take seconds to import, so they are imported only when used."""

    takes_noise = True

    @abstractmethod
    def build_ideal_sampler(self, experiment: Experiment) -> Sampler:
        """For an experiment without a loader."""

    @abstractmethod
    def build_noisy_sampler(self, circuit: NoisyCircuit) -> NoisySampler:
        """For a circuit with its errors among its steps."""

    @property
    def runs_the_loader(self) -> bool:
        return super().runs_the_loader and not self._has_only_readout_error

    def check(self) -> None:
        if not self.noisy or self._has_only_readout_error:
            return
        if self.noise_model is not None and not isinstance(self.noise_model, NoiseModel):
            raise UsageError(f"noise_model must be a NoiseModel from Aer, not {type(self.noise_model).__name__}")
        if self._noise.scale is not None and (not self.settings.device or self.noise_model is not None):
            raise UsageError("noise scale multiplies a device's own noise: give a device, and no noise model")
        self.validate_qubit_count(self.ansatz.num_qubits, "has")
        if self.settings.device:
            _ = self._device

    def validate_qubit_count(self, qubits: int, verb: str) -> None:
        """Refuse a noisy circuit that is too wide."""
        size = 16 * 4**qubits
        if qubits > MAX_NOISY_QUBITS:
            raise UsageError(
                f"exact noisy simulation takes at most {MAX_NOISY_QUBITS} qubits, but the circuit {verb} {qubits}: "
                f"one density matrix would need {format_bytes(size)}. The aer back end with shots takes more"
            )
        require_memory(_WORKING_COPIES * size, f"noisy simulation of {qubits} qubits")

    def sampler(self, experiment: Experiment, fold: int) -> Sampler:
        if not self.noisy:
            return self.build_ideal_sampler(experiment)
        if self._has_only_readout_error:
            return _ReadoutErrorSampler(
                self.build_ideal_sampler(experiment), self._noise.readout, len(experiment.measured_qubits)
            )
        if not self.transpiles:
            return self.build_noisy_sampler(attach_noise(experiment, self.noise_model, fold=fold))
        return self._build_device_sampler(self._transpile_experiment(experiment, fold))

    def places(self, experiment: Experiment, most: int | None, needed: int) -> list[tuple[int, ...]]:
        transpiled = self._transpile_experiment(experiment, 1)
        too_wide = len(find_replica_layouts(transpiled, self._device, 1)[0]) > MAX_NOISY_QUBITS
        return [] if too_wide else find_replica_layouts(transpiled, self._device, most, needed=needed)

    def chip(self, experiment: Experiment, fold: int, places: list[tuple[int, ...]]) -> PackedSampler:
        replicas = replicate_experiment(self._transpile_experiment(experiment, fold), self._device, places)
        if self.settings.approximate_noise:
            return DampedChip(replicas, self._device, bool(self.settings.averaged_readout))
        samplers = [self._build_device_sampler(copy) for copy in replicas.experiments]
        # The calibration says nothing of the noise in a user's own model.
        return SimulatedChip(replicas, samplers, self._scale if self.noise_model is None else 0)

    def _transpile_experiment(self, experiment: Experiment, fold: int) -> Experiment:
        return transpile_experiment(experiment, self._device if self.settings.device else None, fold=fold)

    def _build_device_sampler(self, transpiled: Experiment) -> NoisySampler:
        self.validate_qubit_count(len(find_active_qubits(transpiled)), "is routed over")
        models = [build_uniform_noise_model(self._noise)]
        if self.noise_model is not None:
            models.insert(0, self.noise_model)
        elif self.settings.device:
            averaged = bool(self.settings.averaged_readout)
            models.insert(
                0, build_device_noise_model(self._device, transpiled.circuit, self._scale, averaged_readout=averaged)
            )
        return self.build_noisy_sampler(attach_noise(transpiled, *models))

    @property
    def _device(self) -> Device:
        return load_device(self.settings.device, self.settings.calibration)

    @property
    def _noise(self) -> Noise:
        return parse_noise(self.settings.noise) if self.settings.noise else Noise()

    @property
    def _scale(self) -> float:
        return 1.0 if self._noise.scale is None else self._noise.scale

    @property
    def _has_only_readout_error(self) -> bool:
        """Then the state stays pure, and no density matrix limits the width."""
        elsewhere = self.settings.device or self.noise_model is not None
        return bool(self._noise.readout) and self._noise == Noise(readout=self._noise.readout) and not elsewhere


class _ReadoutErrorSampler(Sampler):
    """A noiseless circuit, each of whose bits is misread with one probability."""

    source: Sampler
    confusion: np.ndarray

    def __init__(self, source: Sampler, flip: float, bits: int) -> None:
        self.source, self.name, self.angles = source, source.name, source.angles
        self.confusion = np.tile([[1 - flip, flip], [flip, 1 - flip]], (bits, 1, 1))

    def distributions(self, inputs: np.ndarray, angles: np.ndarray) -> np.ndarray:
        return apply_readout_error(self.source.distributions(inputs, angles), self.confusion)

    def exact_estimator(self, outcome_values: np.ndarray) -> CircuitEstimator | None:
        return self.source.exact_estimator(apply_readout_error_to_values(outcome_values, self.confusion))
