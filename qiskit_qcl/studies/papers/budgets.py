"""Accuracy against the QPU budget for each training method, on the continual-learning paper's three digit pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from qiskit_qcl.data.dataset import Dataset
from qiskit_qcl.errors import OverBudget
from qiskit_qcl.runs.evaluation import evaluate
from qiskit_qcl.runs.plots import create_figure, draw_band
from qiskit_qcl.runs.training import DEFAULT_TASKS, train_continual
from qiskit_qcl.studies.claims import HELD, NOT_HELD, Claim
from qiskit_qcl.studies.grid import GridJob, GridResults
from qiskit_qcl.studies.papers.design import PaperRequest, StudyDesign
from qiskit_qcl.studies.study import Rows, Study

# A step of the 8-qubit circuit takes 6 s with density matrices, so training approximates the noise. Scoring does not.
_SETTINGS = {"device": "fake_fez", "approximate_noise": True, "validation_size": 0}
_QUICK = {"device": "fake_manila", "image_size": 2, "layers": 2, "train_size": 16, "test_size": 10, "batch_size": 8}
_BUDGETS, _QUICK_BUDGETS = (60, 200, 600, 2000, 6000, 60_000), (60, 90)
# Tuned on validation data over three learning rates, and three depths for `hea`. The others use the default rate, 0.2.
_METHODS: dict[str, dict[str, Any]] = {
    "our method": {},
    "plain parameter shift": {"optimizer": "adam", "strategy": "ewc", "fisher": "empirical"},
    "SPSA": {"gradient": "spsa"},
    "our method, hea on 8 qubits": {"model": "hea", "image_size": 16, "layers": 5, "learning_rate": 0.4},
}
_PACKINGS: dict[str, dict[str, Any]] = {"packed": {}, "one copy": {"copies": 1}}
_SCORING_SHOTS = 4096
_TARGET_ACCURACY = 0.9

Curves = Mapping[tuple[str, str], Mapping[float, list[float]]]
"""By method and packing, and then by budget: each seed's accuracy."""


def build_budgets_design(request: PaperRequest) -> StudyDesign:
    """Design the experiment that runs every method at every budget, with all replicas and with a single one."""
    jobs: list[tuple[dict[str, Any], GridJob]] = []
    for seed, method, packing in product(request.seeds, _METHODS, _PACKINGS):
        for budget in _QUICK_BUDGETS if request.quick else _BUDGETS:
            settings = _SETTINGS | _METHODS[method] | _PACKINGS[packing] | (_QUICK if request.quick else {})
            job = request.job_factory.create_job(DEFAULT_TASKS, settings | {"max_qpu_seconds": budget, "seed": seed})
            point = {"method": method, "packing": packing, "budget": budget, "seed": seed}
            jobs.append((point, replace(job, function=run_budget_trial)))

    def build_report(grid: GridResults) -> Study:
        rows = [point | grid[job] for point, job in jobs]
        curves = _group_accuracies(rows)
        return Study(
            rows, partial(_plot_curves, curves), [_report_min_budget(*name, curve) for name, curve in curves.items()]
        )

    return StudyDesign([job for _, job in jobs], build_report, [])


# The names of this function and its parameters are part of stored cache keys.
def run_budget_trial(tasks: Sequence[Dataset], settings: dict[str, Any], circuit: None) -> dict[str, Any]:
    """Return the QPU seconds, steps and accuracy under the full noise model, all None if no step fits the budget."""
    try:
        run = train_continual(tasks, **settings)
    except OverBudget:
        return dict.fromkeys(["qpu_seconds", "steps", "test_accuracy"])
    accuracy = evaluate(run, shots=_SCORING_SHOTS)["test_accuracy"]
    qpu_seconds = round(run.results()["qpu_seconds"], 1)
    return {"qpu_seconds": qpu_seconds, "steps": run.settings.steps, "test_accuracy": round(accuracy, 4)}


def _group_accuracies(rows: Rows) -> Curves:
    curves: dict[tuple[str, str], dict[float, list[float]]] = {}
    for row in rows:
        curve = curves.setdefault((row["method"], row["packing"]), {})
        if row["test_accuracy"] is not None:
            curve.setdefault(row["budget"], []).append(row["test_accuracy"])
    return curves


def _report_min_budget(method: str, packing: str, curve: Mapping[float, list[float]]) -> Claim:
    claim = f"{method}, {packing}, reaches {_TARGET_ACCURACY}"
    means = {budget: np.mean(accuracies) for budget, accuracies in curve.items()}
    min_budget = min((budget for budget, mean in means.items() if mean >= _TARGET_ACCURACY), default=None)
    if min_budget is None:
        return Claim(claim, NOT_HELD, f"its best mean accuracy is {max(means.values(), default=0):.3f}")
    return Claim(claim, HELD, f"first at {min_budget:,} QPU seconds, with a mean accuracy of {means[min_budget]:.3f}")


def _plot_curves(curves: Curves) -> Figure:
    figure, panels = create_figure(len(_PACKINGS), sharey=True)
    figure.set_size_inches(9, 3.8)
    for panel, packing in zip(panels, _PACKINGS, strict=True):
        for index, method in enumerate(_METHODS):
            if curve := curves[method, packing]:
                draw_band(panel, list(curve), np.transpose(list(curve.values())), method, f"C{index}")
        panel.axhline(_TARGET_ACCURACY, color="grey", linestyle=":", linewidth=1)
        panel.set(title=packing, xscale="log", xlabel="budget in QPU seconds, simulated", ylim=(0.4, 1))
    panels[1].sharex(panels[0])
    panels[0].set_ylabel("average test accuracy")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure
