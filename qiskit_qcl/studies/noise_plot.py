"""The figure of a noise study."""

import math
from collections.abc import Mapping, Sequence
from itertools import product

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from qiskit_qcl.runs.plots import clip_limits, create_figure, escape_mathtext
from qiskit_qcl.studies.study import Rows

AXIS_LABELS = {
    "depolarizing": "depolarising probability per two-qubit gate",
    "damping": "damping probability per two-qubit gate",
    "thermal": "two-qubit gate time / T1",
    "readout": "readout error",
    "coherent": "coherent error per two-qubit gate (rad)",
    "scale": "factor on the device's noise",
    "shots": "shots",
    "loader-cnots": "the shallow loader's CNOTs",
}
CHANNELS = ("depolarizing", "damping", "thermal", "readout", "coherent")
"""The kinds whose levels are small numbers without a unit, and so can share an axis."""
# The range of each metric. Noise can invert a signal, and shot noise can raise its estimate above 1.
METRIC_RANGES = {"accuracy": (0, 1), "signal_retained": (None, None), "forgetting": (-1, 1), "asymmetry": (0, 1)}
_STYLES = ("o-", "s--", "^-.", "v:")
_FLOOR_STYLE = {"linestyle": (0, (1, 1)), "linewidth": 2.5, "alpha": 0.5}


def plot_noise_study(rows: Rows, *, overlay: bool = False, names: Mapping[str, str] | None = None) -> Figure:
    """Plot the rows of a noise study. `names` maps runs and kinds to their labels in the legend.

    Returns:
        A figure with a column of panels per metric and a row per kind. With `overlay`, all channels share one row.
    """
    kinds = list(dict.fromkeys(row["kind"] for row in rows))
    runs = list(dict.fromkeys(row["run"] for row in rows))
    overlaid_kinds = [kind for kind in kinds if overlay and kind in CHANNELS]
    groups = [*filter(None, [overlaid_kinds]), *([kind] for kind in kinds if kind not in overlaid_kinds)]
    metrics = [name for name in METRIC_RANGES if any(name in row for row in rows)] or ["accuracy"]
    figure, panels = create_figure(len(metrics), len(groups))
    legend: dict[str, Line2D] = {}
    for panel, (group, metric) in zip(panels, product(groups, metrics), strict=True):
        for (run_index, run), (kind_index, kind) in product(enumerate(runs), enumerate(group)):
            curve_rows = [row for row in rows if (row["run"], row["kind"]) == (run, kind) and metric in row]
            if group is overlaid_kinds:
                # On a shared axis, the colour identifies the channel and the line style identifies the run.
                label_parts = [kind, run] if len(runs) > 1 else [kind]
                colour = f"C{kind_index}"
            else:
                label_parts = [run]
                colour = f"C{(len(overlaid_kinds) + run_index) % 10}"
            line = _draw_curve(
                panel, curve_rows, metric, _STYLES[run_index % len(_STYLES)] if overlay else _STYLES[0], colour
            )
            legend[escape_mathtext(", ".join((names or {}).get(part, part) for part in label_parts))] = line
        _format_axes(panel, group, metric, sorted({row["level"] for row in rows if row["kind"] in group}))
    if any("asymmetry_floor" in row for row in rows):
        legend["shot-noise floor"] = Line2D([], [], color="grey", **_FLOOR_STYLE)  # type: ignore[arg-type]
    column_count = max(1, min(len(legend), int(44 * len(metrics) / (max(map(len, legend)) + 8))))
    figure.set_size_inches(3.6 * len(metrics), 0.22 * math.ceil(len(legend) / column_count) + 0.1 + 2.4 * len(groups))
    figure.legend(
        legend.values(), legend, loc="outside upper center", ncols=column_count, fontsize="small", frameon=False
    )
    return figure


def _draw_curve(panel: Axes, rows: Rows, metric: str, style: str, colour: str) -> Line2D:
    x, y, low, high = ([row[key] for row in rows] for key in ("level", metric, f"{metric}_low", f"{metric}_high"))
    panel.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    if floors := [(row["level"], row[f"{metric}_floor"]) for row in rows if f"{metric}_floor" in row]:
        panel.plot(*zip(*floors, strict=True), color=colour, **_FLOOR_STYLE)  # type: ignore[arg-type]
    return panel.plot(x, y, style, markersize=3, color=colour, clip_on=False)[0]


def _format_axes(panel: Axes, kinds: Sequence[str], metric: str, levels: Sequence[float]) -> None:
    if kinds != ["loader-cnots"]:
        panel.set_xscale("symlog", linthresh=min((abs(level) for level in levels if level), default=1), linscale=0.4)
    panel.set_xticks(levels, [f"{level:g}" for level in levels], rotation=45 * (len(levels) > 6))
    panel.minorticks_off()
    panel.set(xlabel=AXIS_LABELS[kinds[0]] if len(kinds) == 1 else "level of noise", ylabel=metric.replace("_", " "))
    bottom, top = panel.get_ylim()
    lower_bound, upper_bound = METRIC_RANGES[metric]
    # Rounding errors should not fill a panel.
    margin = 0.01 * (top - bottom < 0.02)
    bottom, top = bottom - margin, top + margin
    if lower_bound is None or upper_bound is None:
        lower_bound, upper_bound = min(0, panel.dataLim.y0), max(1, panel.dataLim.y1)
    panel.set_ylim(clip_limits((bottom, top), lower_bound, upper_bound))
