"""Learning curves. Figures are built without pyplot, so they touch no global state and need no display."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from qiskit_qcl.continual.sequence import Checkpoint
from qiskit_qcl.storage import write_atomically

_LOSS_POINTS, _LETTERS_PER_INCH = 300, 13


def escape_mathtext(text: str) -> str:
    """Escape a user's text, which Matplotlib would read as mathematics or hide for a leading underscore."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


class _ShownFigure(Figure):
    """A notebook shows a plain `Figure` only once pyplot is in use."""

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


def create_figure(columns: int, rows: int = 1, *, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    """Create a grid of panels in the package's style."""
    figure = _ShownFigure(figsize=(max(5.0, 4.0 * columns), 3.2 * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, sharey=sharey).flat)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, panels


def save_figure(figure: Figure, path: Path) -> None:
    """Save a figure without a date, so that equal figures give equal files."""
    with write_atomically(path) as scratch:
        figure.savefig(scratch, dpi=130, metadata={"CreationDate": None} if path.suffix == ".pdf" else None)


def draw_band(panel: Axes, x: Sequence[float] | np.ndarray, rows: np.ndarray, label: str, colour: str) -> None:
    """The mean of the rows of accuracies, one per seed, within one standard deviation."""
    mean = rows.mean(axis=0)
    panel.plot(x, mean, color=colour, label=escape_mathtext(label))
    if len(rows) > 1:
        spread = rows.std(axis=0, ddof=1)
        panel.fill_between(x, *np.clip([mean - spread, mean + spread], 0, 1), color=colour, alpha=0.2, linewidth=0)


def draw_accuracies(panel: Axes, tasks: Sequence[str], states: Sequence[Checkpoint], split: str) -> None:
    """Each task's accuracy against the step, for runs that differ only in their seed."""
    measured = any(not math.isnan(accuracy) for _, _, accuracy in states[0].curve)
    for index, task in enumerate(tasks):
        curves = [np.array(_get_curve_points(state, index, measured), dtype=float).reshape(-1, 2) for state in states]
        # Runs that stopped early have their points at other steps.
        steps = np.unique(np.concatenate(curves)[:, 0])
        rows = np.array([np.interp(steps, *curve.T) if len(curve) else steps * np.nan for curve in curves])
        draw_band(panel, steps, rows, task, f"C{index % 10}")
        panel.lines[-1].set(linestyle=("-", "--", ":")[index // 10 % 3], marker="" if measured else "o", clip_on=False)
    for end in states[0].task_ends[:-1]:
        panel.axvline(end, color="grey", linestyle=":", linewidth=1)
    panel.set(xlabel="step", ylabel=f"{split if measured else 'test'} accuracy", ylim=(0, 1))
    panel.set_xlim(0, max(1, *(len(state.losses) for state in states)))
    panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _get_curve_points(state: Checkpoint, task: int, measured: bool) -> list[tuple[int, float]]:
    """Without a curve, the test accuracy after each task."""
    if measured:
        return [(step, accuracy) for step, index, accuracy in state.curve if index == task]
    return [(end, row[task]) for end, row in zip(state.task_ends, state.accuracies, strict=True)]


def clip_limits(limits: tuple[float, float], least: float, most: float) -> tuple[float, float]:
    """Clip an axis's limits to the range of possible values."""
    return max(limits[0], least), min(limits[1], most)


def add_legend_below(figure: Figure, panel: Axes) -> None:
    """The panel's legend, outside of all panels, where it covers no curve. The figure grows to hold it."""
    handles, labels = panel.get_legend_handles_labels()
    width, height = figure.get_size_inches()
    columns = max(1, min(len(labels), int(_LETTERS_PER_INCH * width / (max(map(len, labels), default=0) + 8))))
    figure.set_size_inches(width, height + 0.22 * math.ceil(len(labels) / columns))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, fontsize="small", frameon=False)


def draw_learning_curves(tasks: Sequence[str], state: Checkpoint, split: str) -> Figure:
    """Draw the training loss beside the accuracies."""
    figure, (loss, accuracy) = create_figure(2)
    losses = np.array(state.losses)
    if len(losses):
        groups = np.array_split(np.arange(len(losses)), min(_LOSS_POINTS, len(losses)))
        loss.plot([group[-1] + 1 for group in groups], [losses[group].mean() for group in groups], linewidth=1)
    loss.set(xlabel="step", ylabel="training loss", xlim=(0, max(1, len(losses))))
    loss.set_ylim(bottom=losses.min(initial=0))
    loss.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    draw_accuracies(accuracy, tasks, [state], split)
    add_legend_below(figure, accuracy)
    return figure
