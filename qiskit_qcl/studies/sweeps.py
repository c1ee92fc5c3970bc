"""Parameter sweeps: a grid of training runs, defined by a TOML file or a mapping."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from qiskit_qcl.continual.lesson import Strategy, assign_distinct_names
from qiskit_qcl.errors import DataError, UsageError
from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.runs.comparison import seed_range
from qiskit_qcl.runs.config import KEYS
from qiskit_qcl.runs.plots import clip_limits, create_figure, escape_mathtext
from qiskit_qcl.settings.values import normalize_option_names
from qiskit_qcl.studies.grid import GridJob, run_grid_jobs
from qiskit_qcl.studies.study import Rows, Study, list_study_files
from qiskit_qcl.studies.trials import TrainingJobFactory
lazy from qiskit_qcl.hardware.devices import load_device

MAX_CELLS = 10_000
_COLUMNS = ("test_accuracy", "validation_accuracy", "qubits", "parameters", "loader_infidelity", "circuit_evaluations")
_CONTINUAL_COLUMNS = ("backward_transfer", "forward_transfer", "bytes_stored", "uses_sketches")
_QUICK_STEPS = 3
_MAX_PLOTTED_GROUPS = 60


def sweep(
    config: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    seeds: int | None = None,
    quick: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> Study:
    """Train once for each combination of settings. A setting has to apply to at least one of them.

    Args:
        config: A TOML file or a mapping, with `data` or `tasks`, shared settings, and lists of values under `grid`.
        out: The directory for the table, the plot and cached results. Repeating the call resumes from there.
        seeds: Use this many seeds in place of the grid's.
        quick: Use three steps and one seed, as a smoke test of `config`.
        workers: Processes on this machine. Default: one per core.
        scheduler: The address of a Dask cluster to use instead.
        progress: Called with a stage name, the completed count and the total count.

    Returns:
        A row per combination, and a plot.

    Raises:
        UsageError: If `config` is invalid, or has more than `MAX_CELLS` combinations.
        DataError: If the file `config` cannot be read.

    Examples:
        >>> study = qcl.sweep({"data": "mnist-5k:2,8", "steps": 1, "grid": {"layers": [1, 2]}}, workers=1)
        >>> study.to_frame()["parameters"].tolist()
        [32, 56]
    """
    shared, axes = _read_config(config)
    if seeds is not None:
        axes["seed"] = list(seed_range(0, seeds))
    if quick and "seed" in axes:
        axes["seed"] = axes["seed"][:1]
    if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise UsageError(f"the grid has {count:,} cells; the limit is {MAX_CELLS:,}")
    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    job_factory = TrainingJobFactory(progress)
    fixed = {"steps": _QUICK_STEPS} if quick else {}
    jobs = [_create_job(job_factory, {"curve_points": 0} | shared | point | fixed) for point in points]
    job_factory.validate_applicability()
    grid = run_grid_jobs(
        jobs, out, output_names=list_study_files("sweep"), workers=workers, scheduler=scheduler, progress=progress
    )

    continual = any(len(job.arguments["tasks"]) > 1 for job in jobs)
    strategy_names = assign_distinct_names([value for value in axes.get("strategy", ()) if isinstance(value, Strategy)])
    rows = []
    for point, job in zip(points, jobs, strict=True):
        outcome = grid.get_result_or_error(job)
        row = {
            name.strip("_"): _format_grid_value(name, strategy_names.get(id(value), value))
            for name, value in point.items()
        }
        row |= {name: outcome.get(name) for name in (_COLUMNS + _CONTINUAL_COLUMNS if continual else _COLUMNS)}
        rows.append(row | ({"error": outcome.get("error")} if grid.errors else {}))
    varied = [name.strip("_") for name, values in axes.items() if len(values) > 1 and name != "seed"]
    study = Study(rows, partial(_plot_sweep, rows, varied, continual), failures=grid.format_failures(jobs))
    if out is not None:
        study.save(out, "sweep")
    return study


def _format_grid_value(name: str, value: Any) -> Any:
    return " > ".join(value) if name == "tasks" else value


def _read_config(config: str | Path | Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """Return the shared settings of `config`, and the list of values of each setting in its grid."""
    if not isinstance(config, Mapping):
        try:
            config = tomllib.loads(Path(config).expanduser().read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise DataError(f"cannot read the sweep file {config}: {error}") from error
    shared = dict(config)
    grid = shared.pop("grid", None)
    if not isinstance(grid, Mapping) or not grid:
        raise UsageError('a sweep needs a [grid] table of lists, such as model = ["hea", "qcnn"]')
    for name, values in grid.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise UsageError(f"{name} in [grid] must be a list of one value or more, not {values!r}")
        if len(set(map(repr, values))) < len(values):
            raise UsageError(f"{name} in [grid] has a value twice: {values!r}")
    shared, axes = normalize_option_names(shared, KEYS), normalize_option_names(grid, KEYS)
    if duplicates := sorted(shared.keys() & axes.keys()):
        raise UsageError(f"{duplicates[0].strip('_')} is given both in [grid] and above it")
    return shared, {name: list(values) for name, values in axes.items()}


def _create_job(job_factory: TrainingJobFactory, settings: dict[str, Any]) -> GridJob:
    if ("data" in settings) == ("tasks" in settings):
        raise UsageError("a sweep needs either data, or a list of tasks")
    tasks = settings.pop("tasks") if "tasks" in settings else [settings.pop("data")]
    if not (isinstance(tasks, list | tuple) and tasks and all(isinstance(task, str) for task in tasks)):
        raise UsageError(f"data must be text, and tasks a list of it (in [grid], a list of lists), not {tasks!r}")
    if len(tasks) == 1 and settings.get("strategy", "none") != "none":
        raise UsageError(f"strategy {settings['strategy']} needs two tasks or more")
    job = job_factory.create_job(tasks, settings)
    job_settings = job.arguments["settings"]
    if job_settings.get("device"):
        load_device(job_settings["device"], job_settings["calibration"])
    return job


def _plot_sweep(rows: Rows, varied: Sequence[str], continual: bool) -> Figure:
    """Plot one row per combination, with a dot per seed and a bar at their mean."""
    groups: dict[str, list[Mapping[str, Any]]] = {}
    for row in rows:
        groups.setdefault(", ".join(str(row[name]) for name in varied), []).append(row)
    labels = list(groups)[:_MAX_PLOTTED_GROUPS]
    metrics = ["test_accuracy", "backward_transfer"] if continual else ["test_accuracy"]
    figure, panels = create_figure(len(metrics), sharey=True)
    figure.set_size_inches(4 * len(metrics) + 1 + 0.08 * min(150, max(map(len, labels))), 1.6 + 0.28 * len(labels))
    for panel, metric in zip(panels, metrics, strict=True):
        for index, label in enumerate(labels):
            if values := [row[metric] for row in groups[label] if row[metric] is not None]:
                panel.plot(values, [index] * len(values), "o", color="C0", alpha=0.5, markersize=4, clip_on=False)
                panel.plot(np.mean(values), index, "|", color="black", markersize=12)
        lower_bound = 0 if metric == "test_accuracy" else -1
        panel.set(xlabel=metric.replace("_", " "), xlim=clip_limits(panel.get_xlim(), lower_bound, 1))
    panels[0].set_yticks(range(len(labels)), [escape_mathtext(label[:150]) for label in labels])
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    truncation_note = (
        f" (the first {len(labels)} of {len(groups)}; the table has all)" if len(labels) < len(groups) else ""
    )
    figure.suptitle(", ".join(varied) + truncation_note, fontsize="medium")
    return figure
