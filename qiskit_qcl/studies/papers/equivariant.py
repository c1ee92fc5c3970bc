"""Figures 4 and 5 of West, Sevior and Usman, arXiv:2212.00264. docs/papers.md says where each setting comes from."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from qiskit_qcl.runs.plots import clip_limits, create_figure, draw_band, escape_mathtext
from qiskit_qcl.studies.claims import Claim, evaluate_claim
from qiskit_qcl.studies.grid import GridResults
from qiskit_qcl.studies.papers.design import PaperRequest, StudyDesign, Variant, compare_variants
from qiskit_qcl.studies.papers.gradient_variance import build_gradient_variance_design

_SETTINGS = {
    "layers": 50, "topology": "ring", "grey": False, "pixel_order": "rows", "readout": "fixed", "link": "logistic",
    "start_spread": 1, "steps": 1562, "batch_size": 32, "precision": "single", "strategy": "none",
    "train_size": 20000, "validation_size": 1000, "curve_points": 20,
}  # fmt: skip
_QUICK = {"layers": 3, "steps": 20, "train_size": 200, "validation_size": 50, "test_size": 50, "curve_points": 5}
_ADAM: dict[str, dict[str, Any]] = {
    "authors' settings": {"optimizer": "adam", "logit_scale": 5, "learning_rate": 1e-3, "schedule": "constant"},
    "tuned": {"optimizer": "adam", "schedule": "cosine"},
}
# Each model's best logit scale and learning rate on one validation grid: see tests/benchmarks/tuning.py.
_GREY_TUNED = {"reqnn": (30, 0.01), "hybrid": (30, 0.03), "generic": (30, 0.03)}
_COLOUR_TUNED = {"reqnn": (30, 0.01), "hybrid": (30, 0.03), "generic": (100, 0.03)}
_SYMMETRIES = {"reqnn": "left-right", "hybrid": "none", "generic": "none"}
_NESTEROV = {"Nesterov": {"optimizer": "nesterov", "logit_scale": 5, "schedule": "constant"}}
_NESTEROV_RATES = (0.001, 0.003, 0.01, 0.03)
_COLOURS = {"reqnn": "C0", "generic": "C1", "hybrid": "C2"}
# Our readings of a negligible difference in accuracy, and of the initial stage as a fraction of the steps.
_NEGLIGIBLE_DIFFERENCE = 0.02
_EARLY_FRACTION = 0.2
# By baseline, the data sets where the paper's reqnn learns faster but to equal accuracy. Elsewhere it is more accurate.
_EQUAL_ACCURACY_DATASETS = {"generic": ("mnist", "mnist-5k"), "hybrid": ()}

Panels = Mapping[tuple[str, str], Mapping[str, Variant]]
"""By recipe and data set, each model's variant."""


def _build_comparison_design(
    baseline: str, recipes: Mapping[str, dict[str, Any]], request: PaperRequest, *, colour: bool
) -> StudyDesign:
    """Design a comparison of `reqnn` with `baseline`. Both get the same settings, or the same search for them."""
    sizes = {"mnist": 28}
    if colour and not request.quick:
        sizes["cifar10"] = 32
    if colour and request.celeba:
        sizes[f"celeba:{request.celeba}"] = 32

    def create_variant(recipe: str, data: str, model: str) -> Variant:
        model_options = {"model": model, "symmetry": _SYMMETRIES[model], "image_size": sizes[data]}
        settings = _SETTINGS | recipes[recipe] | model_options | (_QUICK if request.quick else {})
        if recipe == "tuned":
            tuned = _GREY_TUNED if data == "mnist" else _COLOUR_TUNED
            settings["logit_scale"], settings["learning_rate"] = tuned[model]
        if "learning_rate" in settings:
            return request.create_variant(f"{model}, {recipe}", [data], settings)
        return request.create_variant(f"{model}, {recipe}", [data], settings, "learning_rate", _NESTEROV_RATES)

    panels = {
        (recipe, request.resolve_data_spec(data)): {
            model: create_variant(recipe, data, model) for model in ("reqnn", baseline)
        }
        for recipe in recipes
        for data in sizes
    }
    variants = [variant for models in panels.values() for variant in models.values()]
    return compare_variants(
        variants,
        lambda variants, grid: _plot_panels(panels, len(sizes), grid),
        partial(_evaluate_claims, panels, baseline),
    )


def _evaluate_claims(panels: Panels, baseline: str, grid: GridResults) -> list[Claim]:
    claims = []
    for (recipe, data), variants in panels.items():
        context = f"on {data} ({recipe})"
        lead = variants["reqnn"].compute_average_accuracy(grid) - variants[baseline].compute_average_accuracy(grid)
        if data in _EQUAL_ACCURACY_DATASETS[baseline]:
            early_lead = _compute_early_accuracy(variants["reqnn"], data, grid) - _compute_early_accuracy(
                variants[baseline], data, grid
            )
            claims.append(
                evaluate_claim(
                    f"reqnn ends level with {baseline} {context}",
                    "its lead",
                    lead,
                    -_NEGLIGIBLE_DIFFERENCE,
                    _NEGLIGIBLE_DIFFERENCE,
                )
            )
            claims.append(
                evaluate_claim(
                    f"reqnn learns sooner {context}", "its lead in the first fifth", early_lead, lower_bound=0
                )
            )
        else:
            claims.append(evaluate_claim(f"reqnn ends ahead of {baseline} {context}", "its lead", lead, lower_bound=0))
    return claims


def _compute_early_accuracy(variant: Variant, data: str, grid: GridResults) -> np.ndarray:
    """Return each seed's mean over the learning curve's initial stage, without the untrained model."""
    steps, accuracies = variant.get_learning_curves(grid)[data]
    return accuracies[:, (steps > 0) & (steps <= _EARLY_FRACTION * steps[-1] + 1)].mean(axis=1)


def _plot_panels(panels: Panels, column_count: int, grid: GridResults) -> Figure:
    figure, axes = create_figure(column_count, len(panels) // column_count)
    for panel, ((recipe, data), models) in zip(axes, panels.items(), strict=True):
        for model, variant in models.items():
            rate = f", rate {variant.select_best_value(grid)}" if variant.tuned else ""
            label = f"{model}{rate}: ends at {variant.compute_average_accuracy(grid).mean():.3f}"
            draw_band(panel, *variant.get_learning_curves(grid)[data], label, _COLOURS[model])
        panel.set(title=escape_mathtext(f"{data}, {recipe}"), xlabel="step", ylabel="test accuracy")
        panel.set_ylim(clip_limits(panel.get_ylim(), 0, 1))
        panel.legend(loc="lower right", fontsize="small", frameon=False)
    return figure


EXPERIMENTS: dict[str, Callable[[PaperRequest], StudyDesign]] = {
    "figure-4": partial(_build_comparison_design, "generic", _ADAM, colour=True),
    "figure-5": partial(_build_comparison_design, "hybrid", _ADAM, colour=True),
    "figure-6": build_gradient_variance_design,
    "nesterov": partial(_build_comparison_design, "generic", _NESTEROV, colour=False),
}
