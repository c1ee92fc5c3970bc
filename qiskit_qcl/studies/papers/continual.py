"""The experiments of Jiang, Lu and Deng, arXiv:2108.02786. docs/papers.md says where each setting comes from."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qiskit_qcl.data.images import resample_images
from qiskit_qcl.runs.plots import create_figure, draw_band
from qiskit_qcl.studies.claims import Claim, evaluate_claim
from qiskit_qcl.studies.grid import GridResults
from qiskit_qcl.studies.papers.design import PaperRequest, StudyDesign, Variant, compare_variants

_SETTINGS = {
    "symmetry": "none", "image_size": 16, "pixel_order": "rows", "readout": "fixed", "link": "logistic",
    "start_spread": 1, "steps": 500, "batch_size": 32, "optimizer": "adam", "schedule": "cosine", "heads": "shared",
    "fisher": "empirical", "fisher_samples": 1000, "damping": 0, "train_size": 1000, "validation_size": 400,
    "precision": "double", "curve_points": 10,
}  # fmt: skip
_QUICK = {"steps": 40, "train_size": 100, "validation_size": 50, "test_size": 50, "curve_points": 4}
_MODELS: dict[str, dict[str, Any]] = {
    "hea": {"layers": 10, "topology": "ring", "logit_scale": 20, "learning_rate": 0.02},
    "qcnn": {"layers": 4, "topology": "ring", "logit_scale": 20, "learning_rate": 0.02},
    "mlp": {"logit_scale": 1, "learning_rate": 0.003},
}
_SIMILAR = ("mnist:0,9", "permuted-mnist:0,9")
_DISSIMILAR = ("tof", "mnist:0,9", "spt")
_DIGITS = ("mnist:2,8", "mnist:1,4", "mnist:0,9")
# The paper quantifies only one claim. These are our thresholds for "good", "the same level" and "forgets".
_GOOD_ACCURACY = 0.9
_NEGLIGIBLE_DIFFERENCE = 0.02
_FORGETTING_THRESHOLD = 0.05


def _combine_lambdas(*per_task: Sequence[float]) -> list[str]:
    """List every combination of one strength per earlier task, as `--lambda` takes them."""
    return [",".join(map(str, values)) for values in product(*per_task)]


_DEFAULT_LAMBDAS = _combine_lambdas((10, 30, 100, 300, 1000))
_STRONG_LAMBDAS = _combine_lambdas((300, 1000, 3000, 10000, 30000))


def _create_variant(
    request: PaperRequest,
    name: str,
    tasks: Sequence[str],
    lambdas: Sequence[str] = (),
    model: str = "hea",
    **overrides: str,
) -> Variant:
    settings = _SETTINGS | _MODELS[model] | {"model": model} | (_QUICK if request.quick else {})
    if not lambdas:
        return request.create_variant(name, tasks, settings | {"strategy": "none"})
    return request.create_variant(name, tasks, settings | {"strategy": "ewc"} | overrides, "lambda", lambdas)


def _plot_curves(variants: Sequence[Variant], grid: GridResults) -> Figure:
    figure, panels = create_figure(len(variants), sharey=True)
    for panel, variant in zip(panels, variants, strict=True):
        _draw_variant(panel, variant, grid)
        panel.legend(loc="lower right", fontsize="small", frameon=False)
    return figure


def _draw_variant(panel: Axes, variant: Variant, grid: GridResults) -> None:
    curves = variant.get_learning_curves(grid)
    for index, (task, (steps, rows)) in enumerate(curves.items()):
        draw_band(panel, steps, rows, task, f"C{index}")
        if index:
            panel.axvline(steps[-1] * index / len(curves), color="grey", linestyle=":", linewidth=1)
    strength = rf", $\lambda$ = {variant.select_best_value(grid).replace(',', ', ')}" if variant.tuned else ""
    panel.set(title=variant.name + strength, xlabel="step", ylabel="test accuracy", ylim=(0, 1.02))


def _evaluate_ewc_claims(ewc: Variant, baseline: Variant, task_description: str, grid: GridResults) -> list[Claim]:
    final_accuracies = ewc.get_accuracy_matrices(grid)[:, -1]
    worst_task = final_accuracies.mean(axis=0).argmin()
    gain = ewc.compute_average_accuracy(grid) - baseline.compute_average_accuracy(grid)
    return [
        evaluate_claim(
            f"EWC keeps {task_description}",
            "accuracy on the worst task",
            final_accuracies[:, worst_task],
            lower_bound=_GOOD_ACCURACY,
        ),
        evaluate_claim("EWC ends ahead of training without it", "gain in average accuracy", gain, lower_bound=0),
    ]


def _evaluate_equality_claim(first: Variant, second: Variant, grid: GridResults, claim: str) -> Claim:
    return evaluate_claim(
        claim,
        "difference in average accuracy",
        first.compute_average_accuracy(grid) - second.compute_average_accuracy(grid),
        -_NEGLIGIBLE_DIFFERENCE,
        _NEGLIGIBLE_DIFFERENCE,
    )


def _build_ewc_design(
    tasks: Sequence[str], lambdas: Sequence[str], model: str, task_description: str, request: PaperRequest
) -> StudyDesign:
    baseline = _create_variant(request, "no penalty", tasks, model=model)
    ewc = _create_variant(request, "EWC", tasks, lambdas, model)
    return compare_variants(
        [baseline, ewc], _plot_curves, partial(_evaluate_ewc_claims, ewc, baseline, task_description)
    )


def build_forgetting_design(request: PaperRequest) -> StudyDesign:
    """Design the experiment that trains on MNIST and then on permuted MNIST, without a penalty."""
    variant = _create_variant(request, "no penalty", _SIMILAR)

    def evaluate_claims(grid: GridResults) -> list[Claim]:
        first = variant.get_accuracy_matrices(grid)[:, :, 0]
        claim = "Learning permuted MNIST makes the circuit forget MNIST"
        return [evaluate_claim(claim, "accuracy lost", first[:, 0] - first[:, 1], lower_bound=_FORGETTING_THRESHOLD)]

    return compare_variants([variant], _plot_curves, evaluate_claims)


def build_single_task_design(request: PaperRequest) -> StudyDesign:
    """Design figure S2: each task alone."""
    variants = [_create_variant(request, request.resolve_data_spec(task), [task]) for task in (*_SIMILAR, "tof", "spt")]

    def evaluate_claims(grid: GridResults) -> list[Claim]:
        return [
            evaluate_claim(
                f"The circuit learns {variant.name} alone",
                "accuracy",
                variant.compute_average_accuracy(grid),
                _GOOD_ACCURACY,
            )
            for variant in variants
        ]

    return compare_variants(variants, _plot_samples_and_curves, evaluate_claims)


def _plot_samples_and_curves(variants: Sequence[Variant], grid: GridResults) -> Figure:
    figure, panels = create_figure(len(variants), 2)
    figure.set_size_inches(12, 5.4)
    for top, bottom, variant in zip(panels, panels[len(variants) :], variants, strict=False):
        first_job = variant.candidates[None][0]
        data = first_job.arguments["tasks"][0].fetch()
        sample = data.train.x[:1]
        if sample.ndim == 2:
            top.bar(np.arange(sample.size), sample[0].real, width=1.5)
            top.set(xlabel="basis state", ylabel="amplitude")
        else:
            top.imshow(resample_images(sample, (16, 16))[0], cmap="gray_r")
            top.set_axis_off()
        top.set_title(f"a sample of class {data.labels[data.train.y[0]]}")
        _draw_variant(bottom, variant, grid)
    return figure


def build_full_fisher_design(request: PaperRequest) -> StudyDesign:
    """Design figure S3: EWC with the Fisher matrix's diagonal, and with all of it."""
    diagonal = _create_variant(request, "diagonal Fisher", _SIMILAR, _DEFAULT_LAMBDAS)
    full = _create_variant(request, "full Fisher", _SIMILAR, _STRONG_LAMBDAS, strategy="ewc-full")
    claim = "The diagonal does as well as the full Fisher matrix"
    return compare_variants(
        [diagonal, full], _plot_curves, lambda grid: [_evaluate_equality_claim(diagonal, full, grid, claim)]
    )


def build_classical_design(request: PaperRequest) -> StudyDesign:
    """Design figure S4: a classical network under the same EWC."""
    baseline = _create_variant(request, "MLP, no penalty", _SIMILAR, model="mlp")
    ewc = _create_variant(request, "MLP, EWC", _SIMILAR, _STRONG_LAMBDAS, model="mlp")
    quantum = _create_variant(request, "circuit, EWC", _SIMILAR, _DEFAULT_LAMBDAS)

    def evaluate_claims(grid: GridResults) -> list[Claim]:
        equal = _evaluate_equality_claim(quantum, ewc, grid, "The circuit does as well as the classical network")
        return [*_evaluate_ewc_claims(ewc, baseline, "both tasks in the classical network", grid), equal]

    return compare_variants([baseline, ewc, quantum], _plot_curves, evaluate_claims)


def build_digit_pairs_design(request: PaperRequest) -> StudyDesign:
    """Design figure S5: three pairs of digits in a row, with and without EWC."""
    baseline = _create_variant(request, "no penalty", _DIGITS)
    ewc = _create_variant(request, "EWC", _DIGITS, _combine_lambdas((10, 30, 100), (10, 30, 100)))
    single_task_variants = [_create_variant(request, "alone", [task]) for task in _DIGITS]

    def evaluate_claims(grid: GridResults) -> list[Claim]:
        accuracy_drop = np.mean(
            [variant.compute_average_accuracy(grid) for variant in single_task_variants], axis=0
        ) - ewc.compute_average_accuracy(grid)
        return [
            evaluate_claim(
                "Digits 2 and 8 are learnt to above 90%",
                "accuracy",
                ewc.get_accuracy_matrices(grid)[:, 0, 0],
                lower_bound=0.9,
            ),
            *_evaluate_ewc_claims(ewc, baseline, "all three pairs", grid),
            evaluate_claim(
                "Each task ends slightly below its accuracy alone", "mean loss", accuracy_drop, 0, _FORGETTING_THRESHOLD
            ),
        ]

    return compare_variants([baseline, ewc], _plot_curves, evaluate_claims, unplotted=single_task_variants)


EXPERIMENTS: dict[str, Callable[[PaperRequest], StudyDesign]] = {
    "forgetting": build_forgetting_design,
    "ewc-similar": partial(_build_ewc_design, _SIMILAR, _DEFAULT_LAMBDAS, "hea", "MNIST and permuted MNIST"),
    "ewc-dissimilar": partial(
        _build_ewc_design,
        _DISSIMILAR,
        _combine_lambdas((10, 30, 100, 300), (3, 10, 30)),
        "hea",
        "TOF, MNIST and SPT",
    ),
    "figure-s2": build_single_task_design,
    "figure-s3": build_full_fisher_design,
    "figure-s4": build_classical_design,
    "figure-s5": build_digit_pairs_design,
    "ewc-qcnn": partial(_build_ewc_design, _SIMILAR, _DEFAULT_LAMBDAS, "qcnn", "MNIST and permuted MNIST in a QCNN"),
}
