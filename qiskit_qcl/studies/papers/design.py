"""The building blocks of the papers' experiments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from qiskit_qcl.studies.claims import Claim
from qiskit_qcl.studies.grid import GridJob, GridResults
from qiskit_qcl.studies.study import Rows, Study
from qiskit_qcl.studies.trials import TrainingJobFactory


@dataclass(frozen=True)
class StudyDesign:
    """One experiment before it runs: its grid jobs, and the function that builds a report from their results."""

    jobs: Sequence[GridJob]
    build_report: Callable[[GridResults], Study]
    details: Sequence[str]
    """The names of the further tables that the report will have."""


@dataclass(frozen=True, eq=False)
class Variant:
    """One of the configurations that an experiment compares, such as "EWC" or "no penalty".

    `candidates` has a job per seed for each value of the setting `tuned`, or for None if no setting is tuned.
    """

    name: str
    tuned: str | None
    candidates: Mapping[Any, Sequence[GridJob]]

    def compute_scores(self, grid: GridResults) -> dict[Any, float]:
        """Return each candidate's final validation accuracy, averaged over tasks and seeds."""
        return {
            value: float(np.mean([grid[job]["validation_accuracy"] for job in jobs]))
            for value, jobs in self.candidates.items()
        }

    def select_best_value(self, grid: GridResults) -> Any:
        """Return the value of the tuned setting that has the best validation accuracy."""
        scores = self.compute_scores(grid)
        return max(scores, key=scores.__getitem__)

    def get_results(self, grid: GridResults) -> list[dict[str, Any]]:
        """Return the best candidate's results, one per seed."""
        return [grid[job] for job in self.candidates[self.select_best_value(grid)]]

    def get_accuracy_matrices(self, grid: GridResults) -> np.ndarray:
        """Return the test accuracies, indexed by seed, last trained task and evaluated task."""
        return np.array([result["accuracy_matrix"] for result in self.get_results(grid)])

    def compute_average_accuracy(self, grid: GridResults) -> np.ndarray:
        """Return each seed's final test accuracy, averaged over all tasks."""
        return self.get_accuracy_matrices(grid)[:, -1].mean(axis=1)

    def get_learning_curves(self, grid: GridResults) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return, for each task, the steps and a row of test accuracies per seed."""
        results = self.get_results(grid)
        steps, tasks, accuracies = np.array([result["curve"] for result in results]).transpose(2, 0, 1)
        task_masks = {name: tasks[0] == index for index, name in enumerate(results[0]["tasks"])}
        return {name: (steps[0, mask].astype(int), accuracies[:, mask]) for name, mask in task_masks.items()}


@dataclass(frozen=True)
class PaperRequest:
    """The options of a reproduction, from which its variants are created."""

    job_factory: TrainingJobFactory
    seeds: Sequence[int]
    quick: bool
    celeba: str | None = None

    def resolve_data_spec(self, spec: str) -> str:
        """Return the data set to use for `spec`. A quick run uses the small MNIST, which needs no download."""
        return spec.replace("mnist", "mnist-5k") if self.quick else spec

    def create_variant(
        self,
        name: str,
        tasks: Sequence[str],
        settings: Mapping[str, Any],
        tuned: str | None = None,
        values: Sequence[Any] = (None,),
    ) -> Variant:
        """Create a variant that trains on `tasks` with every seed, for each of the `values` of the setting `tuned`."""
        specs = [self.resolve_data_spec(task) for task in tasks]
        if self.quick:
            middle = len(values) // 2
            values = values[middle : middle + 2]
        candidates = {}
        for value in values:
            options = {**settings, tuned: value} if tuned else dict(settings)
            # The papers draw their curves on test samples.
            if options.get("curve_points") != 0:
                options["curve_split"] = "test"
            candidates[value] = [self.job_factory.create_job(specs, options | {"seed": seed}) for seed in self.seeds]
        return Variant(name, tuned, candidates)


Plot = Callable[[Sequence[Variant], GridResults], Figure]
Claims = Callable[[GridResults], list[Claim]]


def compare_variants(
    variants: Sequence[Variant], plot: Plot, claims: Claims, unplotted: Sequence[Variant] = ()
) -> StudyDesign:
    """Design the experiment that trains `variants`. Those in `unplotted` serve only its claims and have no curves."""
    all_variants = [*variants, *unplotted]
    tables = {"curves": _build_curve_rows, "tuning": _build_tuning_rows}
    details = list(tables) if any(variant.tuned for variant in variants) else ["curves"]

    def build_report(grid: GridResults) -> Study:
        detail_tables = {name: tables[name](variants, grid) for name in details}
        return Study(_build_final_rows(all_variants, grid), partial(plot, variants, grid), claims(grid), detail_tables)

    jobs = [job for variant in all_variants for by_seed in variant.candidates.values() for job in by_seed]
    return StudyDesign(jobs, build_report, details)


def _build_final_rows(variants: Sequence[Variant], grid: GridResults) -> Rows:
    """Return a row per variant, seed and task, with its test accuracy just after it was learnt and at the end."""
    return [
        {"arm": variant.name, "model": result["model"], "strategy": result["strategy"]}
        | ({variant.tuned: variant.select_best_value(grid)} if variant.tuned else {})
        | {"seed": result["seed"], "task": task}
        | {"when_learnt": round(matrix[index, index], 4), "test_accuracy": round(matrix[-1, index], 4)}
        for variant in variants
        for result, matrix in zip(variant.get_results(grid), variant.get_accuracy_matrices(grid), strict=True)
        for index, task in enumerate(result["tasks"])
    ]


def _build_curve_rows(variants: Sequence[Variant], grid: GridResults) -> Rows:
    """Return a row per variant, task and step, with the mean and standard deviation of accuracy over seeds."""
    return [
        {"arm": variant.name, "task": task, "step": int(step), "mean": round(by_seed.mean(), 4)}
        | {"spread": round(by_seed.std(ddof=1), 4) if len(by_seed) > 1 else None}
        for variant in variants
        for task, (steps, accuracies) in variant.get_learning_curves(grid).items()
        for step, by_seed in zip(steps, accuracies.T, strict=True)
    ]


def _build_tuning_rows(variants: Sequence[Variant], grid: GridResults) -> Rows:
    """Return a row per variant and candidate, with the validation accuracy that decided between them."""
    return [
        {"arm": variant.name, variant.tuned: value, "validation_accuracy": round(score, 4)}
        for variant in variants
        if variant.tuned
        for value, score in variant.compute_scores(grid).items()
    ]
