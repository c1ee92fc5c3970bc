"""What precedes a training on a real device: the search for its earlier jobs, its size, and its plan."""

import copy
import math
from dataclasses import replace
from pathlib import Path

from qiskit_qcl.continual.sequence import Checkpoint
from qiskit_qcl.errors import OverBudget, QclError, UsageError
from qiskit_qcl.providers.ledger import Ledger, list_known_ledgers
from qiskit_qcl.registry import BACKENDS
from qiskit_qcl.runs.folder import read_checkpoint
from qiskit_qcl.runs.record import CHECKPOINT, DEFAULT_PARENT, get_run_directory
from qiskit_qcl.runs.trainer import Training, count_task_steps
lazy from qiskit_qcl.runs.plan import Plan, count_jobs


def find_training_ledgers(training: Training, *directories: Path) -> list[Ledger]:
    """Return the ledgers that hold jobs of `training`: under `directories`, or anywhere in the user's index."""
    ledgers = list_known_ledgers(DEFAULT_PARENT, *directories)
    return [ledger for ledger in ledgers if ledger.entries and _is_ledger_of(training, ledger.folder)]


def _is_ledger_of(training: Training, ledger_directory: Path) -> bool:
    if not ledger_directory.name.startswith("train-"):
        return False
    run_directory = get_run_directory(ledger_directory)
    if ledger_directory == training.ledger(run_directory):
        return True
    # The quota may have given the same request other settings, and so another identity.
    previous = training.clone().find_previous(run_directory, overwrite=True)
    if not previous or ledger_directory != previous[0].ledger(run_directory):
        return False
    notes = previous[0].run.notes
    return notes.get("requested_seconds", notes.get("planned_seconds")) == training.request.budget


def require_no_jobs_elsewhere(training: Training, output_directory: Path) -> None:
    """Raise `UsageError` if another directory has jobs of `training` that `output_directory` lacks."""
    own_tags = {entry.tag for entry in Ledger(training.ledger(output_directory)).entries}
    for ledger in find_training_ledgers(training):
        # A copy of a run directory may go on, unless the original has gone further.
        if own_tags < {entry.tag for entry in ledger.entries}:
            run_directory = get_run_directory(ledger.folder)
            if run_directory.is_relative_to(Path.cwd()):
                run_directory = run_directory.relative_to(Path.cwd())
            raise UsageError(
                f"this training has jobs in {run_directory} already: give that as --out, "
                "or another --seed to pay for it anew"
            )


def fit_to_quota(training: Training) -> Training:
    """Return a training whose open settings fit the smaller of its budget and the instance's quota."""
    settings, budget = training.run.settings, training.request.budget
    if budget is None or not settings.allocated or training.has_stored_settings:
        return training
    limit = BACKENDS.load(settings.backend).read_initial_limit_seconds(settings)
    if limit >= budget:
        return training
    try:
        return training.resize_budget(float(math.floor(limit)))
    except OverBudget:
        raise QclError(
            f"the instance's allowance and max_resource_units leave {limit:,.0f} QPU seconds, which is too little "
            "for this run; nothing was sent. Rerun once the allowance is renewed, or name another --instance"
        ) from None


def plan_training(training: Training, output_directory: Path) -> Plan:
    """Count the jobs that `training` still has to send, and limit its steps to those of this plan."""
    checkpoint = None
    previous = training.find_previous(output_directory, overwrite=True)
    if previous and (previous[1] / CHECKPOINT).exists():
        checkpoint = read_checkpoint(previous[1])
    plan = _plan_from_checkpoint(training, output_directory, checkpoint)
    if checkpoint and checkpoint.step and training.run.settings.allocated and plan.exceeds_quota:
        # The quota has shrunk since the checkpoint. Ending the task there may leave enough for its tests.
        plan = _plan_from_checkpoint(training, output_directory, replace(checkpoint, steps=checkpoint.step))
    return plan


def _plan_from_checkpoint(training: Training, output_directory: Path, checkpoint: Checkpoint | None) -> Plan:
    settings = training.run.settings
    clone = training.clone()
    clone.max_steps = None
    if checkpoint:
        clone.run.state = copy.deepcopy(checkpoint)
    if not settings.allocated:
        # The trials that choose lambda are slow, and run in simulation.
        clone.run.settings = settings.replace(lambda_="1")
    plan = count_jobs(
        lambda: clone.learn_tasks(
            clone.build_model(None), lambda force_checkpoint: None, resumes=checkpoint is not None
        ),
        settings.device,
        instance=settings.instance,
        account=settings.account,
        ledger=training.ledger(output_directory),
    )
    training.max_steps = count_task_steps(clone.run.state, len(training.run.tasks), settings.steps)
    return plan
