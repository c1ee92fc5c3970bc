"""Figure 6 of arXiv:2212.00264: the variance of a derivative over random angles, against the number of qubits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qiskit_qcl.circuits.families.equivariant import reqnn
from qiskit_qcl.circuits.families.generic import generic
from qiskit_qcl.data.sources import load
from qiskit_qcl.encoding.amplitudes import Encoder
from qiskit_qcl.engines.backends.base import Workload
from qiskit_qcl.engines.engine import make_engine
from qiskit_qcl.runs.plots import create_figure
from qiskit_qcl.simulators.closure.estimator import PauliClosure
from qiskit_qcl.simulators.closure.search import find_closure
from qiskit_qcl.simulators.primitives import Estimator
from qiskit_qcl.studies.claims import Claim, evaluate_claim
from qiskit_qcl.studies.grid import GridJob, GridResults
from qiskit_qcl.studies.papers.design import PaperRequest, StudyDesign
from qiskit_qcl.studies.study import Study

ZERO, IMAGES, RANDOM = INPUTS = ("the all-zero state", "images", "random states")
_MODELS = {"reqnn": reqnn, "generic": generic}
_SYMMETRIES = {"reqnn": "left-right", "generic": "none"}
# Which parameter of a layer is differentiated: the Rx on qubit 0, or the Ry in its Rz Ry Rz.
_INDEX_IN_LAYER = {"reqnn": 0, "generic": 1}
# With the all-zero state, they fill one tile of the state-vector engine.
_STATES_PER_KIND = 7
# At a fixed depth, the variance stops falling once the circuit is too shallow to spread over all its qubits.
_LAYERS_PER_QUBIT = 6
# From these sizes on, a seed draws fewer sets of angles.
_COSTLY_QUBITS = {"generic": 14, "reqnn": 48}

Curves = Mapping[tuple[str, str], tuple[np.ndarray, np.ndarray]]
"""By model and input: the qubit counts, and a row of variances per seed."""


# The names of this function and its parameters are part of stored cache keys.
def compute_gradient_variances(
    model: str, qubits: int, layers: int, draws: int, seeds: Sequence[int], images: np.ndarray | None
) -> dict[str, list[float]]:
    """Compute the variance of one derivative over `draws` random parameter vectors.

    The observable is class 0's. The parameter is the middle layer's Rx (`reqnn`) or Ry (`generic`) on qubit 0. If
    `images` is None, only the all-zero state is evaluated, through the Pauli closure.

    Returns:
        For each kind of input, one variance per seed.
    """
    ansatz = _MODELS[model](qubits, layers, classes=1)
    per_layer = ansatz.num_parameters // layers
    parameter = (layers // 2) * per_layer + _INDEX_IN_LAYER[model]
    estimator: Estimator
    if images is None:
        closure = find_closure(ansatz.lowered, ansatz.terms, 1, 4 * qubits**2)
        assert closure
        estimator = PauliClosure(closure, ansatz.lowered.angles)
        inputs, kinds = estimator.compute_zero_state_features(), np.array([ZERO])
    else:
        states = _build_input_states(model, qubits, images)
        estimator = make_engine(ansatz, precision="single").estimator(
            Workload(len(states), len(states), draws * len(seeds), True)
        )
        inputs, kinds = estimator.prepare(states), np.repeat(INPUTS, [1, len(images), len(images)])
    variances_by_kind: dict[str, list[float]] = {kind: [] for kind in kinds.tolist()}
    for seed in seeds:
        angles = np.random.default_rng([seed, qubits]).uniform(0, 2 * np.pi, (draws, ansatz.num_parameters))
        ones = np.ones((len(inputs), 1))
        derivatives = [
            estimator.evaluate(inputs, theta).sample_gradients(ones)[:, parameter].copy() for theta in angles
        ]
        by_state = np.var(derivatives, axis=0, ddof=1)
        for kind, values in variances_by_kind.items():
            values.append(float(by_state[kinds == kind].mean()))
    return variances_by_kind


def _build_input_states(model: str, qubits: int, images: np.ndarray) -> np.ndarray:
    """Stack the all-zero state, the encoded images, and as many Haar-random states."""
    side = 2 ** (qubits // 2)
    encoder = Encoder((side, side), _SYMMETRIES[model])
    random = np.random.default_rng(qubits).normal(size=(len(images), 2 ** (qubits + 1))).view(complex)
    return np.vstack([np.eye(1, 2**qubits), encoder(images), random / np.linalg.norm(random, axis=1, keepdims=True)])


def build_gradient_variance_design(request: PaperRequest) -> StudyDesign:
    """Design figure 6: both models on state vectors, and `reqnn` on more qubits through its small Pauli closure."""
    small_widths, large_widths = ((4, 6, 8), (10, 12)) if request.quick else (range(4, 17, 2), (24, 32, 48, 64, 100))
    widths = {"reqnn": [*small_widths, *large_widths], "generic": small_widths}
    images = load("mnist-5k", test_size=_STATES_PER_KIND).test.x

    def create_job(model: str, qubits: int) -> GridJob:
        draws = 20 if request.quick or qubits >= _COSTLY_QUBITS[model] else 100
        layers = _LAYERS_PER_QUBIT * qubits
        arguments = {"model": model, "qubits": qubits, "layers": layers, "draws": draws, "seeds": list(request.seeds)}
        return GridJob(
            compute_gradient_variances,
            arguments | {"images": images if qubits in small_widths else None},
            f"{model}, {qubits} qubits",
        )

    jobs = {model: {n: create_job(model, n) for n in widths[model]} for model in _MODELS}

    def build_report(grid: GridResults) -> Study:
        curves = {}
        for model in _MODELS:
            for kind in INPUTS:
                variances_by_width = {n: grid[job][kind] for n, job in jobs[model].items() if kind in grid[job]}
                curves[model, kind] = np.array(list(variances_by_width)), np.array(list(variances_by_width.values())).T
        rows = [
            {"model": model, "input": kind, "qubits": int(n), "layers": _LAYERS_PER_QUBIT * int(n), "seed": seed}
            | {"variance": float(f"{variance:.4g}")}
            for (model, kind), (sizes, table) in curves.items()
            for seed, row in zip(request.seeds, table, strict=True)
            for n, variance in zip(sizes, row, strict=True)
        ]
        fits = [
            {
                "model": model,
                "input": kind,
                "halvings_per_qubit": round(_fit_decay_rates(*curve, 0, small_widths[-1]).mean(), 3),
            }
            for (model, kind), curve in curves.items()
        ]
        plot = partial(_plot_variances, curves, small_widths[-1])
        return Study(rows, plot, list(_evaluate_claims(curves, small_widths[-1])), {"fits": fits})

    return StudyDesign([job for by_size in jobs.values() for job in by_size.values()], build_report, ["fits"])


def _fit_decay_rates(sizes: np.ndarray, rows: np.ndarray, min_qubits: float, max_qubits: float) -> np.ndarray:
    """Return each seed's b in a least-squares fit of 2^(a - b n), for n from `min_qubits` to `max_qubits`."""
    used = (min_qubits <= sizes) & (sizes <= max_qubits)
    return -np.polyfit(sizes[used], np.log2(rows[:, used]).T, 1)[0]


def _evaluate_claims(curves: Curves, max_shared_qubits: int) -> Iterator[Claim]:
    """Yield the verdicts. `max_shared_qubits` is the largest qubit count at which both models ran."""
    for kind in INPUTS:
        generic_rate = _fit_decay_rates(*curves["generic", kind], 0, max_shared_qubits)
        ratio = _fit_decay_rates(*curves["reqnn", kind], 0, max_shared_qubits) / generic_rate
        yield evaluate_claim(
            f"generic has a barren plateau on {kind}", "halvings per qubit", generic_rate, lower_bound=0.5
        )
        yield evaluate_claim(
            f"reqnn's variance falls far more slowly on {kind}", "ratio of rates", ratio, upper_bound=0.5
        )
    ratio = _fit_decay_rates(*curves["reqnn", ZERO], max_shared_qubits, math.inf) / _fit_decay_rates(
        *curves["reqnn", ZERO], 0, max_shared_qubits
    )
    claim = f"reqnn's variance keeps falling exponentially on {ZERO}"
    yield evaluate_claim(
        claim, f"its rate beyond {max_shared_qubits} qubits over its rate below", ratio, lower_bound=0.5
    )


def _plot_variances(curves: Curves, max_shared_qubits: int) -> Figure:
    figure, (*panels, wide_panel) = create_figure(2, 2)
    for panel, kind in zip(panels, INPUTS, strict=True):
        for colour, model in enumerate(_MODELS):
            sizes, rows = curves[model, kind]
            label = f"{model}: $2^{{{-_fit_decay_rates(sizes, rows, 0, max_shared_qubits).mean():.2f}n}}$"
            _draw_curve(
                panel, sizes[sizes <= max_shared_qubits], rows[:, sizes <= max_shared_qubits], label, f"C{colour}"
            )
        panel.set(title=kind, ylim=(min(rows.min() for _, rows in curves.values()) / 2, 0.2))
    sizes, rows = curves["reqnn", ZERO]
    power = np.polyfit(np.log(sizes), np.log(rows.mean(axis=0)), 1)[0]
    _draw_curve(wide_panel, sizes, rows, f"reqnn: $n^{{{power:.2f}}}$", "C0")
    wide_panel.set(title=f"{ZERO}, to {sizes[-1]} qubits", xscale="log", ylim=panels[0].get_ylim())
    wide_panel.set_xticks(sizes[::-2], sizes[::-2])
    wide_panel.set_xticks([], minor=True)
    return figure


def _draw_curve(panel: Axes, sizes: np.ndarray, rows: np.ndarray, label: str, colour: str) -> None:
    """Draw the mean and the range over seeds, since a standard deviation could extend below a logarithmic axis."""
    panel.plot(sizes, rows.mean(axis=0), "o-", markersize=3, color=colour, label=label)
    panel.fill_between(sizes, rows.min(axis=0), rows.max(axis=0), color=colour, alpha=0.2, linewidth=0)
    panel.set(xlabel=f"qubits $n$, at ${_LAYERS_PER_QUBIT}n$ layers", ylabel="gradient variance", yscale="log")
    panel.legend(loc="lower left", fontsize="small", frameon=False)
