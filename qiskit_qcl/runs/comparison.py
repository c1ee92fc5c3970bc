"""Several strategies, and several seeds of each, on the same tasks."""

import glob
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Unpack

import numpy as np
lazy import pandas as pd
lazy from matplotlib.figure import Figure

from qiskit_qcl.continual.lesson import Strategy, assign_distinct_names
from qiskit_qcl.digests import compute_digest
from qiskit_qcl.display import TableReprMixin
from qiskit_qcl.errors import UsageError, require_memory
from qiskit_qcl.output_files import check_replaceable, record_outputs
from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.runs.ownership import (
    COMPARISON_FILES,
    check_overwrite,
    list_compared_runs,
    list_managed_files,
    lock_directory,
    remove_files,
)
from qiskit_qcl.runs.record import COMPARISON, COMPARISON_PLOT, COMPARISON_TABLE, FORMAT, RECORD
from qiskit_qcl.runs.request import Data
from qiskit_qcl.runs.run import Run, replace_nan
from qiskit_qcl.runs.trainer import Training
from qiskit_qcl.runs.training import build_request, execute_training
from qiskit_qcl.settings.groups import ContinualSettings
from qiskit_qcl.settings.help import expand_settings_signature
from qiskit_qcl.settings.rules import Scope
from qiskit_qcl.settings.values import reject_inapplicable_options
from qiskit_qcl.storage import write_csv, write_json
lazy from qiskit_qcl.runs.plots import add_legend_below, create_figure, draw_accuracies, escape_mathtext, save_figure

MAX_SEEDS = 1000
_SUMMARY_FILES = (COMPARISON_TABLE, COMPARISON_PLOT)
FIGURES = ("average_accuracy", "backward_transfer", "forward_transfer", "bytes_stored", "circuit_evaluations")


@dataclass(frozen=True, repr=False)
class Comparison(TableReprMixin):
    """What `compare` returns.

    Examples:
        >>> comparison = qcl.compare(["mnist-5k:2,8"], ["none"], seeds=2, steps=1)
        >>> [run.settings.seed for run in comparison.runs["none"]]
        [0, 1]
    """

    runs: Mapping[str, Sequence[Run]]
    """By strategy, one per seed."""

    def rows(self) -> list[dict[str, Any]]:
        """Return each strategy's means over the seeds, with the standard deviation of its average accuracy."""
        rows = []
        for strategy, runs in self.runs.items():
            results = [run.results() for run in runs]
            table = {name: np.array([result[name] for result in results], dtype=float) for name in FIGURES}
            row = {"strategy": strategy, "seeds": len(runs)} | {name: float(table[name].mean()) for name in FIGURES}
            spread = float(table["average_accuracy"].std(ddof=1)) if len(runs) > 1 else None
            row["average_accuracy_spread"] = spread
            row["uses_sketches"] = results[0]["uses_sketches"]
            rows.append({name: replace_nan(value) for name, value in row.items()})
        return rows

    def to_frame(self) -> pd.DataFrame:
        """Return `rows` as a table that is indexed by strategy."""
        return pd.DataFrame(self.rows()).set_index("strategy")

    def plot(self) -> Figure:
        """Return a figure with one panel of learning curves per strategy."""
        columns = min(4, len(self.runs))
        figure, panels = create_figure(columns, math.ceil(len(self.runs) / columns), sharey=True)
        for panel, runs, row in zip(panels, self.runs.values(), self.rows(), strict=False):
            tasks, split = [task.name for task in runs[0].tasks], runs[0].settings.curve_split
            draw_accuracies(panel, tasks, [run.state for run in runs], split)
            panel.set_title(escape_mathtext(format_strategy_label(row)))
        for panel in panels[len(self.runs) :]:
            panel.set_visible(False)
        add_legend_below(figure, panels[0])
        return figure

    def _build_table(self) -> tuple[str, pd.DataFrame]:
        return "Comparison: means over the seeds", self.to_frame().reset_index()


@expand_settings_signature
def compare(
    tasks: Sequence[Data] = (),
    strategies: Sequence[str | Strategy] = ("ewc", "none"),
    *,
    seeds: int = 1,
    out: str | Path | None = None,
    overwrite: bool = False,
    start: Run | str | Path | None = None,
    noise_model: Any = None,
    observables: str | Sequence[str] | None = None,
    inputs: str | Sequence[str] | None = None,
    progress: Progress = ignore_progress,
    **settings: Unpack[ContinualSettings],
) -> Comparison:
    """Run `train_continual` for each strategy and seed. A setting has to apply to at least one of the strategies.

    Args:
        tasks: As for `train_continual`.
        strategies: Names, and any `Strategy` objects of your own.
        seeds: How many, counted up from `seed`.
        out: The output directory. Each run gets a subdirectory of it.
        overwrite: Replace other runs in those directories.
        start: A run to add the tasks to, or its directory.
        noise_model: An Aer noise model. It is stored with each run.
        observables: For a circuit file as the model: one per class, such as "Z0,Z1Z2".
        inputs: For a circuit file as the model: the name of the parameters that take the data, such as "x".
        progress: Called with a stage's name, the work done and the total.

    Returns:
        The runs, with a table and a plot of their means.

    Raises:
        UsageError: If a setting is invalid or would do nothing.
        DataError: If the data or a stored run cannot be read.
        QclError: If `out` holds another run and `overwrite` is not set, or the instance's allowance is too small.

    Examples:
        >>> comparison = qcl.compare(["mnist-5k:2,8", "mnist-5k:1,4"], ["replay", "none"], steps=5)
        >>> comparison.to_frame()["bytes_stored"].to_dict()
        {'replay': 411200.0, 'none': 0.0}
    """
    if settings.get("strategy") is not None:
        raise UsageError("strategy would do nothing here: a comparison takes its strategies as a list")
    given = {**settings, "observables": observables, "inputs": inputs}
    trainings = build_trainings(
        tasks, strategies, seeds, given, start=start, noise_model=noise_model, progress=progress
    )
    return execute_trainings(trainings, out, overwrite)


def format_strategy_label(row: Mapping[str, Any]) -> str:
    """What a table calls the strategy of these results. EWC whose lambdas were searched for is not free of data."""
    return row["strategy"] + (" with sketches" if row["uses_sketches"] and row["strategy"] != "sketch" else "")


def seed_range(first: int, count: int) -> range:
    """`count` seeds, from `first` up."""
    if first < 0 or not 1 <= count <= MAX_SEEDS:
        raise UsageError(f"seed must be 0 or more and seeds from 1 to {MAX_SEEDS}, not {first} and {count}")
    return range(first, first + count)


def build_trainings(
    tasks: Sequence[Data], strategies: Sequence[Any], seeds: int, given: dict[str, Any], **rest: Any
) -> list[Training]:
    """One training per strategy and seed. `rest` goes to `build_request`."""
    distinct = [strategy for k, strategy in enumerate(strategies) if strategy not in strategies[:k]]
    if not distinct:
        raise UsageError("a comparison takes at least one strategy")
    own = assign_distinct_names([strategy for strategy in distinct if isinstance(strategy, Strategy)])
    first = build_request(tasks, given | {"strategy": distinct[0]}, continual=True, **rest).unresolved.seed
    chosen = seed_range(first, seeds) if seeds != 1 else [given.get("seed")]
    trainings: list[Training] = []
    for strategy, seed in product(distinct, chosen):
        request = build_request(tasks, given | {"strategy": strategy, "seed": seed}, continual=True, **rest)
        trainings.append(Training(replace(request, strategy_name=own.get(id(strategy)))))
        size = sum(samples.x.nbytes for task in trainings[0].run.tasks for samples in task.splits.values())
        require_memory(size * len(distinct) * seeds, f"the data of {len(distinct) * seeds} runs")
        if len(trainings) > 1 and Scope.PAID in trainings[0].scopes:
            raise UsageError("on a real device, a budget covers one run: give one strategy and one seed at a time")
    reject_inapplicable_options(*(training.idle for training in trainings))
    return trainings


def list_subdirectory_names(trainings: Sequence[Training]) -> list[str]:
    """The name of each training's folder within the comparison's."""
    runs = [training.run for training in trainings]
    if len({run.settings.seed for run in runs}) == 1:
        return [run.strategy_name for run in runs]
    return [f"{run.strategy_name}-seed-{run.settings.seed}" for run in runs]


def find_default_directory(trainings: Sequence[Training], parent: Path, stem: str) -> Path:
    """The folder in `parent` that holds these trainings already, under whatever name, or else a new one."""
    new = parent / f"{stem}-{compute_digest([training.identity for training in trainings])[:8]}"
    known = [new] if new.exists() else sorted(parent.glob(f"{glob.escape(stem)}*"))
    for folder in filter(Path.is_dir, known):
        if len(trainings) == 1:
            found = trainings[0].find_matching_run(folder) is not None
        else:
            by_name = dict(zip(list_subdirectory_names(trainings), trainings, strict=True))
            existing_runs = [path.parent for path in folder.glob(f"*/{RECORD}")]
            found = bool(existing_runs) and list_compared_runs(folder) in ([], list(by_name))
            found = found and all(
                path.name in by_name and by_name[path.name].find_matching_run(path) for path in existing_runs
            )
        if found:
            return folder
    return new


def execute_trainings(trainings: Sequence[Training], out: str | Path | None, overwrite: bool) -> Comparison:
    """Each training in its subfolder of `out`, and then the table and the plot."""
    folder, names = None if out is None else Path(out).expanduser(), list_subdirectory_names(trainings)
    with lock_directory(folder) if folder else nullcontext():
        if folder and list_compared_runs(folder) != names:
            check_overwrite(folder, COMPARISON_FILES, overwrite)
        elif folder and not overwrite:
            check_replaceable(folder, _SUMMARY_FILES, is_legacy_output=lambda path: True)
        runs: dict[str, list[Run]] = {}
        for name, training in zip(names, trainings, strict=True):
            run = execute_training(training, folder and folder / name, overwrite)
            runs.setdefault(training.run.strategy_name, []).append(run)
        comparison = Comparison(runs)
        if folder:
            replaced = [name for name in list_managed_files(folder) if name not in COMPARISON_FILES]
            write_json(folder / COMPARISON, {"format": FORMAT, "runs": names, "files": COMPARISON_FILES})
            remove_files(folder, replaced)
            write_csv(folder / COMPARISON_TABLE, comparison.rows())
            save_figure(comparison.plot(), folder / COMPARISON_PLOT)
            record_outputs(folder, _SUMMARY_FILES)
    return comparison
