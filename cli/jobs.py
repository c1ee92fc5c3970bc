"""`qcl jobs`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click

from qiskit_qcl.errors import QclError
lazy from qiskit_qcl.providers.ibm.jobs import Tracker
lazy from qiskit_qcl.providers.ledger import Ledger, LedgerBusy, find_ledgers

from .groups import DefaultCommandGroup
from .ibm import find_unconfirmed_jobs, format_resource_units, log_jobs_to_stderr
from .options import json_option
from .output import escape_unprintable, print_json, print_table

_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
_directory_argument = click.argument("directory", type=_DIRECTORY, default=".")


@click.group(cls=DefaultCommandGroup)
def jobs() -> None:
    """Show the IBM jobs of every run under a directory, with estimated and actual usage.

    The default subcommand is list, and the default directory is the current one.

    \b
    Example:
      qcl jobs wait runs/digits
    """


@jobs.command("list")
@_directory_argument
@json_option
def list_jobs(directory: Path, as_json: bool) -> None:
    """Show the ledgers. This is offline, unless a submission got no answer."""
    ledgers, errors = _update_ledgers(directory, find_unconfirmed_jobs)
    for error in errors:
        click.echo(f"Warning: {error}", err=True)
    _print_ledgers(directory, ledgers, as_json)


@jobs.command("collect")
@_directory_argument
@json_option
def collect_jobs(directory: Path, as_json: bool) -> None:
    """Fetch states, usage and finished results."""
    _update_and_print(directory, partial(_refresh_ledger, wait=False), as_json)


@jobs.command("wait")
@_directory_argument
@json_option
def wait_for_jobs(directory: Path, as_json: bool) -> None:
    """Collect until no job is queued or running."""
    _update_and_print(directory, partial(_refresh_ledger, wait=True), as_json)


@jobs.command("cancel")
@click.argument("directory", type=_DIRECTORY)
@json_option
def cancel_jobs(directory: Path, as_json: bool) -> None:
    """Stop the jobs that are queued or running."""
    _update_and_print(directory, _cancel_pending_jobs, as_json)


def _update_and_print(directory: Path, update: Callable[[Ledger], None], as_json: bool) -> None:
    ledgers, errors = _update_ledgers(directory, update)
    if errors:
        raise errors[0]
    _print_ledgers(directory, ledgers, as_json)


def _update_ledgers(directory: Path, update: Callable[[Ledger], None]) -> tuple[list[Ledger], list[QclError]]:
    """Apply `update` to each ledger under `directory`. Errors are collected, so that one ledger blocks no other."""
    ledgers = find_ledgers(directory)
    errors = []
    with log_jobs_to_stderr():
        for ledger in ledgers:
            try:
                update(ledger)
            except QclError as error:
                errors.append(error)
    unconfirmed_tags = [entry.tag for ledger in ledgers for entry in ledger.entries if entry.state == "sending"]
    for tag in unconfirmed_tags:
        click.echo(f"Warning: the job tagged {tag} is not listed yet, and may still run; ask again", err=True)
    return ledgers, errors


def _print_ledgers(directory: Path, ledgers: list[Ledger], as_json: bool) -> None:
    if as_json:
        records = [asdict(entry) | {"ledger": str(ledger.folder)} for ledger in ledgers for entry in ledger.entries]
        print_json({"jobs": records})
        return
    for ledger in ledgers:
        units = format_resource_units(ledger.resource_units)
        usage = f"{ledger.committed_seconds:,.1f} QPU seconds used or estimated{units}"
        click.echo(f"{escape_unprintable(str(ledger.folder))}: {usage}")
        rows = []
        for entry in ledger.entries:
            costs = [entry.executions, entry.estimated_seconds, entry.used_seconds, entry.resource_units]
            rows.append([entry.job_id or entry.tag, entry.device, entry.state, *costs])
        print_table(["job", "device", "state", "executions", "estimated s", "used s", "resource units"], rows)
    if not ledgers:
        click.echo(f"no jobs under {directory}")


def _refresh_ledger(ledger: Ledger, *, wait: bool, close_sessions: bool = False) -> None:
    tracker = Tracker(ledger)
    with ledger.locked():
        if wait:
            tracker.wait(ledger.entries)
        else:
            tracker.refresh(ledger.entries)
        tracker.refresh_sessions(ledger.sessions, close=close_sessions)


def _cancel_pending_jobs(ledger: Ledger) -> None:
    tracker = Tracker(ledger)
    unconfirmed_tags = {entry.tag for entry in ledger.entries if not entry.job_id}
    # The lock is not taken, so that this also stops the jobs that another process is waiting for.
    cancelled_count = sum(tracker.cancel(entry) for entry in ledger.entries if entry.pending and entry.job_id)
    with suppress(LedgerBusy):
        find_unconfirmed_jobs(ledger)
    cancelled_count += sum(tracker.cancel(entry) for entry in ledger.entries if entry.tag in unconfirmed_tags)
    click.echo(f"jobs cancelled in {ledger.folder}: {cancelled_count}", err=True)
    with suppress(LedgerBusy):
        _refresh_ledger(ledger, wait=False, close_sessions=True)
