"""What a budget of QPU seconds is spent on. All follows from the budget, the device and the shape of the data."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from qiskit_qcl.continual.budget_scheduler import RESERVE_FRACTION, RESERVE_SECONDS, BudgetScheduler
from qiskit_qcl.engines.inputs import build_loader
from qiskit_qcl.engines.shift import FISHER_SHOTS, count_spsa_directions, count_unshifted_pairs
from qiskit_qcl.errors import OverBudget, UsageError
from qiskit_qcl.hardware.copies import replicate_experiment
from qiskit_qcl.hardware.cost import JOB_OVERHEAD_SECONDS, estimate_execution_seconds
from qiskit_qcl.hardware.devices import Device, load_device
from qiskit_qcl.hardware.experiment import build_experiments
from qiskit_qcl.hardware.mitigation import ZERO_NOISE_WEIGHTS
from qiskit_qcl.hardware.packing import find_replica_layouts, select_model_layouts
from qiskit_qcl.hardware.transpilation import transpile_experiment
from qiskit_qcl.providers.ibm.limits import split_request
from qiskit_qcl.runs.run import Run
from qiskit_qcl.settings.rules import Scope
from qiskit_qcl.settings.values import Settings

# These were chosen on validation data. Past the upper limits, more buys nothing.
_TEST_FRACTION, _MIN_TESTED_SAMPLES = 0.08, 20
# The share of a task's seconds that goes to the fixed charge of its steps' jobs; more, if they would be very few.
_OVERHEAD_FRACTION, _MAX_OVERHEAD_FRACTION, _FEW_STEPS, _MAX_STEPS = 0.44, 0.62, 18, 150
_BATCHES, _MIN_SHOTS = (64, 48, 32, 24, 16, 8, 4, 2, 1), 4
_TYPICAL_DEVICE = "fake_fez"


@dataclass(frozen=True)
class _Circuit:
    """One of the circuits that every request runs: there is one for each measurement basis and level of noise."""

    angles: int
    parameters: int
    copies: int
    seconds_per_execution: float


class CostModel:
    """Estimates the QPU seconds of a run's requests from the device's snapshot. `BudgetScheduler` corrects them."""

    def __init__(self, run: Run) -> None:
        assert run.ansatz
        self._settings = settings = run.settings
        device, self._circuits = _load_snapshot(settings), []
        loader = build_loader(run.ansatz, run.inputs, settings, np.iscomplexobj(run.tasks[-1].train.x))
        for logical in build_experiments(run.ansatz, loader, prune=True):
            find = partial(find_replica_layouts, transpile_experiment(logical, device), device)
            # The width of a model that fills the device is still open.
            places = select_model_layouts(find, settings.circuits or 1, settings.copies if settings.circuits else None)
            for fold in ZERO_NOISE_WEIGHTS if settings.zne else (1,):
                replicas = replicate_experiment(transpile_experiment(logical, device, fold=fold), device, places)
                longest = max(
                    estimate_execution_seconds(copy, device, settings.rep_delay) for copy in replicas.experiments
                )
                parameters = len(places) * sum(gate.is_parameterized() for gate in replicas.experiments[0].circuit.data)
                shifted = len(replicas.angles.find_dependent_angles(run.ansatz.num_parameters))
                self._circuits.append(_Circuit(shifted, parameters, len(places), longest))

    @property
    def copies(self) -> int:
        return min(circuit.copies for circuit in self._circuits)

    @property
    def overhead(self) -> float:
        """Of the smallest request."""
        return JOB_OVERHEAD_SECONDS * len(self._circuits)

    def estimate_test_seconds(self, samples: int) -> float:
        shots = self._settings.shot_count or 1
        return sum(
            self._estimate_seconds(each, samples, 1, max(1, shots // self._count_slots(each)))
            for each in self._circuits
        )

    def estimate_fisher_seconds(self, samples: int, gradient_shots: int) -> float:
        return 2 * self.estimate_gradient_seconds(samples, FISHER_SHOTS * gradient_shots, whole=True)

    def estimate_gradient_seconds(self, samples: int, shots: int, *, whole: bool = False) -> float:
        """With the values. Unless `whole`, by the settings' rule for a training gradient."""
        settings, total = self._settings, 0.0
        for circuit in self._circuits:
            slot_count, pairs = self._count_slots(circuit), circuit.angles
            if not whole and settings.gradient == "spsa":
                pairs = count_spsa_directions(slot_count)
            elif not whole and settings.shift_parameters:
                pairs = min(pairs, settings.shift_parameters)
            pairs += count_unshifted_pairs(pairs, slot_count)
            repeats = max(1, slot_count // pairs)
            total += self._estimate_seconds(
                circuit, samples, 2 * math.ceil(pairs / slot_count), max(1, shots // repeats)
            )
        return total

    def _count_slots(self, circuit: _Circuit) -> int:
        return max(1, circuit.copies // self._settings.circuits)

    def _estimate_seconds(self, circuit: _Circuit, samples: int, rows: int, shots: int) -> float:
        rows *= math.ceil(self._settings.circuits / circuit.copies)
        per_row = shots * circuit.seconds_per_execution
        jobs = len(split_request(circuit.parameters, samples, rows, shots, per_row))
        return JOB_OVERHEAD_SECONDS * jobs + samples * rows * per_row


def _load_snapshot(settings: Settings) -> Device:
    with suppress(UsageError):
        return load_device(settings.device, settings.calibration)
    return load_device(_TYPICAL_DEVICE)


def allocate_budget(
    run: Run, budget: float, new_tasks: int, scopes: Collection[Scope], given: Collection[str]
) -> Settings:
    """The run's settings, with the sizes that are not `given` chosen to use the budget."""
    settings, costs = run.settings, CostModel(run)
    largest = max(len(task.train) for task in run.tasks[-new_tasks:])
    cells = len(run.tasks) ** 2 - (len(run.tasks) - new_tasks) ** 2

    def list_candidates(name: str, *otherwise: int) -> tuple[int, ...]:
        return (getattr(settings, name),) if name in given else otherwise

    available = max(len(task.test_if_any()) for task in run.tasks)
    sizes = range(max(available, _MIN_TESTED_SAMPLES), _MIN_TESTED_SAMPLES - 1, -1)
    affordable = _find_largest_fitting(
        sizes, lambda size: cells * costs.estimate_test_seconds(size) <= _TEST_FRACTION * budget
    )
    usual_size = available if "test_size" in given else affordable
    (tested,) = list_candidates("tested_samples", max(1, usual_size))
    usable = (1 - RESERVE_FRACTION) * budget - RESERVE_SECONDS
    tests = cells * costs.estimate_test_seconds(min(tested, available)) if available else 0
    per_task = (usable - tests) / new_tasks

    def evaluate_sizes(batch: int, shots: int) -> tuple[dict[str, Any], float]:
        """With the number of steps that they leave room for."""
        chosen = {"batch_size": batch, "gradient_shots": shots, "tested_samples": tested}
        fisher = 0.0
        if Scope.FISHER in scopes:
            (chosen["fisher_samples"],) = list_candidates("fisher_samples", batch)
            fisher = costs.estimate_fisher_seconds(min(largest, chosen["fisher_samples"]), shots)
        return chosen, (per_task - fisher) / costs.estimate_gradient_seconds(min(largest, batch), shots)

    jobs = per_task / costs.overhead
    usual = max(_OVERHEAD_FRACTION * jobs, min(_FEW_STEPS, _MAX_OVERHEAD_FRACTION * jobs))
    (target_steps,) = list_candidates("steps", max(1, min(_MAX_STEPS, int(usual))))

    def is_enough(batch: int, shots: int) -> bool:
        return evaluate_sizes(batch, shots)[1] >= target_steps

    most_shots = settings.shot_count or 1
    shot_counts = list_candidates("gradient_shots", *([most_shots] if "shots" in given else range(most_shots, 0, -1)))
    batches = list_candidates("batch_size", *_BATCHES)
    # Many samples at few shots are worth more than few at many.
    for batch in batches:
        min_shots = min(_MIN_SHOTS, shot_counts[0]) if batch != batches[-1] else 1
        shots = _find_largest_fitting(shot_counts, partial(is_enough, batch))
        chosen, room = evaluate_sizes(batch, shots)
        if room >= target_steps and shots >= min_shots:
            break
    steps = target_steps if "steps" in given else min(_MAX_STEPS, int(room))
    least = steps if "steps" in given else max(1, steps)
    if room < least:
        needed = budget + new_tasks * (max(1, steps) - room) * costs.estimate_gradient_seconds(batch, shots)
        raise OverBudget(
            f"the run needs about {math.ceil(needed):,} QPU seconds, and its budget is {budget:,g}; nothing was sent. "
            "Raise --max-qpu-seconds, or leave more of the steps, batch size and shots to be chosen"
        )
    return settings.replace(steps=steps, **chosen)


def _find_largest_fitting(falling: Sequence[int], fits: Callable[[int], bool]) -> int:
    """The largest that fits, or else the smallest."""
    return falling[min(len(falling) - 1, bisect_left(falling, True, key=fits))]


def build_pacing(run: Run, budget: float, scopes: Collection[Scope], past: int) -> BudgetScheduler:
    """For a run whose sizes `allocate` has chosen, and which begins with `past` tasks learnt."""
    settings, costs = run.settings, CostModel(run)
    tested = [min(settings.tested_samples, len(task.test_if_any())) for task in run.tasks]
    row = sum(costs.estimate_test_seconds(count) for count in tested if count)
    closing = [row] * len(run.tasks)
    for index, task in enumerate(run.tasks):
        if Scope.FISHER in scopes and "train" in task.splits:
            samples = min(len(task.train), settings.fisher_samples)
            closing[index] += costs.estimate_fisher_seconds(samples, settings.gradient_shots)
    # Tasks that are added to a stored run are also tested under its earlier parameters.
    closing[past] += past * sum(costs.estimate_test_seconds(count) for count in tested[past:] if count)
    return BudgetScheduler(budget, closing)
