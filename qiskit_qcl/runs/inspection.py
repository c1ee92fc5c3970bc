"""Looking inside a model: where its Fisher information lies, and what it sees of a sample."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.circuits.lowering import Rotation, lower_circuit
from qiskit_qcl.runs.plots import create_figure, escape_mathtext

_DECADES = 4


def map_to_circuit_layout(ansatz: Ansatz, by_weight: np.ndarray) -> np.ndarray:
    """(qubits, positions): each trained rotation's weights' sum, where a drawing has the rotation. NaN elsewhere."""
    value = dict(zip(ansatz.weights, by_weight, strict=True))
    free, cells = [0] * ansatz.num_qubits, []
    for step in lower_circuit(ansatz.circuit).steps:
        used = value.keys() & set(getattr(step.angle, "parameters", ())) if isinstance(step, Rotation) else set()
        position = max(free[qubit] for qubit in step.qubits)
        for qubit in step.qubits:
            # Other gates take no room, but what follows them on their qubits lines up.
            free[qubit] = position + bool(used)
            if used:
                cells.append((qubit, position, sum(value[weight] for weight in used)))
    grid = np.full((ansatz.num_qubits, max(1, *free)), np.nan)
    for qubit, position, total in cells:
        grid[qubit, position] = total
    return grid


def draw_fisher_figure(ansatz: Ansatz, circuits: int, tasks: Sequence[str], by_task: np.ndarray) -> Figure:
    """A panel for each task, with a wide model's circuits below each other."""
    columns, qubits = 1 if len(tasks) < 4 else 2, ansatz.num_qubits
    figure, panels = create_figure(columns, math.ceil(len(tasks) / columns))
    figure.set_size_inches(4 + 3.5 * columns, 0.5 + len(panels) / columns * min(6, 1.2 + 0.1 * circuits * qubits))
    largest = max(float(np.nanmax(by_task, initial=0)), 1e-300)
    norm = LogNorm(largest / 10**_DECADES, largest)
    for panel, task, row in zip(panels, tasks, by_task, strict=False):
        grid = np.vstack([map_to_circuit_layout(ansatz, own) for own in row.reshape(circuits, -1)])
        image = panel.imshow(np.maximum(grid, norm.vmin or 0), norm=norm, aspect="auto", interpolation="nearest")
        panel.set(title=escape_mathtext(task), xlabel="position among the trained rotations", ylabel="qubit")
        panel.grid(False)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
        if circuits > 1:
            panel.set(ylabel="circuit", yticks=qubits * (np.arange(circuits) + 0.5) - 0.5, yticklabels=range(circuits))
    for panel in panels[len(tasks) :]:
        panel.set_visible(False)
    figure.colorbar(image, ax=panels, label="Fisher information", extend="min")
    return figure


def draw_sample_figure(views: Mapping[str, np.ndarray]) -> Figure:
    """Images, or rows of numbers, side by side under their titles."""
    figure, panels = create_figure(len(views))
    figure.set_size_inches(3.2 * len(views), 3.2)
    for panel, (title, view) in zip(panels, views.items(), strict=True):
        values = np.abs(view) if np.iscomplexobj(view) else view.astype(float)
        if values.ndim == 1:
            panel.bar(range(len(values)), values)
            panel.set(xlabel="entry", ylabel="magnitude" if np.iscomplexobj(view) else "value")
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        else:
            panel.imshow((values - values.min()) / (np.ptp(values) or 1), cmap="gray", interpolation="nearest")
            panel.set_axis_off()
        panel.set_title(title)
    return figure
