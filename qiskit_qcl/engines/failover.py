"""Continuing on the remaining copies of a circuit when a qubit or coupler of one copy goes out of service."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from qiskit_qcl.engines.backends.base import Backend
from qiskit_qcl.engines.packed import PackedEstimator
from qiskit_qcl.errors import QclError
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.simulators.primitives import CircuitEstimator, Evaluation, ReplicaValues

type Layout = tuple[int, ...]


class ReplicaOutOfService(QclError):
    """A request was not sent, because one of its copies cannot run. It can be repeated on `layouts`."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        super().__init__(f"a copy of the circuit is out of service; the remaining layouts are {layouts}")
        self.layouts = list(layouts)


class FailoverEstimator(CircuitEstimator):
    """Repeats a request on other layouts when `source` raises `ReplicaOutOfService`.

    The repetition takes no more executions than the original would have, down to one shot per row. So a failure costs
    precision, and the run still fits its plan and its budget. Every request tries `source` first, because a replay
    finds its jobs from before the failure there.
    """

    source: CircuitEstimator

    def __init__(self, source: CircuitEstimator, backend: Backend, experiment: Experiment, fold: int) -> None:
        self.source, self._backend, self._meter = source, backend, backend.meter
        self._experiment, self._fold = experiment, fold
        self.name, self.stochastic, self.angles = source.name, source.stochastic, source.angles
        self.circuits, self.slot_count = source.circuits, source.slot_count
        self._fallbacks: dict[tuple[Layout, ...], PackedEstimator] = {}

    def evaluate_angles(self, inputs: np.ndarray, angles: np.ndarray) -> Evaluation:
        return self.source.evaluate_angles(inputs, angles)

    def measure(self, inputs: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray, Sequence[ReplicaValues]]:
        row_count = len(np.atleast_2d(angles))
        try:
            return self.source.measure(inputs, angles)
        except ReplicaOutOfService as error:
            layouts = error.layouts
        values, variances, _ = self._run_fallback(layouts, row_count, False, lambda each: each.measure(inputs, angles))
        # The remaining copies no longer line up with their predictions, so there is nothing to compare.
        return values, variances, ()

    def sweep(self, inputs: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            return self.source.sweep(inputs, angles)
        except ReplicaOutOfService as error:
            layouts = error.layouts
        return self._run_fallback(layouts, len(angles), True, lambda each: each.sweep(inputs, angles))

    def _run_fallback[Result](
        self, layouts: list[Layout], row_count: int, is_sweep: bool, request: Callable[[PackedEstimator], Result]
    ) -> Result:
        shots = self._meter.shots
        assert shots
        max_executions = _count_executions(self.source, row_count, is_sweep, shots)
        while True:
            fallback = self._get_fallback(layouts)
            count_executions = partial(_count_executions, fallback, row_count, is_sweep)
            affordable_shots = bisect_right(range(1, shots + 1), max_executions, key=count_executions)
            try:
                with self._meter.at(max(1, affordable_shots)):
                    return request(fallback)
            except ReplicaOutOfService as error:
                layouts = error.layouts

    def _get_fallback(self, layouts: list[Layout]) -> PackedEstimator:
        """Values are translated to the original reference layouts, so that they keep their meaning for the model."""
        if tuple(layouts) not in self._fallbacks:
            backend, experiment = self._backend, self._experiment
            if isinstance(self.source, PackedEstimator):
                references = self.source.homes
            else:
                references = backend.chip(experiment, self._fold, []).copies
            self._fallbacks[tuple(layouts)] = PackedEstimator(
                backend.chip(experiment, self._fold, layouts),
                references,
                experiment.outcome_values,
                backend.meter,
                mitigate=backend.settings.mitigate_readout,
            )
        return self._fallbacks[tuple(layouts)]


def _count_executions(estimator: CircuitEstimator, row_count: int, is_sweep: bool, shots: int) -> int:
    if isinstance(estimator, PackedEstimator):
        return estimator.count_executions(row_count, shots, is_sweep=is_sweep)
    return row_count * shots
