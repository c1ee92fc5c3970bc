"""`qcl train` and `qcl continual`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
lazy import numpy as np

from qiskit_qcl.errors import UsageError
from qiskit_qcl.registry import STRATEGIES
from qiskit_qcl.settings.groups import ContinualSettings, TrainingSettings
from qiskit_qcl.settings.rules import Scope
from qiskit_qcl.settings.values import list_setting_names
lazy from qiskit_qcl.continual.tasks import Task
lazy from qiskit_qcl.data.labels import format_name_list
lazy from qiskit_qcl.runs.comparison import (
    Comparison,
    build_trainings,
    execute_trainings,
    find_default_directory,
    format_strategy_label,
)
lazy from qiskit_qcl.runs.config import read_config
lazy from qiskit_qcl.runs.record import DEFAULT_PARENT
lazy from qiskit_qcl.runs.run import Run, build_metric_rows
lazy from qiskit_qcl.runs.trainer import Training
lazy from qiskit_qcl.runs.training import build_request, execute_training, resolve_resume_state

from .ibm import SubmissionGuard, ibm_options, print_device_notes
from .ledgers import build_on_selected_device
from .options import add_out_option, add_setting_options, compose_decorators, drop_unset_options, json_option
from .output import (
    escape_unprintable,
    format_engine_line,
    format_with_interval,
    print_json,
    print_metrics,
    print_table,
    show_progress_bar,
)

_SPEC = "A name with optional classes, such as mnist-5k:2,8 or cifar10, or a folder, .npz or .csv."
_run_options = compose_decorators(
    click.option("--observables", help="For a circuit file: one per class, such as Z0,Z1Z2. Default: each Z."),
    click.option("--inputs", metavar="NAME", help="For a circuit file: the parameters that take the data, such as x."),
    click.option("--config", type=click.Path(path_type=Path), help="Settings from TOML, JSON or a run.json."),
    click.option("--from", "start", type=click.Path(path_type=Path), help="Go on from this run."),
    add_out_option("The run's folder. Default: under runs/, named by its settings. A rerun resumes it."),
    click.option("--overwrite", is_flag=True, help="Replace a run that is already in that folder."),
    json_option,
)


@click.command()
@click.option("--data", help=f"{_SPEC} Default: mnist-5k.")
@_run_options
@add_setting_options(list_setting_names(TrainingSettings))
@ibm_options
def train(
    config: Path | None,
    start: Path | None,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
    dry_run: bool,
    price: float,
    **options: Any,
) -> None:
    """Train a classifier on one data set.

    \b
    Example:
      qcl train --data mnist-5k --model reqnn --out runs/digits
    """
    settings, specs, like = _merge_config(config, options, [options.pop("data")])
    if len(specs) > 1:
        raise UsageError(f"{config} names {len(specs)} tasks; give it to qcl continual")
    with show_progress_bar() as progress:

        def set_up(chosen: dict[str, Any]) -> list[Training]:
            request = build_request(specs, chosen, continual=False, start=start, like=like, progress=progress)
            return [Training(request).checked()]

        folder, (training,) = _resolve_output_directory(
            "train", build_on_selected_device(set_up, settings, out), out, overwrite
        )
        with SubmissionGuard(dry_run, price, as_json).guard_training(training, folder):
            run = execute_training(training, folder, overwrite)
    results: dict[str, Any] = run.results() | {"run": str(run.folder)}
    if as_json:
        print_json(results)
        return
    click.echo(format_engine_line(results))
    for step in results["best_steps"]:
        click.echo(f"took {len(run.state.losses)} steps, and kept the parameters of step {step}")
    shots = f" at {results['shots']:,} shots" if results.get("shots") else ""
    for split in ("validation", "test"):
        if (accuracy := results[f"{split}_accuracy"]) is not None:
            interval = results.get("accuracy_interval") if split == "test" else None
            click.echo(f"{split} accuracy: {format_with_interval(accuracy, interval)}{shots}")
    print_metrics(results)
    if "baselines" in results:
        click.echo()
        header = ["model", "parameters", "test accuracy", "from", "to", "balanced accuracy", "AUC"]
        print_table(header, [list(row.values()) for row in build_metric_rows(results)])
    print_device_notes(results)
    click.echo(f"saved in {run.folder}")


@click.command()
@click.option("--task", "tasks", multiple=True, help=f"{_SPEC} Repeat it. Default: digits 2/8, 1/4, 0/9.")
@click.option(
    "--strategy",
    "strategies",
    multiple=True,
    type=click.Choice(list(STRATEGIES)),
    help="Repeat it to compare. Default: ewc; ewc-full on a budget.",
)
@click.option("--seeds", type=click.IntRange(1), default=1, help="Repeat each strategy with this many seeds.")
@_run_options
@add_setting_options(name for name in list_setting_names(ContinualSettings) if name not in ("strategy", "baselines"))
@ibm_options
def continual(
    tasks: Sequence[str],
    strategies: Sequence[str],
    seeds: int,
    config: Path | None,
    start: Path | None,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
    dry_run: bool,
    price: float,
    **options: Any,
) -> None:
    """Learn tasks one after another, and measure the forgetting.

    \b
    Example:
      qcl continual --task mnist-5k:2,8 --task mnist-5k:1,4 --strategy ewc --strategy none
    """
    settings, specs, like = _merge_config(config, options, tasks)
    stored: Any = settings.get("strategy")
    chosen = strategies or ([str(name) for name in stored] if stored and isinstance(stored, list) else [stored])
    with show_progress_bar() as progress:
        set_up = partial(build_trainings, specs, chosen, seeds, start=start, like=like, progress=progress)
        folder, trainings = _resolve_output_directory(
            "continual", build_on_selected_device(set_up, settings, out), out, overwrite
        )
        with SubmissionGuard(dry_run, price, as_json).guard_training(trainings[0], folder):
            if len(trainings) > 1:
                comparison, plot = execute_trainings(trainings, folder, overwrite), "comparison.png"
            else:
                run = execute_training(trainings[0], folder, overwrite)
                comparison, plot = Comparison({run.settings.strategy: [run]}), "learning-curve.png"
    firsts = [runs[0] for runs in comparison.runs.values()]
    results = firsts[0].results() | {"run": str(firsts[0].folder), "plot": str(folder / plot)}
    if as_json:
        matrices = [
            {"accuracy_matrix": run.results()["accuracy_matrix"], "accuracy_matrix_seed": run.settings.seed}
            for run in firsts
        ]
        print_json(results | {"strategies": [a | b for a, b in zip(comparison.rows(), matrices, strict=True)]})
        return
    click.echo(format_engine_line(results))
    for run in firsts:
        _print_matrix(run)
    click.echo(f"\nmeans over {seeds} seeds, with the standard deviation as spread" if seeds > 1 else "")
    print_table(
        ["strategy", "average", "spread", "backward", "forward", "bytes stored", "circuits"],
        [
            [
                format_strategy_label(row), row["average_accuracy"], row["average_accuracy_spread"],
                row["backward_transfer"], row["forward_transfer"], round(row["bytes_stored"]),
                round(row["circuit_evaluations"]),
            ]
            for row in comparison.rows()
        ],
    )  # fmt: skip
    if results["scenario"] == "class-incremental" and all(Scope.FISHER in each.scopes for each in trainings):
        click.echo("EWC cannot keep classes apart that were never seen together; --strategy sketch can.")
    print_device_notes(results)
    click.echo(f"\nsaved in {folder}; the plot is {folder / plot}")


def _merge_config(
    config: Path | None, options: dict[str, Any], specs: Sequence[str | None]
) -> tuple[dict[str, Any], list[str], Run | None]:
    """The settings, the data, and the run whose record the config file is. Options win over the file."""
    settings, like = read_config(config) if config else ({}, None)
    stored = settings.pop("tasks", [])
    return settings | drop_unset_options(options), [spec for spec in specs if spec is not None] or stored, like


def _resolve_output_directory(
    command: str, trainings: list[Training], out: Path | None, overwrite: bool
) -> tuple[Path, list[Training]]:
    """Find the folder and what it already holds, and say what will be trained there."""
    folder = out or find_default_directory(trainings, DEFAULT_PARENT, f"{command}-{trainings[0].run.settings.model}")
    if len(trainings) == 1:
        trainings = [resolve_resume_state(trainings[0], folder, overwrite)]
    run = trainings[0].run
    for task in run.tasks:
        click.echo(escape_unprintable(_format_task(task)), err=True)
    if repeated := run.notes.get("test_samples_also_in_training"):
        click.echo(f"Warning: the data repeats {repeated:,} of its test samples among its training samples", err=True)
    settings, shape = run.settings, "x".join(map(str, run.tasks[0].encoder.seen_shape))
    line = f"{settings.model} on inputs of {shape}"
    if run.ansatz:
        wide = f"{settings.circuits} circuits of " if settings.circuits > 1 else ""
        line += f": {wide}{run.num_qubits} qubits, {settings.circuits * run.ansatz.num_parameters} parameters"
    if run.ansatz and not run.custom:
        line += f", {settings.layers} layers on a {settings.topology}"
    if run.ansatz and run.ansatz.inputs:
        line += f", {'unscaled' if settings.scale is False else 'scaled'} features as angles"
    if settings.device:
        line += f", {settings.loader} loader" if settings.loader else ""
        line += f" (hardware defaults for {settings.device}, unless you set them)"
    click.echo(f"{line}; {settings.steps} steps per task; folder {folder}", err=True)
    if settings.allocated:
        click.echo(_format_allocation(trainings[0]), err=True)
    return folder, trainings


def _format_allocation(training: Training) -> str:
    settings = training.run.settings
    parts = [
        f"{settings.steps} steps of {settings.batch_size} samples at {settings.gradient_shots} shots per shift",
        f"tests on up to {settings.tested_samples:,} samples at {settings.shot_count:,} shots",
    ]
    if Scope.FISHER in training.scopes:
        parts.insert(1, f"{settings.strategy} with a Fisher estimate from {settings.fisher_samples} samples")
    notes = training.run.notes
    reason = ", which is all that the allowance and --max-resource-units leave" if "requested_seconds" in notes else ""
    return f"chosen for {notes['planned_seconds']:g} QPU seconds{reason}: {'; '.join(parts)}"


def _format_task(task: Task) -> str:
    """Its classes, counts and features, by which a misread file shows at a glance."""
    if "train" not in task.splits:
        known = "" if task.test_if_any() else "; its data is gone, so its accuracy from now on is unknown"
        return f"{task.name}: learnt before{known}"
    counts = ", ".join(f"{count:,}" for count in np.bincount(task.train.y)[:12])
    features = format_name_list(task.columns, 6) if task.columns else "x".join(map(str, task.sample_shape))
    left_out = f" ({len(task.left_out):,} more were trained on before)" if task.left_out else ""
    return (
        f"{task.name}: classes {format_name_list(task.labels)} with {counts} training samples; "
        f"{len(task.validation):,} for validation, {len(task.test):,} for testing{left_out}; features {features}"
    )


def _print_matrix(run: Run) -> None:
    results = run.results()
    scenario = f", {results['scenario']}" if results["scenario"] else ""
    title = f"{format_strategy_label(results)}{scenario}, seed {run.settings.seed}: test accuracy"
    if results["lambdas"]:
        title += f" (last lambdas {', '.join(f'{value:.3g}' for value in results['lambdas'][-1])})"
    click.echo(f"\n{title}")
    rows = [[f"after {name}", *row] for name, row in zip(results["tasks"], results["accuracy_matrix"], strict=True)]
    print_table(["", *results["tasks"]], rows)
