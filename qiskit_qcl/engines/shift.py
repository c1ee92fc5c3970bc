"""Gradients from values alone: the parameter-shift rule, and SPSA."""

import math
from functools import cached_property

import numpy as np

from qiskit_qcl.engines.meter import Meter
from qiskit_qcl.simulators.primitives import CircuitEstimator, Evaluation

# Shifted angle vectors are built this many numbers at a time.
_SHIFT_ENTRIES = 2**23
_SPSA_STEP = 0.1
FISHER_SHOTS = 5
"""Over those of a gradient. The next step corrects a noisy gradient, whereas a Fisher estimate stays."""


def count_unshifted_pairs(pairs: int, slot_count: int) -> int:
    """Return how many unshifted pairs of rows accompany `pairs` shifted ones: a fifth, plus any free slots."""
    least = pairs + max(1, math.ceil(pairs / 5))
    return (least if least <= slot_count else math.ceil(least / slot_count) * slot_count) - pairs


def count_spsa_directions(slot_count: int) -> int:
    """Return how many SPSA directions one row of slots measures. A third of the slots measure the values."""
    return max(1, 2 * slot_count // 3)


class ShiftRule(CircuitEstimator):
    """Differentiates another estimator by running it at shifted angles. Only the first `trained` parameters count.

    A training gradient may be cheapened: by `spsa` (two circuits per sample), or by shifting only `subset`
    parameters, drawn anew each step. Per-sample gradients always use the whole rule, because squaring such
    estimates for the Fisher information would give little but noise.

    Circuits that run side by side are independent, so one row shifts the same angle in all of them.

    With `shots`, derivatives are known to follow: the values then come from unshifted rows among the shifted ones, so
    that a device needs one job, and every row gets that many shots.
    """

    source: CircuitEstimator

    def __init__(
        self,
        source: CircuitEstimator,
        meter: Meter,
        trained: int,
        *,
        spsa: bool,
        subset: int | None,
        shots: int | None = None,
    ) -> None:
        self.source, self.meter, self.spsa, self.subset, self.shots = source, meter, spsa, subset, shots
        self.name, self.stochastic, self.angles = source.name, source.stochastic, source.angles
        self.circuits, self.trained_angles = source.circuits, source.angles.find_dependent_angles(trained)
        self.trained_parameters = np.unique(source.angles.columns[source.angles.columns < trained])

    def evaluate_angles(self, inputs: np.ndarray, angles: np.ndarray) -> Evaluation:
        return _ShiftedEvaluation(self, inputs, angles)

    def sweep(self, inputs: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.meter.circuits += len(inputs) * len(angles) * self.circuits
        return self.source.sweep(inputs, angles)


class _ShiftedEvaluation(Evaluation):
    """Indices: b for the batch, c for circuits, o for one circuit's observables and a for its angles.

    The batch is that of the inputs, or else that of the rows of angles.
    """

    def __init__(self, rule: ShiftRule, inputs: np.ndarray, angles: np.ndarray) -> None:
        self._rule, self._inputs, self._angles = rule, inputs, np.atleast_2d(angles)
        self._summed, self._width = angles.ndim == 1, angles.shape[-1] // rule.circuits
        self._drawn: np.ndarray | None = None
        if rule.shots:
            self._drawn = self._measure_all_at_once(rule.shots)
        else:
            rule.meter.circuits += len(inputs) * len(self._angles) * rule.circuits
            self.values, self.variances, self.by_copy = rule.source.measure(inputs, angles)

    def jacobian(self) -> np.ndarray:
        return self._all_derivatives[:, 0] if self._rule.circuits == 1 else super().jacobian()

    def sample_gradients(self, weights: np.ndarray) -> np.ndarray:
        return self._apply_weights(weights, self._all_derivatives)

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        if not (self._rule.spsa or self._rule.subset):
            derivatives = self._all_derivatives
        else:
            derivatives = self._compute_derivatives(*self._draw_shifts(1)) if self._drawn is None else self._drawn
        by_sample = self._apply_weights(weights, derivatives)
        return by_sample.sum(axis=0) if self._summed else by_sample

    def _apply_weights(self, weights: np.ndarray, derivatives: np.ndarray) -> np.ndarray:
        return np.einsum("bco,bcoa->bca", self._split_by_circuit(weights), derivatives).reshape(len(weights), -1)

    @cached_property
    def _all_derivatives(self) -> np.ndarray:
        rule = self._rule
        if self._drawn is not None and not (rule.spsa or rule.subset):
            return self._drawn
        size = max(1, _SHIFT_ENTRIES // max(1, 2 * self._angles.size))
        result = np.zeros((*self._split_by_circuit(self.values).shape, self._width))
        for start in range(0, len(rule.trained_angles), size):
            part = rule.trained_angles[start : start + size]
            result[..., part] = self._compute_differences(self._measure_both_shifts(self._build_shifts(part)[0])[0]) / 2
        return result

    def _measure_all_at_once(self, shots: int) -> np.ndarray:
        rule, slot_count = self._rule, self._rule.source.slot_count
        cheap = rule.spsa or rule.subset
        shifts, factor = (
            self._draw_shifts(count_spsa_directions(slot_count)) if cheap else self._build_shifts(rule.trained_angles)
        )
        unshifted = np.zeros((count_unshifted_pairs(len(shifts), slot_count), shifts.shape[1]))
        with rule.meter.at(shots):
            values, variances = self._measure_both_shifts(np.vstack([shifts, unshifted]))
        self.values = values[:, :, len(shifts) :].mean(axis=(1, 2))
        self.variances = variances[:, :, len(shifts) :].mean(axis=(1, 2)) / (2 * len(unshifted))
        return factor * self._compute_differences(values)[..., : len(shifts)] @ np.sign(shifts)

    def _build_shifts(self, angles: np.ndarray) -> tuple[np.ndarray, float]:
        """The rule itself: for a Pauli rotation, f'(a) = (f(a + pi/2) - f(a - pi/2)) / 2."""
        return np.pi / 2 * (angles[:, None] == np.arange(self._width)), 0.5

    def _draw_shifts(self, directions: int) -> tuple[np.ndarray, float]:
        """Random shifts, and the factor on their differences."""
        rule, rng = self._rule, self._rule.meter.generator()
        if not rule.spsa:
            chosen = rng.permutation(rule.trained_parameters)[: rule.subset]
            return self._build_shifts(np.unique(rule.angles.rows[np.isin(rule.angles.columns, chosen)]))
        signs, count = np.zeros((directions, self._width)), len(rule.trained_angles)
        signs[:, rule.trained_angles] = rng.choice([-1.0, 1.0], (directions, count))
        # Moving every angle at once: a fixed step per angle would leave the linear regime in a large circuit.
        step = min(_SPSA_STEP, 1 / np.sqrt(max(1, count)))
        return step * signs, 1 / (2 * step * directions)

    def _compute_derivatives(self, shifts: np.ndarray, factor: float) -> np.ndarray:
        if not len(shifts):  # The measurement basis depends on no trained angle, so there is nothing to run.
            return self._all_derivatives
        return factor * self._compute_differences(self._measure_both_shifts(shifts)[0]) @ np.sign(shifts)

    def _measure_both_shifts(self, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values and variances: (b, forwards or backwards, shifts, all observables)."""
        in_all_circuits = np.tile(shifts, self._rule.circuits)
        rows = self._angles[:, None] + np.stack([in_all_circuits, -in_all_circuits])[:, None]
        found = self._rule.sweep(self._inputs, rows.reshape(math.prod(rows.shape[:3]), -1))
        shape, batch = (len(self._inputs), *rows.shape[:3], -1), len(self._inputs) * len(self._angles)
        values, variances = (part.reshape(shape).swapaxes(1, 2).reshape(batch, 2, len(shifts), -1) for part in found)
        return values, variances

    def _compute_differences(self, values: np.ndarray) -> np.ndarray:
        """(b, c, o, shifts)."""
        differences = (values[:, 0] - values[:, 1]).transpose(0, 2, 1)
        return differences.reshape(len(differences), self._rule.circuits, -1, differences.shape[2])

    def _split_by_circuit(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(len(rows), self._rule.circuits, -1)
