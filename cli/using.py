"""`qcl evaluate`, `qcl predict` and `qcl transpile`."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from qiskit_qcl.settings.groups import EvaluationSettings
from qiskit_qcl.settings.values import list_setting_names
lazy from qiskit_qcl.output_files import check_replaceable, replace_outputs
lazy from qiskit_qcl.runs import evaluation, prediction
lazy from qiskit_qcl.storage import write_csv, write_json
lazy from qiskit_qcl.studies.transpile.for_runs import transpile_run

from .ibm import SubmissionGuard, ibm_options, print_device_notes
from .options import add_out_option, add_setting_options, drop_unset_options, json_option, run_argument
from .output import format_engine_line, format_with_interval, print_json, print_metrics, print_table

_EVALUATION_FILE = "evaluation.json"
_PREDICTIONS_FILE = "predictions.csv"


def _is_legacy_evaluation(path: Path) -> bool:
    return path.read_text(encoding="utf-8", errors="replace").startswith('{\n  "test_accuracy":')


def _is_legacy_predictions(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        header = next(csv.reader(file), [])
    probability_columns = [name for name in header if name.startswith("p(")]
    return bool(probability_columns) and header == ["input", "label", *probability_columns]


@click.command()
@run_argument
@click.option("--test-size", type=click.IntRange(1), help="Test samples per task. Default: the whole test split.")
@click.option("--data", multiple=True, help="Where the run's data is now, or other data to test on. Once per task.")
@click.option("--assume-unseen", is_flag=True, help="Do not check other data against the run's training samples.")
@add_out_option("Also write evaluation.json into this folder.")
@json_option
@add_setting_options(list_setting_names(EvaluationSettings))
@ibm_options
def evaluate(
    run: Path,
    data: Sequence[str],
    test_size: int | None,
    assume_unseen: bool,
    out: Path | None,
    as_json: bool,
    dry_run: bool,
    price: float,
    **engine: Any,
) -> None:
    """Measure a run's test accuracy, on the engine that it was trained on or on another.

    \b
    Example:
      qcl evaluate runs/digits --device fake_fez --shots 1024 --test-size 100
    """
    if out:
        check_replaceable(out, [_EVALUATION_FILE], _is_legacy_evaluation)
    # The options name the ledger, so those that are not given stay out.
    asked = {"test_size": test_size} | drop_unset_options(
        {"data": list(data) or None, "assume_unseen": assume_unseen or None}
    )
    results = SubmissionGuard(dry_run, price, as_json).run_measurement(
        evaluation.evaluate, run, out, drop_unset_options(engine), **asked
    )
    if out:
        with replace_outputs(out, [_EVALUATION_FILE]):
            write_json(out / _EVALUATION_FILE, results)
    if as_json:
        print_json(results)
        return
    click.echo(format_engine_line(results))
    if len(results["tasks"]) > 1:
        tasks = zip(results["tasks"], results["task_accuracies"], results["by_task"], strict=True)
        print_table(
            ["task", "accuracy", "balanced accuracy", "AUC", "commonest class"],
            [[*task, each["balanced_accuracy"], each["auc"], each["majority_accuracy"]] for *task, each in tasks],
        )
    accuracy = format_with_interval(results["test_accuracy"], results["accuracy_interval"])
    click.echo(f"test accuracy: {accuracy} on {results['test_size']} samples")
    print_metrics(results)
    if "signal_retained" in results:
        click.echo(f"signal retained: {results['signal_retained']:.3f}")
    print_device_notes(results)


@click.command()
@run_argument
@click.argument("files", nargs=-1, required=True, type=click.Path())
@click.option("--task", help="For a continual run: whose labels to answer in, by name or by number from 1.")
@add_setting_options(["channel_order"])
@add_out_option("Also write predictions.csv into this folder.")
@json_option
@add_setting_options(list_setting_names(EvaluationSettings))
@ibm_options
def predict(
    run: Path,
    files: Sequence[str],
    task: str | None,
    out: Path | None,
    as_json: bool,
    dry_run: bool,
    price: float,
    **engine: Any,
) -> None:
    """Classify images, folders of images, arrays or the rows of tables.

    \b
    Example:
      qcl predict runs/digits seven.png more-digits/
    """
    if out:
        check_replaceable(out, [_PREDICTIONS_FILE], _is_legacy_predictions)
    spending = SubmissionGuard(dry_run, price, as_json)
    predictions = spending.run_measurement(
        prediction.predict, run, out, drop_unset_options(engine), inputs=list(files), task=task
    )
    records = predictions.records()
    if out:
        rows = [
            {"input": r["input"], "label": r["label"]} | {f"p({label})": p for label, p in r["probabilities"].items()}
            for r in records
        ]
        with replace_outputs(out, [_PREDICTIONS_FILE]):
            write_csv(out / _PREDICTIONS_FILE, rows)
    if as_json:
        print_json({"predictions": records} | predictions.notes)
        return
    click.echo(format_engine_line(predictions.notes), err=True)
    print_device_notes(predictions.notes, err=True)
    beside = ["predicted_label"] if predictions.expected else []
    print_table(
        ["input", "label", "probability", *("noise model's label" for _ in beside)],
        [[r["input"], r["label"], r["probabilities"][r["label"]], *(r[name] for name in beside)] for r in records],
    )


@click.command()
@click.argument("run", required=False, type=click.Path(path_type=Path))
@click.option("--device", "devices", multiple=True, help="Repeat it for several. Default: the run's, or fake_fez.")
@click.option("--data", multiple=True, help="The images to load, once per task. Default: the run's, or mnist-5k:2,8.")
@click.option("--observables", help="For a circuit file: one per class, such as Z0,Z1Z2.")
@click.option("--inputs", metavar="NAME", help="For a circuit file: the parameters that take the data, such as x.")
@click.option("--infidelity", type=float, help="Give the shallow loader the CNOTs that this mean infidelity takes.")
@click.option("--exports/--no-exports", default=True, help="Write the circuits as QPY and OpenQASM 3.")
@click.option("--keep-samples", is_flag=True, help="Bind the OpenQASM circuits for the first image.")
@click.option("--angles-for", multiple=True, type=click.Path(), help="Also write the angles that load these samples.")
@click.option("--task", help="With --angles-for and a continual run: whose samples they are.")
@add_out_option("Default: transpile_reports.")
@json_option
@add_setting_options(
    ["model", "layers", "topology", "symmetry", "image_size", "grey", "crop", "pixel_order", "readout"]
)
@add_setting_options(["encoding", "scale"])
@add_setting_options(["label_column", "channel_order", "loader", "loader_cnots", "circuits", "copies", "seed"])
def transpile(
    run: Path | None, devices: Sequence[str], data: Sequence[str], out: Path | None, as_json: bool, **options: Any
) -> None:
    """Report what a run, or a bare model, would cost on a device, and whether it is worth running.

    \b
    Example:
      qcl transpile --model hea --device fake_fez --device fake_miami
    """
    options["angles_for"] = list(options["angles_for"]) or None
    sources = data[0] if len(data) == 1 else list(data) or None
    reports = transpile_run(
        run, devices, data=sources, out=out or Path("transpile_reports"), **drop_unset_options(options)
    )
    if as_json:
        print_json(reports[0] | {"reports": reports})
        return
    for report in reports:
        click.echo(
            f"{report['device']} (calibrated on {report['calibrated_on']}): "
            f"{report['two_qubit_gates']:g} two-qubit gates, {report['loader']} loader "
            f"(infidelity {report['loader_infidelity']:.3g}), {report['copies']} side by side\n  {report['verdict']}"
        )
    click.echo(f"reports are in {out or 'transpile_reports'}")
