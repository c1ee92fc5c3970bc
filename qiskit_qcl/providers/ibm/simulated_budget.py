"""A simulator on a budget: it makes the requests that a device would get, and counts what they would cost."""

from functools import cached_property
from typing import Any

import numpy as np

from qiskit_qcl.engines.backends.base import Backend
from qiskit_qcl.engines.sampling import with_shot_noise
from qiskit_qcl.errors import OverBudget
from qiskit_qcl.hardware.devices import Device, load_device
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.hardware.packing import QubitLayout, find_replica_layouts
from qiskit_qcl.hardware.transpilation import transpile_experiment
from qiskit_qcl.providers.ibm.samplers import DeviceChip, Requests, SingleReplicaSampler
from qiskit_qcl.simulators.primitives import PackedSampler, Sampler


class SimulatedBudgetBackend(Backend):
    """Wraps a simulated back end."""

    metered = packs_by_default = True

    def __init__(self, simulator: Backend) -> None:
        super().__init__(simulator.ansatz, simulator.settings, simulator.noise_model)
        self._simulator, self.meter, self._requests = simulator, simulator.meter, Requests(simulator.meter)

    @cached_property
    def device(self) -> Device:
        return load_device(self.settings.device, self.settings.calibration)

    def get_transpiled_experiment(self, experiment: Experiment, fold: int) -> Experiment:
        """As `Calibration.transpiled`."""
        return transpile_experiment(experiment, self.device, fold=fold)

    def check(self) -> None:
        self._simulator.check()

    def sampler(self, experiment: Experiment, fold: int) -> Sampler:
        return SingleReplicaSampler(self.chip(experiment, fold, self.places(experiment, 1, 1)), self.meter)

    def places(self, experiment: Experiment, most: int | None, needed: int) -> list[QubitLayout]:
        return find_replica_layouts(self.get_transpiled_experiment(experiment, 1), self.device, most, needed)

    def chip(self, experiment: Experiment, fold: int, places: list[QubitLayout]) -> PackedSampler:
        return _CountedChip(
            self, self._simulator.chip(experiment, fold, places), self._requests, experiment, fold, places
        )

    def spending(self) -> dict[str, Any]:
        spent = self.meter.spent
        return {"jobs": spent.jobs, "executions": spent.executions, "qpu_seconds": spent.seconds}


class _CountedChip(DeviceChip):
    def __init__(
        self,
        backend: SimulatedBudgetBackend,
        simulated: PackedSampler,
        requests: Requests,
        logical: Experiment,
        fold: int,
        places: list[QubitLayout],
    ) -> None:
        super().__init__(backend, requests, backend.settings, logical, fold, places)
        self.name, self.copies, self._simulated, self._meter = (
            simulated.name,
            simulated.copies,
            simulated,
            backend.meter,
        )

    def prepare(self, states: np.ndarray) -> np.ndarray:
        return self._simulated.prepare(states)

    def distributions(self, inputs: np.ndarray, angles: np.ndarray, shots: int | None) -> np.ndarray:
        assert shots
        with self._build_job_requests(inputs, angles, shots):
            pass
        if self._meter.spent.seconds > self._settings.max_qpu_seconds:
            raise OverBudget(
                f"the next jobs would bring the simulated usage to {self._meter.spent.seconds:,.1f} QPU seconds, and "
                f"the budget is {self._settings.max_qpu_seconds:,g}. Raise it, or ask for fewer samples, shots or steps"
            )
        shares = self._simulated.distributions(inputs, angles, shots)
        return shares if self._simulated.gives_frequencies else with_shot_noise(shares, shots, self._meter)
