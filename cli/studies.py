"""`qcl reproduce`, `qcl noise` and `qcl sweep`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from qiskit_qcl.errors import QclError, UsageError
lazy from qiskit_qcl.studies import sweeps
lazy from qiskit_qcl.studies.noise import KINDS, noise_study
lazy from qiskit_qcl.studies.noise_plot import METRIC_RANGES
lazy from qiskit_qcl.studies.papers import reproduction

from .options import add_out_option, add_setting_options, compose_decorators, drop_unset_options, json_option
from .output import escape_unprintable, print_json, print_table, show_progress_bar

_FAILURES_SHOWN = 5
_grid_options = compose_decorators(
    click.option("--workers", type=click.IntRange(1), help="Processes on this machine. Default: one per core."),
    click.option("--scheduler", metavar="ADDRESS", help="Run the cells on this Dask cluster instead."),
    json_option,
)


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--seeds", type=click.IntRange(1), help="How many seeds. Default: 5, or 2 with --quick.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The first seed.")
@click.option("--quick", is_flag=True, help="A small version that runs offline.")
@click.option("--celeba", metavar="ATTRIBUTE", help="Add your own copy of CelebA to figures 4 and 5.")
@add_out_option("Default: results/reproduce, or results/reproduce-quick. A rerun continues.")
@_grid_options
def reproduce(names: Sequence[str], out: Path | None, as_json: bool, **options: Any) -> None:
    """Run the papers' experiments, and say which of their claims hold.

    \b
    NAME is all, for both papers; or a group, or one of its experiments:
      continual-learning      forgetting, ewc-similar, ewc-dissimilar, ewc-qcnn,
                              figure-s2, figure-s3, figure-s4, figure-s5
      reflection-equivariant  figure-4, figure-5, figure-6, nesterov
      benchmarks              split-mnist, split-mnist-classical, permuted-mnist,
                              budgets (accuracy against QPU seconds)
    \b
    Example:
      qcl reproduce figure-s5 --quick
    """
    out = out or Path("results", "reproduce-quick" if options["quick"] else "reproduce")
    with show_progress_bar() as progress:
        found = reproduction.reproduce(*names, out=out, progress=progress, **options)
    if as_json:
        print_json(found.results() | {"out": str(out)})
    else:
        for name, study in found.experiments.items():
            click.echo(name)
            if table := study.details.get("table"):
                print_table([column.replace("_", " ") for column in table[0]], [list(row.values()) for row in table])
            for claim in study.claims:
                click.echo(f"  {claim.verdict}: {escape_unprintable(claim.claim)} ({claim.evidence})")
        click.echo("\n".join([*found.notes, f"figures and tables are in {out}"]))
    _raise_on_failures(found.failures)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--vary",
    metavar="KIND[=LEVELS]",
    multiple=True,
    help="depolarizing, damping, thermal, readout, coherent, scale, shots or loader-cnots, with optional levels, "
    "as in readout=0,0.02,0.1. Repeat it. Default: all.",
)
@click.option("--test-size", type=click.IntRange(1), help="Test samples per task. Default: up to 100.")
@click.option("--quick", is_flag=True, help="Two levels of each kind, on 16 samples.")
@click.option("--overlay", is_flag=True, help="Draw the channels, from depolarizing to coherent, on one axis.")
@click.option("--name", "names", multiple=True, help="For the legend: once for each run, or as RUN=TEXT or KIND=TEXT.")
@add_out_option("Default: results/noise-NAMES, after the runs. A rerun continues.")
@_grid_options
@add_setting_options(
    ["backend", "device", "noise", "shots", "loader", "loader_cnots", "mitigate_readout", "zne", "seed"]
)
def noise(
    runs: Sequence[Path], vary: Sequence[str], names: Sequence[str], out: Path | None, as_json: bool, **options: Any
) -> None:
    """Measure how runs fare under each kind of noise, with fewer shots and with a smaller loader.

    \b
    Example:
      qcl noise runs/digits --vary depolarizing --vary shots=64,1024
    """
    out = out or Path("results", "-".join(["noise", *(run.resolve().name for run in runs)])[:100])
    keys, pairs = {*KINDS, *map(str, runs)}, [name.partition("=") for name in names]
    keyed = {key: text for key, _, text in pairs if text and key in keys}
    plain = [name for name, (key, _, _) in zip(names, pairs, strict=True) if key not in keyed]
    if plain and len(plain) != len(runs):
        raise click.UsageError(f"give a --name for each of the {len(runs)} runs, or say which one as RUN=TEXT")
    options["names"] = dict(zip(map(str, runs), plain, strict=False)) | keyed
    with show_progress_bar() as progress:
        study = noise_study(*runs, vary=_parse_levels(vary), out=out, progress=progress, **drop_unset_options(options))
    if as_json:
        print_json(study.results() | {"out": str(out)})
    else:
        measures = [name for name in METRIC_RANGES if any(name in row for row in study.rows)]
        print_table(
            ["run", "kind", "level", *(name.replace("_", " ") for name in measures), "loader"],
            [
                [row["run"], row["kind"], f"{row['level']:g}", *map(row.get, measures), _format_loader(row)]
                for row in study.rows
            ],
        )
        click.echo(f"the table, with confidence intervals, and the plot are in {out}")
    _raise_on_failures(study.failures)


@click.command()
@click.argument("config", metavar="FILE", type=click.Path(path_type=Path))
@click.option("--seeds", type=click.IntRange(1), help="Use this many seeds in place of the file's.")
@click.option("--quick", is_flag=True, help="Three steps and one seed, to try the file out.")
@add_out_option("Default: results/sweep-NAME, after the file. A rerun continues.")
@_grid_options
def sweep(config: Path, out: Path | None, as_json: bool, **options: Any) -> None:
    """Train once for each combination in a TOML file's [grid], and gather one table and a plot.

    \b
    Example file:
      tasks = ["mnist-5k:2,8", "mnist-5k:1,4"]
      [grid]
      strategy = ["none", "ewc"]
      seed = [0, 1, 2]
    """
    out = out or Path("results", f"sweep-{config.stem}-quick" if options["quick"] else f"sweep-{config.stem}")
    with show_progress_bar() as progress:
        study = sweeps.sweep(config, out=out, progress=progress, **options)
    if as_json:
        print_json(study.results() | {"out": str(out)})
    else:
        columns = list(study.rows[0])
        settings = columns[: columns.index("test_accuracy")]
        measures = [name for name in ("test_accuracy", "validation_accuracy", "backward_transfer") if name in columns]
        settings += ["uses_sketches"] if any(row.get("uses_sketches") for row in study.rows) else []
        print_table(
            [name.replace("_", " ") for name in settings + measures],
            [[*(str(row[name]) for name in settings), *map(row.get, measures)] for row in study.rows],
        )
        click.echo(f"the table and the plot are in {out}")
    _raise_on_failures(study.failures)


def _parse_levels(vary: Sequence[str]) -> dict[str, list[float] | None]:
    levels: dict[str, list[float] | None] = {}
    for text in vary:
        kind, equals, numbers = text.partition("=")
        if kind in levels:
            raise UsageError(f"--vary names {kind} twice")
        try:
            levels[kind] = [float(number) for number in numbers.split(",")] if equals else None
        except ValueError:
            raise UsageError(f"--vary reads like readout=0,0.02,0.1, not {text!r}") from None
    return levels


def _format_loader(row: Any) -> str:
    if "error" in row:
        return "failed"
    return f"{row['loader']} (infidelity {row['loader_infidelity']:.3g})" if row["loader"] else "none"


def _raise_on_failures(failures: Sequence[str]) -> None:
    for failure in failures[:_FAILURES_SHOWN]:
        click.echo(escape_unprintable(failure), err=True)
    if failures:
        raise QclError(f"{len(failures)} of the cells failed; the others are kept, and a rerun tries these again")
