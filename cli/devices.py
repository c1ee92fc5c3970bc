"""`qcl devices`."""

from pathlib import Path
from typing import Any

import click

from qiskit_qcl.errors import ServiceError, UsageError
from qiskit_qcl.settings.rules import SHIPPED
lazy from qiskit_qcl.hardware.snapshots import get_newest_calibration
lazy from qiskit_qcl.providers.ibm.catalogue import (
    DeviceListing,
    count_model_replicas,
    list_all_devices,
    refresh_device,
)
lazy from qiskit_qcl.runs.folder import load_single_run

from .groups import DefaultCommandGroup
from .options import add_setting_options, json_option
from .output import print_json, print_table

# The width of the default model, on images of 16x16.
_DEFAULT_QUBIT_COUNT = 8
_account_options = add_setting_options(["account", "instance"])


@click.group(cls=DefaultCommandGroup)
def devices() -> None:
    """List your account's devices, or store a device's current calibration. Both are free.

    The default subcommand is list.

    \b
    Example:
      qcl devices refresh ibm_fez
    """


@devices.command("list")
@click.option("--run", type=click.Path(path_type=Path), help="Count the copies of this run's model.")
@click.option("--qubits", type=click.IntRange(1), help=f"Or of a model of this width. Default: {_DEFAULT_QUBIT_COUNT}.")
@_account_options
@json_option
def list_devices(run: Path | None, qubits: int | None, as_json: bool, **account_options: str | None) -> None:
    """List each device with its status, its queue, and the copies of a model that it holds."""
    if run and qubits:
        raise UsageError(f"--run {run} and --qubits {qubits} both set the model's width; give one at a time")
    qubit_count = _read_qubit_count(run) if run else qubits or _DEFAULT_QUBIT_COUNT
    _print_devices([_describe_device(listing, qubit_count) for listing in list_all_devices(**account_options)], as_json)


@devices.command("refresh")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@_account_options
@json_option
def refresh_devices(names: tuple[str, ...], as_json: bool, **account_options: str | None) -> None:
    """Store each device's live calibration. Simulations and reports that name the device then use it, offline."""
    rows = []
    for name in dict.fromkeys(names):
        device = refresh_device(name, **account_options)
        rows.append({"name": name, "calibrated_on": device.calibrated_on, "stored": get_newest_calibration(name)})
    _print_devices(rows, as_json)


def _print_devices(rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json({"devices": rows})
    elif rows:
        print_table([name.replace("_", " ") for name in rows[0]], [list(row.values()) for row in rows])
    else:
        click.echo("this account has no device")


def _read_qubit_count(run_directory: Path) -> int:
    run = load_single_run(run_directory)
    if not run.ansatz:
        raise UsageError(f"--run {run_directory} holds a classical network, which runs on no device")
    return run.num_qubits


def _describe_device(listing: DeviceListing, qubit_count: int) -> dict[str, Any]:
    status, queue_length = listing.status
    calibration = get_newest_calibration(listing.name)
    try:
        device = listing.device
    except (ServiceError, UsageError) as error:
        click.echo(f"Warning: {error}", err=True)
        device = None
    return {
        "name": listing.name,
        "instance": listing.instance.name,
        "status": status,
        "queue": queue_length,
        "qubits": device and len(device.working_qubits),
        "model_qubits": qubit_count,
        "copies": device and count_model_replicas(qubit_count, device),
        "calibrated_on": device and device.calibrated_on,
        "stored": None if calibration == SHIPPED else calibration,
    }
