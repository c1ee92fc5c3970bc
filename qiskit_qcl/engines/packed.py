"""Expectation values from copies of a circuit that share each shot of a device.

Circuit j of a model has a home: the j-th of the best places for as many copies as the model has circuits. What another
copy measures is translated into what the home would give, so a value means the same wherever it was measured.
"""

import math
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from qiskit_qcl.circuits.angles import RepeatedAngleMap
from qiskit_qcl.engines.backends.base import Backend
from qiskit_qcl.engines.meter import Meter
from qiskit_qcl.engines.sampling import compute_means_and_variances, with_shot_noise
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.hardware.mitigation import apply_readout_error_to_values, mitigate_outcome_values
from qiskit_qcl.simulators.primitives import CircuitEstimator, Evaluation, PackedSampler, Replica, ReplicaValues
lazy from qiskit_qcl.hardware.packing import select_model_layouts

# Outcome probabilities are held this many at a time.
_OUTCOME_ENTRIES = 2**25


@dataclass(frozen=True)
class _ReplicaSlot:
    """A copy that measures one of the model's circuits. `outcome_values` are translated to its reference layout."""

    copy: Replica
    outcome_values: np.ndarray
    weight: float
    """The inverse of the variance of a shot, up to a factor."""


class PackedEstimator(CircuitEstimator):
    """Each circuit has the same number of seats. If the circuits outnumber the copies, they take turns.

    One row of angles is measured on all of a circuit's seats, which share its shots. Several rows are dealt out among
    them. It has no derivatives until `ShiftRule` wraps it.
    """

    source: PackedSampler

    def __init__(
        self, source: PackedSampler, homes: list[Replica], outcome_values: np.ndarray, meter: Meter, *, mitigate: bool
    ) -> None:
        self.source, self.name, self.stochastic, self._meter = source, source.name, bool(meter.shots), meter
        self.homes, self.circuits, copies = homes, len(homes), source.copies
        self.angles = RepeatedAngleMap(source.angles, self.circuits)
        self.slot_count = max(1, len(copies) // self.circuits)
        self._slots = [
            _build_slot(copies[slot % len(copies)], homes[slot % self.circuits], outcome_values, mitigate)
            for slot in range(self.slot_count * self.circuits)
        ]
        self._weights = np.reshape([slot.weight for slot in self._slots], (self.slot_count, self.circuits))

    def evaluate_angles(self, inputs: np.ndarray, angles: np.ndarray) -> Evaluation:
        raise TypeError("a measured circuit has derivatives only through the shift rule")

    def measure(self, inputs: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[ReplicaValues]]:
        shots = self._meter.shots and max(1, self._meter.shots // self.slot_count)
        found = self._measure_slots(inputs, np.tile(angles, self.slot_count), len(np.atleast_2d(angles)), shots)
        values, variances = found.reshape(2, -1, *found.shape[3:])
        by_copy = [
            ReplicaValues(slot.copy.qubits, values[:, index], variances[:, index])
            for index, slot in enumerate(self._slots)
        ]
        weights = (self._weights / self._weights.sum(axis=0))[:, :, None]
        shape = (len(values), self.slot_count, self.circuits, -1)
        mean, variance = weights * values.reshape(shape), weights**2 * variances.reshape(shape)
        return mean.sum(axis=1).reshape(len(values), -1), variance.sum(axis=1).reshape(len(values), -1), by_copy

    def sweep(self, inputs: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Measure the rows of the shift rule: the forward shifts, and then the backward ones in the same order.

        Both shifts of a pair run on the same copies, so that their bias cancels. If there are fewer pairs than copies,
        each pair runs on several.

        Returns:
            The values and their variances, each (batch, rows, observables).
        """
        pairs = len(angles) // 2
        repeats, round_count = self._schedule_pairs(pairs)
        pair_indices = np.arange(round_count * self.slot_count) % pairs
        both = angles.reshape(2, pairs, angles.shape[1])[:, pair_indices]
        shots = self._meter.shots and max(1, self._meter.shots // repeats)
        found = self._measure_slots(inputs, both, 2 * round_count, shots)
        found = found.reshape(2, len(inputs), 2, len(pair_indices), self.circuits, -1)
        # Dealt seat d has pair d % pairs. So once they are padded to whole rounds, each pair has a column.
        rounds = math.ceil(len(pair_indices) / pairs)
        padding = (0, rounds * pairs - len(pair_indices))
        weights = np.pad(np.tile(self._weights, (round_count, 1)), [padding, (0, 0)]).reshape(rounds, pairs, -1)
        weights /= weights.sum(axis=0)
        found = np.pad(found, [(0, 0)] * 3 + [padding] + [(0, 0)] * 2).reshape(*found.shape[:3], *weights.shape, -1)
        # Indices: batch, side of the shift, round, pair, circuit, observable. Variances take squared weights.
        values, variances = (
            np.einsum("rpc,bsrpco->bspco", weights**power, part).reshape(len(inputs), len(angles), -1)
            for power, part in enumerate(found, 1)
        )
        return values, variances

    def count_executions(self, row_count: int, shots: int, *, is_sweep: bool) -> int:
        """Return the executions per sample of `sweep` or `measure`, for `row_count` rows of angles at `shots`."""
        repeat_count = self.slot_count
        if is_sweep:
            repeat_count, round_count = self._schedule_pairs(row_count // 2)
            row_count = 2 * round_count
        executions_per_row = math.ceil(len(self._slots) / len(self.source.copies))
        return row_count * executions_per_row * max(1, shots // repeat_count)

    def _schedule_pairs(self, pair_count: int) -> tuple[int, int]:
        """Return how many copies measure each pair of shifts, and how many rounds all pairs take."""
        repeat_count = max(1, self.slot_count // pair_count)
        return repeat_count, math.ceil(pair_count * repeat_count / self.slot_count)

    def _measure_slots(self, inputs: np.ndarray, angles: np.ndarray, row_count: int, shots: int | None) -> np.ndarray:
        """Means and variances, (2, batch, rows, seats, observables), for angles that fill `row_count` rows of seats.

        A measurement basis may depend on no angle, and `reshape` cannot infer an axis of an empty array.

        Returns:
            The means and their variances, stacked along the first axis.
        """
        angles_by_slot = angles.reshape(row_count, len(self._slots), self.source.angles.num_angles)
        size = max(1, _OUTCOME_ENTRIES // (len(inputs) * len(self._slots) * self._slots[0].outcome_values.shape[1]))
        parts = [
            self._run_rows(inputs, angles_by_slot[start : start + size], shots)
            for start in range(0, len(angles_by_slot), size)
        ]
        return np.concatenate(parts, axis=2)

    def _run_rows(self, inputs: np.ndarray, angles_by_slot: np.ndarray, shots: int | None) -> np.ndarray:
        slot_count, copies = len(self._slots), len(self.source.copies)
        round_count = math.ceil(slot_count / copies)
        # Copies that are left over in the last turn repeat the first seats' work.
        on_chip = angles_by_slot[:, np.arange(round_count * copies) % slot_count].reshape(
            len(angles_by_slot) * round_count, copies, angles_by_slot.shape[2]
        )
        frequencies = self.source.distributions(inputs, on_chip, shots)
        if shots and not self.source.gives_frequencies:
            frequencies = with_shot_noise(frequencies, shots, self._meter)
        frequencies = frequencies.reshape(len(inputs), len(angles_by_slot), round_count * copies, -1)
        found = [
            compute_means_and_variances(frequencies[:, :, index], slot.outcome_values, shots)
            for index, slot in enumerate(self._slots)
        ]
        return np.stack(found, axis=3)


def build_packed_estimator(backend: Backend, experiment: Experiment, fold: int) -> PackedEstimator | None:
    """Build an estimator over copies of all of the model's circuits, or return None if one copy suffices."""
    settings, circuits = backend.settings, backend.settings.circuits or 1
    most = settings.copies or (None if backend.packs_by_default else circuits)
    # A lone copy's requests stay as older ledgers know them, except on a budget.
    is_single_circuit = circuits == 1 and not settings.allocated
    if not settings.device or (is_single_circuit and most == 1):
        return None
    find = cache(partial(backend.places, experiment))
    places = select_model_layouts(find, circuits, most)
    if not places or (is_single_circuit and len(places) == 1):
        return None
    chip, homes = backend.chip(experiment, fold, places), find(circuits, circuits)
    at_home = chip.copies if places == homes else backend.chip(experiment, fold, homes).copies
    own = [at_home[circuit % len(at_home)] for circuit in range(circuits)]
    return PackedEstimator(chip, own, experiment.outcome_values, backend.meter, mitigate=settings.mitigate_readout)


def _build_slot(copy: Replica, home: Replica, outcome_values: np.ndarray, mitigate: bool) -> _ReplicaSlot:
    """Undo the copy's readout error, scale to the home's gate errors, and apply the home's readout error."""
    actual = (
        outcome_values
        if mitigate or home.confusion is None
        else apply_readout_error_to_values(outcome_values, home.confusion)
    )
    constant = actual.mean(axis=1, keepdims=True)
    values = constant + home.signal / copy.signal * (actual - constant)
    values = values if copy.confusion is None else mitigate_outcome_values(values, copy.confusion)
    return _ReplicaSlot(copy, values, 1 / max(values.var(axis=1).sum(), 1e-30))
