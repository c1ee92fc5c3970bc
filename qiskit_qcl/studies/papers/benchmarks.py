"""The field's benchmarks, Split MNIST and permuted MNIST, beside the figures of Hsu et al. (arXiv:1810.12488)."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from qiskit_qcl.registry import STRATEGIES
from qiskit_qcl.runs.plots import create_figure
from qiskit_qcl.studies.claims import Claim, evaluate_claim
from qiskit_qcl.studies.grid import GridResults
from qiskit_qcl.studies.papers.design import PaperRequest, StudyDesign, Variant
from qiskit_qcl.studies.study import Rows, Study

_SCENARIOS = _TASK, _DOMAIN, _CLASS = "task-incremental", "domain-incremental", "class-incremental"
_PAIRS = [f"mnist:{digit},{digit + 1}" for digit in range(0, 10, 2)]
# By our closest strategy: the published method, and its accuracy in each scenario.
_PUBLISHED = {
    "none": ("None", 0.935, 0.552, 0.197),
    "ewc": ("EWC", 0.977, 0.589, 0.198),
    "si": ("SI", 0.986, 0.648, 0.197),
    "lwf": ("LwF", 0.996, 0.710, 0.242),
    "sketch": ("generative replay", 0.995, 0.957, 0.912),
    "replay": ("best rehearsal", 0.996, 0.971, 0.956),
    "gem": ("GEM", 0.984, 0.962, 0.922),
    "joint": ("offline", 0.995, 0.986, 0.975),
}

# The settings from here on were chosen on validation data, with other seeds.
_SHARED = {"precision": "single", "curve_points": 0, "validation_size": 200}
_SMALL_IMAGES = _SHARED | {"image_size": 8, "crop": True, "batch_size": 96, "steps": 80}
_WIDE = {"circuits": 16, "layers": 4, "readout": "linear", "logit_scale": 8}
# Only these gain from longer training.
_LONGER = {"sketch": {"steps": 280}, "joint": {"steps": 200}}
# About as many parameters as the wide model has in that scenario.
_EQUAL_UNITS = {_TASK: 42, _DOMAIN: 24, _CLASS: 61}

# Their network and their training: four epochs are 375 steps.
_PUBLISHED_NETWORK = _SHARED | {
    "model": "mlp", "hidden": "400,400", "image_size": 28, "steps": 375, "batch_size": 128, "learning_rate": 0.001,
    "schedule": "constant",
}  # fmt: skip
# By scenario, from the scripts that they publish.
_PUBLISHED_STRENGTHS = {"ewc": ("lambda", (100, 100, 600)), "si": ("strength", (300, 3000, 600))}
_ALLOWED_GAPS = {"none": 0.03, "ewc": 0.03, "si": 0.06, "lwf": 0.06, "joint": 0.03}

_PERMUTED = _SHARED | {"image_size": 8, "train_size": 20_000, "test_size": 2000, "batch_size": 128, "steps": 120}
_PERMUTED_WIDE = {"circuits": 48, "layers": 4, "readout": "linear", "logit_scale": 10}
_PERMUTED_UNITS = 185

_QUICK = {"steps": 4, "train_size": 100, "validation_size": 20, "test_size": 20, "image_size": 4, "batch_size": 16}
_QUICK_SIZES = {"circuits": 2, "layers": 1, "hidden": "8"}
_CIRCUITS, _EQUAL_NETWORK, _NETWORK = "wide hea", "mlp of equal size", "mlp 400-400"

Variants = Mapping[tuple[str, str, str], Variant]
"""By model, strategy and scenario."""


def build_split_mnist_design(request: PaperRequest) -> StudyDesign:
    """Design a run of every strategy on a wide model, and `sketch` on a classical network of its size."""
    table: dict[tuple[str, str, str], dict[str, Any]] = {}
    for scenario in _SCENARIOS:
        for strategy in STRATEGIES:
            table[_CIRCUITS, strategy, scenario] = _SMALL_IMAGES | _WIDE | _LONGER.get(strategy, {})
        table[_EQUAL_NETWORK, "sketch", scenario] = _SMALL_IMAGES | _build_mlp_settings(_EQUAL_UNITS[scenario])
    variants = _create_variants(request, _PAIRS, table)

    def evaluate_claims(grid: GridResults) -> list[Claim]:
        lead = "lead in average accuracy"
        return [
            evaluate_claim(
                f"sketch is ahead of published generative replay, {name}",
                lead,
                _compute_lead_over_published(variants, key, grid),
                lower_bound=0,
            )
            for name in (_DOMAIN, _CLASS)
            for key in [(_CIRCUITS, "sketch", name)]
        ]

    return _create_design(variants, evaluate_claims, include_published=True)


def build_classical_split_mnist_design(request: PaperRequest) -> StudyDesign:
    """Design a run of our strategies on the published network, as a check of our code against theirs."""
    table = {
        (_NETWORK, strategy, scenario): _PUBLISHED_NETWORK for scenario in _SCENARIOS for strategy in _ALLOWED_GAPS
    }
    for strategy, (setting, values) in _PUBLISHED_STRENGTHS.items():
        for scenario, value in zip(_SCENARIOS, values, strict=True):
            table[_NETWORK, strategy, scenario] = _PUBLISHED_NETWORK | {setting: value}
    variants = _create_variants(request, _PAIRS, table)

    def evaluate_claims(grid: GridResults) -> list[Claim]:
        return [
            evaluate_claim(
                f"{key[1]} is as published, {key[2]}",
                "difference",
                _compute_lead_over_published(variants, key, grid),
                -gap,
                gap,
            )
            for key in variants
            for gap in [_ALLOWED_GAPS[key[1]]]
        ]

    return _create_design(variants, evaluate_claims, include_published=True)


def build_permuted_mnist_design(request: PaperRequest) -> StudyDesign:
    """Design a run on all ten digits under ten permutations in turn, with one readout."""
    table = {(_CIRCUITS, strategy, _DOMAIN): _PERMUTED | _PERMUTED_WIDE for strategy in ("none", "ewc", "sketch")}
    table[_EQUAL_NETWORK, "sketch", _DOMAIN] = _PERMUTED | _build_mlp_settings(_PERMUTED_UNITS)
    variants = _create_variants(request, [f"permuted-mnist@{number}" for number in range(1, 11)], table)

    def evaluate_claims(grid: GridResults) -> list[Claim]:
        accuracy = variants[_CIRCUITS, "sketch", _DOMAIN].compute_average_accuracy(grid)
        return [evaluate_claim("sketch keeps ten permutations", "average accuracy", accuracy, lower_bound=0.89)]

    return _create_design(variants, evaluate_claims, include_published=False)


def _build_mlp_settings(units: int) -> dict[str, Any]:
    return {"model": "mlp", "hidden": units, "steps": 1000, "learning_rate": 0.01}


def _create_variants(
    request: PaperRequest, tasks: Sequence[str], table: Mapping[tuple[str, str, str], dict[str, Any]]
) -> Variants:
    variants = {}
    for key, settings in table.items():
        if request.quick:
            settings = settings | _QUICK | {name: _QUICK_SIZES[name] for name in _QUICK_SIZES.keys() & settings.keys()}
        variants[key] = request.create_variant(", ".join(key), tasks, settings | {"strategy": key[1], "heads": key[2]})
    return variants


def _get_published_result(strategy: str, scenario: str) -> tuple[str | None, float | None]:
    if strategy not in _PUBLISHED:
        return None, None
    name, *accuracies = _PUBLISHED[strategy]
    return name, accuracies[_SCENARIOS.index(scenario)]


def _compute_lead_over_published(variants: Variants, key: tuple[str, str, str], grid: GridResults) -> np.ndarray:
    return variants[key].compute_average_accuracy(grid) - (_get_published_result(*key[1:])[1] or math.nan)


def _create_design(variants: Variants, evaluate_claims: Any, *, include_published: bool) -> StudyDesign:
    def build_report(grid: GridResults) -> Study:
        metrics = ("seed", "average_accuracy", "backward_transfer", "forward_transfer", "bytes_stored")
        rows, table = [], []
        for (model, strategy, scenario), variant in variants.items():
            key_columns = {"scenario": scenario, "model": model, "strategy": strategy}
            results = variant.get_results(grid)
            rows += [key_columns | {name: round(result[name], 4) for name in metrics} for result in results]
            published = dict(
                zip(("published_method", "published"), _get_published_result(strategy, scenario), strict=True)
            )
            table.append(key_columns | _summarize_results(results) | (published if include_published else {}))
        return Study(rows, partial(_plot_table, table), evaluate_claims(grid), {"table": table})

    return StudyDesign(
        [job for variant in variants.values() for job in variant.candidates[None]], build_report, ["table"]
    )


def _summarize_results(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    accuracies = [result["average_accuracy"] for result in results]
    return {
        "parameters": results[0]["parameters"] + results[0]["classical_parameters"],
        "bytes_stored": results[0]["bytes_stored"],
        "accuracy": round(float(np.mean(accuracies)), 4),
        "spread": round(float(np.std(accuracies, ddof=1)), 4) if len(accuracies) > 1 else None,
    }


def _plot_table(table: Rows) -> Figure:
    scenarios = list(dict.fromkeys(row["scenario"] for row in table))
    figure, panels = create_figure(len(scenarios), sharey=True)
    for panel, scenario in zip(panels, scenarios, strict=True):
        rows = [row for row in table if row["scenario"] == scenario]
        names = [f"{row['strategy']}, {row['model']}" for row in rows]
        standard_deviations = [row["spread"] or 0 for row in rows]
        panel.barh(
            names, [row["accuracy"] for row in rows], xerr=standard_deviations, color="C0", alpha=0.7, label="ours"
        )
        if "published" in rows[0]:
            panel.plot([row["published"] or math.nan for row in rows], names, "D", color="C1", label="published")
        panel.set(title=scenario, xlabel="average test accuracy", xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5))
    figure.set_size_inches(2.5 + 3 * len(scenarios), 1.6 + 0.25 * len(table) / len(scenarios))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


EXPERIMENTS = {
    "split-mnist": build_split_mnist_design,
    "split-mnist-classical": build_classical_split_mnist_design,
    "permuted-mnist": build_permuted_mnist_design,
}
