"""What a training on a real device can be expected to reach, from a simulation of the same requests."""

import math
from dataclasses import dataclass

import numpy as np

from qiskit_qcl.errors import UsageError
from qiskit_qcl.runs.allocation import CostModel
from qiskit_qcl.runs.trainer import Training

# A noisy pass takes about this long per entry of the density matrix, and nobody waits longer for a plan.
_SECONDS_PER_ENTRY, _LONGEST_WAIT = 1e-7, 240


@dataclass(frozen=True)
class Forecast:
    """The figures are None where no simulation was made, and the verdict then says why."""

    verdict: str
    validation_accuracy: float | None = None
    better_than_guessing: bool | None = None


def simulate_forecast(training: Training) -> Forecast:
    """It has no say in the run's settings."""
    run = training.run
    sizes = [len(task.splits["validation"]) for task in run.tasks if task.splits.get("validation")]
    if not sizes:
        return Forecast("unknown, since the run has no validation samples")
    if _estimate_simulation_seconds(training) > _LONGEST_WAIT:
        return Forecast("unknown, since simulating it would take too long; try --backend exact --approximate-noise")
    try:
        accuracy = float(
            np.mean(training.simulate_training(run.notes.get("planned_seconds", math.inf)).state.validation_accuracies)
        )
    except UsageError as error:
        return Forecast(f"unknown, since it cannot be simulated: {error}")
    last = len(run.tasks) - 1
    chance = float(np.mean([1 / len(run.heads.classes(task, last)) for task in range(len(run.tasks))]))
    better = bool(accuracy > chance + 2 * math.sqrt(chance * (1 - chance) / sum(sizes)))
    verdict = f"a validation accuracy of {accuracy:.3f} under the noise model"
    return Forecast(verdict if better else f"{verdict}, which is NO BETTER THAN GUESSING", accuracy, better)


def _estimate_simulation_seconds(training: Training) -> float:
    run, settings = training.run, training.run.settings
    assert run.ansatz
    shifts = 2 * (1 if settings.gradient == "spsa" else settings.shift_parameters or run.ansatz.num_parameters)
    outcomes = 2 ** min(run.num_qubits, len(run.ansatz.observables)) - 1
    tested = sum(len(task.test_if_any().y[: settings.tested_samples]) for task in run.tasks)
    samples = settings.steps * settings.batch_size + tested
    passes = samples * CostModel(run).copies + settings.steps * settings.circuits * shifts * min(
        settings.batch_size, outcomes
    )
    return _SECONDS_PER_ENTRY * 4**run.num_qubits * passes * len(training.request.sources)
