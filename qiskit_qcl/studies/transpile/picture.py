"""A plot of a circuit's layouts on its device."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import rustworkx as rx
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image

from qiskit_qcl.hardware.devices import Device
from qiskit_qcl.hardware.layout import compute_graph_distances
from qiskit_qcl.storage import write_atomically

_UNUSED_COLOUR, _USED_COLOUR, _MEASURED_COLOUR, _FAILED_COLOUR = "#c9ccd1", "#1f62a8", "#b85400", "#e02020"
_REPLICA_COLOURS = ("#1f62a8", "#2e8b57", "#7b4fa3", "#00889a", "#8a6d1d", "#333333")


def draw_layout(device: Device, circuit: dict[str, Any], path: Path) -> None:
    """Save a plot of all replicas and a close-up of the best layout. `circuit` is one of a report's `circuits`."""
    points, pairs = _compute_qubit_coordinates(device)
    active = circuit["active_qubits"]
    figure = Figure(figsize=(9, 4.4), dpi=100)
    canvas = FigureCanvasAgg(figure)
    overview, detail = figure.add_axes((0.01, 0.08, 0.37, 0.9)), figure.add_axes((0.4, 0.08, 0.59, 0.9))
    working = [(a, b) in device.couplers or (b, a) in device.couplers for a, b in pairs]
    used = np.array([coupler["qubits"] for coupler in circuit["couplers"]], dtype=int).reshape(-1, 2)
    colours = [_MEASURED_COLOUR if qubit in circuit["measured_qubits"] else _USED_COLOUR for qubit in active]

    overview.add_collection(
        LineCollection(list(points[pairs]), colors=np.where(working, _UNUSED_COLOUR, _FAILED_COLOUR).tolist())
    )
    overview.scatter(points[:, 0], points[:, 1], s=10, color=_UNUSED_COLOUR, zorder=2)
    rotated_points = _rotate_to_principal_axis(points, active)
    for index, layout in enumerate(circuit["places"]):
        replica_couplers, colour = (
            np.array(layout)[np.searchsorted(active, used)],
            _REPLICA_COLOURS[index % len(_REPLICA_COLOURS)],
        )
        overview.add_collection(LineCollection(list(points[replica_couplers]), colors=colour, linewidths=2))
        overview.scatter(points[layout, 0], points[layout, 1], s=22, color=colour, zorder=3)
    detail.add_collection(LineCollection(list(rotated_points[used]), colors=_USED_COLOUR, linewidths=3))
    detail.scatter(
        rotated_points[active, 0], rotated_points[active, 1], s=620 * min(1, 14 / len(active)), color=colours, zorder=3
    )
    for axes in (overview, detail):
        axes.set_aspect("equal", adjustable="datalim")
        axes.set_axis_off()
    _draw_labels(detail, rotated_points, circuit)
    detail.margins(0.07)
    caption = (
        "Left: all copies; red couplers are out of service.  Right: the best place for one.\n"
        "Circles: logical qubit at the start, over physical qubit; orange if measured.  Lines: error, number of gates."
    )
    figure.text(0.5, 0.012, caption, ha="center", fontsize=9, color="#444444")

    canvas.draw()
    # A palette makes the file a third of the size.
    picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    with write_atomically(path) as temporary_path:
        picture.quantize(64, Image.Quantize.FASTOCTREE).save(temporary_path, optimize=True)


def _draw_labels(axes: Axes, points: np.ndarray, circuit: dict[str, Any]) -> None:
    logical = {physical: f"q{qubit}\n" for qubit, physical in enumerate(circuit["initial_layout"])}
    centred: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 7.5}
    for qubit in circuit["active_qubits"]:
        x, y = points[qubit]
        axes.text(x, y, f"{logical.get(qubit, '')}{qubit}", color="white", weight="bold", **centred)
    # In a large layout the markers cover the edges, so each label moves to the emptier side. Edges have length 1.
    occupied = list(points[circuit["active_qubits"]])
    crowded = (np.ptp(occupied, axis=0) > (6.5, 5)).any()
    for coupler in circuit["couplers"]:
        start, end = points[coupler["qubits"]]
        label_offset = 0.65 * crowded * (end - start)[::-1] * (1, -1)
        sides = [(start + end) / 2 + label_offset, (start + end) / 2 - label_offset]
        occupied.append(max(sides, key=lambda side: -np.sum(np.linalg.norm(occupied - side, axis=1) ** -6.0)))
        x, y = occupied[-1]
        label = f"{coupler['error']:.2%}\n{coupler['gates']:,}"
        axes.text(x, y, label, bbox={"color": "white", "pad": 0.5}, zorder=2.5, **centred)
    axes.update_datalim(occupied)


@lru_cache(maxsize=8)
def _compute_qubit_coordinates(device: Device) -> tuple[np.ndarray, np.ndarray]:
    """Return each qubit's 2D coordinates, by stress majorisation of the graph distances, and all coupler pairs."""
    coupling = device.target.build_coupling_map()
    pairs = sorted({(min(pair), max(pair)) for pair in coupling or ()})
    graph = rx.PyGraph()
    graph.add_nodes_from(range(device.target.num_qubits))
    graph.add_edges_from_no_data(pairs)
    distances = compute_graph_distances(graph)
    distances[np.isinf(distances)] = distances[np.isfinite(distances)].max() + 1
    squares = distances**2 - (distances**2).mean(axis=0)
    values, vectors = np.linalg.eigh(squares.mean(axis=1, keepdims=True) - squares)
    axes = (vectors * np.sqrt(np.abs(values) / 2))[:, ::-1][:, :2]
    points = axes + np.random.default_rng(0).normal(0, 1e-3, (len(distances), 2))
    weights = 1 / np.maximum(distances, 1) ** 4
    for _ in range(200):
        offsets = points[:, None] - points
        target_points = points + offsets * (distances / np.maximum(np.linalg.norm(offsets, axis=2), 1e-9))[..., None]
        points = np.einsum("ij,ijk->ik", weights, target_points) / weights.sum(axis=1, keepdims=True)
    return points, np.array(pairs, dtype=int).reshape(-1, 2)


def _rotate_to_principal_axis(points: np.ndarray, active: list[int]) -> np.ndarray:
    """Rotate `points` so that the principal axis of the `active` qubits is horizontal."""
    centred = points - points[active].mean(axis=0)
    cosine, sine = np.linalg.svd(centred[active])[2][0]
    return centred @ np.array([[cosine, -sine], [sine, cosine]]) * (1 if cosine > 0 else -1)
