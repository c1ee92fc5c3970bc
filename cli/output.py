"""Results go to stdout, progress to stderr."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click
lazy from tqdm import tqdm

from qiskit_qcl.progress import Progress

_MAX_COLUMNS = 12


@contextmanager
def show_progress_bar() -> Iterator[Progress]:
    """One bar at a time, which shows only once its stage has taken a while."""
    bar: Any = None

    def report_progress(stage: str, done: int, total: int) -> None:
        nonlocal bar
        if bar is None or bar.desc != stage or done < bar.n:
            if bar is not None:
                bar.close()
            interval = 0.1 if sys.stderr.isatty() else 5
            bar = tqdm(desc=stage, total=total, initial=done, leave=False, delay=0.5, mininterval=interval, unit="")
        bar.total = total
        bar.update(done - bar.n)
        if done == total:
            bar.close()

    try:
        yield report_progress
    finally:
        if bar is not None:
            bar.close()


def print_json(result: Mapping[str, Any]) -> None:
    """One object."""
    click.echo(json.dumps(result, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Text to the left, and numbers to the right."""
    cells = [[escape_unprintable(text) for text in header], *([_format_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [not any(isinstance(row[k], str) for row in rows) for k in range(len(header))]
    lines = (
        "  ".join(
            c.rjust(w) if right else c.ljust(w) for c, w, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    )
    click.echo("\n".join(lines))


def escape_unprintable(text: str) -> str:
    """A label or a file's name must not act on the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else escape_unprintable(str(value))


def format_with_interval(value: float, interval: Sequence[float] | None) -> str:
    """A figure, and its 95% interval if it has one."""
    return f"{value:.4f}" + (f" (95% interval {interval[0]:.3f} to {interval[1]:.3f})" if interval else "")


def print_metrics(results: Mapping[str, Any]) -> None:
    """A task's figures of merit, if they were measured, and what is wrong with them."""
    if "confusion_matrix" not in results:
        return
    balanced_accuracy = format_with_interval(results["balanced_accuracy"], results["balanced_accuracy_interval"])
    click.echo(f"balanced accuracy: {balanced_accuracy}")
    if results["auc"] is not None:
        click.echo(f"AUC: {format_with_interval(results['auc'], results['auc_interval'])}")
    classes, matrix = results["classes"], results["confusion_matrix"]
    # A wider matrix would not fit a terminal, and is left to --json.
    shown = len(classes) if len(classes) <= _MAX_COLUMNS else 0
    rows = zip(classes, matrix, results["recall"], results["recall_intervals"], strict=True)
    print_table(
        ["class", *(f"as {name}" for name in classes[:shown]), "recall", "95% interval"],
        [[name, *row[:shown], recall, ends and "{:.3f} to {:.3f}".format(*ends)] for name, row, recall, ends in rows],
    )
    accuracy = sum(row[k] for k, row in enumerate(matrix)) / sum(map(sum, matrix))
    verdict = "" if results["better_than_majority"] else "; the model is not clearly better"
    verdict = verdict if accuracy > results["majority_accuracy"] else "; the model's accuracy is NO BETTER"
    click.echo(f"always guessing the commonest class: {results['majority_accuracy']:.4f}{verdict}")
    if never := [name for k, name in enumerate(classes) if any(matrix[k]) and not any(row[k] for row in matrix)]:
        names = ", ".join(map(repr, never[:_MAX_COLUMNS]))
        click.echo(f"The model never answers {names}. If that class is rare, train with --class-weight balanced.")


def format_engine_line(results: Mapping[str, Any]) -> str:
    """Where the circuits ran."""
    parts = [f"back end {results['backend']}"]
    if results.get("device"):
        dated = f" (calibrated on {results['calibrated_on']})" if results.get("calibrated_on") else ""
        parts.append(f"device {results['device']}{dated}")
    parts += [f"{name} {results[name]}" for name in ("noise", "shots") if results.get(name)]
    if "mean_shots" in results:
        parts.append(f"adaptively {results['mean_shots']:,.0f} on average")
    if results.get("copies", 1) > 1:
        parts.append(f"{results['copies']} copies side by side")
    if results.get("device") and not results.get("shots"):
        parts.append("exact values, as with infinite shots")
    if results.get("precision") == "single":
        parts.append("single precision")
    if results.get("loader"):
        parts.append(f"{results['loader']} loader (infidelity {results['loader_infidelity']:.3g})")
    return ", ".join(parts)
