"""What some work would send to IBM, found by a dry run of the work itself, so that the two cannot differ."""

import math
import tempfile
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from qiskit_qcl.display import TableReprMixin, build_value_table
from qiskit_qcl.errors import OverBudget, QclError
from qiskit_qcl.hardware.devices import load_device
from qiskit_qcl.providers.budget import InstanceQuota
from qiskit_qcl.providers.ibm import submission
from qiskit_qcl.providers.ibm.backend import require_real_device
from qiskit_qcl.providers.ibm.calibration import Calibration
from qiskit_qcl.providers.ibm.dry_run import DryRun, current_dry_run
from qiskit_qcl.providers.ibm.service import ACTIVE, Account, Instance, find_account
from qiskit_qcl.providers.ledger import Ledger

_LESS = "ask for fewer samples, shots or steps"


@dataclass(frozen=True, repr=False)
class Plan(TableReprMixin):
    """What `make_plan` found.

    `jobs`, `executions` and `qpu_seconds` are still to be sent; the `sent_` figures are already in the ledger.

    Examples:
        >>> qcl.Plan("ibm_fez", "live", jobs=1, executions=1000, qpu_seconds=2.3).require_budget(10)
    """

    device: str
    calibration: str
    jobs: int
    executions: int
    qpu_seconds: float
    sent_jobs: int = 0
    sent_seconds: float = 0.0
    warnings: Sequence[str] = ()
    instance: str | None = None
    plan: str | None = None
    paid: bool | None = None
    allowance: float | None = None
    """The QPU seconds that the instance has left."""
    allowance_units: float | None = None
    resource_units: float | None = None
    """Of what is still to be sent. None until IBM's own figures give a rate."""
    sent_units: float | None = None
    mode: str = "job"
    """In a session, `qpu_seconds` is the wall-clock time, without that of the work between the jobs."""
    correction: float = 1.0
    """The factor in `qpu_seconds` by which the run's finished jobs cost more than their estimates."""
    queue: int | None = None

    def _build_table(self) -> tuple[str, Any]:
        figures = {name: value or None for name, value in vars(self).items()}
        # These three are shown even when they are zero.
        figures |= {"jobs": self.jobs, "executions": self.executions, "qpu_seconds": round(self.qpu_seconds, 1)}
        figures["correction"] = None if self.correction == 1 else self.correction
        figures["warnings"] = "; ".join(self.warnings) or None
        return "Plan", build_value_table(figures)

    def require_budget(self, seconds: float, units: float | None = None) -> None:
        """Check that the whole work fits a budget, so that it is not paid for in part and then stopped.

        Args:
            seconds: The budget in QPU seconds, including those already used.
            units: The budget in resource units, or None.

        Raises:
            OverBudget: If jobs remain to be sent, and either budget is too small.
        """
        # A job's cap is a whole number of seconds.
        if self.jobs and self.sent_seconds + math.ceil(self.qpu_seconds) > seconds:
            raise OverBudget(
                f"the run needs about {self.sent_seconds + math.ceil(self.qpu_seconds):,.1f} QPU seconds in all, and "
                f"its budget is {seconds:,g}; nothing was sent. Raise --max-qpu-seconds, or {_LESS}"
            )
        needed = (self.sent_units or 0.0) + (self.resource_units or 0.0)
        if self.jobs and units is not None and needed > units:
            raise OverBudget(
                f"the run needs about {needed:,.3g} resource units in all, and its budget is {units:,g}; "
                f"nothing was sent. Raise --max-resource-units, or {_LESS}"
            )

    @property
    def exceeds_quota(self) -> bool:
        """Whether the instance's allowance would run out before the work ends."""
        lacks_seconds = self.allowance is not None and self.qpu_seconds > self.allowance
        lacks_units = self.allowance_units is not None and (self.resource_units or 0.0) > self.allowance_units
        return lacks_seconds or lacks_units

    def require_quota(self) -> None:
        """Raise `QclError` if `exceeds_quota`."""
        if self.exceeds_quota:
            raise QclError(
                f"the allowance of instance {self.instance} has {InstanceQuota(self.allowance, self.allowance_units)} "
                f"left, and the run needs about {self.qpu_seconds:,.1f} QPU seconds; nothing was sent. "
                f"Rerun once it is renewed, name another --instance, or {_LESS}"
            )


def make_plan(
    work: Callable[[], object],
    device: str,
    *,
    instance: str | None = None,
    account: str | None = None,
    ledger: str | Path | None = None,
) -> Plan:
    """Estimate what some work would cost on a device. Nothing is submitted.

    For a fake device, or without an account, nothing is contacted either.

    Args:
        work: Uses the ibm back end, without `out` or `ledger`. It is called with random numbers for the device.
        device: The device's name.
        instance: As the setting.
        account: As the setting.
        ledger: Where the real work has been recorded so far.

    Returns:
        The jobs, executions and QPU seconds that are still to be sent.

    Raises:
        UsageError: If `device` is unknown, or `work` gives its engine an `out` or a `ledger`.
        ServiceError: If a request to IBM fails.

    Examples:
        >>> from qiskit_qcl.runs.plan import make_plan
        >>> run = qcl.train("mnist-5k:2,8", image_size=2, layers=1, steps=1, test_size=10)
        >>> make_plan(lambda: qcl.evaluate(run, backend="ibm", device="fake_manila"), "fake_manila").executions
        5120
    """
    with submission.block_submissions():
        return count_jobs(work, device, instance=instance, account=account, ledger=ledger)


def count_jobs(
    work: Callable[[], object], device: str, *, instance: str | None, account: str | None, ledger: str | Path | None
) -> Plan:
    """As `make_plan`, for `work` that builds its own engines. Other threads can go on submitting meanwhile."""
    offline = device.startswith("fake_")
    if not offline:
        require_real_device(device)
    with tempfile.TemporaryDirectory() as scratch:
        record = Ledger(ledger or scratch)
        calibration, source = Calibration(record.folder, device), "stored with this run"
        user, access = None if offline else find_account(account), None
        if not calibration.is_stored:
            access = user and user.access(device, instance)
            backend = access.backend if access else load_device(device).backend
            calibration = Calibration(Path(scratch), device, lambda: backend)
            source = "live" if access else "an offline snapshot"
        dry_run, context = DryRun(calibration, record), copy_context()
        context.run(current_dry_run.set, dry_run)
        context.run(work)
        dated = f"{source}, of {calibration.device.calibrated_on}"

    settings = dry_run.settings
    unsent = dry_run.list_unsent_jobs()
    estimates = [seconds for _, seconds in unsent]
    seconds = _estimate_session_seconds(estimates) if settings.mode == "session" else sum(estimates)
    rate = record.units_per_second
    plan = Plan(
        device=device,
        calibration=dated,
        jobs=len(unsent),
        executions=sum(executions for executions, _ in unsent),
        qpu_seconds=seconds,
        sent_jobs=sum(entry.state != "lost" for entry in record.entries),
        sent_seconds=record.committed_seconds,
        warnings=list(dict.fromkeys(dry_run.warnings)),
        mode=settings.mode,
        correction=record.correction,
        resource_units=rate and rate * seconds,
        sent_units=record.resource_units,
    )
    # Jobs that are only to be collected need neither the device, which may have retired, nor an allowance.
    if not (user and unsent):
        return plan
    return _add_instance_details(plan, user, (access or user.access(device, instance)).instance, rate)


def _add_instance_details(plan: Plan, account: Account, instance: Instance, rate: float | None) -> Plan:
    allowance, (status, queue) = account.allowance(instance), account.status(plan.device, instance)
    rate = rate or allowance.units_per_second
    warnings = list(plan.warnings)
    if not allowance.can_cover(plan.qpu_seconds, rate):
        verb = "will" if rate or not allowance.units else "may"
        warnings.append(f"the instance's allowance {verb} not cover this run")
    if status != ACTIVE:
        warnings.append(submission.format_status_warning(plan.device, status))
    return replace(
        plan, instance=instance.name, plan=instance.plan, paid=instance.paid, allowance=allowance.seconds,
        allowance_units=allowance.units, resource_units=rate and rate * plan.qpu_seconds, queue=queue,
        warnings=warnings,
    )  # fmt: skip


def _estimate_session_seconds(estimates: Sequence[float]) -> float:
    """The least that a session lasts: its jobs run in turn, and none is sent before the pace allows."""
    sent: list[float] = []
    end = 0.0
    for seconds in estimates:
        paced = len(sent) >= submission.JOBS_PER_WINDOW
        sent.append(max(end, sent[-submission.JOBS_PER_WINDOW] + submission.WINDOW_SECONDS if paced else 0.0))
        end = sent[-1] + seconds
    return end
